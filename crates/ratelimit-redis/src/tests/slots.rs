//! Concurrency slots and lent tokens.

use std::{mem, time::Instant};

use super::rig::*;
use crate::{Check, Quota, Verdict};

const NO_SLOT: Verdict = Verdict::Later { wait: None };

on_both_stores! {
    async fn a_slot_is_free_as_soon_as_its_holder_ends(rig) {
        let exports = limit(Quota::concurrency(3));
        let (one, two) = (rig.check(&exports).await, rig.spend(&exports, 2).await);
        assert!(one.is_allowed() && two.is_allowed());
        assert_eq!(rig.check(&exports).await.verdict(), NO_SLOT);
        drop(one);
        assert_eq!(rig.admitted(&exports, 5).await, 5);
        two.into_result().unwrap().release().await.unwrap();
        assert_eq!(rig.another_process().peek(&exports, UID).await.unwrap().remaining(), 3);
    }

    async fn a_slot_released_twice_frees_no_other(rig) {
        let exports = limit(Quota::concurrency(1));
        let stale = rig.check(&exports).await;
        rig.limiter.reset(&exports, UID).await.unwrap();
        let current = rig.check(&exports).await;
        assert!(stale.is_allowed() && current.is_allowed());
        drop(stale);
        assert_eq!(rig.check(&exports).await.verdict(), NO_SLOT);
    }

    async fn a_drained_bucket_serves_its_floor_at_a_time(rig) {
        let bucket = limit(Quota::per_hour(5).floor(2));
        assert_eq!(rig.admitted(&bucket, 50).await, 50);
        let held = [rig.check(&bucket).await, rig.check(&bucket).await];
        assert!(held.iter().all(|decision| decision.is_allowed()));
        assert_eq!(rig.check(&bucket).await.verdict(), later(secs(720)));
        drop(held);
        assert_eq!(rig.remaining(&bucket).await, 2);
    }

    async fn a_check_that_is_dropped_on_its_way_holds_no_slot(rig) {
        let exports = limit(Quota::concurrency(1));
        for _ in 0..20 {
            drop(start(&rig.limiter, &[Check::new(&exports, UID)]));
        }
        // Well before the lease could end, and on a clock that stands still anyway.
        let deadline = Instant::now() + secs(20);
        while !rig.check(&exports).await.is_allowed() {
            assert!(Instant::now() < deadline);
        }
    }
}

#[tokio::test]
async fn the_slot_of_a_dead_holder_lapses_with_its_lease() {
    let (rig, exports) = (Rig::redis(), limit(Quota::concurrency(2).lease(secs(600))));
    // The first renewal is minutes of real time away, so this holder is as good as dead.
    mem::forget(rig.check(&exports).await);
    let alive = rig.at(300.0).check(&exports).await;
    assert_eq!(rig.at(599.0).check(&exports).await.verdict(), NO_SLOT);
    let successor = rig.at(600.0).check(&exports).await;
    assert!(alive.is_allowed() && successor.is_allowed());
    assert_eq!(rig.check(&exports).await.verdict(), NO_SLOT);
}

#[tokio::test]
async fn a_running_holder_renews_its_slot() {
    let (rig, exports) = (Rig::redis(), limit(Quota::concurrency(1).lease(millis(30))));
    let held = rig.check(&exports).await;
    for _ in 0..5 {
        let calls = rig.advance(millis(20)).script_calls();
        let deadline = Instant::now() + secs(20);
        while rig.script_calls() == calls {
            assert!(Instant::now() < deadline, "no renewal came");
        }
    }
    assert!(held.is_allowed());
    assert_eq!(rig.check(&exports).await.verdict(), NO_SLOT);
}

#[tokio::test]
async fn shutdown_frees_slots_and_delivers_refunds() {
    let rig = Rig::redis();
    let (exports, api) = (limit(Quota::concurrency(1)), limit(Quota::per_day(1)));
    let (process, other) = (rig.another_process(), &rig.limiter);
    let held = process.check(&exports, UID).await.unwrap();
    let charged = process.check(&api, UID).await.unwrap();
    drop(charged.into_result().unwrap().refund());
    process.shutdown().await;
    assert!(held.is_allowed());
    for limit in [exports, api] {
        assert!(other.check(&limit, UID).await.unwrap().is_allowed());
    }
}
