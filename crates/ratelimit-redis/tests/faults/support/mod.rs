//! Blocking shorthands, since the fixtures block too.

mod load;
mod log;
mod process;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ratelimit_redis::{Decision, Error, ErrorKind, Limit, Limiter, LimiterBuilder, Quota};
use test_servers::{Redis, wait_until};
use tokio::runtime::Runtime;

pub(crate) use load::{Load, TASKS, Tally};
pub(crate) use log::{log, with_log};
pub(crate) use process::in_own_process;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// The timeout for tests that must sit one out. A loaded machine still answers within it.
pub(crate) const SHORT: Duration = Duration::from_secs(1);

/// How late a loaded machine may wake a task.
pub(crate) const SLACK: Duration = Duration::from_millis(750);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// A builder whose timeout no healthy server reaches.
pub(crate) fn patient() -> LimiterBuilder {
    // Redis 6.2 holds calls for ten seconds in a planned Cluster failover.
    Limiter::builder()
        .prefix("ratelimit")
        .timeout(Duration::from_secs(20))
}

pub(crate) fn impatient() -> LimiterBuilder {
    Limiter::builder().prefix("ratelimit").timeout(SHORT)
}

/// A limiter that has reached Redis.
#[track_caller]
pub(crate) fn connect(builder: LimiterBuilder, url: &str) -> Limiter {
    let limiter = builder.redis(url).unwrap();
    block_on(limiter.ready()).unwrap();
    limiter
}

/// Two limiters that share nothing but Redis, as two processes would.
#[track_caller]
pub(crate) fn fleet(builder: LimiterBuilder, url: &str) -> [Limiter; 2] {
    [connect(builder.clone(), url), connect(builder, url)]
}

/// A server that is not running. `restart` brings it up.
pub(crate) fn dead_redis() -> Redis {
    let redis = Redis::start();
    redis.kill();
    redis
}

/// A limit that regains nothing while a test runs.
pub(crate) fn hourly(name: &str, count: u64) -> Limit {
    Limit::new(name, Quota::fixed_window(count, HOUR))
}

/// An hourly limit that nothing has used yet.
pub(crate) fn fresh(count: u64) -> Limit {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    hourly(&format!("fresh-{number}"), count)
}

/// What came of a check, and who decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Allowed,
    Refused,
    AllowedDegraded,
    RefusedDegraded,
    Failed(ErrorKind),
}

pub(crate) const UNAVAILABLE: Outcome = Outcome::Failed(ErrorKind::Unavailable);

impl From<Result<Decision, Error>> for Outcome {
    fn from(result: Result<Decision, Error>) -> Self {
        match result.map(|decision| (decision.is_allowed(), decision.is_degraded())) {
            Ok((true, false)) => Self::Allowed,
            Ok((false, false)) => Self::Refused,
            Ok((true, true)) => Self::AllowedDegraded,
            Ok((false, true)) => Self::RefusedDegraded,
            Err(error) => Self::Failed(error.kind()),
        }
    }
}

pub(crate) fn check(limiter: &Limiter, limit: &Limit, uid: &str) -> Outcome {
    block_on(limiter.check(limit, uid)).into()
}

/// Sends `each` checks at once through every limiter.
pub(crate) fn burst(limiters: &[Limiter], limit: &Limit, uid: &str, each: usize) -> Tally {
    let checks = (0..each).flat_map(|_| limiters.iter().map(|l| l.check(limit, uid)));
    let outcomes = block_on(join_all(checks)).into_iter().map(Outcome::from);
    outcomes.collect()
}

/// Has each limiter spend `each`, taking turns, so that what each has last heard is known.
#[track_caller]
pub(crate) fn spend_in_turn(limiters: &[Limiter], limit: &Limit, uid: &str, each: usize) {
    for limiter in limiters.iter().cycle().take(each * limiters.len()) {
        assert_eq!(check(limiter, limit, uid), Outcome::Allowed);
    }
}

/// How much of its quota Redis has charged to a uid.
#[track_caller]
pub(crate) fn charged(limiter: &Limiter, limit: &Limit, uid: &str) -> u64 {
    let usage = block_on(limiter.peek(limit, uid)).unwrap();
    assert!(!usage.is_degraded(), "Redis did not answer the peek");
    limit.quota().capacity() - usage.remaining()
}

/// Asserts that the limiters count together, and admit no more and no less than a quota.
#[track_caller]
pub(crate) fn assert_exact(limiters: &[Limiter], uid: &str) {
    let tally = burst(limiters, &fresh(50), uid, 200);
    let refused = 200 * limiters.len() as u64 - 50;
    assert_eq!((tally.allowed, tally.refused), (50, refused), "{tally:?}");
}

/// Blocks until Redis decides for `uid` on every limiter, and returns how long that took.
#[track_caller]
pub(crate) fn wait_for_recovery(limiters: &[Limiter], uid: &str) -> Duration {
    let start = Instant::now();
    for limiter in limiters {
        wait_until("shared counting resumes", || {
            check(limiter, &fresh(1), uid) == Outcome::Allowed
        });
    }
    start.elapsed()
}

/// To be called as soon as Redis is back.
#[track_caller]
pub(crate) fn assert_recovers_in_time(limiters: &[Limiter]) {
    let took = wait_for_recovery(limiters, "anyone");
    assert!(took < Duration::from_secs(2), "recovery took {took:?}");
}

/// The keys that a server holds for a limit.
pub(crate) fn keys_of(redis: &Redis, limit: &Limit) -> Vec<String> {
    redis.query(&format!("KEYS *:{}:*", limit.name()))
}
