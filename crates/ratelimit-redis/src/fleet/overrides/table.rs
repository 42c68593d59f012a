//! A process's copy of the overrides and blocks, and how each is written as an id and a value.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use foldhash::HashMap;
use ipnet::IpNet;
use ratelimit_core::{Quota, engine::Micros, internal::lock};

use crate::{
    Block, Limit, Override, OverrideQuota, UidHandle,
    store::{
        op::{Op, Overridden},
        redis::{Change, Checksum},
    },
    support::clock::micros,
    uid::digest::{Digest, Digester},
};

/// Times are ticks of this process's clock.
#[derive(Default)]
pub(super) struct Table {
    entries: HashMap<Key, Entry>,
    /// How many blocks there are, by whether they are IPv6 and by the length of their prefix.
    prefixes: BTreeMap<(bool, u8), usize>,
    accounts: usize,
    checksum: Checksum,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Account(Digest),
    Range(IpNet),
    /// A later release wrote it. It is kept for the checksum.
    Unknown(Box<str>),
}

struct Entry {
    version: u64,
    end: Option<Micros>,
    /// A block has none, and nor has an override that this process cannot read.
    account: Option<Box<Account>>,
}

struct Account {
    limit_name: Box<str>,
    handle: UidHandle,
    uid: Option<Box<[u8]>>,
    quota: Arc<OverrideQuota>,
    /// The limit that was last checked, and the same under `quota`, which is slow to make.
    last: Mutex<Option<(Limit, Limit)>>,
    algorithm_warning: Once,
}

/// A change that has been read, so that applying it holds the table's lock only briefly.
pub(super) struct Update(Key, Option<Entry>);

pub(super) const BLOCK_VALUE: &[u8] = b"block";

pub(super) fn override_id(limit: &Limit, handle: UidHandle) -> String {
    format!("{handle} {}", limit.name())
}

/// The quota, and then the uid on a line of its own if that may be shown.
pub(super) fn override_value(quota: &OverrideQuota, uid: Option<&[u8]>) -> Vec<u8> {
    let mut value = quota.to_string().into_bytes();
    if let Some(uid) = uid {
        value.push(b'\n');
        value.extend_from_slice(uid);
    }
    value
}

pub(super) fn read(changes: &[Change], now: Micros) -> Vec<Update> {
    // Most overrides have one of a few quotas.
    let mut quotas = HashMap::default();
    let update = |change| read_one(change, now, &mut quotas);
    changes.iter().map(update).collect()
}

fn read_one<'a>(
    change: &'a Change,
    now: Micros,
    quotas: &mut HashMap<&'a [u8], Option<Arc<OverrideQuota>>>,
) -> Update {
    let owner = change.id.split_once(' ');
    let owner = owner.and_then(|(handle, name)| Some((handle.parse::<UidHandle>().ok()?, name)));
    let key = match owner {
        Some((handle, name)) => {
            Key::Account(handle.0 ^ Digester::for_names().digest(name.as_bytes()))
        }
        None => {
            let unknown = |_| Key::Unknown(change.id.as_str().into());
            change.id.parse().map_or_else(unknown, Key::Range)
        }
    };
    if change.value.is_empty() {
        return Update(key, None);
    }
    let account = owner.and_then(|(handle, name)| {
        let mut lines = change.value.splitn(2, |byte| *byte == b'\n');
        let text = lines.next()?;
        let quota = quotas.entry(text).or_insert_with(|| read_quota(text, name));
        Some(Box::new(Account {
            limit_name: name.into(),
            handle,
            uid: lines.next().map(Box::from),
            quota: quota.clone()?,
            last: Mutex::default(),
            algorithm_warning: Once::new(),
        }))
    });
    let entry = Entry {
        version: change.version,
        end: change.time_left.map(|left| now + micros(left)),
        account,
    };
    Update(key, Some(entry))
}

fn read_quota(text: &[u8], rule: &str) -> Option<Arc<OverrideQuota>> {
    let quota = match &*String::from_utf8_lossy(text) {
        "unlimited" => Ok(OverrideQuota::Unlimited),
        text => text.parse::<Quota>().map(OverrideQuota::Limited),
    };
    let warn = |cause: &_| {
        tracing::warn!(target: "ratelimit_redis", rule, %cause, "an override has a quota that this process cannot read, so it does not apply here");
    };
    quota.inspect_err(warn).ok().map(Arc::new)
}

impl Table {
    /// Returns whether the entry was there and had not ended.
    pub(super) fn update(&mut self, Update(key, entry): Update, now: Micros) -> bool {
        let old = self.entries.remove(&key);
        if let Some(old) = &old {
            self.checksum.remove(old.version);
            self.count(&key, -1);
        }
        if let Some(entry) = entry {
            self.checksum.add(entry.version);
            self.count(&key, 1);
            self.entries.insert(key, entry);
        }
        old.is_some_and(|old| old.holds_at(now))
    }

    /// Whether there would be at most `max` entries after `update`. Ended ones make room.
    pub(super) fn makes_room(&mut self, update: &Update, max: usize, now: Micros) -> bool {
        if self.entries.len() < max || update.1.is_none() || self.entries.contains_key(&update.0) {
            return true;
        }
        let ended = self.entries.extract_if(|_, entry| !entry.holds_at(now));
        for (key, entry) in ended.collect::<Vec<_>>() {
            self.checksum.remove(entry.version);
            self.count(&key, -1);
        }
        self.entries.len() < max
    }

    fn count(&mut self, key: &Key, change: isize) {
        match key {
            Key::Account(_) => self.accounts = self.accounts.saturating_add_signed(change),
            Key::Range(range) => {
                let prefix = (range.addr().is_ipv6(), range.prefix_len());
                let count = self.prefixes.entry(prefix).or_default();
                *count = count.saturating_add_signed(change);
                if *count == 0 {
                    self.prefixes.remove(&prefix);
                }
            }
            Key::Unknown(_) => {}
        }
    }

    pub(super) fn checksum(&self) -> Checksum {
        self.checksum
    }

    pub(super) fn has_overrides(&self) -> bool {
        self.accounts > 0
    }

    pub(super) fn has_blocks(&self) -> bool {
        !self.prefixes.is_empty()
    }

    pub(super) fn count_in_force(&self, now: Micros) -> usize {
        self.in_force(now).count()
    }

    /// Whether the account has an override in force. Most have none, and need no look at the clock.
    pub(super) fn overrides_account(&self, account: Digest, now: impl Fn() -> Micros) -> bool {
        self.account(account, now).is_some()
    }

    /// Puts `op` under its account's override, if that has one.
    pub(super) fn apply(&self, op: &mut Op, now: impl Fn() -> Micros) {
        let Some(account) = self.account(op.account(), now) else {
            return;
        };
        let OverrideQuota::Limited(quota) = &*account.quota else {
            op.overridden = Overridden::Unlimited;
            return;
        };
        if quota.algorithm() != op.limit.quota().algorithm() && quota.count() > 0 {
            account.algorithm_warning.call_once(|| {
                let (rule, handle) = (op.limit.name(), account.handle);
                tracing::warn!(target: "ratelimit_redis", rule, %handle, "an override has another algorithm than its rule now has, and still applies; set it again, or clear it");
            });
        }
        let mut last = lock(&account.last);
        last.take_if(|(own, _)| !own.is_clone_of(&op.limit));
        // A limit that has changed since may have an option that the quota cannot go with.
        let under = || op.limit.under(quota).unwrap_or_else(|_| op.limit.clone());
        let (_, limit) = last.get_or_insert_with(|| (op.limit.clone(), under()));
        (op.limit, op.overridden) = (limit.clone(), Overridden::Limited);
    }

    fn account(&self, account: Digest, now: impl Fn() -> Micros) -> Option<&Account> {
        let entry = self.entries.get(&Key::Account(account))?;
        entry.account.as_deref().filter(|_| entry.holds_at(now()))
    }

    pub(super) fn blocks_address(&self, ip: IpAddr, now: impl Fn() -> Micros) -> bool {
        let family = (ip.is_ipv6(), 0)..=(ip.is_ipv6(), u8::MAX);
        let lengths = self.prefixes.range(family).map(|((_, length), _)| *length);
        lengths
            .filter_map(|length| IpNet::new(ip, length).ok())
            .filter_map(|range| self.entries.get(&Key::Range(range.trunc())))
            .any(|entry| entry.holds_at(now()))
    }

    pub(super) fn overrides(&self, now: Micros) -> Vec<Override> {
        let listed = |(_, entry): (_, &Entry)| {
            let account = entry.account.as_ref()?;
            Some(Override {
                limit_name: account.limit_name.clone(),
                handle: account.handle,
                uid: account.uid.clone(),
                quota: OverrideQuota::clone(&account.quota),
                time_left: entry.time_left(now),
            })
        };
        self.in_force(now).filter_map(listed).collect()
    }

    pub(super) fn blocks(&self, now: Micros) -> Vec<Block> {
        let listed = |(key, entry): (&Key, &Entry)| match *key {
            Key::Range(range) => Some(Block {
                range,
                time_left: entry.time_left(now),
            }),
            _ => None,
        };
        self.in_force(now).filter_map(listed).collect()
    }

    fn in_force(&self, now: Micros) -> impl Iterator<Item = (&Key, &Entry)> {
        let entries = self.entries.iter();
        entries.filter(move |(_, entry)| entry.holds_at(now))
    }
}

impl Entry {
    fn holds_at(&self, now: Micros) -> bool {
        self.end.is_none_or(|end| now < end)
    }

    fn time_left(&self, now: Micros) -> Option<Duration> {
        let left = self.end?.saturating_sub(now);
        Some(Duration::from_micros(left))
    }
}
