//! A suggested quota is the smallest that spares its share, and a replay with it gives its figures.

use serde_json::{Value, json};

use crate::{Operator, api, hit, line};

const CLIENTS: u64 = 120;

/// Clients that each send bursts and pauses, a few of them far more than the rest.
fn traffic(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut log = String::new();
    for client in 0..CLIENTS {
        let mut second = random.u32(..600);
        for _ in 0..random.u64(1..=3 + 150 / (client + 1)) {
            second += [0, 1, 1, 2, 7, 45][random.usize(..6)];
            let request = ["GET /", "GET /", "POST /export"][random.usize(..3)];
            let status = [200, 200, 304][random.usize(..3)];
            log += &line(&format!("192.0.2.{client}"), second, request, status);
        }
    }
    log
}

fn suggest(operator: &Operator, log: &str) -> Value {
    operator.pipe("suggest - --json", log).json()
}

/// The clients and the requests that the rule at this index refused.
fn refusals(replay: &Value, rule: usize) -> Value {
    let rule = &replay["rules"][rule];
    json!([rule["clients_refused"], rule["refused"]])
}

#[test]
fn each_row_is_the_smallest_quota_for_its_share_and_has_a_replays_figures() {
    for (seed, settings) in (0..).zip([
        "",
        "cost = { 'POST /export' = 3 }\nrefund_status = 304",
        "burst = 7",
        "burst = 16\ncost = { 'POST /export' = 3 }\ncount_status = 200",
        "algorithm = 'fixed-window'\nrefund_status = 304",
        "algorithm = 'sliding-log'\ncost = { 'POST /export' = 3 }",
        "algorithm = 'sliding-counter'",
        "algorithm = 'calendar'\ntime_zone = 'Asia/Kolkata'",
        "ban = { after = '2/1h', for = '1h' }",
        "mode = 'shadow'",
    ]) {
        let log = traffic(seed);
        let operator = |quota: &str| api(&format!("quota = '{quota}'\n{settings}"));
        let report = suggest(&operator("500/minute"), &log);
        let rule = &report["rules"][0];
        assert_eq!(rule["clients"], CLIENTS);
        let rows = rule["rows"].as_array().unwrap();
        assert_eq!(rows.len(), 4);
        for (row, most_refused) in rows.iter().zip([12, 1, 0, 0]) {
            let quota = row["quota"].as_str().expect(settings);
            let figures = refusals(&operator(quota).replay(&log), 0);
            let case = format!("{settings}: {row}");
            assert_eq!(
                figures,
                json!([row["clients_refused"], row["requests_refused"]]),
                "{case}"
            );
            assert!(figures[0].as_u64().unwrap() <= most_refused, "{case}");

            let (count, rest) = quota.split_once('/').unwrap();
            if let less @ 1.. = count.parse::<u64>().unwrap() - 1 {
                let figures = refusals(&operator(&format!("{less}/{rest}")).replay(&log), 0);
                assert!(figures[0].as_u64().unwrap() > most_refused, "{case}");
            }
        }
    }
}

#[test]
fn several_rules_have_the_figures_of_one_replay_with_all_their_quotas() {
    let policy = |api: &str, export: &str| {
        Operator::new(&format!(
            "rule = [
              {{ name = 'api', quota = '{api}' }},
              {{ name = 'export', quota = '{export}', routes = 'POST /export', algorithm = 'sliding-log' }},
            ]"
        ))
    };
    let log = traffic(1);
    let report = suggest(&policy("1/minute", "1/hour"), &log);
    for index in 0..4 {
        let rows = [0, 1].map(|rule| &report["rules"][rule]["rows"][index]);
        let [api, export] = rows.map(|row| row["quota"].as_str().unwrap());
        let replay = policy(api, export).replay(&log);
        for (rule, row) in rows.iter().enumerate() {
            let figures = json!([row["clients_refused"], row["requests_refused"]]);
            assert_eq!(refusals(&replay, rule), figures);
        }
    }
}

#[test]
fn with_no_policy_it_suggests_one_rule_by_address() {
    let light: String = (1..=18)
        .map(|n| hit(&format!("192.0.2.{n}"), 0).repeat(3))
        .collect();
    let log = light + &hit("198.51.100.1", 0).repeat(10) + &hit("198.51.100.2", 5).repeat(50);
    let run = Operator::without_policy().pipe("suggest - --spare 95%", log);
    let report = "\
114 requests from 2026-10-10T12:00:00+00:00 to 2026-10-10T12:00:05+00:00

address: 20 clients

SPARED  QUOTA  CLIENTS REFUSED  REQUESTS REFUSED
   90%  3/1m                 2                54
   95%  10/1m                1                40
   99%  50/1m                0                 0
 99.9%  50/1m                0                 0
  100%  50/1m                0                 0

STOPPED AT 95%  REFUSED
198.51.100.2         40

quota = \"10/1m\"
";
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (0, report, ""));
}

#[test]
fn clients_on_a_tier_do_not_raise_the_rules_own_quota() {
    let operator =
        api("quota = '1/minute'\nuid = 'caller or ip'\ntiers = { anonymous = '20/minute' }");
    let ada = hit("192.0.2.2", 0).replace("- -", "- ada");
    let report = suggest(
        &operator,
        &(hit("192.0.2.1", 0).repeat(20) + &ada.repeat(4)),
    );
    let rule = &report["rules"][0];
    assert_eq!(json!([rule["clients"], rule["quota"]]), json!([1, "4/1m"]));
}

#[test]
fn a_shared_rule_spares_every_request() {
    let route = |n| line("192.0.2.1", 0, &format!("GET /{n}"), 200);
    let routes: Vec<_> = (0..20).map(|n| format!("/{n}")).collect();
    let operator = api(&format!(
        "quota = '1/minute'\nuid = 'route'\nroutes = {routes:?}"
    ));
    let log = (0..20).map(route).collect::<String>() + &route(0).repeat(8);
    assert_eq!(
        suggest(&operator, &log)["rules"][0]["rows"][0]["quota"],
        "9/1m"
    );
}

#[test]
fn what_stands_in_the_way_of_a_suggestion_is_named() {
    let log = hit("192.0.2.1", 0).repeat(5);
    for (settings, words) in [
        ("quota = '9/s'\nburst = 2", "Raise `burst`"),
        ("quota = '9/s'\nfloor = 2", "api: what its floor"),
        (
            "quota = '9/s'\nalgorithm = 'fixed-window'\nmode = 'soft'",
            "api: it is soft",
        ),
        ("quota = '9/s'\nroutes = '/other'", "api: no request"),
        (
            "quota = '9/s'\nuid = 'bearer'",
            "api: the log has no bearer",
        ),
    ] {
        let run = api(settings).pipe("suggest -", &log);
        run.assert(0, &[words]);
        assert!(!run.says("quota ="), "{run:?}");
    }
    let operator = Operator::without_policy();
    operator.pipe("suggest -", "").assert(0, &["empty"]);
    let run = operator.pipe("suggest -", hit("10.0.0.1", 0));
    run.assert(0, &["10.0.0.1, which is private"]);
    let run = operator.pipe("suggest - --max-keys 5", traffic(0));
    run.assert(0, &["lower bound"]);
    for share in ["0.99", "0%", "101%", "NaN", "most"] {
        let run = operator.run(&format!("suggest - --spare {share}"));
        run.assert(2, &[share, "99%"]);
    }
}
