//! What an operator has changed while the servers run.

use std::{fmt, sync::Arc, time::Duration};

use ipnet::IpNet;
use ratelimit_core::Quota;

use super::{
    Overrides,
    format::{Id, Value},
    table::Row,
};
use crate::{Error, UidHandle};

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
    limit_name: Box<str>,
    handle: UidHandle,
    uid: Option<Box<[u8]>>,
    quota: OverrideQuota,
    time_left: Option<Duration>,
    reason: Option<String>,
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

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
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
    range: IpNet,
    time_left: Option<Duration>,
    reason: Option<String>,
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

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

/// An override of a rule's or a tier's quota for everybody, from
/// [`Limiter::overrides_for_all`](crate::Limiter::overrides_for_all).
#[derive(Debug, Clone)]
pub struct OverrideForAll {
    limit_name: Box<str>,
    tier: Option<Box<str>>,
    quota: OverrideQuota,
    time_left: Option<Duration>,
    reason: Option<String>,
}

impl OverrideForAll {
    /// The name of the limit or rule.
    pub fn limit_name(&self) -> &str {
        &self.limit_name
    }

    /// The tier. There is none if it replaces the rule's own quota.
    pub fn tier(&self) -> Option<&str> {
        self.tier.as_deref()
    }

    /// What they get.
    pub fn quota(&self) -> &OverrideQuota {
        &self.quota
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

/// A block of one caller, from [`Limiter::caller_blocks`](crate::Limiter::caller_blocks).
#[derive(Debug, Clone)]
pub struct CallerBlock {
    handle: UidHandle,
    id: Option<String>,
    time_left: Option<Duration>,
    reason: Option<String>,
}

impl CallerBlock {
    /// Stands for the caller's id.
    pub fn handle(&self) -> UidHandle {
        self.handle
    }

    /// The id itself, if it was given and a rule by the caller reveals uids. It is a client's text.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

impl Overrides {
    pub(crate) async fn list_overrides_for_all(
        self: &Arc<Self>,
    ) -> Result<Vec<OverrideForAll>, Error> {
        let mut all = self
            .list(|id, value, row, time_left| match id {
                Id::All(name, tier) => Some(OverrideForAll {
                    limit_name: name.into(),
                    tier: tier.map(Into::into),
                    quota: OverrideQuota::clone(&row.replacement.as_ref()?.quota),
                    time_left,
                    reason: value.details.reason,
                }),
                _ => None,
            })
            .await?;
        all.sort_by_cached_key(|one| (one.limit_name.clone(), one.tier.clone()));
        Ok(all)
    }

    pub(crate) async fn list_caller_blocks(self: &Arc<Self>) -> Result<Vec<CallerBlock>, Error> {
        let mut all = self
            .list(|id, value, _, time_left| match id {
                Id::Caller(handle) => Some(CallerBlock {
                    handle,
                    id: value.uid.map(|id| String::from_utf8_lossy(id).into()),
                    time_left,
                    reason: value.details.reason,
                }),
                _ => None,
            })
            .await?;
        all.sort_by_cached_key(|one| (one.id.clone(), one.handle.0));
        Ok(all)
    }

    pub(crate) async fn list_overrides(self: &Arc<Self>) -> Result<Vec<Override>, Error> {
        let mut all = self
            .list(|id, value, row, time_left| match id {
                Id::Uid(name, handle) => Some(Override {
                    limit_name: name.into(),
                    handle,
                    uid: value.uid.map(Into::into),
                    quota: OverrideQuota::clone(&row.replacement.as_ref()?.quota),
                    time_left,
                    reason: value.details.reason,
                }),
                _ => None,
            })
            .await?;
        fn order(one: &Override) -> impl Ord {
            (&one.limit_name, &one.uid, one.handle.0.0)
        }
        all.sort_unstable_by(|one, other| order(one).cmp(&order(other)));
        Ok(all)
    }

    pub(crate) async fn list_blocks(self: &Arc<Self>) -> Result<Vec<Block>, Error> {
        let mut all = self
            .list(|id, value, _, time_left| match id {
                Id::Range(range) => Some(Block {
                    range,
                    time_left,
                    reason: value.details.reason,
                }),
                _ => None,
            })
            .await?;
        all.sort_unstable_by_key(|block| block.range);
        Ok(all)
    }

    /// Catches up with Redis, and gives each entry in force to `pick`, with its time left.
    async fn list<T>(
        self: &Arc<Self>,
        pick: impl Fn(Id<'_>, Value<'_>, &Row, Option<Duration>) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        self.refresh().await?;
        let now = self.clock.ticks();
        let pick = |row: &Row| {
            let (id, value) = (Id::parse(&row.entry.id)?, Value::parse(&row.entry.value)?);
            pick(id, value, row, row.time_left(now))
        };
        Ok(self.table().in_force(now).filter_map(pick).collect())
    }
}
