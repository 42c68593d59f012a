//! What each algorithm admits, and when.

use super::rig::*;
use crate::{CalendarUnit, Quota, Verdict};

on_both_stores! {
    async fn at_a_window_edge_the_fixed_window_admits_30_and_the_log_20(rig) {
        let window = limit(Quota::fixed_window(20, secs(60)));
        let log = limit(Quota::sliding_log(20, secs(60)));
        let mut admitted = Vec::new();
        for (time, checks) in [(0.0, 1), (59.0, 15), (60.0, 15)] {
            rig.at(time);
            admitted.push((rig.admitted(&window, checks).await, rig.admitted(&log, checks).await));
        }
        assert_eq!(admitted, [(1, 1), (15, 15), (15, 5)]);
    }

    async fn checks_in_one_instant_each_count(rig) {
        for limit in each_rate(10) {
            assert_eq!(rig.admitted(&limit, 100).await, 10, "{limit:?}");
        }
    }

    async fn a_bucket_loses_no_fractions(rig) {
        let bucket = limit(Quota::token_bucket(10, secs(30)));
        for (time, remaining) in [9, 8, 7, 7, 6, 5, 5].into_iter().enumerate() {
            assert_eq!(rig.at(time as f64).check(&bucket).await.remaining(), Some(remaining));
        }
    }

    async fn an_odd_rate_does_not_drift(rig) {
        let bucket = limit(Quota::per_minute(123).burst(2));
        let mut admitted = 0;
        for step in 0..=1_200 {
            admitted += rig.at(f64::from(step) / 10.0).admitted(&bucket, 2).await;
        }
        assert_eq!(admitted, 2 + 2 * 123);
    }

    async fn a_new_uid_passes_at_any_time(rig) {
        let bucket = limit(Quota::per_second(3).burst(1));
        for step in 0..200 {
            rig.at(f64::from(step) * 0.333_337);
            assert!(rig.limiter.check(&bucket, step.to_string()).await.unwrap().is_allowed());
        }
    }

    async fn a_refusal_does_not_delay_the_refill(rig) {
        let bucket = limit(Quota::token_bucket(1, secs(10)));
        assert!(rig.at(0.0).check(&bucket).await.is_allowed());
        assert_eq!(rig.at(2.0).check(&bucket).await.verdict(), later(secs(8)));
        assert!(rig.at(10.0).check(&bucket).await.is_allowed());
    }

    async fn a_bucket_drops_its_overflow(rig) {
        let bucket = limit(Quota::per_second(2));
        assert_eq!(rig.admitted(&bucket, 1).await, 1);
        assert_eq!(rig.at(1e6).admitted(&bucket, 3).await, 2);
    }

    async fn large_rates_are_exact(rig) {
        let fast = limit(Quota::per_second(3_000_000));
        assert_eq!(rig.spend(&fast, 10).await.remaining(), Some(2_999_990));
        assert_eq!(rig.at(0.000_001).remaining(&fast).await, 2_999_993);

        let most = 1_000_000_000_000;
        let huge = crate::Limit::new("huge", Quota::token_bucket(most - 1, secs(400 * 86_400)));
        assert!(rig.at(1.0).spend(&huge, most - 1).await.is_allowed());
        assert_eq!(rig.advance(secs(300 * 86_400)).remaining(&huge).await, 749_999_999_999);
    }

    async fn a_cost_above_the_capacity_never_fits_and_spends_nothing(rig) {
        for limit in each_rate(10) {
            assert!(rig.spend(&limit, 8).await.is_allowed());
            assert_eq!(rig.spend(&limit, 1_000_000).await.verdict(), Verdict::NeverFits);
            assert_eq!(rig.spend(&limit, 2).await.remaining(), Some(0), "{limit:?}");
        }
    }

    async fn a_count_of_zero_refuses_everything(rig) {
        let others = [Quota::concurrency(0), Quota::stock(0)].map(limit);
        for limit in each_rate(0).into_iter().chain(others) {
            assert_eq!(rig.check(&limit).await.verdict(), Verdict::NeverFits, "{limit:?}");
        }
    }

    async fn a_log_takes_a_large_cost(rig) {
        let log = limit(Quota::sliding_log(20_000, secs(60)));
        assert_eq!(rig.spend(&log, 10_000).await.remaining(), Some(10_000));
    }

    async fn a_log_waits_for_its_oldest_entry(rig) {
        let log = limit(Quota::sliding_log(2, secs(60)));
        assert!(rig.at(0.0).check(&log).await.is_allowed());
        assert!(rig.at(30.0).check(&log).await.is_allowed());
        assert_eq!(rig.at(40.0).check(&log).await.verdict(), later(secs(20)));
        assert!(!rig.at(59.999_999).check(&log).await.is_allowed());
        assert!(rig.at(60.0).check(&log).await.is_allowed());
    }

    async fn a_lowered_log_waits_until_there_is_room(rig) {
        let log = |count| limit(Quota::sliding_log(count, secs(60)));
        for second in 0..10 {
            assert!(rig.at(second.into()).check(&log(10)).await.is_allowed());
        }
        assert_eq!(rig.at(10.0).check(&log(5)).await.verdict(), later(secs(55)));
    }

    async fn a_changed_count_keeps_the_usage(rig) {
        for (old, lowered) in each_rate(100).iter().zip(each_rate(10)) {
            assert!(rig.spend(old, 2).await.is_allowed());
            assert_eq!(rig.check(&lowered).await.remaining(), Some(7), "{old:?}");
            assert_eq!(rig.admitted(&lowered, 20).await, 7);
        }
        for raised in each_rate(12) {
            assert_eq!(rig.admitted(&raised, 5).await, 2, "{raised:?}");
        }
    }

    async fn a_raised_rate_applies_at_once(rig) {
        let bucket = |count| limit(Quota::token_bucket(count, secs(20)).burst(16));
        assert_eq!(rig.admitted(&bucket(10), 3).await, 3);
        assert_eq!(rig.check(&bucket(1_000)).await.remaining(), Some(12));
    }

    async fn a_shortened_window_ends_sooner(rig) {
        let window = |period| limit(Quota::fixed_window(1, secs(period)));
        assert_eq!(rig.admitted(&window(3_600), 2).await, 1);
        assert!(!rig.at(0.5).check(&window(1)).await.is_allowed());
        assert!(rig.at(1.0).check(&window(1)).await.is_allowed());
    }

    async fn a_changed_algorithm_starts_fresh_and_leaves_the_old_count(rig) {
        let limits = each_rate(2).map(|named| limit(named.quota().clone()));
        for admitted in [2, 0] {
            for limit in &limits {
                assert_eq!(rig.admitted(limit, 3).await, admitted, "{limit:?}");
            }
        }
    }

    async fn a_window_waits_for_its_end(rig) {
        let window = limit(Quota::fixed_window(1, secs(60)));
        assert!(rig.at(7.0).check(&window).await.is_allowed());
        assert_eq!(rig.at(52.0).check(&window).await.verdict(), later(secs(15)));
    }

    async fn a_sliding_counter_weighs_the_window_before(rig) {
        let counter = limit(Quota::sliding_counter(100, secs(60)));
        assert!(rig.spend(&counter, 100).await.is_allowed());
        assert_eq!(rig.at(105.0).remaining(&counter).await, 75);
    }

    async fn a_calendar_turns_over_at_local_midnight(rig) {
        let daily = limit(Quota::calendar(1, CalendarUnit::Day).time_zone("Europe/Berlin"));
        assert!(rig.check(&daily).await.is_allowed());
        assert_eq!(rig.check(&daily).await.verdict(), later(secs(23 * 3_600)));
        assert!(rig.advance(secs(23 * 3_600)).check(&daily).await.is_allowed());
    }

    async fn a_year_turns_over_at_the_start_of_its_first_day(rig) {
        let yearly = limit(Quota::calendar(1, CalendarUnit::Year).day_starts("04:00"));
        assert!(rig.at(4.0 * 3_600.0).check(&yearly).await.is_allowed());
        assert_eq!(rig.check(&yearly).await.verdict(), later(secs(366 * 86_400)));
        assert!(rig.advance(secs(366 * 86_400)).check(&yearly).await.is_allowed());
    }

    async fn a_month_from_the_31st_ends_with_a_shorter_month(rig) {
        let monthly = limit(Quota::calendar(1, CalendarUnit::Month).month_starts(31));
        assert!(rig.at(30.0 * 86_400.0).check(&monthly).await.is_allowed());
        assert_eq!(rig.check(&monthly).await.verdict(), later(secs(29 * 86_400)));
    }
}
