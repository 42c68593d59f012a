//! Random schedules of refunds, settlements and releases, with faults while they are on their way.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::{
    MILLI, SECOND, for_each_seed,
    world::{Fault, World},
};
use crate::{Check, Decision, Limit, Limiter, OnOutage, Quota};

const HOUR: Duration = Duration::from_secs(3_600);
const COST: u64 = 10;

/// How many requests had each fate, over all schedules.
#[derive(Debug, Default)]
struct Seen {
    settled: AtomicU64,
    /// It failed although Redis ran its take.
    given_back: AtomicU64,
    in_doubt: AtomicU64,
}

#[test]
fn each_change_arrives_once_unless_its_connection_is_lost_and_never_twice() {
    let limits = [
        Limit::new("exact", Quota::fixed_window(1_000, HOUR)),
        Limit::new("tolerant", Quota::fixed_window(1_000, HOUR)).tolerance(10.0),
        Limit::new("slots", Quota::concurrency(COST).lease(HOUR)),
    ];
    let seen = Seen::default();
    for_each_seed(400, |seed| run(seed, &limits, &seen));
    let counts = [&seen.settled, &seen.given_back, &seen.in_doubt];
    assert!(
        counts.iter().all(|count| count.load(Relaxed) > 20),
        "{seen:?}"
    );
}

fn run(seed: u64, limits: &[Limit; 3], seen: &Seen) {
    let mut world = World::new(seed, 1 + seed as usize % 2, limits);
    let delay = world.rng.u64(..20 * MILLI);
    world.start(Limiter::builder().on_outage(OnOutage::Deny), delay);
    world.inject(Fault::ReadMap);
    world.run_for(1_500 * MILLI);

    let (loses_connections, mut requests) = (world.rng.bool(), Vec::new());
    for uid in (0..24).map(|number| number.to_string()) {
        let rng = &mut world.rng;
        let (limit, real_cost) = (&limits[rng.usize(..3)], rng.u64(..2 * COST));
        let (length, gap) = (
            rng.u64(..1_500 * MILLI) >> rng.u8(..8),
            rng.u64(..200 * MILLI) >> rng.u8(..8),
        );
        let span = rng.u64(..900 * MILLI);
        let fault = match rng.u8(..if loses_connections { 24 } else { 20 }) {
            0 | 1 => Some(Fault::Stall(0, span)),
            2 => Some(Fault::FlushScripts),
            20 => Some(Fault::LoseReply(0)),
            21 => Some(Fault::LoseWrite(0)),
            22 => Some(Fault::Down(0, span)),
            23 => Some(Fault::CutOff(0, span)),
            _ => None,
        };
        fault.into_iter().for_each(|fault| world.inject(fault));
        let name = limit.name().to_owned();
        let settle = move |decision: Decision| {
            drop(decision.into_result().unwrap().settle(&name, real_cost))
        };
        let check = Check::new(limit, &uid).cost(COST);
        let number = world.check_then(0, &[check], Duration::from_micros(length), settle);
        requests.push((number, uid, limit, real_cost));
        world.run_for(gap);
    }
    world.run_for(8 * SECOND);

    let answers = world.answers();
    for (number, uid, limit, real_cost) in requests {
        let case = format!("seed {seed}, uid {uid} of {limit:?}");
        if limit.lends() {
            assert_eq!(
                world.server.remaining(limit, &uid, world.time_of_day()),
                COST,
                "{case}"
            );
            continue;
        }
        let is_served = answers
            .iter()
            .any(|answer| answer.number == number && answer.is_allowed);
        let (charged, due) = (
            world.server.charged(&uid, limit),
            if is_served { real_cost } else { 0 },
        );
        if charged == due {
            let has_run = world.server.has_taken(&uid, limit);
            let fate = if is_served {
                &seen.settled
            } else {
                &seen.given_back
            };
            fate.fetch_add((is_served || has_run).into(), Relaxed);
        } else {
            // One of its two changes never ran.
            let is_one_of_them = [0, COST, real_cost.saturating_sub(COST)].contains(&charged);
            assert!(
                loses_connections && is_one_of_them,
                "{charged} for {due}, {case}"
            );
            seen.in_doubt.fetch_add(1, Relaxed);
        }
    }
}
