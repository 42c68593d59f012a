//! Ends a take in the store that counted it.

use std::{
    mem, slice,
    sync::{Arc, Mutex},
};

use ratelimit_core::{
    engine::{Action, Taken},
    internal::lock,
};

use super::Checker;
use crate::{Settlement, Usage, answer::usage::Source, store::Store};

/// The answer to an attempt, on its way to a caller who may have left. If it is dropped, the request
/// was not served, and all that it took is given back.
pub(crate) struct Unclaimed {
    checker: Arc<Checker>,
    pub(crate) usages: Vec<Usage>,
    /// What Redis made of the calls whose replies were overdue, once it has said so.
    late: Vec<Arc<Mutex<Unclaimed>>>,
    /// This is such a reply, and the outage setting has admitted its request.
    was_served: bool,
}

impl Checker {
    /// Refunds or charges the difference from `real_cost`, and frees a slot. It returns false if
    /// `take` was settled before.
    pub(crate) fn settle(&self, take: &Usage, real_cost: u64, settlement: &mut Settlement) -> bool {
        let was_open = take.is_open.clear();
        if let Some(action) = take.settlement(real_cost).filter(|_| was_open) {
            let mut change = take.then(action);
            if self.apply_here(take, &mut change) {
                settlement.note(change.result().map(Some));
            } else if let Some(outbox) = &self.outbox {
                settlement.awaited.push(match (&take.source, action) {
                    (Source::Credit(charge, _), Action::Refund { amount, .. }) => {
                        outbox.refund(charge, amount)
                    }
                    _ => outbox.send(change),
                });
            }
            self.queues.on_change(take.op.account());
        }
        self.accounts.stop_excusing(take);
        was_open
    }

    /// Carries out `change` and returns true, if it was this process that counted `take`.
    pub(super) fn apply_here(&self, take: &Usage, change: &mut Usage) -> bool {
        match (&take.source, &self.store) {
            (Source::Local, _) => {
                change.answer = self
                    .accounts
                    .change_share(&change.op, self.fleet.instances())
            }
            (_, Store::Memory(memory, _)) => self.apply_in_memory(memory, slice::from_mut(change)),
            (_, Store::Redis(_)) => return false,
        }
        true
    }

    /// Undoes the takes of a request that is not served.
    pub(super) fn give_back(&self, usages: &mut [Usage]) {
        for usage in usages.iter_mut().filter(|usage| usage.has_taken()) {
            self.settle(usage, 0, &mut Settlement::done());
            let borrowed_one = usage.holds_slot() && usage.limit().quota().algorithm().is_bucket();
            let amount = if borrowed_one { 1 } else { usage.cost() };
            if let Ok(outcome) = &mut usage.answer {
                outcome.give_back(amount);
                outcome.taken = Taken::Nothing;
            }
        }
    }
}

impl Unclaimed {
    #[inline]
    pub(super) fn new(checker: Arc<Checker>, usages: Vec<Usage>) -> Self {
        Self {
            checker,
            usages,
            late: Vec::new(),
            was_served: false,
        }
    }

    /// Gives the place for a reply that is overdue.
    pub(super) fn expect_late_reply(&mut self) -> Arc<Mutex<Self>> {
        let late = Arc::new(Mutex::new(Self::new(self.checker.clone(), Vec::new())));
        self.late.push(late.clone());
        late
    }

    /// Adds another part of the same request.
    pub(super) fn append(&mut self, mut part: Self) {
        self.usages.append(&mut part.usages);
        self.late.append(&mut part.late);
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.usages
            .iter()
            .all(|usage| usage.answer.is_ok() && !usage.refuses())
    }

    /// Takes the usages for a caller who acts on them.
    #[inline]
    pub(super) fn claim(mut self) -> Vec<Usage> {
        for late in &self.late {
            lock(late).was_served = self.is_allowed();
        }
        mem::take(&mut self.usages)
    }
}

impl Drop for Unclaimed {
    #[inline]
    fn drop(&mut self) {
        for usage in &self.usages {
            let real_cost = if self.was_served { usage.cost() } else { 0 };
            self.checker
                .settle(usage, real_cost, &mut Settlement::done());
        }
    }
}
