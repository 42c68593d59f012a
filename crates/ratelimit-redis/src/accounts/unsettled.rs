//! Which accounts have a charge that may yet be refunded.
//!
//! A refusal may be owed only to such charges, as with parallel logins that all succeed. It then does
//! not count toward a ban.

use std::sync::{MutexGuard, atomic::Ordering::SeqCst};

use ratelimit_core::internal::lock;

use super::Accounts;
use crate::{Usage, answer::usage::Flag, store::op::Op};

impl Accounts {
    /// To be held while `usages` are decided in this process and their charges are noted.
    #[inline]
    pub(crate) fn keep_order(&self, usages: &[Usage]) -> Option<MutexGuard<'_, ()>> {
        let may_excuse = usages.iter().any(|usage| usage.limit().excuses_unsettled());
        may_excuse.then(|| lock(&self.order))
    }

    /// Notes the charges that excuse refusals. This must happen in the order in which the store
    /// decided, so that no refusal is seen before the charges that caused it.
    pub(crate) fn start_excusing(&self, usages: &mut [Usage]) {
        for usage in usages {
            if usage.limit().excuses_unsettled()
                && usage.op.is_take()
                && usage.has_taken()
                && !usage.is_excusing.get()
            {
                let noted = self.change(&usage.op, |entry, _| entry.rest().unsettled += 1);
                usage.is_excusing = Flag::new(noted.is_some());
            }
        }
    }

    pub(crate) fn stop_excusing(&self, usage: &Usage) {
        if usage.is_excusing.clear() {
            self.change(&usage.op, |entry, now| {
                let rest = entry.rest();
                rest.unsettled -= 1;
                rest.settled = Some((self.settlements.fetch_add(1, SeqCst), now));
            });
        }
    }

    /// Stands for the present moment in [`is_excused`](Self::is_excused).
    pub(crate) fn settlements(&self) -> u64 {
        self.settlements.load(SeqCst)
    }

    /// Whether `op`'s account has had an unsettled charge since there were that many `settlements`.
    /// If the table has no room to tell, it may have had.
    pub(crate) fn is_excused(&self, op: &Op, settlements: u64) -> bool {
        let found = self.change(op, |entry, _| {
            let rest = entry.rest.as_ref();
            rest.is_some_and(|rest| rest.unsettled > 0 || rest.settled >= Some((settlements, 0)))
        });
        found.unwrap_or(true)
    }
}
