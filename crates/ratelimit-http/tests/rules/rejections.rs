use std::time::Duration;

use ratelimit_http::{
    Ban, Caller, Policy, Quota, RejectionInfo, RejectionKind, Rule, Uid,
    internal::{is_grpc_call, write_grpc},
};
use serde_json::json;

use crate::support::*;

#[test]
fn a_refusal_is_a_problem_that_names_the_violated_rules() {
    let gate = gate([rule("a", 1), rule("roomy", 9), rule("b", 1)]);
    get().admitted(&gate);
    let response = get().response(&gate);
    assert_eq!(
        response.headers.text("content-type"),
        "application/problem+json"
    );
    let problem = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Quota Exceeded",
        "status": 429,
        "detail": "The quota is used up for now.",
        "violated-policies": ["a", "b"],
    });
    assert_eq!(response.body, problem);
}

#[test]
fn a_busy_slot_has_a_hint_of_a_second_so_that_stock_clients_retry() {
    let gate = gate([Rule::new("api", Quota::concurrency(1))]);
    let _in_flight = get().send(&gate);
    let response = get().response(&gate);
    assert!(response.body["detail"].to_string().contains("in flight"));
    assert_eq!(
        (response.status, &*response.headers.text("retry-after")),
        (429, "1")
    );
}

#[test]
fn refusals_that_waiting_will_not_mend_say_so_and_have_no_retry_after() {
    let rows = [
        (rule("api", 9).cost(10), "never fits"),
        (rule("api", 0), "never fits"),
        (rule("api", 9).cost_with(|_| 10), "never fits"),
        (rule("api", 9).cost_with(|_| u64::MAX), "never fits"),
        (Rule::new("api", Quota::stock(9)), "out of stock"),
    ];
    for (rule, reason) in rows {
        let gate = gate([rule]);

        let response = get().response(&gate);
        assert_eq!(response.status, 429);
        assert!(
            response.body["detail"].to_string().contains(reason),
            "{reason}"
        );
        assert_eq!(response.headers.text("retry-after"), "");
    }
}

#[test]
fn a_banned_client_is_told_the_time_left() {
    let ban = Ban::lasting(MINUTE * 60).after(2, MINUTE);
    let (gate, clock) = gate_and_clock([rule("api", 1).ban(ban)]);
    assert_eq!(get().statuses(&gate, 3), [200, 429, 429]);
    clock.advance(MINUTE * 10);
    let response = get().response(&gate);
    assert_eq!(response.body["title"], "Abnormal Usage Detected");
    assert_eq!(response.headers.text("retry-after"), "3000");
    assert_eq!(response.headers.text("ratelimit"), r#""api";r=0;t=3000"#);
}

#[test]
fn a_callers_quota_that_cannot_suit_the_rule_is_a_500() {
    let gate = gate([rule("api", 9).max_wait(MINUTE)]);
    let request = get().by(Caller::new("ada").quota("api", Quota::stock(5)));
    let response = request.response(&gate);
    assert_eq!(
        (response.status, &response.body["status"]),
        (500, &json!(500))
    );
}

#[test]
fn a_grpc_refusal_pushes_back_by_the_wait() {
    let day = Duration::from_secs(86_400);
    let rows = [
        (Quota::fixed_window(1, Duration::from_micros(1_500)), "2"),
        (Quota::fixed_window(1, day * 400), "2147483647"),
        (Quota::fixed_window(0, day), "-1"),
        (Quota::stock(1), ""),
    ];
    for (quota, pushback) in rows {
        let gate = gate([Rule::new("api", quota)]);
        let _first = get().send(&gate);
        let mut headers = Headers::default();
        write_grpc(&get().send(&gate).unwrap_err(), &mut headers);
        assert_eq!(headers.text("grpc-status"), "8");
        assert_eq!(headers.text("grpc-retry-pushback-ms"), pushback);
    }
}

#[test]
fn grpc_web_is_not_grpc() {
    let is_grpc = |content_type| {
        let post = request("POST /a.B/C").header("te", "gzip, Trailers");
        is_grpc_call(&post.header("content-type", content_type))
    };
    assert!(is_grpc("application/grpc") && is_grpc("application/grpc+proto"));
    assert!(!is_grpc("application/grpc-web+proto") && !is_grpc("application/json"));
}

#[tokio::test]
async fn a_handlers_empty_uid_is_the_clients_fault_and_an_unknown_rule_the_servers() {
    let gate = gate([rule("api", 9)]);
    let rows = [
        ("api", "", RejectionKind::BadUid),
        ("apj", "ada", RejectionKind::Misconfigured),
    ];
    for (rule, uid, kind) in rows {
        let error = gate.check(rule, uid).await.unwrap_err();
        assert_eq!(RejectionInfo::from(error).kind(), kind);
    }
}

#[tokio::test]
async fn an_override_of_zero_says_that_the_client_has_no_quota() {
    for (quota, zero) in [
        (Quota::per_day(9), Quota::per_day(0)),
        (Quota::stock(9), Quota::stock(0)),
        (Quota::concurrency(9), Quota::concurrency(0)),
    ] {
        let gate = gate([Rule::new("api", quota).per(Uid::global())]);
        let limit = gate.limit("api").unwrap();
        let set = gate.limiter().set_override(&limit, "global", zero, None);
        set.await.unwrap();
        let response = get().response(&gate);
        assert_eq!(response.status, 429);
        assert_eq!(response.body["detail"], "This client has no quota.");
        assert_eq!(response.headers.text("retry-after"), "");
    }
}

#[test]
fn a_cost_above_the_largest_quota_never_fits() {
    const LARGEST: u64 = 1_000_000_000_000;
    let largest = |cost| rule("largest", LARGEST).cost_with(move |_| cost);
    for cost in [LARGEST + 1, u64::MAX] {
        let response = get().response(&gate([largest(cost), rule("other", 9)]));
        assert_eq!(response.status, 429);
        assert!(response.body["detail"].to_string().contains("never fits"));
        assert_eq!(response.body["violated-policies"], json!(["largest"]));

        let response = get().response(&gate([largest(cost).shadow(), rule("other", 9)]));
        assert_eq!(response.status, 200);
        assert!(
            response
                .headers
                .text("ratelimit")
                .starts_with("\"other\";r=8")
        );
    }
    assert_eq!(get().statuses(&gate([largest(LARGEST)]), 2), [200, 429]);
}

#[test]
fn a_blocked_client_gets_403_wherever_the_policy_applies_and_spends_nothing() {
    let policy = Policy::new([rule("api", 1).per(Uid::global()).routes(["/"])])
        .block(["203.0.113.0/24", "2001:db8::/32"])
        .exempt(["203.0.113.7"])
        .except(["/healthz"]);
    let gate = gate(policy);
    for ip in [
        "203.0.113.7",
        "::ffff:203.0.113.1",
        "64:ff9b::203.0.113.1",
        "2001:db8::1",
    ] {
        let statuses = ["GET /", "GET /other", "GET /healthz"]
            .map(|line| request(line).from(ip).response(&gate).status);
        assert_eq!(statuses, [403, 403, 200], "{ip}");
    }
    assert_eq!(get().from("203.0.114.1").statuses(&gate, 2), [200, 429]);
    assert_eq!(
        request("GET /other").over_unix_socket().statuses(&gate, 1),
        [200]
    );

    let blocked = get().from("203.0.113.1");
    let response = blocked.response(&gate);
    let problem = json!({
        "type": "about:blank",
        "title": "Forbidden",
        "status": 403,
        "detail": "Requests from this address are blocked.",
    });
    assert_eq!(response.body, problem);
    assert_eq!(response.headers.text("retry-after"), "");
    let (rejection, mut headers) = (blocked.send(&gate).unwrap_err(), Headers::default());
    write_grpc(&rejection, &mut headers);
    assert_eq!(rejection.kind(), RejectionKind::Blocked);
    assert_eq!(headers.text("grpc-status"), "7");
}
