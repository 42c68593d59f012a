//! An override or a block, or the removal of one, and how Redis holds it.

use std::{fmt, sync::OnceLock};

use ipnet::IpNet;
use ratelimit_core::engine::Micros;
use serde::{Deserialize, Serialize};

use super::replacement::Replacement;
use crate::{UidHandle, uid::digest::Digest};

/// Whom an entry is about.
#[derive(Debug)]
pub(super) enum Id {
    /// One uid under the limit of this name: `HANDLE NAME`.
    Uid(String, Digest),
    /// All who have that limit's own quota or a tier's: `all NAME`, and the tier on a second line.
    All(String, Option<String>),
    /// `RANGE`.
    Range(IpNet),
    /// `caller HANDLE`.
    Caller(Digest),
}

impl Id {
    /// Gives `None` for what a later version has written.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let digest = |handle: &str| Some(handle.parse::<UidHandle>().ok()?.0);
        Some(match text.split_once(' ') {
            Some(("all", rest)) => match rest.split_once('\n') {
                Some((name, tier)) => Self::All(name.into(), Some(tier.into())),
                None => Self::All(rest.into(), None),
            },
            Some(("caller", handle)) => Self::Caller(digest(handle)?),
            Some((handle, name)) => Self::Uid(name.into(), digest(handle)?),
            None => Self::Range(text.parse().ok()?),
        })
    }

    /// A block has none.
    pub(super) fn limit_name(&self) -> Option<&str> {
        match self {
            Self::Uid(name, _) | Self::All(name, _) => Some(name),
            Self::Range(_) | Self::Caller(_) => None,
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uid(name, uid) => write!(f, "{} {name}", UidHandle(*uid)),
            Self::All(name, None) => write!(f, "all {name}"),
            Self::All(name, Some(tier)) => write!(f, "all {name}\n{tier}"),
            Self::Range(range) => range.fmt(f),
            Self::Caller(id) => write!(f, "caller {}", UidHandle(*id)),
        }
    }
}

/// What they get. It is stored as JSON, with the uid on a second line.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Value {
    /// A block has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) quota: Option<String>,
    /// The quota as an operator wrote it. What that leaves out comes from the quota that it replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) given: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
    /// The uid itself, if it may be shown.
    #[serde(skip)]
    pub(super) uid: Option<Vec<u8>>,
}

impl Value {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut lines = bytes.splitn(2, |byte| *byte == b'\n');
        let value = serde_json::from_slice(lines.next()?).ok()?;
        let uid = lines.next().map(Into::into);
        Some(Self { uid, ..value })
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        let lines = serde_json::to_vec(&self).into_iter().chain(self.uid);
        Vec::from_iter(lines).join(&b'\n')
    }
}

/// Of two with the same id, the later stamp wins.
pub(super) struct Entry {
    pub(super) id: Id,
    /// The microsecond of the change, on Redis's clock.
    pub(super) stamp: u64,
    /// The millisecond at which it ends on Redis's clock, or 0 if it lasts for good.
    pub(super) end: u64,
    /// A [`Value`], or nothing for a removal.
    pub(super) value: Box<[u8]>,
    /// The tick of this process's clock at which it ends. It is 0 once it is known to have ended.
    pub(super) until: Micros,
    /// Redis is known to hold it.
    pub(super) is_stored: bool,
    /// A check makes it, so loading an entry reads no quota.
    pub(super) replacement: OnceLock<Option<Box<Replacement>>>,
}

impl Entry {
    pub(super) const FOR_GOOD: Micros = Micros::MAX;

    /// Reads `STAMP\nEND\nVALUE`. Redis's clock showed `millis` at the tick `now`.
    pub(super) fn parse(id: Id, text: &[u8], millis: u64, now: Micros) -> Option<Self> {
        let mut parts = text.splitn(3, |byte| *byte == b'\n');
        let mut number = || str::from_utf8(parts.next()?).ok()?.parse::<u64>().ok();
        let (stamp, end, value) = (number()?, number()?, parts.next()?);
        let until = match end {
            _ if value.is_empty() => 0,
            0 => Self::FOR_GOOD,
            _ if end <= millis => 0,
            _ => now.saturating_add((end - millis).saturating_mul(1_000)),
        };
        Some(Self {
            id,
            stamp,
            end,
            value: value.into(),
            until,
            is_stored: true,
            replacement: OnceLock::new(),
        })
    }

    /// Most entries need no look at the clock.
    pub(super) fn is_in_force(&self, now: impl FnOnce() -> Micros) -> bool {
        self.until == Self::FOR_GOOD || (self.until > 0 && now() < self.until)
    }

    /// There is none if this process cannot read the quota.
    pub(super) fn replacement(&self) -> Option<&Replacement> {
        let read = || Replacement::read(&self.value, self.id.limit_name()?);
        self.replacement.get_or_init(read).as_deref()
    }
}
