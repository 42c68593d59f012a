//! Rules that a handler or a layer names.

use std::convert::identity;

use ratelimit_http::{
    AdmissionInfo, Caller, HeaderStyle, Policy, Quota, RejectionInfo, RejectionKind, Rule,
    RuleCheck, Uid, internal::write_problem,
};

use crate::support::*;

fn check<'a>(admission: &'a AdmissionInfo, rule: &'a str) -> RuleCheck<'a, RejectionInfo> {
    RuleCheck::new(admission, rule, identity)
}

fn left(admission: &AdmissionInfo) -> Vec<(&str, u64)> {
    let usages = admission.usages().iter();
    usages
        .map(|usage| (usage.limit().name(), usage.remaining()))
        .collect()
}

fn app(name: &str, count: u64) -> Rule {
    rule(name, count).per(Uid::app())
}

#[tokio::test]
async fn a_check_knows_the_caller_the_tier_the_own_quota_and_the_override() {
    let tokens = rule("tokens", 10)
        .per(Uid::caller_attribute("org"))
        .by_name();
    let gate = gate([
        rule("api", 99),
        tokens.tier("pro", window(100)).unlimited_tier("staff"),
    ]);
    gate.set_override("tokens", "d", "5000/minute", None)
        .await
        .unwrap();
    let of = |org| Caller::new("ada").attribute("org", org);
    for (caller, expected) in [
        (of("a"), Some(3)),
        (of("b").tier("pro"), Some(93)),
        (of("c").quota("tokens", window(50)), Some(43)),
        (of("d").tier("pro"), Some(4_993)),
        (of("e").tier("staff"), None),
    ] {
        let admission = get().by(caller).admitted(&gate);
        assert_eq!(admission.usages().len(), 1);
        check(&admission, "tokens").cost(7).await.unwrap();
        assert_eq!(
            left(&admission).get(1).copied(),
            expected.map(|left| ("tokens", left))
        );
    }
    // Only a handler that names the rule needs its uid.
    let rejection = check(&get().admitted(&gate), "tokens").await.unwrap_err();
    assert_eq!(rejection.kind(), RejectionKind::BadUid);
}

#[tokio::test]
async fn several_rules_are_charged_together_or_not_at_all() {
    let gate = gate([app("phone", 2), app("team", 10)]);
    let admission = get().admitted(&gate);
    let both = |phone| {
        check(&admission, "phone")
            .uid(phone)
            .and("team")
            .uid("acme")
            .cost(4)
    };
    both("a").await.unwrap();
    both("b").await.unwrap();
    assert_eq!(both("c").await.unwrap_err().kind(), RejectionKind::Refused);
    check(&admission, "phone")
        .uid("c")
        .and("phone")
        .uid("c")
        .await
        .unwrap();
    assert_eq!(left(&admission), [("phone", 0), ("team", 2)]);
    assert_eq!(admission.uid("phone"), Some(&b"c"[..]));
}

#[tokio::test]
async fn a_mistake_in_a_check_admits_nothing() {
    let gate = gate([rule("api", 9), app("sms", 9)]);
    let admission = get().admitted(&gate);
    for (mistake, kind) in [
        (
            check(&admission, "smss").uid("a"),
            RejectionKind::Misconfigured,
        ),
        (check(&admission, "sms"), RejectionKind::Misconfigured),
        (check(&admission, "api"), RejectionKind::Misconfigured),
        (check(&admission, "sms").uid(""), RejectionKind::BadUid),
        (
            check(&admission, "sms").uid("a").cost(u64::MAX),
            RejectionKind::Refused,
        ),
    ] {
        assert_eq!(mistake.await.unwrap_err().kind(), kind);
    }
    assert_eq!(left(&admission), [("api", 8)]);
}

#[tokio::test]
async fn an_address_has_the_same_counter_wherever_it_is_checked() {
    let gate = gate([rule("api", 9).routes(["/a"])]);
    request("GET /a").from("2001:db8::1").admitted(&gate);
    assert_eq!(
        gate.check("api", "2001:DB8::2").await.unwrap().remaining(),
        Some(7)
    );
    let admission = get().admitted(&gate);
    check(&admission, "api").uid("2001:db8::3").await.unwrap();
    assert_eq!(left(&admission), [("api", 6)]);
}

#[tokio::test]
async fn a_named_rule_holds_on_an_excepted_route_but_not_for_an_exempt_client() {
    let policy = Policy::new([rule("signup", 0).by_name()])
        .except(["/free"])
        .exempt(["10.0.0.0/8"]);
    let gate = gate(policy);
    assert!(
        check(&request("GET /free").admitted(&gate), "signup")
            .await
            .is_err()
    );
    assert!(
        check(&get().from("10.0.0.1").admitted(&gate), "signup")
            .await
            .is_ok()
    );
}

#[tokio::test]
async fn the_headers_have_each_rules_latest_figures() {
    let gate = gate([
        rule("api", 9),
        app("tokens", 100),
        app("failures", 5).count_status([401]),
    ]);
    let mut guard = get().send(&gate).unwrap();
    let admission = guard.admission();
    check(&admission, "tokens")
        .uid("a")
        .cost(50)
        .and("failures")
        .uid("a")
        .await
        .unwrap();
    assert!(admission.settle("tokens", 10));
    check(&admission, "tokens").uid("a").cost(5).await.unwrap();
    let headers = finish(&mut guard, 200);
    assert_eq!(
        headers.text("ratelimit"),
        r#""api";r=8;t=60, "tokens";r=85;t=60, "failures";r=5"#
    );
}

#[tokio::test]
async fn slots_last_until_the_response_ends() {
    let gate = gate([Rule::new("exports", Quota::concurrency(2)).by_name()]);
    let mut guards = Vec::new();
    for fits in [true, true, false] {
        let guard = get().send(&gate).unwrap();
        assert_eq!(check(&guard.admission(), "exports").await.is_ok(), fits);
        guards.push(guard);
    }
    finish(&mut guards[0], 200);
    assert!(check(&get().admitted(&gate), "exports").await.is_ok());
}

#[tokio::test]
async fn a_socket_can_check_and_settle_long_after_the_head() {
    let gate = gate([app("messages", 2_000)]);
    let mut guard = get().send(&gate).unwrap();
    let admission = guard.admission();
    finish(&mut guard, 101);
    drop(guard);
    for _ in 0..1_000 {
        check(&admission, "messages").uid("a").await.unwrap();
        assert!(admission.settle("messages", 2));
    }
    assert!(check(&admission, "messages").uid("a").await.is_err());
}

#[test]
fn each_scope_applies_only_the_rules_that_it_names() {
    let rules = |register| {
        [
            rule("register", register).by_name(),
            rule("post", 2),
            rule("all", 9),
        ]
    };
    let gate = gate(rules(1));
    let (register, post) = (gate.only(["register"]), gate.only(["post"]));
    assert_eq!(get().statuses(&register, 2), [200, 429]);
    assert_eq!(get().rules(&post), ["post"]);
    assert_eq!(get().rules(&gate), ["post", "all"]);

    gate.replace(direct(rules(2))).unwrap();
    assert_eq!(get().statuses(&register, 2), [200, 429]);
    let error = gate.replace(direct([rule("post", 2)])).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("\"register\", which the policy lacks"),
        "{error}"
    );
}

#[test]
#[should_panic = "\"regster\", which the policy lacks"]
fn a_scope_cannot_name_a_rule_that_is_not_there() {
    _ = gate([rule("register", 1)]).only(["regster"]);
}

#[tokio::test]
async fn openais_clients_get_its_headers_and_its_error_body() {
    let tokens = Rule::new("tokens", Quota::per_minute(600)).by_name();
    let policy = Policy::new([Rule::new("requests", Quota::per_minute(60)), tokens]);
    let gate = gate(policy.headers(HeaderStyle::OpenAi));
    let mut guard = get().send(&gate).unwrap();
    let admission = guard.admission();
    check(&admission, "tokens").cost(100).await.unwrap();
    admission.settle("tokens", 3_600);
    let headers = finish(&mut guard, 200);
    let figures = |rule| {
        ["limit", "remaining", "reset"]
            .map(|figure| headers.text(&format!("x-ratelimit-{figure}-{rule}")))
    };
    assert_eq!(figures("requests"), ["60", "59", "1s"]);
    assert_eq!(figures("tokens"), ["600", "0", "6m0s"]);

    for (cost, header, value) in [
        (10, "retry-after-ms", "301000"),
        (601, "x-should-retry", "false"),
    ] {
        let rejection = check(&admission, "tokens").cost(cost).await.unwrap_err();
        let mut headers = Headers::default();
        let body: serde_json::Value =
            serde_json::from_str(&write_problem(&rejection, &mut headers)).unwrap();
        assert_eq!(
            [&body["error"]["type"], &body["error"]["code"]],
            ["tokens", "rate_limit_exceeded"]
        );
        assert!(
            body["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with("Rate limit reached for tokens.")
        );
        assert_eq!(headers.text(header), value);
    }
}
