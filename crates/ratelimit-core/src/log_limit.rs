//! Keeps a recurring warning from filling the log.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::sync::lock;

/// When a warning was last logged.
#[derive(Debug, Default)]
pub struct OnceAMinute(Mutex<Option<Instant>>);

impl OnceAMinute {
    /// One that has not been logged yet.
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Whether the warning may be logged now.
    pub fn allows(&self, now: Instant) -> bool {
        let mut last = lock(&self.0);
        let is_due = last.is_none_or(|last| now >= last + Duration::from_secs(60));
        if is_due {
            *last = Some(now);
        }
        is_due
    }
}
