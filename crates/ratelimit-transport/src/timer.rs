//! Tells time that this process lost from time that Redis took.
//!
//! While jobs wait, a session asks to be polled at every tick. If it is polled much later, the
//! process was stopped or starved. Replies may then lie unread in the socket, so the deadlines move
//! by the time that was lost.

use std::time::{Duration, Instant};

const TICKS_PER_TIMEOUT: u32 = 8;

/// A timer is always a little late.
const MIN_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Timer {
    timeout: Duration,
    /// There is none while no job waits.
    next_tick: Option<Instant>,
    /// When the session has asked to be polled.
    expected: Instant,
    /// No job is overdue before this.
    grace: Instant,
}

impl Timer {
    pub(crate) fn new(timeout: Duration, now: Instant) -> Self {
        Self {
            timeout,
            next_tick: None,
            expected: now,
            grace: now,
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.next_tick.is_some()
    }

    /// Starts the ticks for a job that was queued at `queued`, when the session should have woken.
    pub(crate) fn start(&mut self, queued: Instant) {
        self.expected = queued;
        self.next_tick = Some(queued + self.timeout / TICKS_PER_TIMEOUT);
    }

    /// Notes that the session runs at `now`. `deadline` is the earliest that it has.
    pub(crate) fn advance(&mut self, now: Instant, deadline: Instant) {
        let lost = now.saturating_duration_since(self.expected);
        if lost >= MIN_PAUSE {
            self.grace = (self.extend(deadline) + lost).min(now + self.timeout);
        }
        self.expected = self.expected.max(now);
    }

    /// `deadline`, moved by the time that was lost.
    pub(crate) fn extend(&self, deadline: Instant) -> Instant {
        deadline.max(self.grace)
    }

    /// Whether a tick is due. It is due until the next `schedule`.
    pub(crate) fn has_ticked(&self, now: Instant) -> bool {
        self.next_tick.is_some_and(|tick| tick <= now)
    }

    /// Returns when the session is to be polled, given its earliest deadline.
    pub(crate) fn schedule(&mut self, now: Instant, deadline: Option<Instant>) -> Option<Instant> {
        let tick = self.next_tick.take().filter(|tick| *tick > now);
        let deadline = self.extend(deadline?);
        let tick = tick.unwrap_or(now + self.timeout / TICKS_PER_TIMEOUT);
        (self.next_tick, self.expected) = (Some(tick), tick.min(deadline).max(now));
        Some(self.expected)
    }
}
