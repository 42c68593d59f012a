//! When each check of a queue gets its turn, and what those that get none are told.

use super::{rig::*, traffic::Traffic};
use crate::{Ban, Check, Limit, Quota, Verdict};

on_both_stores! {
    async fn those_who_cannot_get_a_turn_in_time_are_refused_at_once_with_a_true_wait(rig) {
        let paced = limit(Quota::per_second(1)).max_wait(millis(5_500));
        let mut traffic = Traffic::new(&rig, 1);
        traffic.send(0, &paced, &[1; 20]).await;
        assert_eq!(traffic.refused(), [(0, 6_000); 14]);
        traffic.run_for(secs(6)).await;
        traffic.send(0, &paced, &[1]).await;
        let times = traffic.allowed().into_iter().map(|(_, at)| at);
        assert!(times.eq((0..=6).map(|second| second * 1_000)));
    }

    async fn each_refusal_has_the_wait_of_its_own_cost_and_time(rig) {
        let paced = limit(Quota::per_second(1).burst(5)).max_wait(secs(3));
        let mut traffic = Traffic::new(&rig, 1);
        for cost in [5, 2, 4, 2] {
            traffic.send(0, &paced, &[cost]).await;
        }
        traffic.run_for(millis(500)).await;
        traffic.send(0, &paced, &[3, 1]).await;
        traffic.run_for(secs(9)).await;
        assert_eq!(traffic.refused(), [(0, 6_000), (0, 4_000), (500, 4_500)]);
        assert_eq!(traffic.allowed(), [(0, 0), (1, 2_000), (5, 3_000)]);
    }

    async fn windows_admit_a_whole_quota_of_the_queue_at_each_edge(rig) {
        let [_, window, log, _, calendar] = each_rate(50);
        for limit in [window, log, calendar].map(|limit| limit.max_wait(secs(150))) {
            let mut traffic = Traffic::new(&rig, 1);
            traffic.send(0, &limit, &[1; 50]).await;
            traffic.send(0, &limit, &[1]).await;
            traffic.send(0, &limit, &[1; 199]).await;
            assert_eq!(traffic.refused(), [(0, 180_000); 100], "{limit:?}");
            traffic.run_for(secs(180)).await;
            let turns = (0..150).map(|number| (number, number as u128 / 50 * 60_000));
            assert_eq!(traffic.allowed(), turns.collect::<Vec<_>>(), "{limit:?}");
        }
    }

    async fn a_log_gives_out_turns_as_its_entries_expire(rig) {
        let log = limit(Quota::sliding_log(10, secs(60))).max_wait(secs(20));
        let mut traffic = Traffic::new(&rig, 1);
        for _ in 0..10 {
            traffic.run_for(secs(6)).await;
            traffic.send(0, &log, &[1]).await;
        }
        traffic.send(0, &log, &[1; 20]).await;
        assert_eq!(traffic.refused(), [(60_000, 24_000); 17]);
        traffic.run_for(secs(60)).await;
        let times = traffic.allowed().into_iter().skip(10).map(|(_, at)| at);
        assert!(times.eq([66_000, 72_000, 78_000]));
    }

    async fn a_cost_of_zero_waits_until_one_is_left(rig) {
        let paced = limit(Quota::per_second(1)).max_wait(secs(5));
        let mut traffic = Traffic::new(&rig, 1);
        for cost in [1, 0, 0, 1] {
            traffic.send(0, &paced, &[cost]).await;
        }
        traffic.run_for(secs(5)).await;
        assert_eq!(traffic.allowed(), [(0, 0), (1, 1_000), (2, 1_000), (3, 1_000)]);
    }

    async fn a_cheap_check_does_not_pass_a_dear_one(rig) {
        let paced = limit(Quota::per_second(1).burst(5)).max_wait(secs(60));
        let mut traffic = Traffic::new(&rig, 1);
        for cost in [5, 1, 5, 1, 1] {
            traffic.send(0, &paced, &[cost]).await;
        }
        traffic.run_for(secs(1)).await;
        rig.limiter.grant(&paced, UID, 2).await.unwrap();
        traffic.run_for(secs(60)).await;
        assert_eq!(traffic.allowed(), [(0, 0), (1, 1_000), (2, 4_000), (3, 5_000), (4, 6_000)]);
    }

    async fn a_changed_quota_applies_at_once_while_checks_wait_under_the_old_one(rig) {
        let [old, raised, lowered] =
            [100, 1_000, 2].map(|count| limit(Quota::fixed_window(count, secs(10))).max_wait(secs(15)));
        let mut traffic = Traffic::new(&rig, 1);
        traffic.send(0, &old, &[100, 100]).await;
        traffic.send(0, &raised, &[1]).await;
        traffic.run_for(millis(1)).await;
        traffic.send(0, &lowered, &[2, 2]).await;
        assert_eq!(traffic.allowed(), [(0, 0), (2, 0)]);
        assert_eq!(traffic.refused(), [(1, 19_999)]);
    }

    async fn a_pause_refuses_at_once_those_that_it_makes_late(rig) {
        for quota in [Quota::per_second(1), Quota::sliding_log(1, secs(1))] {
            let paced = limit(quota).max_wait(millis(10_500));
            let mut traffic = Traffic::new(&rig, 1);
            traffic.send(0, &paced, &[1; 7]).await;
            rig.limiter.pause(&paced, UID, secs(8)).await.unwrap();
            traffic.run_for(secs(20)).await;
            assert_eq!(traffic.refused(), [(0, 11_000); 3], "{paced:?}");
            assert_eq!(traffic.allowed().last().unwrap().1, 10_000);
        }
    }

    async fn another_limit_is_judged_when_the_turn_has_come(rig) {
        let paced = limit(Quota::per_second(1)).max_wait(secs(10));
        let slot = Limit::new("slot", Quota::concurrency(1));
        let mut traffic = Traffic::new(&rig, 1);
        traffic.send(0, &paced, &[1, 1]).await;
        for _ in 0..3 {
            traffic.send_all(0, &[Check::new(&paced, UID), Check::new(&slot, UID)]);
        }
        traffic.run_for(secs(1)).await;
        for _ in 0..3 {
            traffic.answers.clear();
            traffic.run_for(secs(1)).await;
            assert_eq!((traffic.answers.len(), traffic.allowed().len()), (1, 1));
        }
    }

    async fn a_request_waits_for_two_limits_in_order(rig) {
        let second = Limit::new("second", Quota::per_second(1)).max_wait(secs(60));
        let log = Limit::new("log", Quota::sliding_log(3, secs(10))).max_wait(secs(60));
        let mut traffic = Traffic::new(&rig, 1);
        for _ in 0..7 {
            traffic.send_all(0, &[Check::new(&second, UID), Check::new(&log, UID)]);
            traffic.settle().await;
        }
        traffic.run_for(secs(60)).await;
        let turns = [0, 1, 2, 10, 11, 12, 20].map(|second| second * 1_000);
        assert_eq!(traffic.allowed(), turns.into_iter().enumerate().collect::<Vec<_>>());
    }

    async fn a_fast_bucket_with_a_tiny_burst_passes_each_check_at_its_turn(rig) {
        let fast = limit(Quota::per_second(1_000).burst(2)).max_wait(millis(100));
        let mut traffic = Traffic::new(&rig, 1);
        traffic.send(0, &fast, &[1, 1, 1]).await;
        traffic.send(0, &fast, &[1; 110]).await;
        traffic.run_for(millis(200)).await;

        let turns = (0..102_usize).map(|number| (number, number.saturating_sub(1) as u128));
        assert_eq!(traffic.allowed(), turns.collect::<Vec<_>>());
        assert_eq!(traffic.refused(), [(0, 101); 11]);
    }

    async fn a_queue_that_is_served_late_loses_none_of_a_tiny_burst_s_rate(rig) {
        let fast = limit(Quota::per_second(1_000).burst(1)).max_wait(secs(1));
        let mut traffic = Traffic::new(&rig, 1);
        traffic.send(0, &fast, &[1, 1]).await;
        traffic.send(0, &fast, &[1; 300]).await;
        for _ in 0..20 {
            rig.advance(millis(10));
            traffic.settle().await;
        }
        assert_eq!(traffic.allowed().len(), 201);
    }

    async fn a_check_that_leaves_before_its_booked_turn_spends_nothing(rig) {
        let fast = limit(Quota::per_second(1_000).burst(1)).max_wait(secs(1));
        let mut traffic = Traffic::new(&rig, 1);
        traffic.send(0, &fast, &[1; 10]).await;
        let debt = async || rig.limiter.peek(&fast, UID).await.unwrap().overage();
        assert_eq!(debt().await, Some(9));
        drop(traffic);
        assert_eq!(debt().await, Some(0));
    }

    async fn a_flood_past_the_queue_is_banned(rig) {
        let ban = Ban::lasting(secs(900)).after(3, secs(60));
        let guarded = limit(Quota::per_second(1)).max_wait(secs(2)).ban(ban);
        let mut traffic = Traffic::new(&rig, 1);
        for _ in 0..5 {
            traffic.send(0, &guarded, &[1]).await;
        }
        assert_eq!(traffic.refused(), [(0, 3_000); 2]);
        traffic.send(0, &guarded, &[1]).await;
        assert_eq!(traffic.refused()[2..], [(0, 900_000); 3]);
    }

    async fn a_limit_that_would_have_waited_counts_no_refusal(rig) {
        let ban = Ban::lasting(secs(900)).after(1, secs(60));
        let guarded = limit(Quota::per_second(1)).max_wait(secs(2)).ban(ban);
        let strict = Limit::new("strict", Quota::per_second(1));
        let checks = [Check::new(&guarded, UID), Check::new(&strict, UID)];
        for verdict in [Verdict::Allowed, later(secs(1)), later(secs(1))] {
            assert_eq!(rig.limiter.check_all(checks).await.unwrap().verdict(), verdict);
        }
    }
}

#[tokio::test]
async fn a_long_queue_does_not_starve_another_process() {
    let rig = Rig::redis();
    let quotas = [
        Quota::per_second(10).burst(1),
        Quota::sliding_log(1, millis(100)),
        Quota::fixed_window(4, millis(400)),
    ];
    for limit in quotas.map(|quota| limit(quota).max_wait(secs(30))) {
        let mut traffic = Traffic::new(&rig, 2);
        traffic.send(0, &limit, &[1; 60]).await;
        traffic.send(1, &limit, &[1; 6]).await;
        traffic.run_for(secs(30)).await;
        let allowed = traffic.allowed();
        assert_eq!(allowed.len(), 66, "{limit:?}");
        let mut of_the_other = allowed.iter().filter(|(number, _)| *number >= 60);
        assert!(
            of_the_other.all(|(_, at)| *at <= 1_200),
            "{limit:?} {allowed:?}"
        );
        assert!(
            allowed[65].1 <= 6_500,
            "no turn is lost: {limit:?} {allowed:?}"
        );
    }
}

#[tokio::test]
async fn turns_are_the_same_whichever_checks_see_their_refusals_first() {
    let rig = Rig::redis();
    let log = limit(Quota::sliding_log(10, secs(60))).max_wait(secs(20));
    for (first, is_after) in (1..6).flat_map(|first| [(first, false), (first, true)]) {
        let mut traffic = Traffic::new(&rig, 1);
        for _ in 0..10 {
            traffic.run_for(secs(6)).await;
            traffic.send(0, &log, &[1]).await;
        }
        for _ in 0..6 {
            traffic.send_all(0, &[Check::new(&log, UID)]);
        }
        // Redis answers in order, so the checks have been refused by now.
        rig.remaining(&log).await;
        traffic.poll_from(10 + first);
        // The others join during the forecast for these, or after it.
        let began = std::time::Instant::now();
        while is_after && rig.limiter.0.queues.idle_until().is_none() {
            assert!(began.elapsed() < secs(30), "the forecast never ended");
            rig.remaining(&log).await;
            traffic.poll_from(10 + first);
        }
        traffic.settle().await;
        assert_eq!(
            traffic.refused(),
            [(60_000, 24_000); 3],
            "{first} {is_after}"
        );
        traffic.run_for(secs(90)).await;
        let turns = [(10, 66_000), (11, 72_000), (12, 78_000)];
        assert_eq!(traffic.allowed()[10..], turns, "{first} {is_after}");
    }
}

#[tokio::test]
async fn the_turn_of_a_process_that_has_gone_passes_to_the_next() {
    let (rig, paced) = (Rig::redis(), limit(Quota::per_second(1)).max_wait(secs(9)));
    Traffic::new(&rig, 2).send(1, &paced, &[1, 1]).await;
    let mut traffic = Traffic::new(&rig, 1);
    traffic.run_for(secs(1)).await;
    traffic.send(0, &paced, &[1]).await;
    traffic.run_for(secs(9)).await;
    assert_eq!(traffic.allowed(), [(0, 1_100)]);
}

#[tokio::test]
async fn a_queue_takes_a_few_calls_to_drain_however_long_it_is() {
    let rig = Rig::redis();
    let window = limit(Quota::fixed_window(500, secs(1))).max_wait(secs(2));
    let mut traffic = Traffic::new(&rig, 1);
    traffic.send(0, &window, &[500, 1]).await;
    traffic.send(0, &window, &[1; 499]).await;
    let calls = rig.script_calls();
    traffic.run_for(secs(1)).await;
    assert_eq!(traffic.allowed().len(), 501);
    assert!(
        rig.script_calls() - calls < 20,
        "{}",
        rig.script_calls() - calls
    );
}

/// How many of 81 calls a service with a limit of 20 in any second refuses, if `quota` paces them and
/// those of the first 30 ms are delayed until then, as by opening a connection.
async fn overruns(quota: Quota) -> usize {
    let (rig, paced) = (Rig::memory(), limit(quota).max_wait(secs(60)));
    let mut traffic = Traffic::new(&rig, 1);
    traffic.send(0, &paced, &[1; 81]).await;
    traffic.run_for(secs(60)).await;
    assert_eq!(traffic.allowed().len(), 81);

    let (service, its_limit) = (Rig::memory(), limit(Quota::sliding_log(20, secs(1))));
    let mut refused = 0;
    for (_, sent) in traffic.allowed() {
        let arrives = sent.max(30) as f64 / 1_000.0;
        refused += usize::from(!service.at(arrives).check(&its_limit).await.is_allowed());
    }
    refused
}

#[tokio::test]
async fn pacing_at_another_service_s_exact_limit_overruns_it_and_a_margin_does_not() {
    assert_eq!(overruns(Quota::sliding_log(20, secs(1))).await, 20);
    assert_eq!(overruns(Quota::per_second(20).burst(1)).await, 1);
    assert_eq!(overruns(Quota::per_second(19).burst(1)).await, 0);
    assert_eq!(overruns(Quota::sliding_log(20, millis(1_050))).await, 0);
}
