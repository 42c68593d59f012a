//! A process's copy of the entries. It keeps those that have ended too, as Redis does.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use foldhash::HashMap;
use ipnet::IpNet;
use ratelimit_core::engine::Micros;

use super::{
    format::{Id, Value},
    replacement::{Quotas, Replacement},
};
use crate::{
    limit::{audience::Audience, limit_options},
    store::{op::Op, redis::Entry},
    uid::digest::{Digest, Digester},
};

/// Times are ticks of this process's clock.
#[derive(Default)]
pub(super) struct Table {
    rows: HashMap<Key, Row>,
    /// The active rows that have an end.
    ends: BTreeSet<(Micros, Key)>,
    /// How many rows of each kind are active.
    active: BTreeMap<Kind, usize>,
    /// The latest stamp of an entry that Redis has deleted, long after its end, as far as this knows.
    pub(super) horizon: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Account(Digest),
    Audience(Digest),
    Range(IpNet),
    Caller(Digest),
    /// A later version wrote it. It is kept so that it can be written back.
    Unknown(Digest),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Override,
    OverrideForAll,
    Caller,
    Unknown,
    Range { is_ipv6: bool, prefix_len: u8 },
}

/// An entry that has been read, so that merging it holds the table's lock only briefly.
pub(super) struct Row {
    key: Key,
    pub(super) entry: Entry,
    end: Option<Micros>,
    /// It was in force when the table last looked.
    is_active: bool,
    /// Redis is known to hold it.
    is_stored: bool,
    /// Only an override has one, and only if this process can read it.
    pub(super) replacement: Option<Box<Replacement>>,
}

impl Key {
    fn of(text: &str) -> Self {
        let digest = |text: &str| Digester::for_names().digest(text.as_bytes());
        match Id::parse(text) {
            Some(Id::Uid(name, handle)) => Self::Account(handle.0 ^ digest(name)),
            Some(Id::All(name, tier)) => (Audience::of(tier).under(digest(name)))
                .map_or(Self::Unknown(digest(text)), Self::Audience),
            Some(Id::Caller(handle)) => Self::Caller(handle.0),
            Some(Id::Range(range)) => Self::Range(range),
            None => Self::Unknown(digest(text)),
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::Account(_) => Kind::Override,
            Self::Audience(_) => Kind::OverrideForAll,
            Self::Caller(_) => Kind::Caller,
            Self::Unknown(_) => Kind::Unknown,
            Self::Range(range) => Kind::Range {
                is_ipv6: range.addr().is_ipv6(),
                prefix_len: range.prefix_len(),
            },
        }
    }
}

impl Row {
    /// `millis` is the time on the clock that the entry's end goes by, at the tick `now`.
    pub(super) fn read(entry: Entry, millis: u64, now: Micros, quotas: &mut Quotas) -> Self {
        let left = entry.end.map(|end| end.saturating_sub(millis));
        let value = Value::parse(&entry.value).filter(|_| left != Some(0));
        let is_active = value.is_some();
        let replacement = match (value, Id::parse(&entry.id)) {
            (Some(value), Some(Id::Uid(rule, _) | Id::All(rule, _))) => {
                Replacement::read(value, rule, quotas)
            }
            _ => None,
        };
        Self {
            key: Key::of(&entry.id),
            end: left.map(|left| now.saturating_add(left.saturating_mul(1_000))),
            is_active,
            is_stored: true,
            replacement: replacement.map(Box::new),
            entry,
        }
    }

    pub(super) fn time_left(&self, now: Micros) -> Option<Duration> {
        Some(Duration::from_micros(self.end?.saturating_sub(now)))
    }

    /// Most lookups find no row with an end, and need no look at the clock.
    fn is_in_force(&self, now: impl FnOnce() -> Micros) -> bool {
        self.is_active && self.end.is_none_or(|end| now() < end)
    }
}

impl Table {
    /// Takes `row` unless a later one is here, and returns whether it was news.
    pub(super) fn merge(&mut self, row: Row) -> bool {
        if let Some(own) = self.rows.get_mut(&row.key)
            && own.entry.stamp >= row.entry.stamp
        {
            own.is_stored |= own.entry.stamp == row.entry.stamp;
            return false;
        }
        self.remove(row.key);
        if row.is_active {
            *self.active.entry(row.key.kind()).or_default() += 1;
            self.ends.extend(row.end.map(|end| (end, row.key)));
        }
        self.rows.insert(row.key, row);
        true
    }

    /// Removes an entry unless its stamp is past `horizon`, and returns whether it was active.
    pub(super) fn delete(&mut self, id: &str, horizon: u64) -> bool {
        self.stamp(id) <= horizon && self.remove(Key::of(id)).is_some_and(|row| row.is_active)
    }

    /// The stamp of the entry with this id, or 0.
    pub(super) fn stamp(&self, id: &str) -> u64 {
        self.rows.get(&Key::of(id)).map_or(0, |row| row.entry.stamp)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.horizon == 0
    }

    /// To be called when a scan of Redis begins, which then shows what Redis holds.
    pub(super) fn begin_scan(&mut self) {
        self.rows.values_mut().for_each(|row| row.is_stored = false);
    }

    /// Returns the later of the two horizons. If that is Redis's, this process has missed deletions,
    /// and an entry up to it that Redis lacks was not lost.
    pub(super) fn end_scan(&mut self, horizon: u64) -> u64 {
        if horizon > self.horizon {
            self.horizon = horizon;
            let deleted = self.lost().filter(|row| row.entry.stamp <= horizon);
            for key in Vec::from_iter(deleted.map(|row| row.key)) {
                self.remove(key);
            }
        }
        self.horizon
    }

    /// What the last scan did not find.
    pub(super) fn lost(&self) -> impl Iterator<Item = &Row> {
        self.rows.values().filter(|row| !row.is_stored)
    }

    pub(super) fn has_newly_ended(&self, now: Micros) -> bool {
        self.ends.first().is_some_and(|(end, _)| *end <= now)
    }

    /// Stops counting the rows that have ended. With no Redis, there is no need to keep them.
    pub(super) fn expire(&mut self, now: Micros, keeps_ended: bool) {
        while self.has_newly_ended(now)
            && let Some((_, key)) = self.ends.pop_first()
        {
            if let Some(mut row) = self.remove(key).filter(|_| keeps_ended) {
                (row.is_active, row.replacement) = (false, None);
                self.rows.insert(key, row);
            }
        }
    }

    fn remove(&mut self, key: Key) -> Option<Row> {
        let row = self.rows.remove(&key)?;
        if row.is_active {
            self.active
                .entry(key.kind())
                .and_modify(|count| *count -= 1);
            self.active.retain(|_, count| *count > 0);
            self.ends.remove(&(row.end.unwrap_or_default(), key));
        }
        Some(row)
    }

    pub(super) fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.active.keys().copied()
    }

    pub(super) fn count_active(&self) -> usize {
        self.active.values().sum()
    }

    pub(super) fn in_force(&self, now: Micros) -> impl Iterator<Item = &Row> {
        self.rows
            .values()
            .filter(move |row| row.is_in_force(|| now))
    }

    /// The override of `op`'s uid, or else that of all who have its quota.
    pub(super) fn replacement(&self, op: &Op, now: impl Fn() -> Micros) -> Option<&Replacement> {
        let find = |key| self.get(key, &now)?.replacement.as_deref();
        find(Key::Account(op.account())).or_else(|| {
            let audience = limit_options(&op.limit).audience;
            find(Key::Audience(audience.under(op.limit.name_digest())?))
        })
    }

    pub(super) fn blocks_caller(&self, id: Digest, now: impl Fn() -> Micros) -> bool {
        self.get(Key::Caller(id), now).is_some()
    }

    pub(super) fn blocks_address(&self, ip: IpAddr, now: impl Fn() -> Micros) -> bool {
        let range = |kind| match kind {
            Kind::Range {
                is_ipv6,
                prefix_len,
            } if is_ipv6 == ip.is_ipv6() => IpNet::new(ip, prefix_len).ok(),
            _ => None,
        };
        let mut ranges = self.kinds().filter_map(range);
        ranges.any(|range| self.get(Key::Range(range.trunc()), &now).is_some())
    }

    fn get(&self, key: Key, now: impl Fn() -> Micros) -> Option<&Row> {
        self.rows.get(&key).filter(|row| row.is_in_force(now))
    }
}
