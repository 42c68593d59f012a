//! A quota that changes while a uid has usage.

use futures_util::future::join_all;

use super::rig::*;
use crate::{Ban, CalendarUnit, Check, Limit, Quota};

/// The same bucket on the script's short way, and on its long way.
fn both_ways(quota: Quota) -> [Limit; 2] {
    let long_way = Limit::new("long", quota.clone()).ban(Ban::lasting(secs(1)));
    [Limit::new("short", quota), long_way]
}

fn lowered() -> impl Iterator<Item = (Limit, Limit)> {
    let [old, new] = [10_000, 10].map(|count| both_ways(Quota::per_minute(count)));
    old.into_iter().zip(new)
}

on_both_stores! {
    async fn a_lowered_bucket_starts_empty_and_refills_at_its_own_rate(rig) {
        for (old, new) in lowered() {
            assert!(rig.at(0.0).spend(&old, 9_000).await.is_allowed());
            for second in [0, 1, 5] {
                let refusal = rig.at(second as f64).check(&new).await;
                assert_eq!(refusal.verdict(), later(secs(6 - second)), "{new:?}");
            }
            assert_eq!(rig.at(30.0).admitted(&new, 11).await, 5);
            assert_eq!(rig.remaining(&old).await, 10_000 - 9_000 + 5_000 - 5);
        }
    }

    async fn an_upgrade_to_a_smaller_burst_shortens_the_wait(rig) {
        let month = limit(Quota::token_bucket(1_000, secs(30 * 86_400)));
        assert!(rig.spend(&month, 1_000).await.is_allowed());
        let day = limit(Quota::per_day(200));
        assert_eq!(rig.limiter.peek(&day, UID).await.unwrap().verdict(), later(secs(432)));
        assert_eq!(rig.at(432.0).admitted(&day, 2).await, 1);
    }

    async fn the_end_of_a_raised_burst_locks_nobody_out(rig) {
        let [usual, raised] = [5, 200].map(|burst| both_ways(Quota::token_bucket(1, secs(600)).burst(burst)));
        for (usual, raised) in usual.iter().zip(&raised) {
            assert!(rig.at(0.0).spend(raised, 200).await.is_allowed());
            assert_eq!(rig.check(usual).await.verdict(), later(secs(600)));
            assert_eq!(rig.at(600.0).admitted(usual, 2).await, 1);
            assert_eq!(rig.admitted(raised, 1).await, 0);
        }
    }

    async fn a_moment_under_a_short_period_erases_nothing_of_a_long_one(rig) {
        for (long, short) in [
            (Quota::per_day(3), Quota::per_second(1)),
            (Quota::fixed_window(3, secs(86_400)), Quota::fixed_window(1, secs(1))),
            (Quota::sliding_log(3, secs(86_400)), Quota::sliding_log(1, secs(1))),
            (Quota::sliding_counter(3, secs(86_400)), Quota::sliding_counter(1, secs(1))),
            (Quota::calendar(3, CalendarUnit::Day), Quota::calendar(1, CalendarUnit::Minute)),
        ] {
            let (long, short) = (limit(long), limit(short));
            assert_eq!(rig.at(0.0).admitted(&long, 3).await, 3);
            assert_eq!(rig.at(100.0).admitted(&short, 2).await, 1, "{short:?}");
            assert_eq!(rig.at(200.0).admitted(&short, 2).await, 1, "{short:?}");
            assert_eq!(rig.at(300.0).admitted(&long, 3).await, 0, "{long:?}");
            rig.limiter.reset(&short, UID).await.unwrap();
            assert_eq!(rig.remaining(&long).await, 3, "{long:?}");
        }
    }

    async fn periods_that_end_together_keep_their_own_records(rig) {
        let [hour, minute] = [CalendarUnit::Hour, CalendarUnit::Minute].map(|unit| limit(Quota::calendar(9, unit)));
        assert!(rig.spend(&hour, 5).await.is_allowed());
        assert!(rig.at(3_590.0).spend(&minute, 2).await.is_allowed());
        assert!(rig.check(&hour).await.is_allowed());
        assert_eq!([rig.remaining(&hour).await, rig.remaining(&minute).await], [1, 6]);
    }

    async fn a_lower_cap_deletes_no_stock(rig) {
        let [high, low] = [1_000, 100].map(|cap| limit(Quota::stock(cap)));
        rig.limiter.grant(&high, UID, 900).await.unwrap();
        assert_eq!(rig.check(&low).await.remaining(), Some(100));
        rig.spend(&low, 7).await.into_result().unwrap().refund().await.unwrap();
        rig.limiter.reset(&low, UID).await.unwrap();
        assert_eq!(rig.remaining(&high).await, 899);
    }

    async fn a_refund_reaches_the_quota_that_has_taken_over(rig) {
        let [old, new] = [100, 200].map(|count| limit(Quota::per_hour(count)));
        let receipt = rig.spend(&old, 80).await.into_result().unwrap();
        assert_eq!(rig.check(&new).await.remaining(), Some(119));
        receipt.settle(old.name(), 30).await.unwrap();
        assert_eq!([rig.remaining(&old).await, rig.remaining(&new).await], [69, 169]);
    }

    async fn debt_stays_with_the_quota_that_ran_it_up(rig) {
        for (old, new) in lowered() {
            let receipt = rig.at(0.0).check(&old).await.into_result().unwrap();
            receipt.settle(old.name(), 30_000).await.unwrap();
            assert_eq!(rig.check(&new).await.verdict(), later(secs(6)));
            assert_eq!(rig.check(&old).await.verdict(), later(millis(120_006)));
        }
    }

    async fn a_deploy_that_mixes_two_quotas_mints_nothing(rig) {
        let (old, new) = (limit(Quota::per_minute(600)), limit(Quota::per_minute(10).burst(1)));
        let mut admitted = 0;
        for second in (0..=300).step_by(10) {
            admitted += rig.at(second as f64).admitted(&new, 2).await as u64;
            let left = rig.remaining(&old).await;
            assert!(rig.spend(&old, left).await.is_allowed());
            admitted += left;
        }
        assert_eq!(admitted, 600 + 5 * 600);
    }

    async fn two_drained_buckets_in_turn_pass_only_the_faster_rate(rig) {
        let quotas = [3, 2].map(|period| limit(Quota::token_bucket(1, secs(period))));
        let mut admitted = 0;
        for second in 0..=60 {
            for limit in &quotas {
                admitted += rig.at(second.into()).admitted(limit, 1).await;
            }
        }
        assert_eq!(admitted, 1 + 30);
    }

    async fn a_large_slow_bucket_does_not_refill_while_a_fast_one_is_spent(rig) {
        let (large, fast) = (limit(Quota::token_bucket(100, secs(200))), limit(Quota::per_second(1).burst(10)));
        assert!(rig.spend(&large, 100).await.is_allowed());
        for second in (10..=600).step_by(10) {
            assert!(rig.at(second as f64).spend(&fast, 10).await.is_allowed());
        }
        assert_eq!(rig.remaining(&large).await, 0);
        assert_eq!(rig.at(800.0).remaining(&large).await, 100);
    }
}

/// On the real clock, whose expiries the script has to read exactly.
#[tokio::test]
async fn only_a_counter_that_has_met_two_quotas_has_a_second_key() {
    let server = test_servers::Redis::start();
    let limiter = settings().redis(server.url()).unwrap();
    let second_keys = || server.query::<Vec<String>>("KEYS *:?2").len();
    let [old, new] = [10_000, 10].map(|count| limit(Quota::per_hour(count)));
    let uids: Vec<_> = (0..2_000).map(|uid| uid.to_string()).collect();
    for _ in 0..3 {
        join_all(uids.iter().map(|uid| limiter.check(&old, uid))).await;
    }
    let receipt = limiter
        .check(&old, UID)
        .await
        .unwrap()
        .into_result()
        .unwrap();
    receipt.settle(old.name(), 30_000).await.unwrap();
    assert!(limiter.check(&old, UID).await.unwrap().retry_after() > Some(secs(7_000)));
    assert_eq!(second_keys(), 0);

    let wait = limiter.check(&new, UID).await.unwrap().retry_after();
    assert!(wait.is_some_and(|wait| wait <= secs(360)), "{wait:?}");
    assert_eq!(second_keys(), 1);
    limiter.reset(&new, UID).await.unwrap();
    assert_eq!(second_keys(), 0);
}

/// Before Redis 7.2, such a key is still there but has no time left.
#[tokio::test]
async fn a_key_that_ends_during_a_call_is_not_taken_for_another_quotas() {
    let server = test_servers::Redis::start();
    let limiter = settings().redis(server.url()).unwrap();
    let api = limit(Quota::per_second(2_000).burst(1_000_000));
    let uids: Vec<_> = (0..4_000).map(|uid| uid.to_string()).collect();
    // Some keys end in each millisecond of two seconds. The script reads the earliest last.
    let costs = (1..=4_000).rev();
    let staggered = (uids.iter().zip(costs)).map(|(uid, cost)| Check::new(&api, uid).cost(cost));
    assert!(limiter.check_all(staggered).await.unwrap().is_allowed());
    let lasting = uids.iter().map(|uid| Check::new(&api, uid).cost(500_000));
    assert!(limiter.check_all(lasting).await.unwrap().is_allowed());
    assert_eq!(server.query::<Vec<String>>("KEYS *:?2").len(), 0);
}

#[tokio::test]
async fn a_counter_is_one_key_again_once_its_earlier_quota_is_whole() {
    let rig = Rig::redis();
    let [old, new] = [10, 20].map(|count| limit(Quota::per_minute(count)));
    assert!(rig.spend(&old, 10).await.is_allowed());
    for (second, keys) in [(1, 2), (30, 2), (59, 2), (61, 1)] {
        assert!(rig.at(second.into()).spend(&new, 5).await.is_allowed());
        assert_eq!(
            rig.server()
                .query::<Vec<String>>("KEYS ratelimit:*:api:*")
                .len(),
            keys
        );
    }
}
