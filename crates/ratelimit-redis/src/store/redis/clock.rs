//! What this process knows of Redis's clock, from the time in each reply.

use std::{
    sync::Mutex,
    time::{Duration, Instant, SystemTime},
};

use ratelimit_core::{
    engine::Micros,
    internal::{OnceAMinute, lock},
};

use crate::support::clock::{micros, since_epoch};

/// A smaller step delays no client for long.
const MIN_STEP: Micros = 1_000_000;

#[derive(Default)]
pub(super) struct RedisClock {
    /// Redis's time in the latest reply, and when that came.
    latest: Mutex<Option<(Micros, Instant)>>,
    step_warning: OnceAMinute,
}

impl RedisClock {
    /// The best guess at Redis's time, for the edges of a calendar.
    pub(super) fn estimate(&self) -> Micros {
        match *lock(&self.latest) {
            Some((time, received)) => time.saturating_add(micros(received.elapsed())),
            None => since_epoch(SystemTime::now()),
        }
    }

    /// Notes that Redis's clock showed `time` between `sent` and `received`.
    pub(super) fn observe(&self, time: Micros, sent: Instant, received: Instant) {
        if let Some(step) = self.step_back(time, sent, received)
            && self.step_warning.allows(received)
        {
            tracing::warn!(target: "ratelimit_redis", ?step, "Redis's clock has stepped back, as after a failover to a server whose clock is behind, so counters refill that much later; synchronise the servers' clocks, and reset a uid that cannot wait");
        }
    }

    /// By how much `time` is earlier than the reply before it allows, to the second.
    fn step_back(&self, time: Micros, sent: Instant, received: Instant) -> Option<Duration> {
        let (before, seen) = lock(&self.latest).replace((time, received))?;
        // A call that left before the last reply came may have run before that one did.
        let earliest = before
            .saturating_add(micros(sent - seen))
            .saturating_sub(micros(seen - sent));
        let step = earliest.saturating_sub(time);
        (step >= MIN_STEP)
            .then(|| Duration::from_secs(step.saturating_add(MIN_STEP / 2) / MIN_STEP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_back_is_noticed_and_a_reply_that_is_only_late_is_not() {
        const HOUR: Micros = 3_600_000_000;
        let (clock, start) = (RedisClock::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(clock.step_back(HOUR, at(0), at(0)), None);
        assert_eq!(clock.step_back(HOUR + 9_000_000, at(9), at(9)), None);
        assert_eq!(clock.step_back(HOUR + 1_000_000, at(1), at(10)), None);
        assert_eq!(clock.step_back(HOUR + 11_000_000, at(11), at(11)), None);
        assert_eq!(
            clock.step_back(12_000_000, at(12), at(12)),
            Some(Duration::from_secs(3_600))
        );
        assert_eq!(clock.step_back(13_000_000, at(13), at(13)), None);
    }
}
