use std::collections::VecDeque;

use super::{MAX_USED, Meter, Micros};
use crate::Quota;

/// A refund rewrites the entries after its own. With more of them than this, it comes off the
/// oldest entries instead: the same amount is free at once, and no later moment admits more.
const MAX_REWRITTEN: usize = 256;

/// The most expired entries that are kept for a quota with a longer period.
const MAX_KEPT: usize = 10_000;

/// The sliding log. Running totals give weighted costs and a binary search.
#[derive(Debug, Default, Clone)]
pub(super) struct Log {
    /// The running total before the first entry.
    base: u64,
    entries: VecDeque<Entry>,
    /// Until then, a quota with a longer period counts entries that have expired under this one.
    pub(super) kept_until: Micros,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    time: Micros,
    total: u64,
}

impl Log {
    /// Drops the entries that no quota counts.
    pub(super) fn trim(&mut self, quota: &Quota, now: Micros) {
        let is_kept = self.kept_until > now && self.sum(0, self.entries.len()) <= MAX_USED;
        let kept = if is_kept { MAX_KEPT } else { 0 };
        self.drop_oldest(self.expired(quota, now).saturating_sub(kept));
        if self.entries.is_empty() {
            self.kept_until = 0;
        }
    }

    fn expired(&self, quota: &Quota, now: Micros) -> usize {
        self.entries
            .partition_point(|entry| entry.time + quota.period <= now)
    }

    fn total_before(&self, index: usize) -> u64 {
        index
            .checked_sub(1)
            .map_or(self.base, |index| self.entries[index].total)
    }

    /// What the entries from `from` up to `to` add up to. Totals wrap around.
    fn sum(&self, from: usize, to: usize) -> u64 {
        self.total_before(to).wrapping_sub(self.total_before(from))
    }

    fn drop_oldest(&mut self, count: usize) {
        self.base = self.total_before(count);
        self.entries.drain(..count);
    }
}

impl Meter for Log {
    fn used(&self, quota: &Quota, now: Micros) -> u64 {
        self.sum(self.expired(quota, now), self.entries.len())
    }

    fn frees(&self, quota: &Quota, now: Micros, amount: u64) -> Option<Micros> {
        let target = self.sum(0, self.expired(quota, now)) + amount;
        let index = self
            .entries
            .partition_point(|entry| entry.total.wrapping_sub(self.base) < target);
        Some(self.entries.get(index)?.time + quota.period)
    }

    fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Micros {
        let amount = amount.min(MAX_USED - self.used(quota, now));
        let total = self.total_before(self.entries.len()).wrapping_add(amount);
        match self.entries.back_mut() {
            Some(last) if last.time >= now || amount == 0 => {
                last.total = total;
                last.time
            }
            _ => {
                // Most logs in a flood of uids get one entry, and a queue would start with room for four.
                if self.entries.capacity() == 0 {
                    self.entries.reserve_exact(1);
                }
                self.entries.push_back(Entry { time: now, total });
                now
            }
        }
    }

    fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros) {
        let expired = self.expired(quota, now);
        let found = self
            .entries
            .binary_search_by_key(&stamp, |entry| entry.time);
        let Some(index) = found.ok().filter(|index| *index >= expired) else {
            return;
        };
        let cost = self.sum(index, index + 1);
        let amount = amount.min(cost);
        if self.entries.len() - index > MAX_REWRITTEN {
            self.drop_oldest(expired);
            let base = self.base;
            self.drop_oldest(
                self.entries
                    .partition_point(|entry| entry.total.wrapping_sub(base) <= amount),
            );
            self.base = base.wrapping_add(amount);
            return;
        }
        for entry in self.entries.range_mut(index..) {
            entry.total = entry.total.wrapping_sub(amount);
        }
        if amount == cost {
            self.entries.remove(index);
        }
    }

    fn stamp(&self) -> Micros {
        self.entries.back().map_or(0, |entry| entry.time)
    }
}
