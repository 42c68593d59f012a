//! An account that this process counts: in the memory store, or as its share in an outage.

use ratelimit_core::{
    Quota,
    engine::{Account, FOREVER, Micros, Outcome, Terms},
    internal::Share,
};

use crate::{
    store::op::Op,
    support::table::{self, Worth},
};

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

#[derive(Default)]
pub(crate) struct Counter {
    account: Account,
    /// As of the last operation.
    worth: Worth,
    /// The request in hand is about to use it.
    pub(super) is_reserved: bool,
}

impl Counter {
    pub(super) fn fits(&mut self, op: &Op, run: Run) -> bool {
        run.with_terms(op, |terms| self.account.fits(terms, run.now, op.needed()))
    }

    #[inline]
    pub(crate) fn apply(&mut self, op: &Op, run: Run) -> Outcome {
        self.is_reserved = false;
        run.with_terms(op, |terms| {
            let mut outcome = self
                .account
                .apply(terms, run.now, op.action, run.others_fit);
            if op.claimant > 0 {
                outcome.marks = self.account.mark(terms, run.now, op.limit.thresholds());
            }
            self.worth = self.worth.after(&outcome, terms.quota.capacity());
            outcome
        })
    }

    #[inline]
    pub(super) fn is_expired(&self, now: Micros) -> bool {
        !self.is_reserved && self.account.expires() <= now
    }
}

impl table::Entry for Counter {
    fn worth(&self, now: Micros) -> Worth {
        if self.is_expired(now) {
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
