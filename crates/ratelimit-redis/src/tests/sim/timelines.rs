//! Single schedules, each for one promise.

use std::time::Duration;

use super::{
    MILLI, SECOND,
    world::{Answered, Fault, World},
};
use crate::{Ban, Check, ErrorKind, Limit, Limiter, LimiterBuilder, OnOutage, Quota};

fn api(count: u64) -> Limit {
    Limit::new(
        "api",
        Quota::fixed_window(count, Duration::from_secs(86_400)),
    )
}

/// A world whose processes have connected and counted each other.
fn fleet(processes: usize, settings: &LimiterBuilder, limit: &Limit) -> World {
    let mut world = World::new(0, 1, std::slice::from_ref(limit));
    (0..processes).for_each(|_| _ = world.start(settings.clone(), 2 * MILLI));
    world.run_for(2 * SECOND);
    world
}

/// Sends a check to each running process at every `step` for `span`, and returns their answers.
fn load(world: &mut World, limit: &Limit, uid: &str, step: u64, span: u64) -> Vec<Answered> {
    let first = world.checks_started();
    for _ in 0..span / step {
        for process in 0..world.processes.len() {
            if world.is_running(process) {
                world.check(process, &[Check::new(limit, uid)]);
            }
        }
        world.run_for(step);
    }
    world
        .answers()
        .into_iter()
        .filter(|answer| answer.number >= first)
        .collect()
}

fn allowed(answers: &[Answered]) -> usize {
    answers.iter().filter(|answer| answer.is_allowed).count()
}

#[test]
fn pauses_of_the_process_are_not_held_against_redis() {
    let api = api(1_000_000);
    let mut world = fleet(1, &Limiter::builder(), &api);
    for pause in [40, 240, 300, 300, 5_000] {
        load(&mut world, &api, "uid", 300, 20 * MILLI);
        world.inject(Fault::Pause(0, pause * MILLI));
        world.run_for(pause * MILLI);
    }
    world.run_for(SECOND);
    let answers = world.answers();
    assert_eq!(answers.len(), world.checks_started());
    assert!(
        answers
            .iter()
            .all(|answer| answer.is_allowed && !answer.is_degraded)
    );
}

#[test]
fn a_process_that_is_always_late_still_finds_a_silent_redis_out() {
    let api = api(10);
    let mut world = fleet(1, &Limiter::builder(), &api);
    world.inject(Fault::Stall(0, 60 * SECOND));
    world.check(0, &[Check::new(&api, "uid")]);
    for _ in 0..12 {
        world.inject(Fault::Pause(0, 100 * MILLI));
        world.run_for(100 * MILLI);
    }
    assert!(
        world
            .answers()
            .first()
            .is_some_and(|answer| answer.is_degraded)
    );
}

#[test]
fn a_slow_redis_gives_no_errors_and_is_no_outage_until_it_is_slower_than_the_timeout() {
    let api = api(1_000_000);
    for on_outage in [OnOutage::Allow, OnOutage::Local] {
        for (delay, is_outage) in [(150, false), (230, false), (270, true)] {
            let mut world = fleet(1, &Limiter::builder().on_outage(on_outage), &api);
            world.inject(Fault::Delay(0, delay * MILLI));
            let answers = load(&mut world, &api, "uid", 5 * MILLI, 2 * SECOND);
            assert_eq!(allowed(&answers), answers.len(), "{delay} ms");
            let exact = answers.iter().filter(|answer| !answer.is_degraded).count();
            assert_eq!(exact == 0, is_outage, "{delay} ms");
            assert_eq!(exact == answers.len(), delay == 150, "{delay} ms");
            assert_eq!(
                world
                    .process(0)
                    .simulation
                    .network
                    .is_down(Default::default),
                is_outage
            );
        }
    }
}

#[test]
fn a_check_that_expires_in_the_queue_is_overloaded_except_under_allow() {
    let api = api(1_000_000);
    for (on_outage, has_errors) in [(OnOutage::Local, true), (OnOutage::Allow, false)] {
        let mut world = fleet(1, &Limiter::builder().on_outage(on_outage), &api);
        world.inject(Fault::Delay(0, 100 * MILLI));
        // More than the calls in flight can carry in three round trips.
        for uid in 0..3_500_u32 {
            world.check(0, &[Check::new(&api, &uid.to_be_bytes())]);
        }
        world.run_for(SECOND);
        let errors: Vec<_> = world
            .answers()
            .iter()
            .filter_map(|answer| answer.error)
            .collect();
        assert_eq!(!errors.is_empty(), has_errors);
        assert!(errors.iter().all(|error| *error == ErrorKind::Overloaded));
    }
}

/// Sends `count` checks to one process, `step` apart, and returns how many were allowed.
fn load_one(world: &mut World, process: usize, check: Check<'_>, count: u64, step: u64) -> usize {
    let first = world.checks_started();
    for _ in 0..count {
        world.check(process, &[check]);
        world.run_for(step);
    }
    world.run_for(15 * MILLI);
    let answers = world.answers().into_iter();
    answers
        .filter(|answer| answer.number >= first && answer.is_allowed)
        .count()
}

fn begin_outage(world: &mut World) {
    world.run_for(20 * MILLI);
    world.inject(Fault::Down(0, 600 * SECOND));
    world.run_for(SECOND);
}

#[test]
fn in_an_outage_a_client_that_keeps_to_one_process_keeps_what_it_had_left() {
    for limit in [api(100), Limit::new("api", Quota::per_day(100))] {
        for (settings, kept) in [
            (Limiter::builder(), 70),
            (Limiter::builder().instances(4), 17),
        ] {
            let mut world = fleet(4, &settings, &limit);
            assert_eq!(
                load_one(&mut world, 0, Check::new(&limit, "loyal"), 30, MILLI),
                30
            );
            assert_eq!(
                allowed(&load(&mut world, &limit, "spread", 10 * MILLI, 50 * MILLI)),
                20
            );
            begin_outage(&mut world);
            assert_eq!(
                load_one(&mut world, 0, Check::new(&limit, "loyal"), 200, MILLI),
                kept
            );
            assert_eq!(
                allowed(&load(&mut world, &limit, "spread", MILLI, 200 * MILLI)),
                80
            );
            assert_eq!(
                allowed(&load(&mut world, &limit, "new", MILLI, 200 * MILLI)),
                100
            );
        }
    }
}

#[test]
fn in_an_outage_a_steady_client_of_one_process_keeps_its_pace() {
    let api = Limit::new("api", Quota::per_second(100));
    let mut world = fleet(4, &Limiter::builder(), &api);
    let check = Check::new(&api, "ada");
    assert_eq!(load_one(&mut world, 0, check, 250, 20 * MILLI), 250);
    world.inject(Fault::Down(0, 600 * SECOND));
    assert_eq!(load_one(&mut world, 0, check, 500, 20 * MILLI), 500);
}

#[test]
fn a_client_that_moves_from_process_to_process_gets_under_two_quotas_in_an_outage() {
    let api = api(1_000);
    let mut world = fleet(4, &Limiter::builder(), &api);
    for (process, count) in [1, 4, 16, 64].into_iter().enumerate() {
        load_one(
            &mut world,
            process,
            Check::new(&api, "ada"),
            count,
            10 * MILLI,
        );
    }
    begin_outage(&mut world);
    let admitted = allowed(&load(&mut world, &api, "ada", MILLI, 1_100 * MILLI));
    assert!((915..2_000 - 85).contains(&admitted), "{admitted}");
}

#[test]
fn in_an_outage_a_large_fleet_still_serves_a_light_user() {
    let api = api(100);
    let mut world = fleet(25, &Limiter::builder(), &api);
    begin_outage(&mut world);
    assert_eq!(
        load_one(&mut world, 0, Check::new(&api, "ada"), 50, MILLI),
        10
    );
}

#[test]
fn the_outage_bound_follows_the_fleet_as_it_scales() {
    let (api, settings) = (api(120), Limiter::builder());
    let mut world = fleet(2, &settings, &api);
    let admitted_in_outage = |world: &mut World, uid| {
        world.inject(Fault::Down(0, 10 * SECOND));
        world.run_for(9 * SECOND);
        let admitted = allowed(&load(world, &api, uid, MILLI, 150 * MILLI));
        world.run_for(2 * SECOND);
        admitted
    };
    assert_eq!(admitted_in_outage(&mut world, "two"), 120);
    (0..4).for_each(|_| _ = world.start(settings.clone(), MILLI));
    world.run_for(1_100 * MILLI);
    assert_eq!(admitted_in_outage(&mut world, "six"), 120);
    // The first to sync after that outage found the others lapsed.
    assert_eq!(admitted_in_outage(&mut world, "again"), 120);
    world.processes[..3].fill_with(|| None);
    world.run_for(7 * SECOND);
    assert_eq!(admitted_in_outage(&mut world, "three"), 120);
}

#[test]
fn a_refusal_holds_through_an_outage_far_longer_than_five_minutes() {
    let api = api(1).ban(Ban::lasting(Duration::from_secs(60)));
    let mut world = fleet(1, &Limiter::builder(), &api);
    assert_eq!(
        allowed(&load(&mut world, &api, "uid", SECOND, 2 * SECOND)),
        1
    );
    world.inject(Fault::Down(0, 1_000 * SECOND));
    assert_eq!(
        allowed(&load(&mut world, &api, "uid", 100 * SECOND, 900 * SECOND)),
        0
    );
    world.run_for(102 * SECOND);
    let after = load(&mut world, &api, "other", SECOND, SECOND);
    assert!(after[0].is_allowed && !after[0].is_degraded);
}

#[test]
fn a_sync_in_flight_delays_no_check() {
    let api = api(1_000_000);
    let mut world = fleet(
        1,
        &Limiter::builder().sync_interval(Duration::from_millis(10)),
        &api,
    );
    world.inject(Fault::Delay(0, 20 * MILLI));
    for answer in load(&mut world, &api, "uid", 33 * MILLI, SECOND) {
        assert!(
            answer.at - world.origin(answer.number).1 < 22 * MILLI,
            "{answer:?}"
        );
    }
}

#[test]
fn checks_stay_exact_while_hash_slots_move() {
    let api = api(10);
    let mut world = World::new(0, 3, std::slice::from_ref(&api));
    world.start(Limiter::builder(), 2 * MILLI);
    world.inject(Fault::ReadMap);
    world.run_for(SECOND);
    world.inject(Fault::BeginMove);
    for uid in 0..20 {
        load(&mut world, &api, &uid.to_string(), 10 * MILLI, 120 * MILLI);
    }
    world.run_for(SECOND);
    let answers = world.answers();
    assert_eq!((answers.len(), allowed(&answers)), (240, 200));
    assert!(answers.iter().all(|answer| !answer.is_degraded));
}
