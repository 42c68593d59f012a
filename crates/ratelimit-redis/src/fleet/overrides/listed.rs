//! What an operator has changed while the servers run.

use std::{fmt, time::Duration};

use ipnet::IpNet;
use ratelimit_core::Quota;

use crate::UidHandle;

/// What an [override](crate::Limiter::set_override) gives a uid. A [`Quota`] converts into it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OverrideQuota {
    /// This quota. One with a count of 0 refuses everything.
    Limited(Quota),
    /// Every check is allowed, and none is counted.
    Unlimited,
}

impl From<Quota> for OverrideQuota {
    fn from(quota: Quota) -> Self {
        Self::Limited(quota)
    }
}

/// The quota as it displays, or `unlimited`.
impl fmt::Display for OverrideQuota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limited(quota) => quota.fmt(f),
            Self::Unlimited => f.write_str("unlimited"),
        }
    }
}

/// An override in force, from [`Limiter::overrides`](crate::Limiter::overrides).
#[derive(Clone)]
pub struct Override {
    pub(crate) limit_name: Box<str>,
    pub(crate) handle: UidHandle,
    pub(crate) uid: Option<Box<[u8]>>,
    pub(crate) quota: OverrideQuota,
    pub(crate) time_left: Option<Duration>,
}

impl Override {
    /// The name of the limit or rule.
    pub fn limit_name(&self) -> &str {
        &self.limit_name
    }

    /// Stands for the uid.
    pub fn handle(&self) -> UidHandle {
        self.handle
    }

    /// The uid itself, if it was given and its limit reveals uids. It is a client's text.
    pub fn uid(&self) -> Option<&[u8]> {
        self.uid.as_deref()
    }

    /// What the uid gets.
    pub fn quota(&self) -> &OverrideQuota {
        &self.quota
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }
}

impl fmt::Debug for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Override")
            .field("limit_name", &self.limit_name)
            .field("handle", &self.handle)
            .field("quota", &format_args!("{}", self.quota))
            .field("time_left", &self.time_left)
            .finish_non_exhaustive()
    }
}

/// A block in force, from [`Limiter::blocks`](crate::Limiter::blocks).
#[derive(Debug, Clone)]
pub struct Block {
    pub(crate) range: IpNet,
    pub(crate) time_left: Option<Duration>,
}

impl Block {
    /// The range, such as `203.0.113.0/24` or `192.0.2.1/32`.
    pub fn range(&self) -> String {
        self.range.to_string()
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }
}
