//! The store that counts in this process.

mod counter;

use std::sync::Mutex;

use ratelimit_core::internal::lock;
use smallvec::SmallVec;

pub(crate) use self::counter::{Counter, Run};
use crate::{
    Usage,
    store::op::{Answer, Failure, Op},
    support::{shards::Shards, table::Table},
};

/// Traffic that brings no new keys sweeps too, once in this many operations.
const SWEEP_INTERVAL: u8 = 16;

/// One uid's limits share a shard.
pub(crate) struct Memory {
    shards: Shards<Mutex<Shard>>,
}

struct Shard {
    table: Table<Counter>,
    operations: u8,
}

impl Memory {
    pub(crate) fn new(max_keys: usize) -> Self {
        let shards = Shards::new(max_keys, |max_keys| {
            let (table, operations) = (Table::new(max_keys), 0);
            Mutex::new(Shard { table, operations })
        });
        Self { shards }
    }

    /// Carries out `usages` as one step. If one finds no room, they all fail.
    #[inline]
    pub(crate) fn apply(&self, usages: &mut [Usage], run: Run) {
        match usages {
            [Usage { op, answer, .. }] => *answer = lock(self.shards.of(op.uid)).apply(op, run),
            _ => self.apply_together(usages, run),
        }
    }

    fn apply_together(&self, usages: &mut [Usage], mut run: Run) {
        let ops = || usages.iter().map(|usage| &usage.op);
        let bit = |op: &Op| 1_u64 << self.shards.index_of(op.uid);
        // They are locked in their order, so that two requests cannot deadlock.
        let wanted = ops().fold(0, |bits, op| bits | bit(op));
        let (mut locked, mut left) = (SmallVec::<[_; 4]>::new(), wanted);
        while left != 0 {
            locked.push(lock(self.shards.at(left.trailing_zeros() as usize)));
            left &= left - 1;
        }
        let place = |op: &Op| (wanted & (bit(op) - 1)).count_ones() as usize;

        for op in ops().filter(|op| op.is_take() && op.limit.is_enforced()) {
            run.others_fit &= match locked[place(op)].table.get_mut(op) {
                Some(counter) => counter.fits(op, run),
                None => Counter::default().fits(op, run),
            };
        }
        // Room is found first, so that a request is charged in all of its limits or in none.
        let reserve = |op: &Op| {
            let counter = locked[place(op)].table.get_or_insert(op, run.now);
            counter.map(|counter| counter.is_reserved = true).is_some() || !op.limit.is_enforced()
        };
        let is_overloaded = run.others_fit && !ops().all(reserve);
        for Usage { op, answer, .. } in usages {
            let shard = &mut locked[place(op)];
            *answer = if is_overloaded {
                if let Some(counter) = shard.table.get_mut(op) {
                    counter.is_reserved = false;
                }
                Err(Failure::Overloaded)
            } else {
                shard.apply(op, run)
            };
        }
    }

    /// How many counters have been dropped for room before they expired.
    pub(crate) fn evictions(&self) -> u64 {
        self.shards
            .iter()
            .map(|shard| lock(shard).table.evictions)
            .sum()
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| lock(shard).table.values().count())
            .sum()
    }
}

impl Shard {
    #[inline]
    fn apply(&mut self, op: &Op, run: Run) -> Answer {
        self.operations = self.operations.wrapping_add(1);
        if self.operations.is_multiple_of(SWEEP_INTERVAL) {
            self.table.sweep(run.now);
        }
        if let Some(counter) = self.table.get_mut(op) {
            let outcome = counter.apply(op, run);
            if counter.is_expired(run.now) {
                self.table.remove(op);
            }
            return Ok(outcome);
        }
        let mut counter = Counter::default();
        let outcome = counter.apply(op, run);
        let has_room = counter.is_expired(run.now) || self.table.insert(op, counter, run.now);
        has_room.then_some(outcome).ok_or(Failure::Overloaded)
    }
}
