//! Wakes a driver when its session is to be polled.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use tokio::time::{self, Sleep};

/// The time mostly moves later, so the alarm is left to ring early and be set again.
pub(crate) struct Alarm {
    sleep: Pin<Box<Sleep>>,
    set_for: Option<Instant>,
}

impl Alarm {
    /// It belongs to the current runtime.
    pub(crate) fn new() -> Self {
        Self {
            sleep: Box::pin(time::sleep(Duration::ZERO)),
            set_for: None,
        }
    }

    /// Makes it ring no later than `wake`.
    pub(crate) fn set(&mut self, wake: Option<Instant>, now: Instant) {
        if let Some(wake) = wake
            && self.set_for.is_none_or(|set| wake < set || set < now)
        {
            // A span, as a test may have paused the runtime's clock, which then runs ahead.
            let deadline = time::Instant::now() + (wake - now);
            self.sleep.as_mut().reset(deadline);
            self.set_for = Some(wake);
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.set_for.is_none() {
            return Poll::Pending;
        }
        ready!(self.sleep.as_mut().poll(cx));
        self.set_for = None;
        Poll::Ready(())
    }
}
