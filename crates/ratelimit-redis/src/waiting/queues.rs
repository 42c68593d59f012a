//! A process's wait queues, one for each account that has waiting checks.
//!
//! While a quota changes, an account has a queue for each quota. So a raise applies at once, and the
//! checks that wait under a large quota are not counted against a small one.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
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
        let mut signals = Vec::new();
        for queue in lock(&self.state)
            .queues
            .get_mut(&account)
            .into_iter()
            .flatten()
        {
            queue.make_due();
            signals.extend(queue.first_signal());
        }
        signals.iter().for_each(|signal| signal.notify_one());
    }

    pub(super) fn next_number(&self) -> u64 {
        self.arrivals.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn turn(&self, role: Role) -> Turn {
        let process = self.process;
        Turn { process, role }
    }

    /// Uses `op`'s queue, which starts from `schedule` if it is new.
    pub(super) fn with_or_start(
        &self,
        op: &Op,
        schedule: Schedule,
        change: impl FnOnce(&mut Queue),
    ) {
        self.change(op, Some(schedule), change);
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
        self.change(op, None, change)
    }

    fn change<T>(
        &self,
        op: &Op,
        start: Option<Schedule>,
        change: impl FnOnce(&mut Queue) -> T,
    ) -> Option<T> {
        let mut guard = lock(&self.state);
        let State { queues, waiting } = &mut *guard;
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
        queue.may_grow = *waiting < MAX_WAITING;
        let result = change(queue);
        *waiting = *waiting + queue.len() - length;
        let endings = mem::take(&mut queue.endings);
        let has_new_timer = queue.timer().is_some_and(|new| Some(new) != timer);
        let signal = has_new_timer.then(|| queue.first_signal()).flatten();
        if queue.is_done() {
            own.swap_remove(index);
        }
        if own.is_empty() {
            queues.remove(&op.account());
        }
        // An answer that nobody takes frees its slots, which comes back here.
        drop(guard);
        for (reply, ending) in endings {
            _ = reply.send(ending);
        }
        if let Some(signal) = signal {
            signal.notify_one();
        }
        Some(result)
    }
}
