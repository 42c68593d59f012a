//! What the rules make of a log.

use serde_json::json;

use crate::{Operator, api, hit, line};

#[test]
fn the_report_shows_rules_a_chart_and_clients() {
    let operator = Operator::new(
        "rule = [
          { name = 'api', quota = '2/minute', algorithm = 'fixed-window' },
          { name = 'trial', quota = '1/minute', algorithm = 'fixed-window', mode = 'shadow' },
          { name = 'keys', quota = '1/s', uid = 'header:x-api-key' },
        ]",
    );
    let log = hit("192.0.2.1", 0).repeat(5) + "oops\n" + &hit("192.0.2.2", 2).repeat(3);
    std::fs::write(operator.folder.path().join("access.log"), log).unwrap();
    let run = operator.run("replay access.log --top 3");
    let report = "\
8 requests from 2026-10-10T12:00:00+00:00 to 2026-10-10T12:00:02+00:00
2 clients had a request refused
4 refused (50.0%)
2 more refused only in shadow (25.0%)

Rules that the log cannot feed:
  keys: the log has no header:x-api-key

Skipped 1 line as unreadable:
  1 line (line 6): not in the common or combined format, or another known one; --format names the fields of any other

RULE            CHECKED  REFUSED  SHARE  BY A BAN  CLIENTS REFUSED
api                   8        4  50.0%         0                2
trial (shadow)        8        6  75.0%         0                2

EACH 1s (+00:00)     REQUESTS  REFUSED  # refused, + refused only in shadow
2026-10-10 12:00:00         5        3  ##############################++++++++++
2026-10-10 12:00:01         0        0
2026-10-10 12:00:02         3        1  ##########++++++++++

MOST REFUSED  RULE            REFUSED
192.0.2.1     trial (shadow)        4
192.0.2.1     api                   3
192.0.2.2     trial (shadow)        2
";
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (0, report, ""));
}

#[test]
fn the_log_is_the_clock() {
    let log =
        hit("192.0.2.1", 0) + &hit("192.0.2.1", 59).repeat(15) + &hit("192.0.2.1", 60).repeat(15);
    for (algorithm, refused) in [("fixed-window", 0), ("sliding-log", 10)] {
        let report = api(&format!("quota = '20/minute'\nalgorithm = '{algorithm}'")).replay(&log);
        assert_eq!(report["refused"], refused, "{algorithm}");
    }
}

#[test]
fn a_change_of_offset_is_not_a_jump_in_time() {
    let at = |time| format!("192.0.2.1 - - [25/Oct/2026:{time}] \"GET / HTTP/1.1\" 200 5\n");
    let log = ["02:59:50 +0200", "02:00:10 +0100", "02:00:50 +0100"]
        .map(at)
        .concat();
    let report = api("quota = '1/minute'").replay(log);
    assert_eq!(
        (&report["requests"], &report["refused"]),
        (&json!(3), &json!(1))
    );
}

#[test]
fn totals_past_the_cap_on_counters_are_called_a_lower_bound() {
    let round: String = (0..200).map(|n| hit(&format!("192.0.2.{n}"), 0)).collect();
    let (operator, log) = (api("quota = '2/day'"), round.repeat(3));
    let report = operator.replay(&log);
    assert_eq!(
        (&report["refused"], &report["lower_bound"]),
        (&json!(200), &json!(false))
    );
    let run = operator.pipe("replay - --max-keys 50", &log);
    run.assert(0, &["%), a lower bound\n", "Raise --max-keys"]);
}

#[test]
fn expired_counters_make_room_without_a_warning() {
    let log: String = (0..200).map(|n| hit(&format!("192.0.2.{n}"), n)).collect();
    let run = api("quota = '1/2s'").pipe("replay - --max-keys 50 --json", log);
    assert_eq!(run.json()["lower_bound"], false);
}

#[test]
fn blocked_requests_are_counted_apart_from_refused_ones() {
    let operator = api("quota = '1/day'\n[http]\nblock = '203.0.113.0/24'");
    let log = hit("203.0.113.9", 0).repeat(3) + &hit("192.0.2.1", 0).repeat(2);
    let run = operator.pipe("replay -", &log);
    run.assert(0, &["\n1 refused (20.0%)\n3 blocked with 403 (60.0%)\n\n"]);
    let run = operator.pipe("replay -", hit("a.example.com", 0));
    run.assert(0, &["host name", "no range"]);
}

#[test]
fn the_host_feeds_uids_and_conditions() {
    let at = |host| format!("{host} {}", hit("192.0.2.1", 0));
    let log = [
        "a.example:80",
        "A.example:443",
        "b.example:80",
        "b.example:80",
    ]
    .map(at)
    .concat();
    for (settings, refused) in [
        ("uid = 'host'", 2),
        ("when = { host = 'a.example' }", 1),
        ("unless = { host = 'c.example' }", 3),
    ] {
        let report = api(&format!("quota = '1/day'\n{settings}")).replay(&log);
        let read = json!([report["refused"], report["rules"][0]["notes"]]);
        assert_eq!(read, json!([refused, []]), "{settings}");
    }
}

#[test]
fn what_a_replayed_rule_needs_and_the_log_lacks_is_noted() {
    for (settings, note) in [
        (
            "quota = '1/day'\nuid = 'caller or ip'",
            "no caller, so the other sources",
        ),
        (
            "quota = '1/day'\nunless = { caller = true }",
            "no caller, so it also counted",
        ),
        (
            "quota = '9/day'\ntiers = { anonymous = '1/day' }",
            "every request was anonymous",
        ),
        ("quota = '1/day'\ntolerance = '5%'", "up to 5% more"),
        ("quota = '1/s'", "whole seconds overstate"),
    ] {
        let run = api(settings).pipe("replay -", hit("192.0.2.1", 0).repeat(2));
        run.assert(0, &["1 refused (50.0%)\n\nWhere the replay differs", note]);
    }
}

#[test]
fn statuses_refund_and_refusals_ban() {
    let operator = api(
        "quota = '2/minute'\nalgorithm = 'sliding-log'\nroutes = 'POST /login'\n\
         count_status = 401\nban = { after = '2/1h', for = '2h' }",
    );
    let login = |second, status| line("192.0.2.1", second, "POST /%6Cogin?next=/", status);
    let log = login(0, 200).repeat(9) + &login(1, 401).repeat(4) + &login(3_600, 200);
    let report = operator.replay(log + &hit("192.0.2.1", 3_600) + &login(7_300, 200));
    let rule = &report["rules"][0];
    assert_eq!(
        (&rule["checked"], &rule["refused"]),
        (&json!(15), &json!(3))
    );
    assert_eq!(rule["banned"], 2);
}

#[test]
fn waiting_requests_take_their_turns_without_sleeping() {
    // One passes at once, and then one each quarter of a second.
    let report = api("quota = '4/s'\nburst = 1\nmax_wait = '2s'")
        .replay(hit("192.0.2.1", 0).repeat(20) + &hit("192.0.2.1", 10));
    assert_eq!(
        (&report["delayed"], &report["refused"]),
        (&json!(8), &json!(11))
    );

    let report = api("quota = '1/day'\nmax_wait = '60h'").replay(hit("192.0.2.1", 0).repeat(5));
    assert_eq!(
        (&report["delayed"], &report["refused"]),
        (&json!(2), &json!(2))
    );
}

#[test]
fn each_logged_field_can_be_a_uid() {
    let log = "10.0.0.1 - ada [10/Oct/2026:12:00:00 +0000] \"GET /items/7?q=a%20b HTTP/2.0\" 200 5 \
               \"http://example.com/\" \"curl \\\"8\\x22\" \"2001:db8::1\"\n";
    for (uid, client) in [
        ("caller", "ada"),
        ("ip", "2001:db8::/56"),
        ("header:user-agent", "curl \"8\""),
        ("header:referer", "http://example.com/"),
        ("query:q", "a b"),
        ("path:id", "7"),
        ("bearer or caller", "caller=ada"),
        ("global", "10.0.0.1"),
    ] {
        let operator = api(&format!(
            "quota = '1/day'\nuid = '{uid}'\nroutes = '/items/{{id}}'\n[http]\ntrusted_proxies = '10.0.0.1'"
        ));
        let expected = json!([{ "client": client, "rule": "api", "shadow": false, "refused": 2 }]);
        assert_eq!(operator.replay(log.repeat(3))["clients"], expected, "{uid}");
    }
}

#[test]
fn a_rule_that_a_log_cannot_feed_is_named_and_blocks_no_other() {
    for (settings, reason) in [
        ("quota = '1/s'\nuid = 'ip+cookie:id'", "cookie:id"),
        ("quota = '1/s'\nuid = 'app'", "handler"),
        ("quota = '1/s'\nuid = 'caller'", "no caller"),
        ("quota = '1/s'\nuid = 'host'", "no host"),
        ("quota = '1/s'\nuid = 'query:key'", "no query:key"),
        (
            "quota = '1/s'\nwhen = { host = 'a.example' }",
            "no host, which its `when` needs",
        ),
        ("quota = 1\nalgorithm = 'concurrency'", "how long"),
        ("quota = 1\nalgorithm = 'stock'", "granted"),
    ] {
        let operator = api(&format!(
            "{settings}\n[[rule]]\nname = 'other'\nquota = '1/s'"
        ));
        let report = operator.replay(hit("192.0.2.1", 0).repeat(3));
        assert!(
            report["not_replayed"][0]["reason"]
                .as_str()
                .unwrap()
                .contains(reason),
            "{report}"
        );
        assert_eq!(
            (&report["refused"], &report["bad_uid"]),
            (&json!(2), &json!(0))
        );
    }
}

#[test]
fn the_chart_merges_its_bins_and_loses_nothing() {
    let log: String = (0..4_000).map(|n| hit("192.0.2.1", 7 + n * 10)).collect();
    let report = api("quota = '1/20s'").replay(log);
    let bins = report["timeline"].as_array().unwrap();
    assert_eq!(bins.len(), 23);
    let second = json!({
        "start": "2026-10-10T12:30:00+00:00", "seconds": 1_800,
        "requests": 180, "refused": 90, "shadow_refused": 0,
    });
    assert_eq!(bins[1], second);
    let refused: u64 = bins
        .iter()
        .map(|bin| bin["refused"].as_u64().unwrap())
        .sum();
    assert_eq!((refused, &report["refused"]), (2_000, &json!(2_000)));
}

#[test]
fn a_soft_rule_refuses_nothing_and_thresholds_are_counted_once_a_period() {
    let operator = api(
        "quota = '4/minute'\nalgorithm = 'fixed-window'\nmode = 'soft'\nnotify_at = [50, 100, 200]",
    );
    let log = hit("192.0.2.1", 0).repeat(6)
        + &hit("192.0.2.2", 1).repeat(2)
        + &hit("192.0.2.1", 60).repeat(2);
    let words = [
        "0 refused",
        "Let through past a soft quota:\n  api: 2 requests (20.0%)",
        "Alerts:\n  api: 3 at 50%\n  api: 1 at 100%\n  api: 0 at 200%",
    ];
    operator.pipe("replay -", &log).assert(0, &words);
    let rule = &operator.replay(&log)["rules"][0];
    assert_eq!(
        [&rule["soft"], &rule["overage_requests"]],
        [&json!(true), &json!(2)]
    );
    assert_eq!(rule["alerts"], json!({"50": 3, "100": 1, "200": 0}));
}

#[test]
fn a_client_that_several_rules_refuse_counts_once_and_a_shadows_not_at_all() {
    let operator = Operator::new(
        "rule = [
          { name = 'a', quota = '2/day' },
          { name = 'b', quota = '2/hour' },
          { name = 'trial', quota = '1/day', mode = 'shadow' },
        ]",
    );
    let report = operator.replay(hit("192.0.2.1", 0).repeat(5) + &hit("192.0.2.2", 0).repeat(2));
    let by_rule = [0, 1, 2].map(|rule| &report["rules"][rule]["clients_refused"]);
    assert_eq!(
        json!([report["clients_refused"], by_rule]),
        json!([1, [1, 1, 2]])
    );
}

#[test]
fn a_token_a_key_or_a_cookie_is_shown_as_its_handle() {
    let token = "secret-".repeat(50);
    let limiter = ratelimit_http::Limiter::builder()
        .secret("pepper")
        .memory()
        .unwrap();
    for (uid, counted) in [
        ("bearer", token.clone()),
        ("caller or bearer", format!("bearer={token}")),
        ("ip+bearer", format!("192.0.2.1+{token}")),
        ("header:Authorization", format!("Bearer {token}")),
        ("header:X-Api-Key", token.clone()),
        ("cookie:id", token.clone()),
        ("query:access_token", token.clone()),
        ("caller or cookie:id", format!("cookie:id={token}")),
    ] {
        let operator =
            api(&format!("quota = '1/day'\nuid = '{uid}'")).with("RATELIMIT_SECRET", "pepper");
        let headers = json!({
            "Authorization": [format!("Bearer {token}")],
            "X-Api-Key": [token],
            "Cookie": [format!("id={token}")],
        });
        let uri = format!("/?access_token={token}");
        let request =
            json!({ "client_ip": "192.0.2.1", "method": "GET", "uri": uri, "headers": headers });
        let line = |client: &str| {
            let request = request.to_string().replace("secret-", client);
            format!("{{\"ts\": 1791633600, \"request\": {request}}}\n")
        };
        let log = line("secret-").repeat(3) + &line("other-");
        for command in ["replay -", "suggest - --spare 50%"] {
            let run = operator.pipe(command, &log);
            run.assert(0, &[&limiter.handle(&counted).to_string()]);
            assert!(!run.says("secret-"), "{run:?}");
        }
    }
}

#[test]
fn a_policy_takes_its_numbers_and_secrets_from_the_environment() {
    let operator = || {
        api(
            "quota = '${API_QUOTA:-1/day}'\ncost = '${COST-1}'\nunless = { 'header:user-agent' = '${PROBE}' }\n[http]\ntrusted_hops = 0",
        )
    };
    let from = |agent: &str| hit("192.0.2.1", 0).replace('\n', &format!(" \"-\" \"{agent}\"\n"));
    let log = from("hunter$Two").repeat(9) + &from("${PROBE}").repeat(4);
    let with_probe = || operator().with("PROBE", "hunter$Two");
    assert_eq!(with_probe().replay(&log)["refused"], 3);
    let tuned = with_probe().with("API_QUOTA", "6/day").with("COST", "2");
    assert_eq!(tuned.replay(&log)["refused"], 1);

    let check = tuned.run("check --strict");
    check.assert(0, &["6/1d"]);
    assert!(!check.says("hunter"), "{check:?}");
    operator()
        .run("check")
        .assert(1, &["line 5", "PROBE is not set"]);
}
