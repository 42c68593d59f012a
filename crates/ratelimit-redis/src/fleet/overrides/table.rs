//! A process's copy of the entries. It keeps those that have ended too, as Redis does.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use foldhash::HashMap;
use ipnet::IpNet;
use ratelimit_core::engine::Micros;

use super::{
    HAS_BLOCKS, HAS_CALLER_BLOCKS, HAS_OVERRIDES,
    entry::{Entry, Id},
    replacement::Replacement,
};
use crate::{
    limit::{LimitOptions, audience::Audience},
    store::op::Op,
    uid::digest::{Digest, Digester},
};

#[derive(Default)]
pub(super) struct Table {
    pub(super) entries: HashMap<Key, Entry>,
    /// Those that are yet to end, by the tick at which they do.
    ends: BTreeSet<(Micros, Key)>,
    /// How many of those there are of each kind.
    kinds: BTreeMap<Kind, usize>,
    /// The latest stamp of an entry that Redis has deleted, long after its end, as far as this knows.
    pub(super) horizon: u64,
}

/// An [`Id`] in the form that a check has at hand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key {
    Account(Digest),
    Audience(Digest),
    Range(IpNet),
    Caller(Digest),
}

impl Key {
    fn of(id: &Id) -> Self {
        let digest = |name: &str| Digester::for_names().digest(name.as_bytes());
        match id {
            Id::Uid(name, uid) => Self::Account(*uid ^ digest(name)),
            Id::All(name, tier) => Self::Audience(Audience::digest(tier.as_deref()) ^ digest(name)),
            Id::Range(range) => Self::Range(*range),
            Id::Caller(id) => Self::Caller(*id),
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::Account(_) | Self::Audience(_) => Kind::Override,
            Self::Range(range) => Kind::Range(range.addr().is_ipv6(), range.prefix_len()),
            Self::Caller(_) => Kind::Caller,
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Override,
    /// Whether it is IPv6, and the length of its prefix.
    Range(bool, u8),
    Caller,
}

impl Table {
    /// Takes `entry` unless a later one is here, and returns whether it was news.
    pub(super) fn merge(&mut self, entry: Entry) -> bool {
        let key = Key::of(&entry.id);
        if let Some(own) = self.entries.get_mut(&key)
            && own.stamp >= entry.stamp
        {
            own.is_stored |= own.stamp == entry.stamp;
            return false;
        }
        self.end(key);
        if entry.until > 0 {
            *self.kinds.entry(key.kind()).or_default() += 1;
            self.ends.insert((entry.until, key));
        }
        self.entries.insert(key, entry);
        true
    }

    /// Removes an entry unless its stamp is past `horizon`, and returns whether there was one.
    pub(super) fn delete(&mut self, id: &Id, horizon: u64) -> bool {
        self.stamp(id) <= horizon && self.remove(Key::of(id))
    }

    /// The stamp of the entry with this id, or 0.
    pub(super) fn stamp(&self, id: &Id) -> u64 {
        let entry = self.entries.get(&Key::of(id));
        entry.map_or(0, |entry| entry.stamp)
    }

    /// To be called after a scan. If Redis's horizon is the later, this process has missed deletions,
    /// and an entry up to it that Redis lacks was not lost.
    pub(super) fn advance_horizon(&mut self, horizon: u64) {
        if horizon > self.horizon {
            self.horizon = horizon;
            let entries = self.entries.iter();
            let deleted = entries.filter(|(_, entry)| !entry.is_stored && entry.stamp <= horizon);
            for key in Vec::from_iter(deleted.map(|(key, _)| *key)) {
                self.remove(key);
            }
        }
    }

    /// An entry that has ended by `now`, and is still counted.
    pub(super) fn newly_ended(&self, now: Micros) -> Option<Key> {
        let (until, key) = self.ends.first()?;
        (*until <= now).then_some(*key)
    }

    /// Stops counting an entry, but keeps it so that no older one can return.
    pub(super) fn end(&mut self, key: Key) {
        if let Some(entry) = self.entries.get_mut(&key)
            && self.ends.remove(&(entry.until, key))
        {
            (entry.until, entry.replacement) = Default::default();
            self.kinds.entry(key.kind()).and_modify(|count| *count -= 1);
            self.kinds.retain(|_, count| *count > 0);
        }
    }

    pub(super) fn remove(&mut self, key: Key) -> bool {
        self.end(key);
        self.entries.remove(&key).is_some()
    }

    pub(super) fn flags(&self) -> u8 {
        self.kinds.keys().fold(0, |flags, kind| match kind {
            Kind::Override => flags | HAS_OVERRIDES,
            Kind::Range(..) => flags | HAS_BLOCKS,
            Kind::Caller => flags | HAS_CALLER_BLOCKS,
        })
    }

    /// The override of `op`'s uid, or else that of all who have its quota.
    pub(super) fn replacement(&self, op: &Op, now: impl Fn() -> Micros) -> Option<&Replacement> {
        let find = |key| self.get(key, &now)?.replacement();
        find(Key::Account(op.account())).or_else(|| {
            let audience = LimitOptions::of(&op.limit).audience;
            find(Key::Audience(audience.under(op.limit.name_digest())?))
        })
    }

    pub(super) fn blocks_caller(&self, id: Digest, now: impl Fn() -> Micros) -> bool {
        self.get(Key::Caller(id), now).is_some()
    }

    pub(super) fn blocks_address(&self, ip: IpAddr, now: impl Fn() -> Micros) -> bool {
        let mut ranges = self.kinds.keys().filter_map(|kind| match *kind {
            Kind::Range(is_ipv6, length) if is_ipv6 == ip.is_ipv6() => IpNet::new(ip, length).ok(),
            _ => None,
        });
        ranges.any(|range| self.get(Key::Range(range.trunc()), &now).is_some())
    }

    fn get(&self, key: Key, now: impl Fn() -> Micros) -> Option<&Entry> {
        self.entries
            .get(&key)
            .filter(|entry| entry.is_in_force(now))
    }
}
