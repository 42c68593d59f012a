use super::rig::*;
use crate::{Ban, CalendarUnit, Check, Limit, Quota, Usage, Verdict};

/// What is used, the overage, and what remains.
fn counts(usage: &Usage) -> (u64, u64, u64) {
    (
        usage.used().unwrap(),
        usage.overage().unwrap(),
        usage.remaining(),
    )
}

async fn peek(rig: &Rig, limit: &Limit) -> (u64, u64, u64) {
    counts(&rig.limiter.peek(limit, UID).await.unwrap())
}

on_both_stores! {
    async fn a_soft_limit_admits_and_counts_past_its_quota(rig) {
        for plan in each_rate(10).map(Limit::soft) {
            assert_eq!(counts(&rig.spend(&plan, 9).await.usages()[0]), (9, 0, 1));
            assert_eq!(rig.admitted(&plan, 3).await, 3);
            let large = rig.spend(&plan, 50).await;
            assert_eq!((large.verdict(), large.remaining()), (Verdict::Allowed, None));
            assert_eq!(counts(&large.usages()[0]), (62, 52, 0), "{plan:?}");
            let usage = rig.limiter.peek(&plan, UID).await.unwrap();
            assert_eq!((usage.verdict(), counts(&usage)), (Verdict::Allowed, (62, 52, 0)));
        }
    }

    async fn a_refund_comes_off_the_overage_first(rig) {
        for plan in each_rate(10).map(Limit::soft) {
            drop(rig.spend(&plan, 8).await);
            let first = rig.spend(&plan, 5).await.into_result().unwrap();
            let second = rig.spend(&plan, 4).await.into_result().unwrap();
            second.settle(second.usages()[0].limit().name(), 1).await.unwrap();
            assert_eq!(peek(&rig, &plan).await, (14, 4, 0), "{plan:?}");
            first.refund().await.unwrap();
            assert_eq!(peek(&rig, &plan).await, (9, 0, 1), "{plan:?}");
        }
    }

    async fn an_overage_ends_with_its_window_and_a_bucket_pays_it_off(rig) {
        let [bucket, window, .., calendar] = each_rate(10).map(Limit::soft);
        for plan in [&bucket, &window, &calendar] {
            drop(rig.spend(plan, 25).await);
        }
        rig.at(60.0);
        assert_eq!(peek(&rig, &bucket).await, (15, 5, 0));
        assert_eq!(peek(&rig, &window).await, (0, 0, 10));
        assert_eq!(peek(&rig, &calendar).await, (0, 0, 10));
    }

    async fn a_request_that_another_limit_refuses_adds_no_overage(rig) {
        let plan = Limit::new("plan", Quota::fixed_window(2, secs(60))).soft();
        let cap = Limit::new("cap", Quota::fixed_window(5, secs(60)));
        for number in 1..=8 {
            let checks = [Check::new(&plan, "acme"), Check::new(&cap, UID)];
            let decision = rig.limiter.check_all(checks).await.unwrap();
            assert_eq!(decision.is_allowed(), number <= 5);
            assert_eq!(decision.usages()[0].used(), Some(number.min(5)));
        }
    }

    async fn a_window_of_nothing_counts_everything_as_overage(rig) {
        for quota in [Quota::fixed_window(0, secs(60)), Quota::calendar(0, CalendarUnit::Minute)] {
            let plan = limit(quota).soft();
            assert_eq!(rig.admitted(&plan, 3).await, 3);
            rig.check(&plan).await.into_result().unwrap().refund().await.unwrap();
            assert_eq!(peek(&rig, &plan).await, (3, 3, 0));
            assert_eq!(peek(rig.advance(secs(60)), &plan).await, (0, 0, 0));
        }
        for plan in each_rate(0).map(Limit::soft) {
            assert_eq!(rig.admitted(&plan, 3).await, 3);
        }
    }

    async fn a_soft_limit_neither_bans_nor_waits(rig) {
        let ban = Ban::lasting(secs(60)).after(1, secs(60));
        let plan = limit(Quota::per_minute(1)).ban(ban).max_wait(secs(600)).soft();
        assert_eq!(rig.admitted(&plan, 5).await, 5);
        assert!(rig.limiter.ban(&plan, UID).await.is_err());
    }

    async fn enforcing_a_soft_limit_keeps_its_usage(rig) {
        for enforced in each_rate(10) {
            drop(rig.spend(&enforced.clone().soft(), 12).await);
            let refusal = rig.check(&enforced).await;
            assert!(!refusal.is_allowed());
            assert_eq!(counts(&refusal.usages()[0]), (12, 2, 0), "{enforced:?}");
            assert!(rig.check(&enforced.soft()).await.is_allowed());
        }
    }

    async fn a_settlement_past_an_enforced_limit_shows_as_overage(rig) {
        for api in each_rate(10) {
            rig.check(&api).await.into_result().unwrap().settle(api.name(), 13).await.unwrap();
            assert_eq!(peek(&rig, &api).await, (13, 3, 0), "{api:?}");
        }
    }
}
