use std::time::{Duration, SystemTime};

use ratelimit_http::{
    CalendarUnit, HeaderStyle, Policy, Quota, Rule, Uid, internal::write_rejection_headers,
};
use sfv::{FieldType, List, Parser};

use crate::support::*;

/// A structured list, which must be in its canonical form.
fn list(headers: &Headers, name: &str) -> String {
    let text = headers.text(name);
    let parsed: List = Parser::new(&text).parse().unwrap();
    assert_eq!(parsed.serialize().unwrap_or_default(), text);
    text
}

fn single(headers: &Headers, prefix: &str) -> [u64; 3] {
    ["limit", "remaining", "reset"].map(|name| {
        let text = headers.text(&format!("{prefix}-{name}"));
        text.parse().unwrap()
    })
}

#[test]
fn each_quota_is_stated_in_whole_seconds_or_without_a_window() {
    let (millis, micros) = (Duration::from_millis, Duration::from_micros);
    #[rustfmt::skip]
    let rows = [
        (Quota::per_minute(100).burst(20), "q=100;w=60"),
        (Quota::fixed_window(10, millis(500)), "q=20;w=1"),
        (Quota::sliding_log(10, millis(1_500)), "q=20;w=3"),
        (Quota::fixed_window(1_000_000_000_000, micros(1_001)), "q=1000000000000"),
        (Quota::calendar(5, CalendarUnit::Day), "q=5;w=86400"),
        (Quota::calendar(5, CalendarUnit::Month), "q=5"),
        (Quota::stock(5), "q=5"),
        (Quota::concurrency(2), "q=2;qu=\"concurrent-requests\""),
    ];
    for (quota, parameters) in rows {
        let headers = get().response(&gate([Rule::new("a, b;c", quota)])).headers;
        let policy = list(&headers, "ratelimit-policy");
        assert_eq!(policy, format!("\"a, b;c\";{parameters}"));
        assert!(list(&headers, "ratelimit").starts_with("\"a, b;c\";r="));
    }
}

#[test]
fn shadows_and_rules_that_opt_out_stay_out_of_the_headers() {
    let gate = gate([
        rule("a", 3),
        rule("shadow", 0).shadow(),
        rule("quiet", 1).without_headers(),
        rule("b", 5),
    ]);
    for status in [200, 429] {
        let response = get().response(&gate);
        assert_eq!(response.status, status);
        let policies = list(&response.headers, "ratelimit-policy");
        assert_eq!(policies, r#""a";q=3;w=60, "b";q=5;w=60"#);
        let states = list(&response.headers, "ratelimit");
        assert_eq!(states, r#""a";r=2;t=60, "b";r=4;t=60"#);
    }
    let violated = &get().response(&gate).body["violated-policies"];
    assert_eq!(*violated, serde_json::json!(["quiet"]));
}

#[test]
fn retry_after_is_the_longest_wait_rounded_up_and_the_retry_passes() {
    let short = Rule::new("short", Quota::fixed_window(1, Duration::from_secs(50)));
    let (gate, clock) = gate_and_clock([short, rule("long", 1)]);
    assert_eq!(get().response(&gate).status, 200);
    clock.advance(Duration::from_millis(45_800));
    let headers = get().response(&gate).headers;
    assert_eq!(headers.text("retry-after"), "15");
    let states = list(&headers, "ratelimit");
    assert_eq!(states, r#""short";r=0;t=5, "long";r=0;t=15"#);
    clock.advance(Duration::from_secs(15));
    assert_eq!(get().response(&gate).status, 200);
}

#[test]
fn draft_6_reports_the_limit_nearest_exhaustion_or_the_one_that_refused() {
    let costly = Rule::new("costly", Quota::fixed_window(15, MINUTE * 2))
        .cost(10)
        .routes(["POST"]);
    let gate =
        gate(Policy::new([costly, rule("few", 3), rule("many", 9)]).headers(HeaderStyle::Draft6));
    let headers = get().response(&gate).headers;
    assert_eq!(single(&headers, "ratelimit"), [3, 2, 60]);
    assert_eq!(list(&headers, "ratelimit-policy"), "3;w=60");
    request("POST /").admitted(&gate);
    let headers = request("POST /").response(&gate).headers;
    assert_eq!(single(&headers, "ratelimit"), [15, 5, 120]);
    assert_eq!(headers.text("retry-after"), "120");
    assert_eq!(headers.text("ratelimit"), "");
}

#[test]
fn x_ratelimit_resets_at_an_epoch_time() {
    let gate = gate(Policy::new([rule("api", 3)]).headers(HeaderStyle::XRateLimit));
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let headers = get().response(&gate).headers;
    let [limit, remaining, reset] = single(&headers, "x-ratelimit");
    assert_eq!((limit, remaining, headers.0.len()), (3, 2, 3));
    assert!((before + 60..=now() + 61).contains(&reset));
}

#[test]
fn with_no_headers_a_refusal_still_has_retry_after() {
    let gate = gate(Policy::new([rule("api", 1)]).headers(HeaderStyle::None));
    assert!(get().response(&gate).headers.0.is_empty());
    let names: Vec<_> = (get()
        .response(&gate)
        .headers
        .0
        .into_iter()
        .map(|(name, _)| name))
    .collect();
    assert_eq!(names, ["retry-after", "content-type"]);
}

#[test]
fn stacked_layers_add_to_each_others_headers() {
    let stacked = |style, counts: [u64; 2]| {
        let mut headers = Headers::default();
        for count in counts {
            let gate = gate(Policy::new([rule(&format!("r{count}"), count)]).headers(style));
            get().send(&gate).unwrap().write_headers(&mut headers);
        }
        headers
    };
    let states = list(&stacked(HeaderStyle::Draft10, [2, 9]), "ratelimit");
    assert_eq!(states, r#""r2";r=1;t=60, "r9";r=8;t=60"#);
    for counts in [[2, 9], [9, 2]] {
        let headers = stacked(HeaderStyle::Draft6, counts);
        assert_eq!(single(&headers, "ratelimit"), [2, 1, 60]);
        assert_eq!(headers.text("ratelimit-policy"), "2;w=60");
    }
}

#[tokio::test]
async fn a_handlers_own_refusal_has_the_policys_style() {
    let rows = [
        (HeaderStyle::Draft10, "ratelimit-policy"),
        (HeaderStyle::XRateLimit, "x-ratelimit-limit"),
        (HeaderStyle::None, ""),
    ];
    for (style, first) in rows {
        let gate = gate(Policy::new([rule("sms", 0).per(Uid::app())]).headers(style));
        let decision = gate.check("sms", "+15550100").await.unwrap();
        let mut headers = Headers::default();
        write_rejection_headers(&decision.into_result().unwrap_err().into(), &mut headers);
        assert_eq!(headers.0.first().map_or("", |(name, _)| name), first);
    }
}

#[test]
fn one_value_is_of_the_rule_with_the_fewest_such_requests_left() {
    let (requests, tokens) = (rule("requests", 60), rule("tokens", 2_500).cost(1_000));
    let draft_6 = |rules: &[&Rule]| {
        gate(Policy::new(rules.iter().copied().cloned()).headers(HeaderStyle::Draft6))
    };
    let together = draft_6(&[&requests, &tokens]);
    get().admitted(&together);
    assert_eq!(
        get()
            .response(&together)
            .headers
            .text("ratelimit-remaining"),
        "500"
    );

    for [outer, inner] in [[&requests, &tokens], [&tokens, &requests]] {
        let outer = get().send(&draft_6(&[outer])).unwrap();
        let mut inner = get()
            .inside(outer.admission())
            .send(&draft_6(&[inner]))
            .unwrap();
        let mut headers = finish(&mut inner, 200);
        outer.write_headers(&mut headers);
        assert_eq!(headers.text("ratelimit-remaining"), "1500");
    }
}
