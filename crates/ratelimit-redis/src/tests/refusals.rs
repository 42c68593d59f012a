//! Refusals that a process repeats without asking Redis.

use super::rig::*;
use crate::{Ban, Check, Limit, Quota, Verdict};

fn hourly(count: u64) -> Limit {
    limit(Quota::token_bucket(count, secs(3_600 * count)))
}

/// Spends the whole quota, and gets the refusal that is then remembered.
async fn exhaust(rig: &Rig, limit: &Limit) {
    assert!(
        rig.spend(limit, limit.quota().capacity())
            .await
            .is_allowed()
    );
    assert!(!rig.check(limit).await.is_allowed());
}

#[tokio::test]
async fn a_flood_asks_redis_once_in_250_ms_and_gets_true_waits() {
    let (rig, api) = (Rig::redis(), hourly(1));
    exhaust(&rig, &api).await;
    let calls = rig.script_calls();
    for time in 1..=1_000 {
        let decision = rig.advance(millis(1)).check(&api).await;
        let wait = secs(3_600) - millis(time);
        assert_eq!(decision.verdict(), later(wait));
        assert_eq!(decision.usages()[0].reset_after(), Some(wait));
        assert!(!decision.is_degraded());
    }
    assert_eq!(rig.script_calls() - calls, 4);
}

#[tokio::test]
async fn a_refusal_is_not_repeated_past_its_wait() {
    let (rig, api) = (Rig::redis(), limit(Quota::per_second(10)));
    exhaust(&rig, &api).await;
    assert!(rig.advance(millis(100)).check(&api).await.is_allowed());
}

#[tokio::test]
async fn another_process_s_reset_shows_within_250_ms() {
    let (rig, api) = (Rig::redis(), hourly(1));
    exhaust(&rig, &api).await;
    rig.another_process().reset(&api, UID).await.unwrap();
    assert!(rig.advance(millis(250)).check(&api).await.is_allowed());
}

#[tokio::test]
async fn a_cheaper_request_or_a_changed_quota_goes_to_redis() {
    let (rig, api) = (Rig::redis(), hourly(5));
    assert!(rig.spend(&api, 4).await.is_allowed());
    assert_eq!(rig.spend(&api, 2).await.verdict(), later(secs(3_600)));
    assert!(rig.spend(&api, 1).await.is_allowed());
    assert_eq!(rig.spend(&api, 2).await.verdict(), later(secs(7_200)));
    assert!(rig.spend(&hourly(7), 2).await.is_allowed());
}

#[tokio::test]
async fn an_adjustment_in_this_process_shows_at_once() {
    let rig = Rig::redis();
    let api = hourly(1).ban(Ban::lasting(secs(60)));
    let is_refused = async || !rig.advance(millis(1)).check(&api).await.is_allowed();
    exhaust(&rig, &api).await;
    rig.limiter.reset(&api, UID).await.unwrap();
    assert!(!is_refused().await && is_refused().await);

    rig.limiter.grant(&api, UID, 1).await.unwrap();
    let receipt = rig.check(&api).await.into_result().unwrap();
    assert!(is_refused().await);
    drop(receipt.refund());
    assert!(!is_refused().await);

    rig.limiter.reset(&api, UID).await.unwrap();
    rig.limiter.ban(&api, UID).await.unwrap();
    assert!(is_refused().await);
    rig.limiter.unban(&api, UID).await.unwrap();
    assert!(!is_refused().await);
}

#[tokio::test]
async fn a_refusal_that_a_reset_has_overtaken_is_not_remembered() {
    let (rig, api) = (Rig::redis(), hourly(1));
    assert!(rig.check(&api).await.is_allowed());
    rig.server().freeze();
    // The grant keeps the lane busy, so that the check is queued, and ahead of the reset.
    let busy = rig.limiter.grant(&api, "grace", 1);
    let mut busy = Box::pin(busy);
    assert!(
        futures_util::future::poll_immediate(&mut busy)
            .await
            .is_none()
    );
    let slow = start(&rig.limiter, &[Check::new(&api, UID)]);
    rig.server().thaw();
    rig.limiter.reset(&api, UID).await.unwrap();
    assert!(!slow.await.unwrap().is_allowed());
    assert!(rig.check(&api).await.is_allowed());
}

#[tokio::test]
async fn a_slot_that_another_process_frees_is_used_at_once() {
    let (rig, exports) = (Rig::redis(), limit(Quota::concurrency(1)));
    let held = rig.another_process().check(&exports, UID).await.unwrap();
    assert!(!rig.check(&exports).await.is_allowed());
    held.into_result().unwrap().release().await.unwrap();
    assert!(rig.check(&exports).await.is_allowed());
}

#[tokio::test]
async fn refusals_reach_a_ban_s_count_and_then_cost_nothing() {
    let rig = Rig::redis();
    let api = hourly(1).ban(Ban::lasting(secs(9_000)).after(5, secs(60)));
    assert!(rig.check(&api).await.is_allowed());
    let calls = rig.script_calls();
    assert_eq!(rig.admitted(&api, 1_000).await, 0);
    assert_eq!(rig.script_calls() - calls, 5);
    let wait = secs(9_000);
    assert_eq!(rig.check(&api).await.verdict(), Verdict::Banned { wait });
}

#[tokio::test]
async fn a_flood_on_several_limits_keeps_every_usage() {
    let rig = Rig::redis();
    let (user, team) = (
        hourly(1),
        Limit::new("team", Quota::fixed_window(9, secs(60))),
    );
    let checks = [Check::new(&team, "acme"), Check::new(&user, UID)];
    for _ in 0..2 {
        drop(rig.limiter.check_all(checks).await.unwrap());
    }
    let calls = rig.advance(millis(100)).script_calls();
    let refusal = rig.limiter.check_all(checks).await.unwrap();
    let remaining: Vec<_> = refusal
        .usages()
        .iter()
        .map(|usage| usage.remaining())
        .collect();
    assert_eq!((remaining, rig.script_calls()), (vec![8, 0], calls));
    // The team's memo holds no refusal, so alone it decides nothing.
    assert!(rig.limiter.check(&team, "acme").await.unwrap().is_allowed());
    let refusal = rig.limiter.check_all(checks).await.unwrap();
    assert_eq!(
        (refusal.usages()[0].remaining(), rig.script_calls()),
        (7, calls + 1)
    );
}

#[tokio::test]
async fn a_sold_out_stock_turns_away_new_buyers_without_redis() {
    let rig = Rig::redis();
    let (stock, each) = (Limit::new("stock", Quota::stock(5)), hourly(1));
    assert!(rig.check(&each).await.is_allowed());
    let calls = rig.script_calls();
    for buyer in (0..500).map(|buyer| buyer.to_string()) {
        let checks = [Check::new(&each, &buyer), Check::new(&stock, "item")];
        let decision = rig.limiter.check_all(checks).await.unwrap();
        assert_eq!(decision.verdict(), Verdict::Later { wait: None });
    }
    assert_eq!(rig.script_calls() - calls, 1);
}
