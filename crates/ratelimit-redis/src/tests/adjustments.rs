//! Peeks, resets, grants, refunds and settlements.

use super::rig::*;
use crate::{Check, ErrorKind, Limit, Quota, Receipt, Verdict};

async fn charge(rig: &Rig, limit: &Limit, cost: u64) -> Receipt {
    rig.spend(limit, cost).await.into_result().unwrap()
}

on_both_stores! {
    async fn a_peek_spends_nothing_and_tells_the_next_verdict(rig) {
        let window = limit(Quota::fixed_window(1, secs(60)));
        let peek = async || rig.limiter.peek(&window, UID).await.unwrap();
        assert_eq!(peek().await.verdict(), Verdict::Allowed);
        assert!(rig.at(10.0).check(&window).await.is_allowed());
        assert_eq!(peek().await.verdict(), later(secs(60)));
    }

    async fn a_charge_that_was_settled_at_its_estimate_cannot_be_refunded(rig) {
        let tokens = limit(Quota::per_day(100));
        let receipt = charge(&rig, &tokens, 10).await;
        receipt.settle(tokens.name(), 10).await.unwrap();
        receipt.refund().await.unwrap();
        assert_eq!(rig.limiter.peek(&tokens, UID).await.unwrap().remaining(), 90);
    }

    async fn a_reset_makes_the_quota_whole(rig) {
        for limit in each_rate(3) {
            assert_eq!(rig.admitted(&limit, 4).await, 3);
            assert_eq!(rig.limiter.reset(&limit, UID).await.unwrap().remaining(), 3);
            assert_eq!(rig.admitted(&limit, 4).await, 3, "{limit:?}");
        }
    }

    async fn a_grant_fills_a_bucket_up_to_its_cap_and_says_what_did_not_fit(rig) {
        let [bucket, window, ..] = each_rate(5);
        assert_eq!(rig.admitted(&bucket, 6).await, 5);
        for limit in [bucket, limit(Quota::stock(5))] {
            for (amount, expected) in [(2, (2, 0)), (99, (5, 96)), (1, (5, 1))] {
                let usage = rig.limiter.grant(&limit, UID, amount).await.unwrap();
                assert_eq!((usage.remaining(), usage.not_granted()), expected);
            }
        }

        let error = rig.limiter.grant(&window, UID, 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("use reset"), "{error}");
    }

    async fn stock_comes_only_from_grants_and_resets(rig) {
        let stock = |cap| limit(Quota::stock(cap));
        assert_eq!(rig.check(&stock(5)).await.verdict(), Verdict::Later { wait: None });
        rig.another_process().grant(&stock(5), UID, 3).await.unwrap();
        assert_eq!(rig.at(1e9).remaining(&stock(50)).await, 3);
        assert_eq!(rig.admitted(&stock(5), 9).await, 3);
        rig.limiter.reset(&stock(5), UID).await.unwrap();
        assert_eq!(rig.admitted(&stock(5), 9).await, 5);
    }

    async fn a_refund_gives_the_cost_back(rig) {
        for limit in each_rate(10) {
            let first = charge(rig.at(1.0), &limit, 4).await;
            drop(charge(rig.at(2.0), &limit, 6).await);
            assert!(!rig.check(&limit).await.is_allowed());
            first.refund().await.unwrap();
            assert_eq!(rig.admitted(&limit, 10).await, 4, "{limit:?}");
        }
    }

    async fn a_refund_never_lands_in_a_later_window(rig) {
        for limit in each_rate(3) {
            let old = charge(rig.at(0.0), &limit, 2).await;
            assert!(rig.at(120.0).spend(&limit, 2).await.is_allowed());
            old.refund().await.unwrap();
            assert_eq!(rig.admitted(&limit, 9).await, 1, "{limit:?}");
        }
    }

    async fn a_refund_under_an_old_period_does_not_end_a_longer_window(rig) {
        let window = |period| limit(Quota::fixed_window(2, secs(period)));
        let old = charge(&rig, &window(1), 1).await;
        assert!(rig.check(&window(3_600)).await.is_allowed());
        rig.at(2.0);
        old.refund().await.unwrap();
        assert_eq!(rig.admitted(&window(3_600), 2).await, 0);
    }

    async fn a_refund_from_deep_in_a_log_frees_its_cost(rig) {
        let log = limit(Quota::sliding_log(305, secs(60)));
        drop(charge(&rig, &log, 2).await);
        let deep = charge(rig.advance(millis(1)), &log, 3).await;
        for _ in 0..300 {
            drop(charge(rig.advance(millis(1)), &log, 1).await);
        }
        deep.refund().await.unwrap();
        assert_eq!(rig.remaining(&log).await, 3);
        assert_eq!(rig.at(60.001).remaining(&log).await, 5);
    }

    async fn settling_refunds_a_surplus_and_charges_a_shortfall(rig) {
        for limit in each_rate(100) {
            charge(&rig, &limit, 50).await.settle(limit.name(), 20).await.unwrap();
            assert_eq!(rig.remaining(&limit).await, 80, "{limit:?}");
            charge(&rig, &limit, 0).await.settle(limit.name(), 30).await.unwrap();
            assert_eq!(rig.remaining(&limit).await, 50, "{limit:?}");
        }
    }

    async fn a_bucket_carries_debt_forward(rig) {
        let bucket = limit(Quota::per_minute(60));
        charge(&rig, &bucket, 10).await.settle(bucket.name(), 180).await.unwrap();
        assert_eq!(rig.check(&bucket).await.verdict(), later(secs(121)));
        assert_eq!(rig.at(121.0).admitted(&bucket, 2).await, 1);
    }

    async fn a_cost_of_zero_is_refused_as_a_cost_of_one_would_be(rig) {
        let requests = Limit::new("requests", Quota::per_day(100));
        for tokens in each_rate(100) {
            let checks = [Check::new(&requests, tokens.name()), Check::new(&tokens, UID).cost(0)];
            for left in [100, 40] {
                let decision = rig.limiter.check_all(checks).await.unwrap();
                assert_eq!(decision.usages()[1].remaining(), left);
                decision.into_result().unwrap().settle(tokens.name(), 60).await.unwrap();
            }
            let refusal = rig.limiter.check_all(checks).await.unwrap();
            assert!(refusal.retry_after().is_some(), "{tokens:?}");
            assert_eq!(refusal.verdict(), rig.check(&tokens).await.verdict());
            assert_eq!(refusal.usages()[0].remaining(), 98);

            let free = Check::new(&tokens, UID).cost_or_free(None);
            assert!(rig.limiter.check_all([free]).await.unwrap().is_allowed());
        }
    }

    async fn one_limit_of_several_is_settled_apart(rig) {
        let [requests, tokens] = ["requests", "tokens"].map(|name| Limit::new(name, Quota::per_day(100)));
        let checks = [Check::new(&requests, UID), Check::new(&tokens, UID).cost(50)];
        let mut receipt = rig.limiter.check_all(checks).await.unwrap().into_result().unwrap();
        receipt.settle("tokens", 7).await.unwrap();
        assert!(receipt.settle("tokns", 7).await.is_err());
        // It is settled, so a refund changes nothing.
        receipt.split_off("tokens").unwrap().refund().await.unwrap();
        assert!(receipt.split_off("tokens").is_none());
        assert_eq!((rig.remaining(&requests).await, rig.remaining(&tokens).await), (99, 93));
    }

    async fn an_amount_out_of_bounds_is_an_error(rig) {
        let bucket = limit(Quota::per_day(5));
        let errors = [
            rig.limiter.check_all([Check::new(&bucket, UID).cost(u64::MAX)]).await.unwrap_err(),
            rig.limiter.grant(&bucket, UID, u64::MAX).await.unwrap_err(),
            charge(&rig, &bucket, 1).await.settle(bucket.name(), u64::MAX).await.unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains("at most 10^12"), "{error}");
        }
        assert_eq!(rig.remaining(&bucket).await, 4);
    }
}
