//! What this process knows of Redis's clock, from the time in each reply.

use std::{
    sync::Mutex,
    time::{Instant, SystemTime},
};

use ratelimit_core::{engine::Micros, internal::lock};

use crate::support::clock::{micros, since_epoch};

#[derive(Default)]
pub(super) struct RedisClock {
    /// Redis's time in the latest reply, and when that came.
    latest: Mutex<Option<(Micros, Instant)>>,
}

impl RedisClock {
    /// The best guess at Redis's time, for the edges of a calendar.
    pub(super) fn estimate(&self) -> Micros {
        match *lock(&self.latest) {
            Some((time, received)) => time.saturating_add(micros(received.elapsed())),
            None => since_epoch(SystemTime::now()),
        }
    }

    pub(super) fn observe(&self, time: Micros, received: Instant) {
        *lock(&self.latest) = Some((time, received));
    }
}
