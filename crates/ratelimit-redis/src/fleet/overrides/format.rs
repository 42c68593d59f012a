//! How an override or a block is written as the id and the value of an entry.
//!
//! | Id | Is |
//! |---|---|
//! | `HANDLE NAME` | One uid's override under the limit of that name |
//! | `all NAME`, and a tier on a second line | An override for all on that quota of the limit |
//! | `RANGE` | A block of addresses |
//! | `caller HANDLE` | A block of one caller |
//!
//! A value has up to three lines: the [`Details`] as JSON or nothing, the quota or `block`, and the
//! uid if that may be shown.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::UidHandle;

/// Whom an entry is about.
#[derive(Clone, Copy)]
pub(super) enum Id<'a> {
    Uid(&'a str, UidHandle),
    /// A limit's name, and a tier.
    All(&'a str, Option<&'a str>),
    Range(IpNet),
    Caller(UidHandle),
}

impl<'a> Id<'a> {
    /// Gives `None` for what a later version has written.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        Some(match text.split_once(' ') {
            Some(("all", rest)) => match rest.split_once('\n') {
                Some((name, tier)) => Self::All(name, Some(tier)),
                None => Self::All(rest, None),
            },
            Some(("caller", handle)) => Self::Caller(handle.parse().ok()?),
            Some((handle, name)) => Self::Uid(name, handle.parse().ok()?),
            None => Self::Range(text.parse().ok()?),
        })
    }
}

impl fmt::Display for Id<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uid(name, handle) => write!(f, "{handle} {name}"),
            Self::All(name, None) => write!(f, "all {name}"),
            Self::All(name, Some(tier)) => write!(f, "all {name}\n{tier}"),
            Self::Range(range) => range.fmt(f),
            Self::Caller(handle) => write!(f, "caller {handle}"),
        }
    }
}

pub(super) struct Value<'a> {
    pub(super) details: Details,
    pub(super) quota: &'a str,
    pub(super) uid: Option<&'a [u8]>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Details {
    /// The quota as an operator wrote it. What that leaves out comes from the quota that it replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) given: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
}

impl<'a> Value<'a> {
    /// Gives `None` for a removal.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut lines = bytes.splitn(3, |byte| *byte == b'\n');
        let details = Some(lines.next()?).filter(|line| !line.is_empty());
        let details = details.and_then(|line| serde_json::from_slice(line).ok());
        Some(Self {
            details: details.unwrap_or_default(),
            quota: str::from_utf8(lines.next()?).ok()?,
            uid: lines.next(),
        })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let details = Some(&self.details).filter(|details| **details != Details::default());
        let details = details.and_then(|details| serde_json::to_vec(details).ok());
        let lines = [&details.unwrap_or_default(), self.quota.as_bytes()];
        Vec::from_iter(lines.into_iter().chain(self.uid)).join(&b'\n')
    }
}
