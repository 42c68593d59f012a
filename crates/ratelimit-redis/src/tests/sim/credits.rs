//! Single schedules, each for one promise of a tolerance.

use std::{sync::mpsc, time::Duration};

use super::{
    MILLI, SECOND,
    world::{Fault, World},
};
use crate::{
    Check, Decision, Limit, Limiter, LimiterBuilder, Quota, Receipt, tests::rig::Checking,
    tests::rig::start,
};

const MINUTE: Duration = Duration::from_secs(60);

/// At 10%, so that a lone process has a credit of 100.
fn tolerant(name: &str) -> Limit {
    Limit::new(name, Quota::fixed_window(1_000, MINUTE)).tolerance(10.0)
}

fn fleet(processes: usize, settings: &LimiterBuilder, limits: &[Limit]) -> World {
    let mut world = World::new(0, 1, limits);
    (0..processes).for_each(|_| _ = world.start(settings.clone(), 2 * MILLI));
    world.run_for(2 * SECOND);
    world
}

/// Whether a check is admitted before Redis could have answered.
fn is_local(world: &mut World, process: usize, checks: &[Check<'_>]) -> bool {
    let number = world.check(process, checks);
    let mut answers = world.answers().into_iter();
    answers.any(|answer| answer.number == number && answer.is_allowed && !answer.is_degraded)
}

/// How many of a burst of checks are admitted at once.
fn credit(world: &mut World, process: usize, limit: &Limit, uid: &str) -> usize {
    let is_local = |_: &usize| is_local(world, process, &[Check::new(limit, uid)]);
    (0..150).filter(is_local).count()
}

#[test]
fn a_uids_first_request_waits_for_nothing_and_is_charged_within_a_second() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    assert!(is_local(&mut world, 0, &[Check::new(&limits[0], "ada")]));
    world.run_for(500 * MILLI);
    assert_eq!(world.server.charged("ada", &limits[0]), 0);
    world.run_for(501 * MILLI);
    assert_eq!(world.server.charged("ada", &limits[0]), 1);
}

#[test]
fn a_short_period_is_charged_within_a_tenth_of_it() {
    let limits = [Limit::new("api", Quota::per_second(100)).tolerance(10.0)];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    assert!(is_local(&mut world, 0, &[Check::new(&limits[0], "ada")]));
    world.run_for(101 * MILLI);
    assert_eq!(world.server.charged("ada", &limits[0]), 1);
}

#[test]
fn a_steady_client_never_waits_since_half_a_credit_is_charged_at_once() {
    let limits = [tolerant("api")];
    let mut world = fleet(4, &Limiter::builder(), &limits);
    for _ in 0..900 {
        assert!(is_local(&mut world, 0, &[Check::new(&limits[0], "ada")]));
        world.run_for(MILLI);
    }
}

#[test]
fn the_credit_is_divided_by_the_greater_of_the_counted_and_the_set_number() {
    let limits = [tolerant("api")];
    for (processes, instances, expected) in [(1, 1, 100), (4, 2, 25), (2, 5, 20), (2, 101, 0)] {
        let mut world = fleet(processes, &Limiter::builder().instances(instances), &limits);
        assert_eq!(credit(&mut world, 0, &limits[0], "ada"), expected);
    }
}

#[test]
fn without_a_sync_the_stated_number_shares_the_credit() {
    let limits = [tolerant("api")];
    for (instances, expected) in [(1, 100), (4, 25)] {
        let settings = Limiter::builder().sync_interval(None).instances(instances);
        let mut world = fleet(1, &settings, &limits);
        assert_eq!(credit(&mut world, 0, &limits[0], "ada"), expected);
    }
}

#[test]
fn a_new_process_has_no_credit_until_the_others_have_counted_it() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    world.start(Limiter::builder(), 2 * MILLI);
    for step in 0..20 {
        let uid = step.to_string();
        let credits = [0, 1].map(|process| credit(&mut world, process, &limits[0], &uid));
        assert!(matches!(credits, [100 | 50, 0] | [50, 50]), "{credits:?}");
        assert!(step < 19 || credits == [50, 50]);
        world.run_for(100 * MILLI);
    }
}

#[test]
fn a_process_whose_sync_has_lapsed_has_no_credit() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    world.inject(Fault::Pause(0, 4 * SECOND));
    world.run_for(4 * SECOND + 100 * MILLI);
    assert_eq!(credit(&mut world, 0, &limits[0], "ada"), 0);
    world.run_for(2 * SECOND);
    assert_eq!(credit(&mut world, 0, &limits[0], "bo"), 100);
}

#[test]
fn a_lost_charge_is_not_sent_again_and_holds_its_credit_for_a_period() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    world.run_for(100 * MILLI);
    world.inject(Fault::LoseWrite(0));
    assert!(is_local(
        &mut world,
        0,
        &[Check::new(&limits[0], "ada").cost(60)]
    ));
    world.run_for(5 * SECOND);
    assert_eq!(world.server.charged("ada", &limits[0]), 0);
    assert_eq!(credit(&mut world, 0, &limits[0], "ada"), 40);
    world.run_for(60 * SECOND);
    assert_eq!(credit(&mut world, 0, &limits[0], "ada"), 100);
}

#[test]
fn a_charge_that_an_outage_held_up_arrives_afterwards() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    assert!(is_local(&mut world, 0, &[Check::new(&limits[0], "ada")]));
    world.inject(Fault::Down(0, 3 * SECOND));
    world.run_for(500 * MILLI);
    assert_eq!(credit(&mut world, 0, &limits[0], "bo"), 0);
    world.run_for(5 * SECOND);
    assert_eq!(world.server.charged("ada", &limits[0]), 1);
}

#[test]
fn a_request_is_local_only_if_all_its_limits_are() {
    let exact = Limit::new("exact", Quota::fixed_window(0, MINUTE));
    let limits = [tolerant("user"), tolerant("team"), exact];
    let [user, team, exact] = limits.each_ref().map(|limit| Check::new(limit, "ada"));
    let mut world = fleet(1, &Limiter::builder(), &limits);
    assert!(is_local(&mut world, 0, &[user, team]));
    assert!(!is_local(&mut world, 0, &[user, exact]));
    world.check(0, &[team.cost(999)]);
    world.run_for(10 * MILLI);
    // The first fits its credit, but the second has nothing left.
    assert!(!is_local(&mut world, 0, &[user, team]));
    world.run_for(2 * SECOND);
    assert_eq!(world.server.charged("ada", &limits[0]), 1);
    assert_eq!(world.server.charged("ada", &limits[1]), 1_000);
}

#[test]
fn a_refund_arrives_whether_its_charge_is_owed_in_flight_or_counted() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    let settle = |decision: Decision| drop(decision.into_result().unwrap().settle("api", 7));
    for (uid, cost, millis) in [("owed", 10, 0), ("sent", 60, 1), ("counted", 10, 1_500)] {
        let check = Check::new(&limits[0], uid).cost(cost);
        world.check_then(0, &[check], Duration::from_millis(millis), settle);
        world.run_for(2 * SECOND);
        assert_eq!(world.server.charged(uid, &limits[0]), 7, "{uid}");
    }
}

#[test]
fn a_refund_never_lands_in_a_later_window() {
    let limits = [tolerant("api")];
    let check = Check::new(&limits[0], "ada").cost(10);
    let mut world = fleet(1, &Limiter::builder(), &limits);
    let refund = |decision: Decision| drop(decision.into_result().map(Receipt::refund));
    world.check_then(0, &[check], Duration::from_secs(70), refund);
    world.run_for(69 * SECOND + 900 * MILLI);
    assert!(is_local(&mut world, 0, &[check]));
    world.run_for(2 * SECOND);
    let left = world
        .server
        .remaining(&limits[0], "ada", world.time_of_day());
    assert_eq!(left, 990);
}

#[test]
fn a_used_up_uid_gets_no_new_credit_after_idling_or_a_flood_of_others() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder().max_keys(1), &limits);
    world.check(0, &[Check::new(&limits[0], "ada").cost(1_000)]);
    for other in 0..500 {
        world.run_for(100 * MILLI);
        world.check(0, &[Check::new(&limits[0], &other.to_string())]);
    }
    assert_eq!(credit(&mut world, 0, &limits[0], "ada"), 0);
    world.run_for(SECOND);
    let allowed = world.answers().iter().filter(|own| own.is_allowed).count();
    assert_eq!(allowed, 501);
}

/// Sends a check to each process in turn, one at every `step`, and returns how many were admitted at once.
fn steady(world: &mut World, limit: &Limit, step: u64, checks: usize) -> usize {
    let is_local = |number: &usize| {
        let process = number % world.processes.len();
        let is_local = is_local(world, process, &[Check::new(limit, "ada")]);
        world.run_for(step);
        is_local
    };
    (0..checks).filter(is_local).count()
}

fn delay_all(world: &mut World, delay: u64) {
    (0..world.processes.len()).for_each(|process| world.inject(Fault::Delay(process, delay)));
}

#[test]
fn a_busy_uid_is_local_again_soon_after_a_stall() {
    let limits = [Limit::new("api", Quota::per_hour(1_000).burst(4_000)).tolerance(2.0)];
    let mut world = fleet(4, &Limiter::builder(), &limits);
    delay_all(&mut world, 20 * MILLI);
    assert_eq!(steady(&mut world, &limits[0], 2 * MILLI, 200), 200);

    world.inject(Fault::Stall(0, 600 * MILLI));
    assert!(steady(&mut world, &limits[0], 2 * MILLI, 300) < 300);
    steady(&mut world, &limits[0], 10 * MILLI, 200);

    assert_eq!(steady(&mut world, &limits[0], 2 * MILLI, 200), 200);
}

#[test]
fn a_lost_charge_s_hold_ends_though_its_bucket_is_never_full() {
    let limits = [Limit::new(
        "api",
        Quota::token_bucket(1_000, 10 * Duration::from_secs(1)),
    )
    .tolerance(10.0)];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    world.check(0, &[Check::new(&limits[0], "ada").cost(500)]);
    world.run_for(100 * MILLI);
    world.inject(Fault::LoseWrite(0));
    assert!(is_local(
        &mut world,
        0,
        &[Check::new(&limits[0], "ada").cost(100)]
    ));

    assert_eq!(steady(&mut world, &limits[0], 10 * MILLI, 900), 0);
    steady(&mut world, &limits[0], 10 * MILLI, 200);
    assert_eq!(steady(&mut world, &limits[0], 10 * MILLI, 200), 200);
}

#[test]
fn a_steady_client_under_its_window_s_quota_is_never_refused() {
    let limits =
        [Limit::new("api", Quota::fixed_window(100, Duration::from_secs(1))).tolerance(20.0)];
    for (processes, delay, rate) in [
        (1, 1, 98),
        (1, 20, 95),
        (1, 50, 95),
        (4, 2, 95),
        (4, 20, 95),
    ] {
        let mut world = fleet(processes, &Limiter::builder(), &limits);
        delay_all(&mut world, delay * MILLI);
        let local = steady(&mut world, &limits[0], SECOND / rate, 950);
        world.run_for(SECOND);

        let allowed = world
            .answers()
            .iter()
            .filter(|answer| answer.is_allowed)
            .count();
        assert_eq!(allowed, 950, "{processes} processes, {delay} ms away");
        assert!(
            local > 850,
            "{local} of {processes} processes, {delay} ms away"
        );
    }
}

#[test]
fn charges_keep_up_with_a_flood_of_new_uids_from_afar() {
    let limits = [tolerant("api")];
    let mut world = fleet(1, &Limiter::builder(), &limits);
    delay_all(&mut world, 50 * MILLI);
    let limiter = world.process(0).limiter.clone();
    for uid in 0..40_000 {
        let checking = start(&limiter, &[Check::new(&limits[0], &uid.to_string())]);
        assert!(matches!(checking, Checking::Ready(Ok(decision)) if decision.is_allowed()));
        if uid % 200 == 199 {
            // It wakes the outbox, as the simulation runs a process only for an event.
            world.check(0, &[Check::new(&limits[0], "ada")]);
            world.run_for(10 * MILLI);
        }
    }
    world.run_for(1_100 * MILLI);
    let charged = (0..40_000).map(|uid| world.server.charged(&uid.to_string(), &limits[0]));
    assert!(charged.eq([1; 40_000]));
}

#[test]
fn a_bucket_s_wait_allows_for_the_credit_of_the_other_processes() {
    let limits = [Limit::new(
        "api",
        Quota::token_bucket(1_000, Duration::from_secs(1_000)),
    )
    .tolerance(5.0)];
    let (mut world, check) = (
        fleet(4, &Limiter::builder(), &limits),
        Check::new(&limits[0], "ada"),
    );
    world.check(0, &[check.cost(1_000)]);
    world.run_for(10 * MILLI);
    let (sender, waits) = mpsc::channel();
    let send_wait = move |decision: Decision| sender.send(decision.retry_after()).unwrap();
    world.check_then(0, &[check], Duration::ZERO, send_wait);
    world.run_for(10 * MILLI);
    let wait = waits.try_recv().unwrap().unwrap();
    assert_eq!(wait.as_secs(), 36);

    for process in 1..4 {
        assert_eq!(credit(&mut world, process, &limits[0], "ada"), 12);
    }
    world.run_for(wait.as_micros() as u64);
    let retry = world.check(1, &[check]);
    world.run_for(10 * MILLI);
    assert!(
        world
            .answers()
            .iter()
            .any(|answer| answer.number == retry && answer.is_allowed)
    );
}
