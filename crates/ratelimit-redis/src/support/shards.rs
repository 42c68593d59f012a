//! Divides a table among locks, so that threads seldom wait for each other.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::uid::digest::Digest;

const MAX_SHARDS: usize = 64;
/// Small shards would fill unevenly, and evict while others have room.
const MIN_SHARD_KEYS: usize = 2_048;

pub(crate) struct Shards<T> {
    shards: Box<[Padded<T>]>,
    /// Seeded, so that nobody can aim at one shard.
    hasher: RandomState,
}

/// Keeps neighbouring locks off one cache line.
#[repr(align(128))]
struct Padded<T>(T);

impl<T> Shards<T> {
    /// `make` is given each shard's part of `max_keys`.
    pub(crate) fn new(max_keys: usize, make: impl Fn(usize) -> T) -> Self {
        let count = 1 << (max_keys / MIN_SHARD_KEYS).clamp(1, MAX_SHARDS).ilog2();
        Self {
            shards: (0..count).map(|_| Padded(make(max_keys / count))).collect(),
            hasher: RandomState::default(),
        }
    }

    /// It is below 64.
    #[inline]
    pub(crate) fn index_of(&self, digest: Digest) -> usize {
        (self.hasher.hash_one(digest) >> 32) as usize & (self.shards.len() - 1)
    }

    #[inline]
    pub(crate) fn at(&self, index: usize) -> &T {
        &self.shards[index].0
    }

    #[inline]
    pub(crate) fn of(&self, digest: Digest) -> &T {
        self.at(self.index_of(digest))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.shards.iter().map(|shard| &shard.0)
    }
}
