use std::sync::mpsc;

use tokio::time::timeout;

use super::rig::*;
use crate::{CalendarUnit, Check, Limit, Limiter, ManualClock, Quota, support::clock::Clock};

/// A rig whose hook is heard as lines such as `ada api 80% 8`.
struct Watched {
    rig: Rig,
    events: mpsc::Receiver<String>,
}

impl Watched {
    fn new(mut rig: Rig) -> Self {
        let (sender, events) = mpsc::channel();
        rig.limiter = rig.process_with(settings().on_threshold(move |event| {
            let (uid, name) = (event.uid().escape_ascii(), event.limit().name());
            let line = format!("{uid} {name} {}% {}", event.percent(), event.used());
            sender.send(line).unwrap();
        }));
        Self { rig, events }
    }

    /// The events since the last call.
    async fn events(&self) -> Vec<String> {
        self.rig.limiter.shutdown().await;
        self.events.try_iter().collect()
    }

    async fn events_of(&self, limit: &Limit, cost: u64) -> Vec<String> {
        drop(self.rig.spend(limit, cost).await);
        self.events().await
    }

    fn limiter(&self) -> &Limiter {
        &self.rig.limiter
    }
}

const NONE: [&str; 0] = [];

fn each_period(count: u64) -> [Limit; 2] {
    [
        Quota::fixed_window(count, secs(60)),
        Quota::calendar(count, CalendarUnit::Minute),
    ]
    .map(|quota| limit(quota).notify_at([100, 75]))
}

on_both_stores! {
    async fn each_threshold_is_reported_once_in_each_period(rig) {
        let watched = Watched::new(rig);
        for api in each_period(10) {
            for _ in 0..2 {
                assert_eq!(watched.events_of(&api, 7).await, NONE);
                assert_eq!(watched.events_of(&api, 1).await, ["ada api 75% 8"]);
                assert_eq!(watched.events_of(&api, 1).await, NONE);
                assert_eq!(watched.events_of(&api, 1).await, ["ada api 100% 10"]);
                watched.rig.advance(secs(60) - millis(1));
                assert_eq!(watched.events_of(&api, 1).await, NONE);
                watched.rig.advance(millis(1));
            }
        }
    }

    async fn one_request_can_pass_several_thresholds_of_several_uids(rig) {
        let (watched, [api, _]) = (Watched::new(rig), each_period(10));
        let plain = Limit::new("plain", Quota::per_day(1));
        let checks = [
            Check::new(&plain, "ada"),
            Check::new(&api, "ada").cost(10),
            Check::new(&api, "grace").cost(8),
            Check::new(&api, "joan"),
        ];
        assert!(watched.limiter().check_all(checks).await.unwrap().is_allowed());
        let mut events = watched.events().await;
        events.sort();
        assert_eq!(events, ["ada api 100% 10", "ada api 75% 10", "grace api 75% 8"]);
    }

    async fn a_refund_or_a_reset_does_not_report_a_threshold_again(rig) {
        let watched = Watched::new(rig);
        for api in each_period(10) {
            let receipt = watched.rig.spend(&api, 8).await.into_result().unwrap();
            assert_eq!(watched.events().await, ["ada api 75% 8"]);
            receipt.refund().await.unwrap();
            watched.rig.advance(secs(1));
            assert_eq!(watched.events_of(&api, 8).await, NONE);
            watched.limiter().reset(&api, UID).await.unwrap();
            assert_eq!(watched.events_of(&api, 10).await, ["ada api 100% 10"]);
            watched.rig.advance(secs(119));
        }
    }

    async fn a_soft_limit_reaches_thresholds_past_its_quota(rig) {
        let watched = Watched::new(rig);
        for api in each_period(10) {
            let api = api.soft().notify_at([150]);
            assert_eq!(watched.events_of(&api, 14).await, ["ada api 75% 14", "ada api 100% 14"]);
            assert_eq!(watched.events_of(&api, 1).await, ["ada api 150% 15"]);
            assert_eq!(watched.events_of(&api, 1).await, NONE);
            watched.rig.advance(secs(60));
        }
    }

    async fn a_refused_cost_reaches_no_threshold(rig) {
        let (watched, [api, _]) = (Watched::new(rig), each_period(10));
        assert_eq!(watched.events_of(&api, 7).await, NONE);
        assert_eq!(watched.events_of(&api, 4).await, NONE);
    }

    async fn a_settlement_that_nobody_awaits_reports_a_threshold(rig) {
        let (watched, [api, _]) = (Watched::new(rig), each_period(10));
        let receipt = watched.rig.check(&api).await.into_result().unwrap();
        drop(receipt.settle("api", 9));
        assert_eq!(watched.events().await, ["ada api 75% 9"]);
    }

    async fn a_new_quota_has_new_alerts_and_an_earlier_one_repeats_none(rig) {
        let watched = Watched::new(rig);
        let [free, paid] = [5, 50].map(|count| limit(Quota::calendar(count, CalendarUnit::Month)).notify_at([80]));
        assert_eq!(watched.events_of(&free, 4).await, ["ada api 80% 4"]);
        assert_eq!(watched.events_of(&paid, 35).await, NONE);
        assert_eq!(watched.events_of(&paid, 1).await, ["ada api 80% 40"]);
        assert_eq!(watched.events_of(&free, 1).await, NONE);
        assert_eq!(watched.events_of(&paid, 1).await, NONE);
    }

    async fn alerts_go_on_after_the_clock_steps_back(rig) {
        let (watched, [api, _]) = (Watched::new(rig), each_period(10));
        for second in [3_600.0, 0.0] {
            watched.rig.at(second);
            assert_eq!(watched.events_of(&api, 8).await, ["ada api 75% 8"]);
        }
    }

    async fn a_smaller_quota_reports_on_the_next_check_even_if_it_refuses(rig) {
        let ([large, _], [small, _]) = (each_period(100), each_period(10));
        let watched = Watched::new(rig);
        assert_eq!(watched.events_of(&large, 12).await, NONE);
        watched.limiter().peek(&small, UID).await.unwrap();
        assert_eq!(watched.events().await, NONE);
        assert_eq!(watched.events_of(&small, 1).await, ["ada api 75% 12", "ada api 100% 12"]);
    }
}

#[tokio::test]
async fn a_claim_in_redis_holds_for_another_process_until_its_period_ends() {
    for api in each_period(10) {
        let first = Watched::new(Rig::redis());
        let receipt = first.rig.spend(&api, 8).await.into_result().unwrap();
        assert_eq!(first.events().await, ["ada api 75% 8"]);
        receipt.refund().await.unwrap();

        let second = Watched::new(first.rig);
        assert_eq!(second.events_of(&api, 8).await, NONE);
        second.rig.at(60.0);
        assert_eq!(second.events_of(&api, 8).await, ["ada api 75% 8"]);
    }
}

#[tokio::test]
async fn a_mark_that_names_no_quota_holds() {
    let (watched, [api, _]) = (Watched::new(Rig::redis()), each_period(10));
    // As version 0.1 stored it: 75%, until the first minute ends, by the operation 2^52.
    let mark =
        "SET ratelimit:1:{vxvyGR4lOYgQ82eomlxxgA}:api:t x904b00009cd24e5c3718430000000000003043";
    super::format::restore(watched.rig.server(), mark);
    assert_eq!(watched.events_of(&api, 10).await, ["ada api 100% 10"]);
}

#[tokio::test]
async fn requests_past_a_threshold_cost_redis_no_further_claims() {
    let (watched, [api, _]) = (Watched::new(Rig::redis()), each_period(100));
    assert_eq!(watched.events_of(&api, 75).await, ["ada api 75% 75"]);
    let before = watched.rig.script_calls();
    assert_eq!(watched.rig.admitted(&api, 20).await, 20);
    assert_eq!(watched.events().await, NONE);
    assert_eq!(watched.rig.script_calls() - before, 20);
}

#[tokio::test]
async fn a_threshold_whose_reply_is_lost_is_still_reported() {
    let (rig, [api, _]) = (Rig::redis(), each_period(10));
    let proxy = test_servers::Proxy::to(rig.server().port());
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let limiter = settings()
        .on_threshold(move |event| sender.send(event.percent()).unwrap())
        .connect(&proxy.url(), Clock::Manual(ManualClock::new()))
        .unwrap();
    let mut next_event = async || timeout(secs(30), events.recv()).await.unwrap();
    // This has Redis load the script.
    drop(limiter.check_all([Check::new(&api, "grace").cost(8)]).await);
    assert_eq!(next_event().await, Some(75));

    assert_eq!(rig.admitted(&api, 9).await, 9);
    proxy.drop_next_reply();
    assert!(limiter.check(&api, UID).await.is_err());
    assert_eq!(
        [next_event().await, next_event().await],
        [Some(75), Some(100)]
    );
    assert!(!proxy.is_dropping());
}

#[test]
#[should_panic(expected = "token-bucket has no periods to notify once in")]
fn a_bucket_has_no_thresholds() {
    _ = limit(Quota::per_hour(5)).notify_at([80]);
}
