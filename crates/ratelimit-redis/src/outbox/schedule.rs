//! What the outbox holds back, in the order in which it is due. This does no I/O.

use std::{collections::BTreeMap, mem, sync::Arc};

use foldhash::HashMap;
use ratelimit_core::engine::{Action, Micros, SlotId};

use super::{Charge, message::Message};
use crate::{Usage, store::op::Op};

/// A slot survives one lost renewal.
const RENEWALS_PER_LEASE: u64 = 3;
/// With this many held back, a refund or a release that fails is given up.
const MAX_RETRIES: usize = 65_536;

pub(super) enum Item {
    /// One that was sent early stays here until its time, and is then skipped.
    Charge(Arc<Charge>),
    /// It goes in as a take that holds a slot, and comes out as each renewal.
    Lease(Op),
    Retry(Box<Usage>, Message),
}

/// The time at which an item is due, and its order among those of that time.
type Key = (Micros, u64);

#[derive(Default)]
pub(super) struct Schedule {
    items: BTreeMap<Key, Item>,
    leases: HashMap<SlotId, Key>,
    added: u64,
    retries: usize,
    /// When the outbox's task will next look here, if it has a time.
    wakes: Option<Micros>,
}

impl Schedule {
    /// Returns whether the task has to be woken for it.
    pub(super) fn add(&mut self, item: Item, due: Micros) -> bool {
        self.added += 1;
        match &item {
            Item::Charge(_) => {}
            Item::Lease(take) => _ = self.leases.insert(take.slot(), (due, self.added)),
            Item::Retry(..) => self.retries += 1,
        }
        self.items.insert((due, self.added), item);
        let is_sooner = self.wakes.is_none_or(|wakes| due < wakes);
        if is_sooner {
            self.wakes = Some(due);
        }
        is_sooner
    }

    /// Removes an item that is due by `now`.
    pub(super) fn pop(&mut self, now: Micros) -> Option<Item> {
        let ((due, _), item) = self
            .items
            .first_entry()
            .filter(|first| first.key().0 <= now)?
            .remove_entry();
        Some(match item {
            Item::Charge(_) => item,
            Item::Retry(..) => {
                self.retries -= 1;
                item
            }
            Item::Lease(take) if due == 0 => Item::Lease(take.then(take.release())),
            Item::Lease(take) => {
                let (cost, slot) = (take.cost(), take.slot());
                let (renewal, next) = (
                    take.then(Action::Renew { cost, slot }),
                    now + renewal_interval(&take),
                );
                self.add(Item::Lease(take), next);
                Item::Lease(renewal)
            }
        })
    }

    pub(super) fn end_lease(&mut self, slot: SlotId) {
        if let Some(key) = self.leases.remove(&slot) {
            self.items.remove(&key);
        }
    }

    /// Makes every item due at 0. A lease then comes out as its release.
    pub(super) fn make_all_due(&mut self) {
        self.leases.clear();
        let items = mem::take(&mut self.items).into_iter();
        self.items = items
            .map(|((_, number), item)| ((0, number), item))
            .collect();
    }

    pub(super) fn has_room_for_retry(&self) -> bool {
        self.retries < MAX_RETRIES
    }

    pub(super) fn next_due(&self) -> Option<Micros> {
        self.items.keys().next().map(|(due, _)| *due)
    }

    /// Notes that the task sleeps until the next item is due, and returns that time.
    pub(super) fn sleep(&mut self) -> Option<Micros> {
        self.wakes = self.next_due();
        self.wakes
    }
}

pub(super) fn renewal_interval(take: &Op) -> Micros {
    (take.limit.quota().lease_micros() / RENEWALS_PER_LEASE).max(1)
}
