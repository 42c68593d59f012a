//! One locked part of the table of credits, with its charges in the order in which they are due.

use std::{
    collections::{BTreeMap, btree_map::OccupiedEntry},
    sync::Arc,
};

use ratelimit_core::engine::Micros;

use super::account::Account;
use crate::{charge::Charge, store::op::Op, support::table::Table};

pub(super) struct Shard {
    pub(super) accounts: Table<Account>,
    /// A charge that was sent early stays here until its time, and is then skipped.
    due: BTreeMap<Micros, Vec<Arc<Charge>>>,
}

impl Shard {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            accounts: Table::new(capacity),
            due: BTreeMap::new(),
        }
    }

    /// `op`'s account, or a new one if there is room.
    #[inline]
    pub(super) fn account(&mut self, op: &Op, now: Micros) -> Option<&mut Account> {
        self.accounts.get_or_insert(op, Account::default, now)
    }

    pub(super) fn schedule(&mut self, charge: Arc<Charge>, due: Micros) {
        self.due.entry(due).or_default().push(charge);
    }

    /// Removes a charge that is due by `time`.
    pub(super) fn pop_due(&mut self, time: Micros) -> Option<Arc<Charge>> {
        let is_due = |first: &OccupiedEntry<'_, Micros, _>| *first.key() <= time;
        let mut first = self.due.first_entry().filter(is_due)?;
        let charge = first.get_mut().pop();
        if first.get().is_empty() {
            first.remove();
        }
        charge
    }

    pub(super) fn next_due(&self) -> Option<Micros> {
        self.due.keys().next().copied()
    }
}
