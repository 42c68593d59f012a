//! The thresholds that this process knows to be claimed.
//!
//! With Redis this only saves a call for each request past a threshold. In memory it is the record
//! of the claims, so none is evicted: that would report it again.

use ratelimit_core::engine::Micros;
use smallvec::SmallVec;

use crate::{
    store::op::Op,
    support::table::{self, Table, Worth},
};

pub(super) struct Claimed {
    table: Table<Entry>,
    worth: Worth,
}

struct Entry {
    /// Each threshold's percent, and the end of its claim.
    ends: SmallVec<[(u16, Micros); 2]>,
    worth: Worth,
}

impl Claimed {
    pub(super) fn new(max_keys: usize, may_evict: bool) -> Self {
        Self {
            table: Table::new(max_keys),
            worth: if may_evict {
                Worth::Used(0)
            } else {
                Worth::Pinned
            },
        }
    }

    pub(super) fn contains(&self, op: &Op, percent: u16, now: Micros) -> bool {
        let mut ends = self.table.get(op).into_iter().flat_map(|entry| &entry.ends);
        ends.any(|&(own, end)| own == percent && end > now)
    }

    /// Returns whether there was room for it.
    pub(super) fn set(&mut self, op: &Op, percent: u16, end: Micros, now: Micros) -> bool {
        let Some(entry) = self.table.get_mut(op) else {
            let (ends, worth) = (SmallVec::from_slice(&[(percent, end)]), self.worth);
            return self.table.insert(op, Entry { ends, worth }, now);
        };
        entry
            .ends
            .retain(|&mut (own, end)| own != percent && end > now);
        entry.ends.push((percent, end));
        true
    }
}

impl table::Entry for Entry {
    const REPLACES: Worth = Worth::Used(0);

    fn worth(&self, now: Micros) -> Worth {
        if self.ends.iter().any(|&(_, end)| end > now) {
            self.worth
        } else {
            Worth::Expired
        }
    }
}
