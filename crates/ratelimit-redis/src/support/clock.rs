use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use ratelimit_core::engine::Micros;
use tokio::sync::Notify;

/// Far enough for any test, and low enough that no sum of times overflows.
const LATEST: Micros = 1 << 60;

/// A clock that moves only when told to, for testing limits without sleeping. Clones share a time.
///
/// ```
/// # use ratelimit_redis::{Limit, Limiter, ManualClock, Quota};
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let clock = ManualClock::new();
/// let limiter = Limiter::builder().clock(clock.clone()).memory()?;
/// let limit = Limit::new("api", Quota::per_hour(1));
///
/// assert!(limiter.check(&limit, "ada").await?.is_allowed());
/// assert!(!limiter.check(&limit, "ada").await?.is_allowed());
/// clock.advance(Duration::from_secs(3_600));
/// assert!(limiter.check(&limit, "ada").await?.is_allowed());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct ManualClock(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    now: AtomicU64,
    moved: Notify,
    /// The earliest time that a sleeper has asked for since the last move, or `Micros::MAX`.
    next_wake: AtomicU64,
}

impl ManualClock {
    /// A clock at midnight UTC on Monday 1 January 2024, when every calendar period begins.
    pub fn new() -> Self {
        Self::at(SystemTime::UNIX_EPOCH + Duration::from_secs(1_704_067_200))
    }

    /// A clock at `time`.
    pub fn at(time: SystemTime) -> Self {
        Self(Arc::new(Shared {
            now: since_epoch(time).into(),
            moved: Notify::new(),
            next_wake: Micros::MAX.into(),
        }))
    }

    /// The time that it shows.
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.micros())
    }

    /// Moves it forward, and wakes the checks whose [wait](crate::Limit::max_wait) is over.
    pub fn advance(&self, span: Duration) {
        let later = |now: Micros| Some((now + micros(span)).min(LATEST));
        _ = self
            .0
            .now
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, later);
        self.wake_sleepers();
    }

    /// Moves it to `time`, forward or back.
    pub fn set(&self, time: SystemTime) {
        self.0.now.store(since_epoch(time), Ordering::SeqCst);
        self.wake_sleepers();
    }

    /// The earliest time that a waiting check, polled since the clock last moved, needs it to show.
    #[doc(hidden)]
    pub fn next_wake(&self) -> Option<SystemTime> {
        let ticks = self.0.next_wake.load(Ordering::SeqCst);
        (ticks < Micros::MAX).then(|| SystemTime::UNIX_EPOCH + Duration::from_micros(ticks))
    }

    fn wake_sleepers(&self) {
        self.0.next_wake.store(Micros::MAX, Ordering::SeqCst);
        self.0.moved.notify_waiters();
    }

    fn micros(&self) -> Micros {
        self.0.now.load(Ordering::SeqCst)
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

/// The time as this process knows it.
#[derive(Debug, Clone)]
pub(crate) enum Clock {
    System { started: Instant },
    Manual(ManualClock),
}

impl Clock {
    pub(crate) fn system() -> Self {
        let started = Instant::now();
        Self::System { started }
    }

    /// The time of day.
    pub(crate) fn now(&self) -> Micros {
        match self {
            Self::System { .. } => since_epoch(SystemTime::now()),
            Self::Manual(clock) => clock.micros(),
        }
    }

    /// A time for measuring spans, which setting the system's clock does not move.
    #[inline]
    pub(crate) fn ticks(&self) -> Micros {
        match self {
            Self::System { started } => micros(started.elapsed()),
            Self::Manual(clock) => clock.micros(),
        }
    }

    pub(crate) async fn sleep_until(&self, ticks: Micros) {
        match self {
            Self::System { started } => {
                let end = *started + Duration::from_micros(ticks);
                tokio::time::sleep(end.saturating_duration_since(Instant::now())).await;
            }
            Self::Manual(clock) => loop {
                let moved = pin!(clock.0.moved.notified());
                if clock.micros() >= ticks {
                    return;
                }
                clock.0.next_wake.fetch_min(ticks, Ordering::SeqCst);
                moved.await;
            },
        }
    }
}

#[inline]
pub(crate) fn micros(span: Duration) -> Micros {
    let whole = span.as_secs().saturating_mul(1_000_000);
    whole.min(LATEST) + Micros::from(span.subsec_micros())
}

#[inline]
pub(crate) fn since_epoch(time: SystemTime) -> Micros {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, micros)
}
