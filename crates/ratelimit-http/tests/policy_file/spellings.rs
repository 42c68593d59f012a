use std::{fs, time::Duration};

use ratelimit_http::{
    Ban, CalendarUnit, Caller, Gate, Limiter, OnOutage, Policy, Quota,
    internal::{LimitOptions, ResponseHeaders, admit},
};

use crate::{Request, gate, rule};

const HOUR: Duration = Duration::from_secs(3_600);

fn quotas(settings: &str) -> Vec<Option<Quota>> {
    let policy: Policy = rule(settings).parse().unwrap();
    let rule = policy.settings().rules.remove(0);
    let tiers = rule.tiers.iter().map(|(_, quota)| quota.clone());
    [Some(rule.quota.clone())]
        .into_iter()
        .chain(tiers)
        .collect()
}

#[test]
fn quotas_equal_those_built_in_code() {
    let month = Quota::calendar(9, CalendarUnit::Month);
    #[rustfmt::skip]
    let rows = [
        ("quota = '100/min'", Quota::per_minute(100)),
        ("quota = '1_000 / Hour'", Quota::per_hour(1_000)),
        ("quota = '10r/s'\nburst = 20\nfloor = '2'", Quota::per_second(10).burst(20).floor(2)),
        ("quota = '5 per hour'\nalgorithm = 'fixed-window'", Quota::fixed_window(5, HOUR)),
        ("quota = '5/60m'\nalgorithm = 'sliding-log'", Quota::sliding_log(5, HOUR)),
        ("quota = '5/1h'\nalgorithm = 'sliding-counter'", Quota::sliding_counter(5, HOUR)),
        ("quota = 2\nalgorithm = 'concurrency'\nlease = '1h'", Quota::concurrency(2).lease(HOUR)),
        ("quota = 1_000\nalgorithm = 'stock'", Quota::stock(1_000)),
        ("quota = '9/month'\nalgorithm = 'calendar'\ntime_zone = 'Europe/Berlin'\nmonth_starts = 15",
            month.time_zone("Europe/Berlin").month_starts(15)),
        ("quota = '9/quarter'\nalgorithm = 'calendar'\nday_starts = '04:00'",
            Quota::calendar(9, CalendarUnit::Quarter).day_starts("04:00")),
        ("quota = '9/week'\nalgorithm = 'calendar'\nweek_starts = 'Sunday'",
            Quota::calendar(9, CalendarUnit::Week).week_starts("sunday")),
    ];
    for (settings, quota) in rows {
        assert_eq!(quotas(settings), [Some(quota)], "{settings}");
    }
}

#[test]
fn a_tier_keeps_its_rules_times_but_not_its_amounts() {
    let buckets = "quota = '10/s'\nburst = 3\n\
        tiers = { a = '60/hour', b = { quota = '9/s', burst = 200 }, c = 'unlimited' }";
    let (a, b) = (Quota::per_hour(60), Quota::per_second(9).burst(200));
    assert_eq!(quotas(buckets)[1..], [Some(a), Some(b), None]);

    let calendars = "algorithm = 'calendar'\nquota = '1/month'\ntime_zone = 'Asia/Tokyo'\n\
        month_starts = 15\ntiers.a = '2/month'\n[rule.tiers.b]\nquota = '2/day'";
    let tokyo = |unit| Quota::calendar(2, unit).time_zone("Asia/Tokyo");
    let (a, b) = (
        tokyo(CalendarUnit::Month).month_starts(15),
        tokyo(CalendarUnit::Day),
    );
    assert_eq!(quotas(calendars)[1..], [Some(a), Some(b)]);

    let weeks = "algorithm = 'calendar'\nquota = '1/week'\nweek_starts = 'sunday'\n\
        day_starts = '04:00'\ntiers = { a = '2/week', b = '2/year', c = '2/hour' }";
    let tiers = [
        "2/week, UTC, from sunday, from 04:00",
        "2/year, UTC, from 04:00",
        "2/hour, UTC",
    ];
    assert_eq!(quotas(weeks)[1..], tiers.map(|text| text.parse().ok()));

    let own_zone = "algorithm = 'calendar'\nquota = '1/day'\ntime_zone = 'Asia/Tokyo'\n\
        tiers = { a = '2/day, Europe/Berlin' }";
    assert_eq!(quotas(own_zone)[1], "2/day, Europe/Berlin".parse().ok());

    let floors = "quota = '9/s'\nfloor = 1\nlease = '1h'\ntiers.a = { quota = '9/s', floor = 2 }\n\
        tiers.b = { quota = '9/s', floor = 2, lease = '30s' }\ntiers.c = '9/s'";
    let (plain, lending) = (Quota::per_second(9), Quota::per_second(9).floor(2));
    let tiers = [lending.clone().lease(HOUR), lending, plain];
    assert_eq!(quotas(floors)[1..], tiers.map(Some));

    let slots = "algorithm = 'concurrency'\nquota = 1\nlease = '1h'\ntiers = { a = 5 }";
    assert_eq!(quotas(slots)[1], Some(Quota::concurrency(5).lease(HOUR)));
}

#[test]
fn answers_other_than_a_refusal_reach_the_limit() {
    let options = |settings: &str| {
        let gate = gate(&rule(&format!("quota = '1/s'\n{settings}")));
        LimitOptions::of(&gate.limit("api").unwrap()).clone()
    };
    let ban = Ban::lasting(24 * HOUR);
    assert_eq!(options("ban = { for = '24h' }").ban, Some(ban));
    for table in [
        "ban = { after = '3/1h', for = '24h' }",
        "ban.after = '3/hour'\nban.for = '1d'",
    ] {
        assert_eq!(options(table).ban, Some(ban.after(3, HOUR)));
    }
    assert!(options("mode = 'shadow'").shadow && !options("mode = 'enforce'").shadow);
    assert_eq!(options("max_wait = '1h'").max_wait, Some(HOUR));
    assert_eq!(
        options("on_outage = 'deny'").on_outage,
        Some(OnOutage::Deny)
    );
}

#[derive(Default)]
struct HeaderNames(Vec<&'static str>);

impl ResponseHeaders for HeaderNames {
    fn get(&self, _: &str) -> Option<&[u8]> {
        None
    }

    fn put(&mut self, name: &'static str, _: std::borrow::Cow<'_, str>, _: bool) {
        self.0.push(name);
    }

    fn set_named(&mut self, name: &str, _: &str, _: bool) {
        self.0.push(name.to_owned().leak());
    }
}

#[tokio::test]
async fn each_header_style_has_its_name() {
    for (settings, first_header) in [
        ("", Some("ratelimit")),
        ("[http]\nheaders = 'draft-10'", Some("ratelimit")),
        ("[http]\nheaders = 'draft-6'", Some("ratelimit-limit")),
        ("[http]\nheaders = 'x-ratelimit'", Some("x-ratelimit-limit")),
        ("[http]\nheaders = 'openai'", Some("x-ratelimit-limit-api")),
        ("[http]\nheaders = 'none'", None),
        ("headers = 'none'", None),
    ] {
        let gate = gate(&rule(&format!("quota = '1/s'\n{settings}")));
        let guard = admit(&gate, &Request::new("GET /")).answer().await.unwrap();
        let mut names = HeaderNames::default();
        guard.write_headers(&mut names);
        assert_eq!(names.0.into_iter().min(), first_header, "{settings}");
    }
}

#[test]
fn requests_are_selected_and_charged_as_the_file_says() {
    let get = || Request::new("GET /items/1");
    let from = |peer| Request {
        peer: Some(peer),
        ..get()
    };
    let answered = |status| Request {
        status: Some(status),
        ..get()
    };
    let pro = Request {
        caller: Some(Caller::new("ada").tier("pro")),
        ..get()
    };
    let costs = "cost = { 'POST /search' = 5, DELETE = 2, default = 3 }";
    #[rustfmt::skip]
    let rows = [
        ("routes = ['GET /items/{id}', '/search']", get(), 10),
        ("routes = '/search'", get(), 20),
        ("except = '/items/{id}'", get(), 20),
        ("[http]\nexcept = ['/items/{*rest}']", get(), 20),
        ("exempt = '192.0.2.0/24'", from("192.0.2.9"), 20),
        ("[http]\nexempt = ['192.0.2.0/24']", from("192.0.2.9"), 20),
        ("cost = 4", get(), 2),
        (costs, Request::new("POST /search"), 2),
        (costs, Request::new("DELETE /items/1"), 5),
        (costs, get(), 3),
        ("uid = 'caller:org'", get(), 0),
        ("uid = 'caller:org'\nif_missing = 'skip'", get(), 20),
        ("uid = ['caller', 'ip']\ntiers = { anonymous = '2/day', pro = '15/day' }", get(), 2),
        ("uid = ['caller', 'ip']\ntiers = { anonymous = '2/day', pro = '15/day' }", pro, 15),
        ("uid = 'app'", get(), 20),
        ("count_status = [401, 403]", answered(403), 10),
        ("count_status = 401", answered(200), 20),
        ("refund_status = [304, '5xx']", answered(599), 20),
        ("refund_status = [304, '5xx']", answered(499), 10),
    ];
    for (settings, request, admitted) in rows {
        let gate = gate(&rule(&format!("quota = '10/day'\n{settings}")));
        assert_eq!(request.admitted(&gate, 20), admitted, "{settings}");
    }
}

#[tokio::test]
async fn a_client_is_found_behind_the_files_proxies() {
    let gate = gate(&rule(
        "quota = '5/day'\nuid = 'ip+header:x-account'\nipv6_prefix = 64\n\
         [http]\ntrusted_proxies = '10.0.0.0/8'\nclient_ip_header = 'CF-Connecting-IP'",
    ));
    let request = Request {
        peer: Some("10.0.0.1"),
        headers: &[
            ("cf-connecting-ip", "2001:db8:0:1::9"),
            ("x-account", "ada"),
        ],
        ..Request::new("GET /")
    };
    assert_eq!(request.admitted(&gate, 2), 2);
    let decision = gate.check("api", "2001:db8:0:1::/64+ada").await.unwrap();
    assert_eq!(decision.usages()[0].remaining(), 2);
}

#[test]
fn the_store_table_builds_the_limiter() {
    let store = "[store]\nprefix = 'shop'\ntimeout = '1s'\non_outage = 'deny'\ninstances = 4\n";
    let policy: Policy = (store.to_owned() + &rule("quota = '1/s'")).parse().unwrap();
    let by_hand = Limiter::builder()
        .prefix("shop")
        .timeout(Duration::from_secs(1));
    let by_hand = by_hand.on_outage(OnOutage::Deny).instances(4);
    assert_eq!(format!("{:?}", policy.store()), format!("{by_hand:?}"));
    assert_eq!(policy.store().memory().unwrap().prefix(), "shop");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = rule("quota = '3/day' # é\nroutes = [\n'/caf\u{e9}',\n]").replace('\n', "\r\n");
    let marked = format!("\u{feff}{text}");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy.toml");
    for bytes in [
        text.into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ] {
        fs::write(&path, bytes).unwrap();
        let gate = Gate::new(
            Limiter::memory(),
            Policy::from_file(&path).unwrap().trusted_hops(0),
        )
        .unwrap();
        assert_eq!(Request::new("GET /caf%C3%A9").admitted(&gate, 5), 3);
    }
}

#[test]
fn one_line_demotes_a_rule_with_a_ban_and_a_wait_to_a_shadow() {
    let settings = "quota = '1/s'\nmax_wait = '2s'\nban = { after = '1/1h', for = '1h' }";
    let gate = gate(&rule(&format!("{settings}\nmode = 'shadow'")));
    assert_eq!(Request::new("GET /").admitted(&gate, 9), 9);
}
