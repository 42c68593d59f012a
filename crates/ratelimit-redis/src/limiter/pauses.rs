//! Keeps a copy of this process's pauses for an outage, until Redis shows that they are over.

use std::sync::Mutex;

use ratelimit_core::{engine::Micros, internal::lock};

use super::Limiter;
use crate::store::op::Op;

/// Tells which takes Redis has decided after all of this process's pauses.
#[derive(Default)]
pub(super) struct Pauses(Mutex<State>);

#[derive(Default)]
struct State {
    in_flight: usize,
    /// When the last one was answered or given up on.
    last_done: Option<Micros>,
}

/// A pause that is on its way to Redis, and that a take may overtake.
pub(super) struct PauseInFlight<'a>(&'a Limiter);

impl Limiter {
    /// Copies `pause`, so that it holds in this process even if an outage comes first.
    pub(super) fn pause_locally(&self, pause: &Op) -> PauseInFlight<'_> {
        lock(&self.0.pauses.0).in_flight += 1;
        self.change_locally(&mut pause.clone().into());
        PauseInFlight(self)
    }

    /// Drops the copy for the account of `take`, which left at `sent` and which Redis has allowed.
    /// Another process may have ended that pause early.
    pub(super) fn end_local_pause(&self, take: &Op, sent: Micros) {
        let state = lock(&self.0.pauses.0);
        if state.in_flight == 0 && state.last_done.is_some_and(|done| done < sent) {
            self.0.local_counts.end_pause(take);
        }
    }
}

impl Drop for PauseInFlight<'_> {
    fn drop(&mut self) {
        let shared = &self.0.0;
        let mut state = lock(&shared.pauses.0);
        state.in_flight -= 1;
        state.last_done = Some(shared.clock.ticks());
    }
}
