//! The store that counts in this process.

mod shard;

use std::sync::{Mutex, MutexGuard};

use ratelimit_core::internal::lock;
use smallvec::SmallVec;

pub(crate) use self::shard::Run;
use self::shard::Shard;
use crate::{
    Usage,
    store::op::{Failure, Op},
    support::shards::Shards,
};

pub(crate) struct Memory {
    shards: Shards<Mutex<Shard>>,
}

impl Memory {
    pub(crate) fn new(max_keys: usize) -> Self {
        let shards = Shards::new(max_keys, |max_keys| Mutex::new(Shard::new(max_keys)));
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
        let mut locked = self.lock_all(usages);
        let ops = || usages.iter().map(|usage| &usage.op);
        for op in ops().filter(|op| op.is_take() && op.limit.is_enforced()) {
            run.others_fit &= locked.get(self.shard_of(op)).fits(op, run);
        }
        // Room is found first, so that a request is charged in all of its limits or in none.
        let has_room =
            |op: &Op| locked.get(self.shard_of(op)).reserve(op, run.now) || !op.limit.is_enforced();
        let is_overloaded = run.others_fit && !ops().all(has_room);
        for Usage { op, answer, .. } in usages {
            let shard = locked.get(self.shard_of(op));
            *answer = if is_overloaded {
                shard.set_reserved(op, false);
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

    /// One uid's limits share a shard.
    fn shard_of(&self, op: &Op) -> usize {
        self.shards.index_of(op.uid)
    }

    /// Locks in the order of the shards, so that two requests cannot deadlock.
    fn lock_all(&self, usages: &[Usage]) -> Locked<'_> {
        let wanted = usages
            .iter()
            .fold(0, |bits, usage| bits | 1 << self.shard_of(&usage.op));
        let (mut guards, mut left) = (SmallVec::new(), wanted);
        while left != 0 {
            guards.push(lock(self.shards.at(u64::trailing_zeros(left) as usize)));
            left &= left - 1;
        }
        Locked { wanted, guards }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| lock(shard).table.values().count())
            .sum()
    }
}

struct Locked<'a> {
    /// A bit for each locked shard.
    wanted: u64,
    guards: SmallVec<[MutexGuard<'a, Shard>; 4]>,
}

impl Locked<'_> {
    fn get(&mut self, shard: usize) -> &mut Shard {
        let before = self.wanted & ((1 << shard) - 1);
        &mut self.guards[before.count_ones() as usize]
    }
}
