//! A quota that changes while a uid has usage.

use super::rig::*;
use crate::{Ban, Limit, Quota};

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
    async fn a_lowered_bucket_is_whole_when_the_old_one_would_have_been(rig) {
        for (old, new) in lowered() {
            assert!(rig.at(0.0).spend(&old, 9_000).await.is_allowed());
            for second in [0, 1, 30, 53] {
                let refusal = rig.at(second as f64).check(&new).await;
                assert_eq!(refusal.verdict(), later(secs(54 - second)), "{new:?}");
                assert_eq!(refusal.usages()[0].reset_after(), Some(secs(54 - second)));
            }
            assert_eq!(rig.at(54.0).admitted(&new, 11).await, 10);
        }
    }

    async fn a_refusal_does_not_lengthen_the_wait_as_the_usage_nears_the_new_burst(rig) {
        let old = limit(Quota::token_bucket(2, secs(70)));
        let new = limit(Quota::per_minute(1));
        assert!(rig.spend(&old, 2).await.is_allowed());
        assert_eq!(rig.at(65.0).check(&new).await.verdict(), later(secs(5)));
        assert!(rig.at(70.0).check(&new).await.is_allowed());
    }

    async fn debt_outlasts_a_lowered_quota(rig) {
        for (old, new) in lowered() {
            let receipt = rig.at(0.0).check(&old).await.into_result().unwrap();
            receipt.settle(30_000).await.unwrap();
            assert_eq!(rig.check(&new).await.verdict(), later(secs(180)));
        }
    }

    async fn settling_under_a_lowered_quota_adds_only_its_own_debt(rig) {
        for (old, new) in lowered() {
            let receipt = rig.at(0.0).check(&new).await.into_result().unwrap();
            assert!(rig.spend(&old, 8_999).await.is_allowed());
            receipt.settle(21).await.unwrap();
            assert_eq!(rig.check(&new).await.verdict(), later(secs(54 + 120)));
            rig.limiter.grant(&new, UID, 5).await.unwrap();
            assert_eq!(rig.check(&new).await.verdict(), later(secs(54 + 120)));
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

    async fn no_algorithm_waits_longer_than_its_refill_after_a_lowered_count(rig) {
        for (old, new) in each_rate(10_000).iter().zip(each_rate(10)) {
            assert!(rig.at(0.0).spend(old, 9_000).await.is_allowed());
            let wait = rig.check(&new).await.retry_after().unwrap();
            // A sliding counter weighs a window for two periods.
            let periods = if new.name() == "sliding-counter" { 2 } else { 1 };
            assert!(wait <= secs(60 * periods), "{new:?} {wait:?}");
            assert!(rig.advance(wait).check(&new).await.is_allowed(), "{new:?}");
        }
    }
}

#[tokio::test]
async fn on_the_real_clock_the_wait_after_a_lowered_quota_is_the_key_s_expiry() {
    let server = test_servers::Redis::start();
    let limiter = settings().redis(server.url()).unwrap();
    let (old, new) = (limit(Quota::per_hour(10_000)), limit(Quota::per_hour(10)));
    let spend = crate::Check::new(&old, UID).cost(9_000);
    assert!(limiter.check_all([spend]).await.unwrap().is_allowed());
    let refusal = limiter.check(&new, UID).await.unwrap();
    let key = server.query::<Vec<String>>("KEYS *:api:b").remove(0);
    let left = millis(server.query(&format!("PTTL {key}")));
    let wait = refusal.retry_after().unwrap();
    assert!(
        left <= wait && wait <= millis(3_240_005),
        "{left:?} {wait:?}"
    );
}
