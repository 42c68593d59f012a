//! One locked part of the table.

use std::{
    cell::RefCell,
    sync::{
        RwLock,
        atomic::{
            AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use ratelimit_core::{
    engine::{Micros, Outcome},
    internal::unpoisoned,
};

use super::{entry::Entry, repeat::Repeat};
use crate::{store::op::Op, support::table::Table, uid::digest::Digest};

thread_local! {
    /// The repeat that this thread used last, with its account and its shard's version. Under a
    /// flood from one uid, even a lock for reading would pass between the cores on every check.
    static LAST_USED: RefCell<Option<(Digest, u64, Repeat)>> = const { RefCell::new(None) };
}

pub(super) struct Shard {
    /// When the last repeat lapses, or 0 once that is known to have passed.
    repeats_until: AtomicU64,
    /// Replaced whenever a repeat changes, by one that no shard of any limiter has had.
    version: AtomicU64,
    table: RwLock<Table<Entry>>,
}

impl Shard {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            repeats_until: AtomicU64::new(0),
            version: AtomicU64::new(next_version()),
            table: RwLock::new(Table::new(capacity)),
        }
    }

    /// Whether there may be a repeat here. If not, a check need not even read the clock.
    #[inline]
    pub(super) fn may_repeat(&self) -> bool {
        self.repeats_until.load(Relaxed) > 0
    }

    #[inline]
    pub(super) fn repeat(&self, op: &Op, now: Micros) -> Option<Outcome> {
        let until = self.repeats_until.load(Relaxed);
        if until <= now {
            _ = self
                .repeats_until
                .compare_exchange(until, 0, Relaxed, Relaxed);
            return None;
        }
        let look = |last_used: &RefCell<Option<(Digest, u64, Repeat)>>| {
            if let Some((account, version, repeat)) = &*last_used.borrow()
                && (*account, *version) == (op.account(), self.version.load(SeqCst))
                && let Some(outcome) = repeat.outcome_for(op, now)
            {
                return Some(outcome);
            }
            self.read(op, |entry| {
                let mut repeats = entry.repeats().iter();
                let (repeat, outcome) =
                    repeats.find_map(|repeat| Some((repeat, repeat.outcome_for(op, now)?)))?;
                let version = self.version.load(SeqCst);
                last_used.replace(Some((op.account(), version, repeat.clone())));
                Some(outcome)
            })
        };
        LAST_USED.try_with(look).ok()?
    }

    pub(super) fn read<T>(&self, op: &Op, read: impl FnOnce(&Entry) -> Option<T>) -> Option<T> {
        unpoisoned(self.table.read()).get(op).and_then(read)
    }

    /// Changes `op`'s entry, or a new one if it has none. There is no result if there is no room.
    #[inline]
    pub(super) fn change<T>(
        &self,
        op: &Op,
        now: Micros,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let mut table = unpoisoned(self.table.write());
        let entry = table.get_or_insert(op, now)?;
        let had_repeats = !entry.repeats().is_empty();
        let result = change(entry);
        if let Some(until) = entry.repeats().iter().map(|repeat| repeat.until).max() {
            self.repeats_until.fetch_max(until, Relaxed);
        }
        if had_repeats {
            self.outdate_copies();
        }
        Some(result)
    }

    /// Has each thread look here again. Its copy of a repeat can outlive an entry that was evicted.
    pub(super) fn outdate_copies(&self) {
        self.version.store(next_version(), SeqCst);
    }

    #[cfg(test)]
    pub(super) fn count(&self, holds: impl Fn(&Entry) -> bool) -> usize {
        unpoisoned(self.table.read())
            .values()
            .filter(|entry| holds(entry))
            .count()
    }
}

fn next_version() -> u64 {
    static VERSIONS: AtomicU64 = AtomicU64::new(0);
    VERSIONS.fetch_add(1, Relaxed)
}
