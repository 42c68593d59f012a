//! The most frequent keys of a stream, in bounded memory.

use std::{cmp::Reverse, hash::Hash};

use foldhash::HashMap;

/// The pairs of client and rule that a report counts exactly.
const CAPACITY: usize = 50_000;

/// Counts exactly until it is full, and then forgets the rarer half to make room.
///
/// A key that returns may have been counted before, at most `forgotten` times. It is kept as if it
/// had, so a frequent key that starts late is still found (the Space-Saving sketch).
#[derive(Default)]
pub(super) struct Top<K> {
    /// Each key's count, and what had been forgotten when it came.
    counts: HashMap<K, (u64, u64)>,
    forgotten: u64,
    pub(super) total: u64,
}

impl<K: Hash + Ord> Top<K> {
    pub(super) fn add(&mut self, key: K) {
        if self.counts.len() >= CAPACITY && !self.counts.contains_key(&key) {
            let mut most: Vec<_> = self.counts.values().map(|(n, more)| n + more).collect();
            let median = *most.select_nth_unstable(CAPACITY / 2).1;
            self.counts.retain(|_, (n, more)| *n + *more > median);
            self.forgotten = median;
        }
        self.counts.entry(key).or_insert((0, self.forgotten)).0 += 1;
        self.total += 1;
    }

    pub(super) fn is_exact(&self) -> bool {
        self.forgotten == 0
    }

    /// The most frequent first. A count may be too low unless it [is exact](Self::is_exact).
    pub(super) fn ranking(&self) -> Vec<(&K, u64)> {
        let mut ranking: Vec<_> = self.counts.iter().map(|(key, n)| (key, n.0)).collect();
        ranking.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
        ranking
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_while_the_keys_fit() {
        let mut top = Top::default();
        (0..CAPACITY).chain([2, 3, 2]).for_each(|key| top.add(key));
        assert_eq!(top.ranking()[..2], [(&2, 3), (&3, 2)]);
        assert!(top.is_exact());
    }

    #[test]
    fn a_frequent_key_that_starts_late_is_found_among_many() {
        let mut top = Top::default();
        for key in 1..=200_000 {
            top.add(key);
            if key > 120_000 && key % 20 == 0 {
                top.add(0);
            }
            assert!(top.counts.len() <= CAPACITY);
        }
        assert_eq!((top.ranking()[0], top.is_exact()), ((&0, 4_000), false));
    }
}
