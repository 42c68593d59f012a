//! Clients behind a proxy are counted apart, or the report says how to make it so.

use serde_json::{Value, json};

use crate::{Operator, api};

const REQUEST: &str = "[10/Oct/2026:12:00:00 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"curl\"";
const FORWARDED: &str = "10.0.0.1 - - REQUEST \"CLIENT\"";

/// Eight clients that each send one request.
fn log(line: &str) -> String {
    let line = line.replace("REQUEST", REQUEST) + "\n";
    (1..=8)
        .map(|n| line.replace("CLIENT", &format!("192.0.2.{n}")))
        .collect()
}

fn operator(http: &str) -> Operator {
    api(&format!("quota = '1/day'\n[http]\n{http}"))
}

fn outcome(report: &Value) -> (&Value, &Value) {
    (&report["refused"], &report["warnings"])
}

#[test]
fn clients_behind_a_trusted_proxy_are_counted_apart() {
    for line in [
        FORWARDED,
        "CLIENT 10.0.0.1 - - REQUEST",
        "198.51.100.9, CLIENT 10.0.0.1 - - REQUEST",
        "CLIENT, 10.0.0.1 - - REQUEST",
        "CLIENT,10.0.0.1 - ada REQUEST",
    ] {
        for http in ["trusted_proxies = '10.0.0.0/8'", "trusted_hops = 1"] {
            let report = operator(http).replay(log(line));
            assert_eq!(outcome(&report), (&json!(0), &json!([])), "{http}: {line}");
        }
    }
}

#[test]
fn clients_counted_as_their_proxy_get_a_remedy_beside_the_totals() {
    let trusted = "trusted_proxies = '10.0.0.1'";
    let other_header = format!("{trusted}\nclient_ip_header = 'CF-Connecting-IP'");
    let later_field = "10.0.0.1 - - REQUEST 0.003 \"shop.example\" \"CLIENT\"";
    for (http, line, remedy) in [
        ("", FORWARDED, "add it to trusted_proxies"),
        (
            "",
            "198.51.100.1 - - REQUEST \"CLIENT\"",
            "add it to trusted_proxies",
        ),
        (
            "",
            "CLIENT 10.0.0.1 - - REQUEST",
            "add it to trusted_proxies",
        ),
        ("", "unix: - - REQUEST \"CLIENT\"", "set trusted_hops"),
        ("", "10.0.0.1 - - REQUEST", "log x-forwarded-for"),
        (
            "",
            "198.51.100.1 - - REQUEST ip=CLIENT",
            "$remote_addr in --format",
        ),
        (trusted, "10.0.0.1 - - REQUEST", "$http_x_forwarded_for"),
        (trusted, later_field, "$remote_addr in --format"),
        (&other_header, FORWARDED, "$http_cf_connecting_ip"),
        (
            "trusted_hops = 2",
            "10.0.0.1 - - REQUEST",
            "trusted_hops is 2",
        ),
    ] {
        let run = operator(http).pipe("replay -", log(line));
        let totals = run.stdout.split("\n\n").next().unwrap();
        assert!(
            totals.contains("7 refused") && totals.contains(remedy),
            "{line}: {run:?}"
        );
    }
}

#[test]
fn a_log_that_shows_its_clients_gets_no_warning() {
    for line in [
        "CLIENT - - REQUEST",
        "CLIENT - - REQUEST \"CLIENT, 198.51.100.1\"",
        "CLIENT - - REQUEST \"-\" upstream=10.0.0.7:8080 server=198.51.100.1",
        "10.0.0.1:443 CLIENT - - REQUEST",
        "10.0.0.1 CLIENT - - REQUEST",
    ] {
        let report = operator("").replay(log(line));
        assert_eq!(outcome(&report), (&json!(0), &json!([])), "{line}");
    }
}

#[test]
fn naming_the_field_counts_the_clients_apart() {
    let operator = operator("trusted_proxies = '10.0.0.1'\nclient_ip_header = 'cf-connecting-ip'");
    let log = log("10.0.0.1 - - REQUEST 0.003 \"CLIENT\"");
    let middle = "- - [$time_local] \"$request\" $status $size \"$referer\" \"$agent\" $seconds";
    for format in [
        format!("$remote_addr {middle} \"$http_cf_connecting_ip\""),
        format!("$proxy {middle} \"$remote_addr\""),
    ] {
        let report = crate::formats::replay_as(&operator, &format, &log).json();
        assert_eq!(outcome(&report), (&json!(0), &json!([])), "{format}");
    }
}

#[test]
fn traefiks_client_is_the_whole_forwarded_list() {
    for line in [
        r#"{"ClientAddr":"10.0.0.1:4000","ClientHost":"CLIENT, 198.51.100.1","RequestMethod":"GET","RequestPath":"/","StartUTC":"2026-10-10T12:00:00Z"}"#,
        r#"CLIENT, 198.51.100.1 - - REQUEST 4 "shop@docker" "http://10.0.0.2:80" 1ms"#,
    ] {
        for (http, refused) in [
            ("trusted_hops = 1", 7),
            ("trusted_hops = 2", 0),
            ("trusted_proxies = '10.0.0.1'", 7),
            ("trusted_proxies = ['10.0.0.1', '198.51.100.1']", 0),
        ] {
            let report = operator(http).replay(log(line));
            assert_eq!(
                outcome(&report),
                (&json!(refused), &json!([])),
                "{http}: {line}"
            );
        }
    }
}

#[test]
fn only_the_rules_by_address_skip_a_line_that_has_none() {
    let rules = Operator::new(
        "rule = [
          { name = 'address', quota = '1/day' },
          { name = 'user', quota = '99/day', uid = ['caller', 'ip'] },
          { name = 'all', quota = '99/day', uid = 'global' },
        ]",
    );
    let lines = log("CLIENT - - REQUEST") + &log("- - - REQUEST") + &log("- - ada REQUEST");
    let report = rules.replay(&lines);
    let checked = [0, 1, 2].map(|rule| &report["rules"][rule]["checked"]);
    assert_eq!(json!([report["refused"], checked]), json!([0, [8, 16, 24]]));
    let run = rules.pipe("replay -", lines);
    run.assert(
        0,
        &["no address for 16 requests (66.7%), so the rules by address skipped them"],
    );

    let report = operator("trusted_hops = 1").replay(log("- - - REQUEST \"CLIENT\""));
    assert_eq!(outcome(&report), (&json!(0), &json!([])));
    assert_eq!(report["rules"][0]["checked"], 8);
    let report = operator("").replay(log("- - - REQUEST"));
    assert_eq!(report["not_replayed"][0]["reason"], "the log has no ip");
}
