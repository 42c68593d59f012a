//! A bounded table of accounts that drops what has expired as it goes.
//!
//! When it is full, a new entry replaces one that is worth little. Each limit is guaranteed half of
//! an equal share of the room, so no limit's flood of uids takes it all from the others.

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use ratelimit_core::engine::{Micros, Outcome};

use crate::{store::op::Op, uid::digest::Digest};

/// Each new entry looks at this many for expiry, so the table shrinks faster than it grows.
const SWEPT_PER_INSERT: usize = 3;

/// An eviction takes the least of this many entries, and searches further only for a light one.
const CANDIDATES: usize = 8;
const MAX_SEARCHED: usize = 256;

/// One limit's entries lie together, so a search jumps. A prime reaches every entry.
const SEARCH_STRIDE: usize = 1_000_003;

pub(crate) trait Entry: Default {
    fn worth(&self, now: Micros) -> Worth;

    /// Frees the parts that have expired before the whole has.
    fn shrink(&mut self, _now: Micros) {}
}

/// What is lost with an entry, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Worth {
    Expired,
    /// This much of the quota is in use, out of 255.
    Used(u8),
    /// Redis is refusing the uid, and would say so again.
    Refusing,
    Banned,
    /// This count is all that keeps the uid refused.
    Enforcing,
    /// It is never evicted.
    Pinned,
}

impl Default for Worth {
    fn default() -> Self {
        Self::Used(0)
    }
}

impl Worth {
    pub(crate) fn used(remaining: u64, capacity: u64) -> Self {
        Self::Used((capacity.saturating_sub(remaining) * 255 / capacity.max(1)) as u8)
    }

    /// The worth of a count in memory after `outcome`. A refusal is remembered until the quota is
    /// mostly unused again, so that a flood of new uids does not free the uid.
    #[inline]
    pub(crate) fn after(self, outcome: &Outcome, capacity: u64) -> Self {
        let used = Self::used(outcome.remaining, capacity);
        let is_still_refusing = self == Self::Enforcing && used > Self::Used(127);
        if is_still_refusing || !outcome.verdict.is_allowed() {
            Self::Enforcing
        } else {
            used
        }
    }
}

/// Stands for a limit's name. Two names that collide only share their guaranteed room.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Owner([u8; 4]);

pub(crate) struct Table<E> {
    entries: IndexMap<Digest, (Owner, E), RandomState>,
    sizes: HashMap<Owner, usize>,
    capacity: usize,
    sweep_cursor: usize,
    search_cursor: usize,
    /// How many entries have been evicted before they expired.
    pub(crate) evictions: u64,
}

impl<E: Entry> Table<E> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            entries: IndexMap::default(),
            sizes: HashMap::default(),
            capacity,
            sweep_cursor: 0,
            search_cursor: 0,
            evictions: 0,
        }
    }

    #[inline]
    pub(crate) fn get(&self, op: &Op) -> Option<&E> {
        self.entries.get(&op.account()).map(|(_, entry)| entry)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, op: &Op) -> Option<&mut E> {
        self.entries.get_mut(&op.account()).map(|(_, entry)| entry)
    }

    /// `op`'s entry, or else a new one if there is room for it.
    #[inline]
    pub(crate) fn get_or_insert(&mut self, op: &Op, now: Micros) -> Option<&mut E> {
        let index = match self.entries.get_index_of(&op.account()) {
            Some(index) => index,
            None if self.insert(op, E::default(), now) => self.entries.len() - 1,
            None => return None,
        };
        Some(&mut self.entries[index].1)
    }

    /// Adds an entry for `op`, which has none, and returns whether there was room for it.
    pub(crate) fn insert(&mut self, op: &Op, entry: E, now: Micros) -> bool {
        let [a, b, c, d, ..] = op.limit.name_digest().0;
        let owner = Owner([a, b, c, d]);
        self.sweep(now);
        let has_room = self.entries.len() < self.capacity || self.evict_for(owner, now);
        if has_room {
            let len = self.entries.len();
            // The map would double past the table's capacity.
            if len == self.entries.capacity() {
                self.entries
                    .reserve_exact(len.min(self.capacity - len).max(1));
            }
            *self.sizes.entry(owner).or_default() += 1;
            self.entries.insert(op.account(), (owner, entry));
        }
        has_room
    }

    pub(crate) fn remove(&mut self, op: &Op) {
        if let Some(index) = self.entries.get_index_of(&op.account()) {
            self.remove_at(index);
        }
    }

    /// Looks at a few entries, and drops those that have expired. It walks downward, so that what a
    /// removal swaps in has been seen already.
    pub(crate) fn sweep(&mut self, now: Micros) {
        for _ in 0..SWEPT_PER_INSERT.min(self.entries.len()) {
            let last = self.entries.len() - 1;
            self.sweep_cursor = self.sweep_cursor.checked_sub(1).unwrap_or(last).min(last);
            let (_, entry) = &mut self.entries[self.sweep_cursor];
            entry.shrink(now);
            if entry.worth(now) == Worth::Expired {
                self.remove_at(self.sweep_cursor);
            }
        }
        if self.entries.capacity() > 8 * self.entries.len().max(32) {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    fn evict_for(&mut self, newcomer: Owner, now: Micros) -> bool {
        let owners = self.sizes.len() + usize::from(!self.sizes.contains_key(&newcomer));
        let guaranteed = self.capacity / (2 * owners);
        let size = |owner| self.sizes.get(&owner).copied().unwrap_or(0);
        let is_small = size(newcomer) < guaranteed;
        let most = if is_small {
            Worth::Enforcing
        } else {
            Worth::Banned
        };

        let mut least = None;
        for searched in 1..=MAX_SEARCHED.min(self.entries.len()) {
            self.search_cursor = (self.search_cursor + SEARCH_STRIDE) % self.entries.len();
            let (owner, entry) = &self.entries[self.search_cursor];
            let worth = entry.worth(now);
            let may_go = if *owner == newcomer {
                worth <= Worth::Banned
            } else {
                worth == Worth::Expired || (worth <= most && size(*owner) > guaranteed)
            };
            // A limit that lacks its guaranteed room gives up its own entries last.
            let is_last_resort = is_small && *owner == newcomer && worth != Worth::Expired;
            let candidate = (is_last_resort, worth, self.search_cursor);
            if may_go && least.is_none_or(|least| candidate < least) {
                least = Some(candidate);
            }
            if searched >= CANDIDATES
                && least.is_some_and(|least| least < (false, Worth::Refusing, 0))
            {
                break;
            }
        }
        least.is_some_and(|(_, worth, index)| {
            self.evictions += u64::from(worth != Worth::Expired);
            self.remove_at(index);
            true
        })
    }

    fn remove_at(&mut self, index: usize) {
        if let Some((_, (owner, _))) = self.entries.swap_remove_index(index)
            && let Some(size) = self.sizes.get_mut(&owner)
        {
            *size -= 1;
            if *size == 0 {
                self.sizes.remove(&owner);
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn values(&self) -> impl Iterator<Item = &E> {
        self.entries.values().map(|(_, entry)| entry)
    }
}
