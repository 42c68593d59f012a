//! What this process knows of each account, in one bounded table: what Redis last said, what the
//! process owes it, what it has admitted in an outage, and which charges may yet be refunded.
//!
//! It does no I/O. Times are ticks of this process's clock.

mod balance;
mod credit;
mod entry;
mod own;
mod repeat;
mod shard;
mod share;
mod unsettled;

use std::sync::{Mutex, atomic::AtomicU64};

use ratelimit_core::{
    Algorithm,
    engine::{Action, Micros, Taken},
};

pub(crate) use self::{
    balance::{longest_refill, refill_time},
    share::Outage,
};
use self::{entry::Entry, repeat::Repeat, shard::Shard};
use crate::{
    Usage,
    store::op::Op,
    support::{clock::Clock, shards::Shards},
};

pub(crate) struct Accounts {
    shards: Shards<Shard>,
    clock: Clock,
    /// How many charges that excused refusals have been settled.
    settlements: AtomicU64,
    /// Makes one step of deciding in memory and noting such charges.
    order: Mutex<()>,
}

impl Accounts {
    pub(crate) fn new(max_keys: usize, clock: &Clock) -> Self {
        Self {
            shards: Shards::new(max_keys, Shard::new),
            clock: clock.clone(),
            settlements: AtomicU64::new(0),
            order: Mutex::new(()),
        }
    }

    /// Takes note of Redis's answers to a request that left at `sent`. It `is_dry` if it was refused
    /// before it left.
    pub(crate) fn learn(&self, usages: &[Usage], is_dry: bool, sent: Micros) {
        let is_refused = is_dry || usages.iter().any(Usage::refuses);
        let now = self.clock.ticks();
        for Usage { op, answer, .. } in usages {
            let Ok(outcome) = answer else { continue };
            let repeat = is_refused
                .then(|| Repeat::of(op, outcome, sent, now))
                .flatten();
            self.shard(op).change(op, now, |entry| {
                match (entry.learn(op, outcome, sent, now), repeat) {
                    (true, Some(repeat)) => entry.add_repeat(op, repeat, now),
                    (true, None) if is_refused || outcome.taken != Taken::Nothing => {
                        entry.outdate_repeats(outcome, now);
                    }
                    _ => {}
                }
            });
        }
    }

    /// Takes note of a change that this process has just queued, so that its next check goes to Redis,
    /// and an outage that comes first knows of it.
    pub(crate) fn on_change(&self, op: &Op) {
        if !matches!(op.action, Action::Release { .. }) {
            self.change(op, |entry, now| entry.on_change(op.action, now));
            self.shard(op).outdate_copies();
        }
    }

    /// The same for a change by hand. What an outage has counted must not outlive a pardon.
    pub(crate) fn on_adjustment(&self, op: &Op, instances: u32) {
        let is_pardon = matches!(op.action, Action::Reset | Action::Ban { length: 0 });
        if is_pardon && op.limit.quota().algorithm() != Algorithm::Stock {
            _ = self.change_share(op, instances);
        }
        self.on_change(op);
    }

    /// Takes what Redis has said right after a change, in place of all that it said before.
    pub(crate) fn replace(&self, usage: &Usage) {
        let op = &usage.op;
        self.change(op, |entry, now| entry.replace(op, usage.outcome(), now));
        self.shard(op).outdate_copies();
    }

    /// Changes `op`'s entry at the present time. There is no result if there is no room for one.
    fn change<T>(&self, op: &Op, change: impl FnOnce(&mut Entry, Micros) -> T) -> Option<T> {
        let now = self.clock.ticks();
        self.shard(op).change(op, now, |entry| change(entry, now))
    }

    #[inline]
    fn shard(&self, op: &Op) -> &Shard {
        self.shards.of(op.account())
    }

    #[cfg(test)]
    pub(crate) fn local_counts(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| shard.count(|entry| entry.local.is_some()))
            .sum()
    }
}
