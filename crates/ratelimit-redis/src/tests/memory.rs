//! The bounds of the memory store.

use super::rig::*;
use crate::{Check, ErrorKind, Limit, Quota};

async fn flood(rig: &Rig, limit: &Limit, uids: u32) {
    for uid in 0..uids {
        let decision = rig.limiter.check(limit, uid.to_be_bytes()).await;
        assert!(decision.unwrap().is_allowed());
    }
}

#[tokio::test]
async fn expired_keys_are_dropped_by_any_traffic() {
    let (rig, api) = (Rig::memory(), limit(Quota::per_second(5)));
    flood(&rig, &api, 10_000).await;
    assert_eq!(rig.counts_in_memory(), 10_000);
    rig.advance(secs(1));
    for uid in 0..100_000_u32 {
        rig.limiter.peek(&api, uid.to_le_bytes()).await.unwrap();
    }
    assert_eq!(rig.counts_in_memory(), 0);
}

#[tokio::test]
async fn a_flood_of_uids_frees_no_refused_uid_stock_or_slot() {
    let rig = Rig::memory_with(settings().max_keys(5_000));
    let api = limit(Quota::per_hour(1));
    let stock = Limit::new("stock", Quota::stock(9));
    let exports = Limit::new("exports", Quota::concurrency(9));
    assert_eq!(rig.admitted(&api, 2).await, 1);
    rig.limiter.grant(&stock, UID, 8).await.unwrap();
    let _held = rig.check(&exports).await;

    flood(&rig, &api, 50_000).await;
    assert!(rig.counts_in_memory() <= 5_000);
    for (limit, remaining) in [(api, 0), (stock, 8), (exports, 8)] {
        assert_eq!(rig.remaining(&limit).await, remaining, "{limit:?}");
    }
}

#[tokio::test]
async fn a_stock_in_redis_takes_no_room_in_memory() {
    let (rig, stock) = (Rig::redis(), limit(Quota::stock(9)));
    rig.limiter.reset(&stock, UID).await.unwrap();
    assert_eq!(rig.counts_in_memory(), 0);
}

#[tokio::test]
async fn a_flood_of_uids_evicts_the_least_used() {
    let rig = Rig::memory_with(settings().max_keys(100));
    let api = limit(Quota::per_hour(10));
    assert!(rig.spend(&api, 5).await.is_allowed());
    flood(&rig, &api, 10_000).await;
    assert_eq!(rig.remaining(&api).await, 5);
}

#[tokio::test]
async fn a_table_full_of_refused_uids_fails_new_ones_and_charges_nothing() {
    let rig = Rig::memory_with(settings().max_keys(2));
    let (api, team) = (
        limit(Quota::per_hour(1)),
        Limit::new("team", Quota::per_hour(9)),
    );
    assert_eq!(rig.admitted(&api, 2).await, 1);
    assert!(rig.check(&team).await.is_allowed());

    let checks = [Check::new(&team, UID), Check::new(&api, "new")];
    let error = rig.limiter.check_all(checks).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert_eq!(rig.remaining(&team).await, 8);
    rig.advance(secs(3_600) + millis(1));
    assert!(rig.limiter.check_all(checks).await.unwrap().is_allowed());
}

#[tokio::test]
async fn one_limit_s_refused_uids_leave_room_for_another_limit() {
    let rig = Rig::memory_with(settings().max_keys(1_000));
    let (flooded, other) = (
        limit(Quota::per_hour(1)),
        Limit::new("other", Quota::per_hour(2)),
    );
    let flood = async |uids: std::ops::Range<u32>| {
        for uid in uids.flat_map(|uid| [uid, uid]) {
            _ = rig.limiter.check(&flooded, uid.to_be_bytes()).await;
        }
    };
    flood(0..2_000).await;
    // Each of these is admitted, and is still counted after more of the flood.
    for allowed in [true, true, false] {
        for uid in 0..200_u32 {
            let decision = rig.limiter.check(&other, uid.to_be_bytes()).await.unwrap();
            assert_eq!(decision.is_allowed(), allowed);
        }
        flood(2_000..4_000).await;
    }
}
