//! A process's wait queues, one for each account that has waiting checks.
//!
//! While a quota changes, an account has a queue for each quota. So a raise applies at once, and the
//! checks that wait under a large quota are not counted against a small one.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use foldhash::HashMap;
use ratelimit_core::internal::lock;

use super::{queue::Queue, schedule::Schedule};
use crate::{
    store::{
        op::Op,
        turn::{Role, Turn},
    },
    uid::digest::Digest,
};

#[cfg(test)]
use ratelimit_core::engine::Micros;

const MAX_WAITING: usize = 10_000;

pub(crate) struct WaitQueues {
    process: [u8; 4],
    arrivals: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queues: HashMap<Digest, Vec<Queue>>,
    waiting: usize,
}

impl WaitQueues {
    pub(crate) fn new() -> Self {
        let random = RandomState::new().hash_one(std::process::id());
        Self {
            process: (random as u32).to_le_bytes(),
            arrivals: AtomicU64::new(0),
            state: Mutex::default(),
        }
    }

    /// Has the first check that waits for `account` try again now, since the account has changed.
    pub(crate) fn on_change(&self, account: Digest) {
        // With no arrival yet, no limit waits, and refunds need not share a lock.
        if self.arrivals.load(Ordering::Relaxed) == 0 {
            return;
        }
        if let Some(queues) = lock(&self.state).queues.get_mut(&account) {
            queues.iter_mut().for_each(Queue::make_due);
        }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.arrivals.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn turn(&self, role: Role) -> Turn {
        let process = self.process;
        Turn { process, role }
    }

    /// How many checks wait, and when a queue next has something to do, unless one is busy.
    #[cfg(test)]
    pub(crate) fn idle_until(&self) -> Option<(usize, Micros)> {
        let state = lock(&self.state);
        let mut times = state.queues.values().flatten().map(Queue::idle_until);
        let first = times.try_fold(Micros::MAX, |first, time| Some(first.min(time?)))?;
        Some((state.waiting, first))
    }

    /// Uses `op`'s queue, if it has one.
    pub(crate) fn with<T>(&self, op: &Op, change: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        self.change(op, None, |queue, _| change(queue))
    }

    /// The same, but a missing queue begins from `start`. `change` is told whether the process has
    /// room for another waiting check.
    pub(super) fn change<T>(
        &self,
        op: &Op,
        start: Option<Schedule>,
        change: impl FnOnce(&mut Queue, bool) -> T,
    ) -> Option<T> {
        let State { queues, waiting } = &mut *lock(&self.state);
        let own = match start {
            Some(_) => queues.entry(op.account()).or_default(),
            None => queues.get_mut(&op.account())?,
        };
        let index = own.iter().position(|queue| queue.is_for(op)).or_else(|| {
            own.push(Queue::new(start?));
            Some(own.len() - 1)
        })?;
        let queue = &mut own[index];
        let (length, timer) = (queue.len(), queue.timer());
        let result = change(queue, *waiting < MAX_WAITING);
        *waiting = *waiting + queue.len() - length;
        if queue.timer().is_some_and(|new| Some(new) != timer) {
            queue.signal_first();
        }
        if queue.is_done() {
            own.swap_remove(index);
        }
        if own.is_empty() {
            queues.remove(&op.account());
        }
        Some(result)
    }
}
