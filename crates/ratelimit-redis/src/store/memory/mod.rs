//! The store that counts in this process: alone, or in place of Redis during an outage.

mod shard;

use std::{
    hash::BuildHasher,
    sync::{Mutex, MutexGuard},
};

use foldhash::fast::RandomState;
use ratelimit_core::internal::lock;
use smallvec::SmallVec;

use self::shard::Shard;
use crate::store::op::{Failure, Op, Query};

pub(crate) use self::shard::Run;

const MAX_SHARDS: usize = 64;

/// Small shards would fill unevenly, and evict while others have room.
const MIN_SHARD_KEYS: usize = 2_048;

pub(crate) struct Memory {
    shards: Box<[Padded]>,
    hasher: RandomState,
}

/// Keeps neighbouring locks off one cache line.
#[repr(align(128))]
struct Padded(Mutex<Shard>);

impl Memory {
    pub(crate) fn new(max_keys: usize) -> Self {
        let count = 1 << (max_keys / MIN_SHARD_KEYS).clamp(1, MAX_SHARDS).ilog2();
        let shard = |_| Padded(Mutex::new(Shard::new(max_keys / count)));
        Self {
            shards: (0..count).map(shard).collect(),
            hasher: RandomState::default(),
        }
    }

    /// Carries out `queries` as one step. If one finds no room, they all fail.
    #[inline]
    pub(crate) fn apply(&self, queries: &mut [Query], run: Run) {
        match queries {
            [Query { op, answer }] => {
                *answer = lock(&self.shards[self.shard_of(op)].0).apply(op, run)
            }
            _ => self.apply_together(queries, run),
        }
    }

    fn apply_together(&self, queries: &mut [Query], mut run: Run) {
        let mut locked = self.lock_all(queries);
        let ops = || queries.iter().map(|query| &query.op);
        for op in ops().filter(|op| op.is_take() && op.limit.is_enforced()) {
            run.others_fit &= locked.get(self.shard_of(op)).fits(op, run);
        }
        // Room is found first, so that a request is charged in all of its limits or in none.
        let has_room =
            |op: &Op| locked.get(self.shard_of(op)).reserve(op, run.now) || !op.limit.is_enforced();
        let is_overloaded = run.others_fit && !ops().all(has_room);
        for Query { op, answer } in queries {
            let shard = locked.get(self.shard_of(op));
            *answer = if is_overloaded {
                shard.set_reserved(op, false);
                Err(Failure::Overloaded)
            } else {
                shard.apply(op, run)
            };
        }
    }

    pub(crate) fn end_pause(&self, op: &Op) {
        lock(&self.shards[self.shard_of(op)].0).end_pause(op);
    }

    /// How many counters have been dropped for room before they expired.
    pub(crate) fn evictions(&self) -> u64 {
        self.shards
            .iter()
            .map(|shard| lock(&shard.0).table.evictions)
            .sum()
    }

    /// One uid's limits share a shard. The hash is seeded, so that nobody can aim at one.
    fn shard_of(&self, op: &Op) -> usize {
        (self.hasher.hash_one(op.uid) >> 32) as usize & (self.shards.len() - 1)
    }

    /// Locks in the order of the shards, so that two requests cannot deadlock.
    fn lock_all(&self, queries: &[Query]) -> Locked<'_> {
        let wanted = queries
            .iter()
            .fold(0, |bits, query| bits | 1 << self.shard_of(&query.op));
        let (mut guards, mut left) = (SmallVec::new(), wanted);
        while left != 0 {
            guards.push(lock(&self.shards[u64::trailing_zeros(left) as usize].0));
            left &= left - 1;
        }
        Locked { wanted, guards }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| lock(&shard.0).table.len())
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
