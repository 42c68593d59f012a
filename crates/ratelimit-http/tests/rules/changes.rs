//! Overrides and blocks that are made on a gate.

use std::time::Duration;

use ratelimit_http::{CalendarUnit, Caller, Gate, Quota, Rule, Uid};

use crate::support::*;

/// The quota that a request meets.
fn quota(gate: &Gate, request: &Request) -> String {
    let admission = request.admitted(gate);
    admission.usages()[0].limit().quota().to_string()
}

#[tokio::test]
async fn an_override_takes_a_uid_as_the_command_does() {
    let (ada, anonymous) = (get().by(Caller::new("Ada")), get().from("2001:db8::1"));
    for (uid, name, request) in [
        (Uid::caller().or(Uid::ip()), "ADA", &ada),
        (Uid::caller().or(Uid::ip()), "2001:db8::2", &anonymous),
        (Uid::caller().or(Uid::ip()), "ip=2001:db8::/56", &anonymous),
        (Uid::ip().and(Uid::caller()), "192.0.2.1+ada", &ada),
        (Uid::global(), "global", &ada),
    ] {
        let gate = gate([rule("api", 1).per(uid).ignore_case()]);
        assert!(
            !gate
                .set_override("api", name, "3/minute", None)
                .await
                .unwrap()
        );
        assert_eq!(request.statuses(&gate, 4), [200, 200, 200, 429], "{name}");
        assert!(gate.clear_override("api", name).await.unwrap());
    }
}

#[tokio::test]
async fn an_override_keeps_the_times_of_the_quota_that_it_replaces() {
    let month = |count| Quota::calendar(count, CalendarUnit::Month).time_zone("Europe/Berlin");
    let plan = Rule::new("plan", month(10)).per(Uid::caller());
    let gate = gate([plan.tier("pro", month(50).month_starts(15))]);
    gate.set_override("plan", "ada", "120/month", None)
        .await
        .unwrap();
    let ada = || Caller::new("ada");
    for (caller, expected) in [
        (ada(), "120/month, Europe/Berlin"),
        (ada().tier("pro"), "120/month, Europe/Berlin, from day 15"),
        (
            ada().quota("plan", month(7).time_zone("Asia/Tokyo")),
            "120/month, Asia/Tokyo",
        ),
    ] {
        assert_eq!(quota(&gate, &get().by(caller)), expected);
    }
}

#[tokio::test]
async fn an_override_for_all_replaces_one_quota_and_yields_to_a_uids_own() {
    let api = rule("api", 5).per(Uid::caller());
    let gate = gate([api.tier("pro", window(50)).unlimited_tier("staff")]);
    let callers = [
        Caller::new("free"),
        Caller::new("unlisted").tier("trial"),
        Caller::new("pro").tier("pro"),
        Caller::new("staff").tier("staff"),
        Caller::new("own").quota("api", window(5)),
        Caller::new("raised"),
    ];
    let counts = || {
        callers.clone().map(|caller| {
            let admission = get().by(caller).admitted(&gate);
            admission
                .usages()
                .first()
                .map(|usage| usage.limit().quota().count())
        })
    };
    gate.set_override("api", "raised", "99/minute", None)
        .await
        .unwrap();
    gate.set_override_for_all("api", None, "7/minute", None)
        .await
        .unwrap();
    assert_eq!(
        counts(),
        [Some(7), Some(7), Some(50), None, Some(5), Some(99)]
    );

    gate.set_override_for_all("api", Some("pro"), "70/minute", None)
        .await
        .unwrap();
    gate.set_override_for_all("api", Some("staff"), "700/minute", None)
        .await
        .unwrap();
    assert!(gate.clear_override_for_all("api", None).await.unwrap());
    assert_eq!(
        counts(),
        [Some(5), Some(5), Some(70), Some(700), Some(5), Some(99)]
    );
    let listed = gate.limiter().overrides_for_all().await.unwrap();
    assert!(
        listed
            .iter()
            .map(|one| one.tier())
            .eq([Some("pro"), Some("staff")])
    );
}

#[tokio::test]
async fn an_override_for_all_keeps_each_uids_usage_and_ends_on_time() {
    let (gate, clock) = gate_and_clock([rule("api", 2)]);
    assert_eq!(get().statuses(&gate, 3), [200, 200, 429]);
    gate.set_override_for_all("api", None, "3/minute", MINUTE)
        .await
        .unwrap();
    assert_eq!(get().statuses(&gate, 2), [200, 429]);
    assert_eq!(
        get().from("192.0.2.2").statuses(&gate, 4),
        [200, 200, 200, 429]
    );
    clock.advance(MINUTE);
    assert_eq!(get().statuses(&gate, 3), [200, 200, 429]);
}

#[tokio::test]
async fn a_callers_id_is_kept_only_if_a_rule_by_the_caller_reveals_uids() {
    for (uid, expected) in [
        (Uid::ip(), None),
        (Uid::caller().or(Uid::ip()), Some("ada")),
    ] {
        let gate = gate([rule("api", 1).per(uid).reveal_uids()]);
        gate.block_caller("ada", None).await.unwrap();
        let blocks = gate.limiter().caller_blocks().await.unwrap();
        assert_eq!(blocks[0].id(), expected);
        assert!(gate.unblock_caller(blocks[0].handle()).await.unwrap());
    }
}

#[tokio::test]
async fn an_override_that_outlives_its_rule_is_cleared_by_its_handle() {
    let gate = gate([rule("old", 1).per(Uid::caller())]);
    gate.set_override("old", "ada", "unlimited", None)
        .await
        .unwrap();
    gate.replace(direct([rule("new", 1)])).unwrap();
    let handle = gate.limiter().overrides().await.unwrap()[0].handle();
    assert!(gate.clear_override("old", handle).await.unwrap());
}

#[tokio::test]
async fn a_change_is_in_the_history_with_its_author_and_reason() {
    let gate = gate([rule("api", 1)]);
    gate.block("192.0.2.0/24", MINUTE)
        .by("grace")
        .reason("a flood")
        .await
        .unwrap();
    assert_eq!(get().statuses(&gate, 1), [403]);
    assert_eq!(
        gate.limiter().blocks().await.unwrap()[0].reason(),
        Some("a flood")
    );
    assert!(gate.unblock("192.0.2.0/24").await.unwrap());
    assert_eq!(get().statuses(&gate, 1), [200]);

    let history = gate.limiter().history().await.unwrap();
    let lines = Vec::from_iter(history.iter().map(|one| (one.action(), one.reason())));
    assert_eq!(
        lines,
        [
            ("block 192.0.2.0/24 --for 1m", Some("a flood")),
            ("unblock 192.0.2.0/24", None)
        ]
    );
    assert!(history[0].author().starts_with("grace") && history[1].author().starts_with("rules-"));
}

#[tokio::test]
async fn a_change_that_cannot_work_is_refused_with_its_remedy() {
    let gate = gate([rule("api", 1)]);
    let set = |rule, uid, quota| gate.set_override(rule, uid, quota, None);
    for (change, words) in [
        (set("apy", "192.0.2.1", "0"), "no rule named \"apy\""),
        (set("api", "ada", "0"), "is not an address"),
        (
            set("api", "192.0.2.1", "5/day, sliding-log"),
            "a fixed-window quota is needed",
        ),
        (
            set("api", "192.0.2.1", "0").reason("x".repeat(501)),
            "use at most 500",
        ),
        (
            gate.set_override_for_all("api", Some("pro"), "0", None),
            "has no tier \"pro\"",
        ),
        (gate.block_caller("", None), "is empty"),
        (gate.block("192.0.2.1", Duration::ZERO), "use from 1 ms"),
    ] {
        let error = change.await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(gate.limiter().history().await.unwrap().is_empty());
}
