//! The most frequent uids of a stream, in bounded memory: a Misra-Gries summary.
//!
//! To make room it takes the same amount off every entry, and drops those that reach zero. If it
//! keeps room for `k` entries, each unit taken off cancels more than `k` events. So no count is off
//! by more than `total / (k + 1)`, however summaries are merged.

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{UidHandle, uid::digest::Digest};

/// A summary shrinks to half of this when it has more entries.
const CAPACITY: usize = 400;

/// A longer uid is cut short.
const MAX_NAME: usize = 128;

/// About how long a published row is, without a name.
const ROW_BYTES: usize = 36;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Addresses and most ids fit without an allocation.
type Name = SmallVec<[u8; 64]>;

/// A sketch as it is published: its total, its error, and a row for each uid with its handle, count,
/// weight and percent-encoded name.
pub(super) type Rows = (u64, u64, Vec<(String, u64, u64, String)>);

/// One rule's checks and refusals.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Traffic<T = Sketch> {
    pub(super) is_shadow: bool,
    pub(super) checks: T,
    pub(super) refusals: T,
}

impl Traffic {
    /// Adds the same rule's later traffic.
    pub(super) fn merge(&mut self, later: Self) {
        self.is_shadow = later.is_shadow;
        self.checks.merge(later.checks, CAPACITY);
        self.refusals.merge(later.refusals, CAPACITY);
    }

    /// It has at most `length` uids in each list.
    pub(super) fn to_json(&self, length: usize) -> String {
        let traffic = Traffic {
            is_shadow: self.is_shadow,
            checks: self.checks.to_rows(length),
            refusals: self.refusals.to_rows(length),
        };
        serde_json::to_string(&traffic).unwrap_or_default()
    }

    /// About how many bytes [`to_json`](Self::to_json) gives.
    pub(super) fn size(&self, length: usize) -> usize {
        let rows = |sketch: &Sketch| 1 + sketch.entries.len().min(length);
        ROW_BYTES * (rows(&self.checks) + rows(&self.refusals))
    }
}

#[derive(Default)]
pub(super) struct Sketch {
    pub(super) entries: IndexMap<Digest, Entry, RandomState>,
    /// The position of the entry that was counted last, which saves a lookup when its uid repeats.
    last: usize,
    /// The uids of the entries, where they may be shown.
    pub(super) names: HashMap<Digest, Name>,
    pub(super) total: u64,
    /// What has been taken off every entry. No uid without an entry has had more.
    pub(super) error: u64,
}

#[derive(Default)]
pub(super) struct Entry {
    /// The events that are known to be this uid's.
    pub(super) count: u64,
    /// The uid has had at most `weight + error` events.
    pub(super) weight: u64,
}

impl Sketch {
    /// Counts an event. `name` is the uid itself, if it may be shown.
    #[inline]
    pub(super) fn add(&mut self, uid: Digest, name: Option<&[u8]>) {
        self.total += 1;
        match self.entries.get_index_mut(self.last) {
            Some((last, entry)) if *last == uid => {
                entry.count += 1;
                entry.weight += 1;
            }
            _ => self.add_other(uid, name),
        }
    }

    fn add_other(&mut self, uid: Digest, name: Option<&[u8]>) {
        let entry = self.entries.entry(uid);
        self.last = entry.index();
        let entry = entry.or_default();
        entry.count += 1;
        entry.weight += 1;
        if let Some(name) = name.filter(|_| entry.count == 1) {
            self.names.insert(uid, shortened(name));
        }
        if self.entries.len() > CAPACITY {
            self.shrink_to(CAPACITY / 2);
        }
    }

    /// The other summary may have come from Redis, so its numbers may be anything.
    pub(super) fn merge(&mut self, other: Self, capacity: usize) {
        self.total = self.total.saturating_add(other.total);
        self.error = self.error.saturating_add(other.error);
        for (uid, entry) in other.entries {
            let own = self.entries.entry(uid).or_default();
            own.count = own.count.saturating_add(entry.count);
            own.weight = own.weight.saturating_add(entry.weight);
        }
        self.names.extend(other.names);
        if self.entries.len() > capacity {
            self.shrink_to(capacity / 2);
        }
    }

    fn to_rows(&self, length: usize) -> Rows {
        let cutoff = self.cutoff(length);
        let row = |(uid, entry): (&Digest, &Entry)| {
            let name = percent_encode(self.names.get(uid).map_or(&[], |name| name), ESCAPED);
            let handle = UidHandle(*uid).to_string();
            (handle, entry.count, entry.weight - cutoff, name.to_string())
        };
        let kept = self.entries.iter().filter(|(_, one)| one.weight > cutoff);
        (self.total, self.error + cutoff, kept.map(row).collect())
    }

    pub(super) fn from_rows((total, error, rows): Rows) -> Self {
        let mut sketch = Self::default();
        (sketch.total, sketch.error) = (total, error);
        for (handle, count, weight, name) in rows {
            if let Ok(UidHandle(uid)) = handle.parse() {
                sketch.entries.insert(uid, Entry { count, weight });
                let name = (!name.is_empty()).then(|| (uid, percent_decode_str(&name).collect()));
                sketch.names.extend(name);
            }
        }
        sketch
    }

    /// What to take off every entry, so that at most `length` are left.
    fn cutoff(&self, length: usize) -> u64 {
        if self.entries.len() <= length {
            return 0;
        }
        let mut weights: SmallVec<[u64; 512]> =
            self.entries.values().map(|entry| entry.weight).collect();
        *weights.select_nth_unstable_by(length, |a, b| b.cmp(a)).1
    }

    #[cold]
    fn shrink_to(&mut self, length: usize) {
        let cutoff = self.cutoff(length);
        self.error = self.error.saturating_add(cutoff);
        self.entries.retain(|_, entry| {
            entry.weight = entry.weight.saturating_sub(cutoff);
            entry.weight > 0
        });
        self.names.retain(|uid, _| self.entries.contains_key(uid));
    }
}

fn shortened(uid: &[u8]) -> Name {
    let mut name = Name::from_slice(&uid[..uid.len().min(MAX_NAME)]);
    if uid.len() > MAX_NAME {
        name.extend_from_slice(b"...");
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_stays_bounded_in_a_flood_of_long_uids() {
        let mut sketch = Sketch::default();
        for uid in 0..10_000_u128 {
            sketch.add(Digest(uid.to_le_bytes()), Some(&[b'x'; 1_000]));
            assert!(sketch.entries.len() <= CAPACITY);
            assert_eq!(sketch.names.len(), sketch.entries.len());
        }
        let longest = sketch.names.values().map(Name::len).max();
        assert_eq!(longest, Some(MAX_NAME + 3));
    }
}
