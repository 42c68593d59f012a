//! Memory stays bounded whatever clients and Redis do.

use std::{ops::Range, thread};

use futures_util::{FutureExt, StreamExt, stream};
use ratelimit_redis::{Check, ErrorKind, Limit, Limiter, Quota};
use test_servers::Redis;

use crate::support::*;

const BUDGET: usize = 100_000_000;

/// Enough uids to fill every shard of the default table.
const FULL: u64 = 300_000;

/// A debug build would take minutes over ten million uids. It takes fewer, and gets less room, since
/// the rest add up to 8 MB even where nothing leaks.
const MANY: u64 = if IS_DEBUG { 2 * FULL } else { 10_000_000 };
const BUDGET_FOR_MANY: usize = if IS_DEBUG { BUDGET - 8_000_000 } else { BUDGET };
const IS_DEBUG: bool = cfg!(debug_assertions);

fn resident() -> usize {
    memory_stats::memory_stats().unwrap().physical_mem
}

/// Runs `work` and asserts that resident memory never grew by `budget` meanwhile.
fn assert_within(budget: usize, work: impl FnOnce() + Send) {
    let before = resident();
    let mut peak = before;
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            peak = peak.max(resident());
            thread::sleep(SHORT / 50);
        }
    });
    let growth = peak.max(resident()) - before;
    eprintln!("grew by {} MB", growth / 1_000_000);
    assert!(growth < budget);
}

/// Has `flood` check many uids and count those that went as expected. Asserts that all did, and that
/// memory stopped growing once the table was full.
#[track_caller]
fn assert_levels_off(flood: impl Fn(Range<u64>) -> u64) {
    assert_eq!(flood(0..FULL), FULL);
    let full = resident();
    assert_eq!(flood(FULL..MANY), MANY - FULL);
    let per_uid = resident().saturating_sub(full) as u64 / (MANY - FULL);
    assert!(per_uid < 8, "each further uid took {per_uid} bytes");
}

/// Checks each uid once, `at_once` at a time.
fn flood(limiter: &Limiter, limit: &Limit, uids: Range<u64>, at_once: usize) -> Tally {
    let checks = stream::iter(uids).map(|uid| limiter.check(limit, uid.to_be_bytes()));
    let outcomes = checks.buffer_unordered(at_once).map(Outcome::from);
    block_on(outcomes.collect())
}

fn quotas() -> [Quota; 3] {
    [
        Quota::fixed_window(5, HOUR),
        Quota::per_day(5),
        Quota::sliding_log(5, HOUR),
    ]
}

#[test]
#[ignore = "slow"]
fn many_uids_fit_the_budget_in_memory() {
    in_own_process(|| {
        assert_within(BUDGET_FOR_MANY, || {
            for quota in quotas() {
                let (limiter, limit) = (Limiter::memory(), Limit::new("api", quota));
                assert_levels_off(|uids| flood(&limiter, &limit, uids, 1).allowed);
            }
        });
    });
}

#[test]
#[ignore = "slow"]
fn many_uids_fit_the_budget_in_an_outage() {
    in_own_process(|| {
        let redis = dead_redis();
        assert_within(BUDGET_FOR_MANY, || {
            for quota in quotas() {
                let limiter = patient().redis(redis.url()).unwrap();
                let limit = Limit::new("api", quota);
                assert_levels_off(|uids| flood(&limiter, &limit, uids, 1).allowed_degraded);
            }
        });
    });
}

#[test]
#[ignore = "slow"]
fn many_refused_uids_leave_nothing_behind_with_redis_up() {
    in_own_process(|| {
        let redis = Redis::start();
        // These refusals expire in a moment, so the default table would be as full as the machine is fast.
        let limiter = connect(patient().max_keys(1_000), &redis.url());
        // An empty stock refuses every uid and stores nothing.
        let limit = Limit::new("stock", Quota::stock(1));
        assert_within(BUDGET_FOR_MANY, || {
            assert_levels_off(|uids| flood(&limiter, &limit, uids, 1_024).refused);
        });
    });
}

#[test]
#[ignore = "slow"]
fn a_frozen_server_under_full_load_fits_the_budget() {
    in_own_process(|| {
        let redis = Redis::start();
        let limiter = connect(impatient(), &redis.url());
        redis.freeze();
        let limit = hourly("api", 5);
        assert_within(BUDGET_FOR_MANY, || {
            assert_levels_off(|uids| flood(&limiter, &limit, uids, 10_000).allowed_degraded);
        });
    });
}

#[test]
#[ignore = "slow"]
fn a_table_of_refused_uids_with_balances_and_shares_fits_the_budget() {
    in_own_process(|| {
        let redis = Redis::start();
        let limiter = connect(patient().instances(2), &redis.url());
        let limit = hourly("api", 1_000).tolerance(5.0);
        let second_answer = async |uid: u64| {
            let uid = uid.to_be_bytes();
            let most = || limiter.check_all([Check::new(&limit, &uid).cost(990)]);
            assert_eq!(Outcome::from(most().await), Outcome::Allowed);
            Outcome::from(most().await)
        };
        assert_within(BUDGET, || {
            let answers = stream::iter(0..FULL).map(second_answer);
            let tally: Tally = block_on(answers.buffer_unordered(1_024).collect());
            assert_eq!(tally.refused, FULL);
            // Each uid that the table holds now gets a share of the little that it has left.
            redis.kill();
            let tally = flood(&limiter, &limit, 0..FULL, 1);
            assert!(tally.allowed_degraded > 240_000, "{tally:?}");
        });
    });
}

#[test]
fn a_full_queue_turns_checks_away_and_never_falls_back() {
    in_own_process(|| {
        let redis = Redis::start();
        let limiter = connect(patient().timeout(HOUR), &redis.url());
        let limit = hourly("api", 5);
        redis.freeze();
        assert_within(BUDGET, || {
            let mut waiting = Vec::new();
            for uid in 0..200_000_u32 {
                let mut check = Box::pin(limiter.check(&limit, uid.to_be_bytes()));
                match (&mut check).now_or_never().map(Outcome::from) {
                    Some(outcome) => assert_eq!(outcome, Outcome::Failed(ErrorKind::Overloaded)),
                    None => waiting.push(check),
                }
            }
            // The queue, and what had left it for Redis.
            assert!((65_536..70_000).contains(&waiting.len()));
        });
        redis.thaw();
        wait_for_recovery(std::slice::from_ref(&limiter), "uid");
    });
}

#[test]
fn a_flood_of_new_uids_does_not_free_one_that_is_being_refused() {
    let redis = dead_redis();
    let small = || patient().max_keys(1_000);
    for limiter in [small().memory(), small().redis(redis.url())] {
        let limiter = limiter.unwrap();
        for quota in quotas() {
            let limit = Limit::new("api", quota);
            let admitted = || {
                let tally = burst(std::slice::from_ref(&limiter), &limit, "attacker", 10);
                tally.allowed + tally.allowed_degraded
            };
            assert_eq!(admitted(), 5);
            let tally = flood(&limiter, &limit, 0..50_000, 1);
            assert_eq!(tally.allowed + tally.allowed_degraded, 50_000);
            assert_eq!(admitted(), 0, "{limit:?}");
        }
    }
}
