//! One locked part of the table of views.

use std::{
    cell::RefCell,
    sync::{
        RwLock, RwLockWriteGuard,
        atomic::{AtomicU64, Ordering},
    },
};

use ratelimit_core::{
    engine::{Micros, Outcome},
    internal::unpoisoned,
};

use super::{repeat::Repeat, view::View};
use crate::{store::op::Op, support::table::Table, uid::digest::Digest};

thread_local! {
    /// The repeat that this thread used last, with its account and its shard's version. Under a
    /// flood from one uid, even a lock for reading would pass between the cores on every check.
    static LAST_USED: RefCell<Option<(Digest, u64, Repeat)>> = const { RefCell::new(None) };
}

#[repr(align(128))]
pub(super) struct Shard {
    /// When the last repeat lapses, or 0 once that is known to have passed.
    repeats_until: AtomicU64,
    /// Replaced whenever a repeat changes, by one that no shard of any limiter has had.
    version: AtomicU64,
    table: RwLock<Table<View>>,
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
        self.repeats_until.load(Ordering::Relaxed) > 0
    }

    #[inline]
    pub(super) fn repeat(&self, op: &Op, now: Micros) -> Option<Outcome> {
        let until = self.repeats_until.load(Ordering::Relaxed);
        if until <= now {
            let relaxed = Ordering::Relaxed;
            _ = self
                .repeats_until
                .compare_exchange(until, 0, relaxed, relaxed);
            return None;
        }
        let look = |last_used: &RefCell<Option<(Digest, u64, Repeat)>>| {
            if let Some((account, version, repeat)) = &*last_used.borrow()
                && (*account, *version) == (op.account(), self.version.load(Ordering::SeqCst))
                && let Some(outcome) = repeat.outcome_for(op, now)
            {
                return Some(outcome);
            }
            let table = unpoisoned(self.table.read());
            let mut repeats = table.get(op)?.repeats.iter();
            let (repeat, outcome) =
                repeats.find_map(|repeat| Some((repeat, repeat.outcome_for(op, now)?)))?;
            let version = self.version.load(Ordering::SeqCst);
            last_used.replace(Some((op.account(), version, repeat.clone())));
            Some(outcome)
        };
        LAST_USED.try_with(look).ok()?
    }

    /// Changes `op`'s view, or a new one if it has none.
    #[inline]
    pub(super) fn change(&self, op: &Op, now: Micros, change: impl FnOnce(&mut View)) {
        let mut table = self.write();
        let change = |view: &mut View| {
            let had_repeats = !view.repeats.is_empty();
            change(view);
            if let Some(until) = view.repeats.iter().map(|repeat| repeat.until).max() {
                self.repeats_until.fetch_max(until, Ordering::Relaxed);
            }
            if had_repeats {
                self.version.store(next_version(), Ordering::SeqCst);
            }
        };
        if let Some(view) = table.get_mut(op) {
            return change(view);
        }
        let mut view = View::new();
        change(&mut view);
        let evictions = table.evictions;
        table.insert(op, view, now);
        // A thread's copy of an evicted repeat would outlive a change to its account.
        if table.evictions != evictions && self.may_repeat() {
            self.version.store(next_version(), Ordering::SeqCst);
        }
    }

    pub(super) fn write(&self) -> RwLockWriteGuard<'_, Table<View>> {
        unpoisoned(self.table.write())
    }
}

fn next_version() -> u64 {
    static VERSIONS: AtomicU64 = AtomicU64::new(0);
    VERSIONS.fetch_add(1, Ordering::Relaxed)
}
