//! Random schedules of checks and faults.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use ratelimit_core::engine::Micros;

use super::{
    MILLI, SECOND, for_each_seed,
    world::{Answered, Fault, World},
};
use crate::{Check, Limit, Limiter, OnOutage, Quota, uid::digest::Digester};

const TIMEOUT: Micros = 250 * MILLI;
const QUOTA: u64 = 8;
const SLOTS: u64 = 4;

/// By then, the processes have counted each other.
const START: Micros = 1_100 * MILLI;
const LENGTH: Micros = 800 * MILLI;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Work {
    /// A uid that every process sends, past its quota.
    Shared,
    /// A uid that is checked only this once.
    Unique,
    /// Two such uids in one request, which a Cluster decides in parts.
    Pair,
    Slot,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Check(usize, Work),
    Fault(Fault),
}

struct Schedule {
    processes: usize,
    shards: usize,
    on_outage: OnOutage,
    /// Redis answers every call in a few milliseconds, whatever else happens.
    is_redis_well: bool,
    steps: Vec<(Micros, Step)>,
    /// When the last fault is over.
    end: Micros,
}

impl Schedule {
    fn new(rng: &mut Rng) -> Self {
        let mut schedule = Self {
            processes: rng.usize(1..=4),
            shards: [1, 1, 2, 3][rng.usize(..4)],
            on_outage: [OnOutage::Local, OnOutage::Local, OnOutage::Allow][rng.usize(..3)],
            is_redis_well: rng.u8(..4) == 0,
            steps: Vec::new(),
            end: START + LENGTH,
        };
        let mut time = START;
        for _ in 0..28 {
            // Checks come in clumps, so that they share calls and gather behind them.
            time = if rng.bool() {
                time + rng.u64(..MILLI)
            } else {
                START + rng.u64(..LENGTH)
            };
            let works = [
                Work::Shared,
                Work::Shared,
                Work::Shared,
                Work::Unique,
                Work::Pair,
                Work::Slot,
            ];
            let step = Step::Check(rng.usize(..schedule.processes), works[rng.usize(..6)]);
            schedule.steps.push((time, step));
        }
        for _ in 0..rng.u8(1..=4) {
            // Most begin while a check is on its way.
            let time = schedule.steps[rng.usize(..28)].0 + rng.u64(..3 * MILLI) - MILLI;
            schedule.add_fault(time, rng);
        }
        schedule.steps.sort_by_key(|(time, _)| *time);
        schedule
    }

    fn add_fault(&mut self, time: Micros, rng: &mut Rng) {
        let (process, shard) = (rng.usize(..self.processes), rng.usize(..self.shards));
        let span = rng.u64(MILLI..700 * MILLI);
        let (start, end) = match rng.u8(if self.is_redis_well { 0..3 } else { 0..10 }) {
            0 => (Fault::Pause(process, span), None),
            1 => (Fault::FlushScripts, None),
            2 => (Fault::FinishMove, Some(Fault::ReadMap)),
            3 => (Fault::BeginMove, Some(Fault::FinishMove)),
            4 => (Fault::Stall(shard, span), None),
            5 => (Fault::Down(shard, span), None),
            6 => (Fault::Reset(process), None),
            7 => (Fault::LoseReply(process), None),
            8 => (Fault::CutOff(process, span), None),
            _ => {
                let slow = Fault::Delay(process, rng.u64(100 * MILLI..300 * MILLI));
                (slow, Some(Fault::Delay(process, MILLI)))
            }
        };
        self.steps.push((time, Step::Fault(start)));
        self.steps
            .extend(end.map(|end| (time + span, Step::Fault(end))));
        self.end = self.end.max(time + span);
    }
}

/// How many checks had each fate, over all schedules.
#[derive(Debug, Default)]
struct Seen {
    exact: AtomicU64,
    degraded: AtomicU64,
    charged_in_doubt: AtomicU64,
    refused_by_view: AtomicU64,
}

#[test]
fn every_schedule_keeps_the_promises() {
    let hour = Duration::from_secs(3_600);
    let limits = [
        Limit::new("api", Quota::fixed_window(QUOTA, hour)),
        Limit::new("slots", Quota::concurrency(SLOTS).lease(hour)),
    ];
    let seen = Seen::default();
    for_each_seed(2_000, |seed| run(seed, &limits, &seen));
    let Seen {
        exact,
        degraded,
        charged_in_doubt,
        refused_by_view,
    } = &seen;
    let counts = [exact, degraded, charged_in_doubt, refused_by_view];
    assert!(
        counts.iter().all(|count| count.load(Relaxed) > 100),
        "{seen:?}"
    );
}

fn run(seed: u64, limits: &[Limit; 2], seen: &Seen) {
    let schedule = Schedule::new(&mut Rng::with_seed(seed));
    let faults = || {
        schedule
            .steps
            .iter()
            .filter(|(_, step)| matches!(step, Step::Fault(_)))
    };
    let case = || format!("in seed {seed}, with {:?}", faults().collect::<Vec<_>>());
    let ([api, slots], is_strict) = (limits, seed.is_multiple_of(2));

    let mut world = World::new(seed, schedule.shards, limits);
    for _ in 0..schedule.processes {
        let mut settings = Limiter::builder().on_outage(schedule.on_outage);
        if is_strict {
            settings = settings.instances(schedule.processes as u32);
        }
        let delay = world.rng.u64(..3 * MILLI);
        world.start(settings, delay);
    }
    world.inject(Fault::ReadMap);
    let (mut works, mut answered) = (Vec::new(), 0);
    for &(time, step) in &schedule.steps {
        world.run_until(time);
        answered = world.assert_in_time(answered, TIMEOUT, &case);
        match step {
            Step::Fault(fault) => world.inject(fault),
            Step::Check(process, work) if world.is_running(process) => {
                let (first, second) = (format!("{}", works.len()), format!("{}b", works.len()));
                let checks = match work {
                    Work::Shared => &[Check::new(api, "shared")][..],
                    Work::Unique => &[Check::new(api, &first)],
                    Work::Pair => &[Check::new(api, &first), Check::new(api, &second)],
                    Work::Slot => &[Check::new(slots, "shared")],
                };
                let length = Duration::from_micros(world.rng.u64(..100 * MILLI));
                world.check_then(process, checks, length, drop);
                works.push(work);
            }
            Step::Check(..) => {}
        }
    }

    let is_cut_off = faults().any(|(_, step)| matches!(step, Step::Fault(Fault::CutOff(..))));
    world.run_until(schedule.end);
    world
        .processes
        .iter_mut()
        .flatten()
        .for_each(|process| process.loses_next_reply = false);
    world.run_for(2 * SECOND);
    world.assert_in_time(answered, TIMEOUT, &case);
    let answers = world.answers();
    let mut numbers: Vec<_> = answers.iter().map(|answer| answer.number).collect();
    numbers.sort_unstable();
    assert!(
        numbers.into_iter().eq(0..world.checks_started()),
        "not each once {}",
        case()
    );

    for answer in &answers {
        let is_exact = answer.error.is_none() && !answer.is_degraded;
        assert!(
            is_exact || !schedule.is_redis_well,
            "Redis was blamed: {answer:?} {}",
            case()
        );
        assert_eq!(answer.error, None, "{}", case());
        let counter = if is_exact {
            &seen.exact
        } else {
            &seen.degraded
        };
        counter.fetch_add(1, Relaxed);
        if matches!(works[answer.number], Work::Unique | Work::Pair) {
            let take = Check::new(api, &answer.number.to_string()).take(&Digester::for_uids(None));
            let runs = world
                .server
                .takes
                .get(&take.op.account())
                .copied()
                .unwrap_or(0);
            assert!(
                answer.is_allowed,
                "a good client was refused: {answer:?} {}",
                case()
            );
            assert!(
                runs == 1 || (runs == 0 && !is_exact),
                "ran {runs} times {}",
                case()
            );
            seen.charged_in_doubt
                .fetch_add(runs * u64::from(!is_exact), Relaxed);
        }
    }
    if schedule.on_outage == OnOutage::Local {
        let shared = answers
            .iter()
            .filter(|answer| works[answer.number] == Work::Shared);
        assert_bound(
            &world,
            is_strict,
            &shared.copied().collect::<Vec<_>>(),
            seen,
            &case,
        );
    }

    // A shard that nothing was sent to may still be silent, which its next check finds out.
    let mut all_served = |round: &str| {
        let before = world.checks_started();
        for (process, uid) in (0..schedule.processes).zip(0..) {
            world.check(process, &[Check::new(api, &format!("{round} {uid}"))]);
        }
        world.run_for(SECOND);
        let answers = world.answers();
        answers.len() == world.checks_started()
            && answers[before..]
                .iter()
                .all(|answer| answer.is_allowed && !answer.is_degraded)
    };
    assert!(all_served("after") || is_cut_off, "no recovery {}", case());
    assert!(!is_cut_off || all_served("after"), "no recovery {}", case());
    let free = world.server.remaining(slots, "shared", world.time_of_day());
    assert_eq!(free, SLOTS, "a slot was not released {}", case());
}

/// Redis admits one quota, and the local shares together one more, or under two unless they are
/// strict. A process that Redis has refused admits nothing after that, except what Redis gets refunded.
fn assert_bound(
    world: &World,
    is_strict: bool,
    answers: &[Answered],
    seen: &Seen,
    case: &dyn Fn() -> String,
) {
    for is_degraded in [false, true] {
        let admitted = answers
            .iter()
            .filter(|a| a.is_allowed && a.is_degraded == is_degraded);
        assert!(
            admitted.count() as u64
                <= if is_degraded && !is_strict {
                    2 * QUOTA - 1
                } else {
                    QUOTA
                },
            "past the bound {}",
            case()
        );
    }
    for refusal in answers
        .iter()
        .filter(|answer| !answer.is_allowed && !answer.is_degraded)
    {
        // A check that gave up on Redis and was refused may have been charged, until its reply came.
        let refunds = answers.iter().filter(|answer| {
            let (_, start) = world.origin(answer.number);
            answer.is_degraded && !answer.is_allowed && start < answer.at.min(refusal.at)
        });
        let mut refunds = refunds.count();
        for answer in answers {
            let (process, start) = world.origin(answer.number);
            if process == world.origin(refusal.number).0 && start > refusal.at {
                if answer.is_allowed && !answer.is_degraded && refunds > 0 {
                    refunds -= 1;
                    continue;
                }
                assert!(!answer.is_allowed, "a refused uid was freed {}", case());
                seen.refused_by_view
                    .fetch_add(answer.is_degraded.into(), Relaxed);
            }
        }
    }
}
