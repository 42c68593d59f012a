use ratelimit_http::{Caller, Gate, OnOutage, Quota, Rule, Uid};

use crate::support::*;

async fn remaining(gate: &Gate, rule: &str) -> u64 {
    let limit = gate.limit(rule).unwrap();
    let usage = gate.limiter().peek(&limit, "192.0.2.1").await;
    usage.unwrap().remaining()
}

fn grpc_head() -> Headers {
    Headers(vec![("content-type", "application/grpc".into())])
}

#[tokio::test]
async fn each_rule_counts_its_own_statuses() {
    let gate = gate([
        rule("failures", 9).count_status([401]).count_status([403]),
        rule("served", 9)
            .refund_status([304])
            .refund_status(500..=599),
        rule("all", 9),
    ]);
    for status in [200, 401, 403, 304, 503] {
        get().answered(&gate, status);
    }
    let states = get().answered(&gate, 304).headers.text("ratelimit");
    assert_eq!(
        states,
        r#""failures";r=7;t=60, "served";r=6;t=60, "all";r=3;t=60"#
    );
    assert_eq!(remaining(&gate, "failures").await, 7);
    assert_eq!(remaining(&gate, "served").await, 6);
}

#[test]
fn requests_are_charged_while_in_flight_and_stay_so_if_dropped() {
    let gate = gate([rule("login", 2).count_status([401])]);
    let guesses = [get().send(&gate).unwrap(), get().send(&gate).unwrap()];
    assert_eq!(get().response(&gate).status, 429);
    drop(guesses);
    assert_eq!(get().response(&gate).status, 429);
}

#[tokio::test]
async fn grpc_is_judged_by_its_own_status_in_the_head_or_the_trailers() {
    let gate = gate([rule("login", 9).count_status([401])]);
    for (code, left) in [("0", 9), ("16", 8)] {
        let mut head = grpc_head();
        head.0.push(("grpc-status", code.into()));
        get().send(&gate).unwrap().on_head(200, &head, Some(0));
        assert_eq!(remaining(&gate, "login").await, left);
    }
    for (code, left) in [(Some("0"), 8), (Some("16"), 7), (None, 6)] {
        let mut guard = get().send(&gate).unwrap();
        guard.on_head(200, &grpc_head(), Some(5));
        let mut guard = guard.into_body_guard().unwrap();
        assert!(!guard.on_data(5));
        guard.on_end(code.map(str::as_bytes));
        assert_eq!(remaining(&gate, "login").await, left);
    }
}

#[tokio::test]
async fn a_charge_is_settled_once_and_for_one_rule() {
    let tokens = rule("tokens", 100).cost(40).refund_status([500]);
    let gate = gate([tokens, rule("requests", 9)]);
    let mut guard = get().send(&gate).unwrap();
    let admission = guard.admission();
    assert!(admission.settle("tokens", 15));
    assert!(!admission.refund("tokens") && !admission.settle("unknown", 1));
    guard.on_head(500, &Headers::default(), Some(0));
    assert_eq!(remaining(&gate, "tokens").await, 85);
    assert_eq!(remaining(&gate, "requests").await, 8);

    assert!(get().admitted(&gate).settle("tokens", u64::MAX));
    assert_eq!(remaining(&gate, "tokens").await, 0);
}

#[tokio::test]
async fn a_refund_after_a_reset_does_not_come_out_of_another_charge() {
    let gate = gate([Rule::new("login", Quota::per_minute(5)).count_status([401])]);
    get().answered(&gate, 401);
    let mut guard = get().send(&gate).unwrap();
    assert!(guard.admission().reset("login").await.unwrap());
    get().answered(&gate, 401);
    guard.on_head(200, &Headers::default(), Some(0));
    assert_eq!(remaining(&gate, "login").await, 4);
}

#[tokio::test]
async fn an_admission_reaches_the_rules_of_every_layer() {
    let gates = [
        gate([rule("outer", 9)]),
        gate([rule("unmatched", 9).routes(["/other"])]),
        gate([rule("inner", 5)]),
    ];
    let inside = |outer, gate| get().inside(outer).admitted(gate);
    let admission = gates[1..].iter().fold(get().admitted(&gates[0]), inside);
    let left: Vec<_> = admission
        .usages()
        .iter()
        .map(|usage| usage.remaining())
        .collect();
    assert_eq!(left, [8, 4]);
    assert!(admission.settle("outer", 3) && admission.refund("inner"));
    assert_eq!(remaining(&gates[0], "outer").await, 6);
    assert_eq!(remaining(&gates[2], "inner").await, 5);
}

#[tokio::test]
async fn a_slot_is_held_to_the_last_byte_however_long_the_admission_lives() {
    let gate = gate([Rule::new("exports", Quota::concurrency(1))]);
    let mut guard = get().send(&gate).unwrap();
    let _kept = guard.admission();
    guard.on_head(200, &Headers(vec![("content-length", "10".into())]), None);
    let mut guard = guard.into_body_guard().unwrap();
    assert!(!guard.on_data(9));
    assert_eq!(remaining(&gate, "exports").await, 0);
    assert!(guard.on_data(1));
    guard.on_end(None);
    assert_eq!(remaining(&gate, "exports").await, 1);

    let _kept = get().admitted(&gate);
    assert_eq!(remaining(&gate, "exports").await, 1);
}

#[tokio::test]
async fn taken_slots_outlive_the_response_and_are_taken_once() {
    let gate = gate([
        Rule::new("sockets", Quota::concurrency(1)),
        rule("requests", 9),
    ]);
    let mut guard = get().send(&gate).unwrap();
    let admission = guard.admission();
    let slots = admission.take_slots();
    assert!(admission.take_slots().is_empty());
    guard.on_head(101, &Headers::default(), Some(0));
    drop(guard);
    assert_eq!(remaining(&gate, "sockets").await, 0);

    drop(slots);
    assert_eq!(remaining(&gate, "sockets").await, 1);
    assert_eq!(remaining(&gate, "requests").await, 8);
    // This response has ended already.
    assert!(get().admitted(&gate).take_slots().is_empty());
}

#[test]
fn a_body_carries_the_guard_only_while_a_settlement_can_still_matter() {
    let gate = gate([rule("tokens", 100).cost(10)]);
    let after_head = || {
        let mut guard = get().send(&gate).unwrap();
        let admission = guard.admission();
        guard.on_head(200, &Headers::default(), Some(5));
        (guard, admission)
    };
    let (guard, _kept) = after_head();
    assert!(guard.into_body_guard().is_some());

    let (guard, admission) = after_head();
    admission.settle("tokens", 1);
    drop(admission);
    assert!(guard.into_body_guard().is_some());

    let (guard, admission) = after_head();
    drop(admission);
    assert!(guard.into_body_guard().is_none());
}

#[test]
fn an_inner_layer_charges_only_what_the_outer_one_has_not() {
    let api = || rule("api", 99).per(Uid::caller().or(Uid::ip()));
    let outer = gate([api()]);
    let on_its_limiter = |rule| Gate::new(outer.limiter().clone(), direct([rule])).unwrap();
    for (inner, request, charges) in [
        (outer.clone(), get(), 1),
        (on_its_limiter(api()), get(), 1),
        (on_its_limiter(api().cost(2)), get(), 2),
        (on_its_limiter(api().count_status([401])), get(), 2),
        (on_its_limiter(api().on_outage(OnOutage::Deny)), get(), 2),
        (on_its_limiter(api().shadow()), get(), 2),
        (outer.clone(), get().by(Caller::new("ada")), 2),
        (gate([api()]), get(), 2),
    ] {
        let admission = request.inside(get().admitted(&outer)).admitted(&inner);
        assert_eq!(admission.usages().len(), charges);
    }
}

#[tokio::test]
async fn a_request_under_an_override_is_charged_once_by_two_layers() {
    let gate = gate([rule("api", 9)]);
    let limit = gate.limit("api").unwrap();
    let raise = gate
        .limiter()
        .set_override(&limit, "192.0.2.1", window(20), None);
    raise.await.unwrap();
    get().inside(get().admitted(&gate)).admitted(&gate);
    assert_eq!(remaining(&gate, "api").await, 19);
}
