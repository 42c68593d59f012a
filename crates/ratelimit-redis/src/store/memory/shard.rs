//! One locked part of the memory store.

use ratelimit_core::{
    Quota,
    engine::{Account, FOREVER, Micros, Outcome, Terms},
    internal::Share,
};

use crate::{
    store::op::{Answer, Failure, Op},
    support::table::{self, Table, Worth},
};

/// Traffic that brings no new keys sweeps too, once in this many operations.
const SWEEP_INTERVAL: u8 = 16;

/// How the operations of one request are carried out.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) now: Micros,
    /// The part of each quota that applies.
    pub(crate) share: Share,
    /// Whether the parts of the request that were decided elsewhere fit.
    pub(crate) others_fit: bool,
    /// Whether a wait queue may use its limit's overdraft.
    pub(crate) may_book: bool,
}

pub(super) struct Shard {
    pub(super) table: Table<Entry>,
    operations: u8,
}

pub(super) struct Entry {
    account: Account,
    /// As of the last operation.
    worth: Worth,
    /// The request in hand is about to use it.
    is_reserved: bool,
}

impl Shard {
    pub(super) fn new(max_keys: usize) -> Self {
        Self {
            table: Table::new(max_keys),
            operations: 0,
        }
    }

    pub(super) fn fits(&mut self, op: &Op, run: Run) -> bool {
        let mut fresh = Account::default();
        let account = self
            .table
            .get_mut(op)
            .map_or(&mut fresh, |entry| &mut entry.account);
        run.with_terms(op, |terms| account.fits(terms, run.now, op.needed()))
    }

    /// Makes sure that `op` will have an entry when it is applied.
    pub(super) fn reserve(&mut self, op: &Op, now: Micros) -> bool {
        let has_entry = self.table.get(op).is_some() || self.table.insert(op, Entry::new(), now);
        self.set_reserved(op, true);
        has_entry
    }

    pub(super) fn set_reserved(&mut self, op: &Op, is_reserved: bool) {
        if let Some(entry) = self.table.get_mut(op) {
            entry.is_reserved = is_reserved;
        }
    }

    #[inline]
    pub(super) fn apply(&mut self, op: &Op, run: Run) -> Answer {
        self.operations = self.operations.wrapping_add(1);
        if self.operations.is_multiple_of(SWEEP_INTERVAL) {
            self.table.sweep(run.now);
        }
        if let Some(entry) = self.table.get_mut(op) {
            let outcome = entry.apply(op, run);
            if entry.account.expires() <= run.now {
                self.table.remove(op);
            }
            return Ok(outcome);
        }
        let mut entry = Entry::new();
        let outcome = entry.apply(op, run);
        if entry.account.expires() <= run.now || self.table.insert(op, entry, run.now) {
            Ok(outcome)
        } else {
            Err(Failure::Overloaded)
        }
    }
}

impl Entry {
    fn new() -> Self {
        Self {
            account: Account::default(),
            worth: Worth::Used(0),
            is_reserved: false,
        }
    }

    #[inline]
    fn apply(&mut self, op: &Op, run: Run) -> Outcome {
        let outcome = run.apply(op, &mut self.account, &mut self.worth);
        self.is_reserved = false;
        outcome
    }
}

impl table::Entry for Entry {
    fn worth(&self, now: Micros) -> Worth {
        if !self.is_reserved && self.account.expires() <= now {
            Worth::Expired
        } else if self.is_reserved || self.account.is_precious(now) {
            Worth::Pinned
        } else {
            self.worth
        }
    }
}

impl Run {
    #[inline]
    pub(crate) fn whole_quota(now: Micros) -> Self {
        Self {
            now,
            share: Share::WHOLE,
            others_fit: true,
            may_book: true,
        }
    }

    /// Carries out `op` on `account`, and updates what that is worth.
    #[inline]
    pub(crate) fn apply(self, op: &Op, account: &mut Account, worth: &mut Worth) -> Outcome {
        self.with_terms(op, |terms| {
            let mut outcome = account.apply(terms, self.now, op.action, self.others_fit);
            if op.claimant > 0 {
                outcome.marks = account.mark(terms, self.now, op.limit.thresholds());
            }
            *worth = worth.after(&outcome, terms.quota.capacity());
            outcome
        })
    }

    #[inline(always)]
    fn with_terms<T>(self, op: &Op, use_terms: impl FnOnce(Terms<'_>) -> T) -> T {
        let share: Quota;
        let mut quota = op.limit.quota();
        if !self.share.is_whole() {
            share = quota.share(self.share);
            quota = &share;
        }
        use_terms(Terms {
            quota,
            ban: op.limit.ban_rule(),
            // A slot's holder cannot die apart from this memory.
            lease: FOREVER,
            waits: op.limit.longest_wait().is_some(),
            is_soft: op.limit.is_soft(),
            overdraft: op.limit.overdraft(),
            is_queued: op.turn.is_queued() && self.may_book,
        })
    }
}
