//! What an operator has changed while the servers run.

use std::{fmt, time::Duration};

use ipnet::IpNet;
use ratelimit_core::{ConfigError, Quota};

use super::entry::{Entry, Id, Value};
use crate::{Error, Limiter, UidHandle, uid::digest::Digest};

/// What an [override](crate::Limiter::set_override) gives a uid. A [`Quota`] converts into it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OverrideQuota {
    /// This quota. One with a count of 0 refuses everything.
    Limited(Quota),
    /// Every check is allowed, and none is counted.
    Unlimited,
}

impl OverrideQuota {
    pub(super) fn parse(text: &str) -> Result<Self, ConfigError> {
        match text {
            "unlimited" => Ok(Self::Unlimited),
            text => text.parse().map(Self::Limited),
        }
    }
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
#[derive(Debug, Clone)]
pub struct Override(Digest, OverrideQuota, Listed);

impl Override {
    /// The name of the limit or rule.
    pub fn limit_name(&self) -> &str {
        &self.2.limit_name
    }

    /// Stands for the uid.
    pub fn handle(&self) -> UidHandle {
        UidHandle(self.0)
    }

    /// The uid itself, if it was given and its limit reveals uids. It is a client's text.
    pub fn uid(&self) -> Option<&[u8]> {
        self.2.value.uid.as_deref()
    }

    /// What the uid gets.
    pub fn quota(&self) -> &OverrideQuota {
        &self.1
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.2.time_left
    }

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.2.value.reason.as_deref()
    }
}

/// A block in force, from [`Limiter::blocks`](crate::Limiter::blocks).
#[derive(Debug, Clone)]
pub struct Block(IpNet, Listed);

impl Block {
    /// The range, such as `203.0.113.0/24` or `192.0.2.1/32`.
    pub fn range(&self) -> String {
        self.0.to_string()
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.1.time_left
    }

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.1.value.reason.as_deref()
    }
}

/// An override of a rule's or a tier's quota for everybody, from
/// [`Limiter::overrides_for_all`](crate::Limiter::overrides_for_all).
#[derive(Debug, Clone)]
pub struct OverrideForAll(Option<String>, OverrideQuota, Listed);

impl OverrideForAll {
    /// The name of the limit or rule.
    pub fn limit_name(&self) -> &str {
        &self.2.limit_name
    }

    /// The tier. There is none if it replaces the rule's own quota.
    pub fn tier(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// What they get.
    pub fn quota(&self) -> &OverrideQuota {
        &self.1
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.2.time_left
    }

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.2.value.reason.as_deref()
    }
}

/// A block of one caller, from [`Limiter::caller_blocks`](crate::Limiter::caller_blocks).
#[derive(Debug, Clone)]
pub struct CallerBlock(Digest, Listed);

impl CallerBlock {
    /// Stands for the caller's id.
    pub fn handle(&self) -> UidHandle {
        UidHandle(self.0)
    }

    /// The id itself, if it was given and a rule by the caller reveals uids. It is a client's text.
    pub fn id(&self) -> Option<&str> {
        str::from_utf8(self.1.value.uid.as_ref()?).ok()
    }

    /// The time until it ends. There is none if it lasts for good.
    pub fn time_left(&self) -> Option<Duration> {
        self.1.time_left
    }

    /// Why it was set, if a reason was given. It is a user's text.
    pub fn reason(&self) -> Option<&str> {
        self.1.value.reason.as_deref()
    }
}

/// What all four have.
#[derive(Debug, Clone)]
struct Listed {
    limit_name: String,
    value: Value,
    time_left: Option<Duration>,
}

impl Listed {
    fn quota(&self) -> Option<OverrideQuota> {
        OverrideQuota::parse(self.value.quota.as_ref()?).ok()
    }
}

impl Limiter {
    /// The overrides in force, by the name of their limit.
    ///
    /// It first brings this process up to date with Redis. That is the only way in which a process
    /// whose [sync](crate::LimiterBuilder::sync_interval) is off learns of overrides and blocks.
    pub async fn overrides(&self) -> Result<Vec<Override>, Error> {
        let pick = |id: &Id| match id {
            Id::Uid(_, uid) => Some(*uid),
            _ => None,
        };
        self.list(pick, |uid, one| Some(Override(uid, one.quota()?, one)))
            .await
    }

    /// The blocks in force, by address. Like [`overrides`](Self::overrides), it first brings this
    /// process up to date.
    pub async fn blocks(&self) -> Result<Vec<Block>, Error> {
        let pick = |id: &Id| match id {
            Id::Range(range) => Some(*range),
            _ => None,
        };
        self.list(pick, |range, one| Some(Block(range, one))).await
    }

    /// The overrides in force that a gate or the command has set for everybody. Like
    /// [`overrides`](Self::overrides), it first brings this process up to date.
    pub async fn overrides_for_all(&self) -> Result<Vec<OverrideForAll>, Error> {
        let pick = |id: &Id| match id {
            Id::All(_, tier) => Some(tier.clone()),
            _ => None,
        };
        self.list(pick, |tier, one| {
            Some(OverrideForAll(tier, one.quota()?, one))
        })
        .await
    }

    /// The blocks of callers in force, which a gate or the command has set. Like
    /// [`overrides`](Self::overrides), it first brings this process up to date.
    pub async fn caller_blocks(&self) -> Result<Vec<CallerBlock>, Error> {
        let pick = |id: &Id| match id {
            Id::Caller(id) => Some(*id),
            _ => None,
        };
        self.list(pick, |id, one| Some(CallerBlock(id, one))).await
    }

    /// Catches up with Redis, and lists the entries in force in whose id `pick` finds something.
    async fn list<K: Ord, T>(
        &self,
        pick: impl Fn(&Id) -> Option<K>,
        make: fn(K, Listed) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let overrides = self.0.fleet.overrides();
        overrides.refresh(None).await?;
        let now = overrides.clock.ticks();
        let read = |entry: &Entry| {
            let whom = pick(&entry.id).filter(|_| entry.is_in_force(|| now))?;
            let left = Duration::from_micros(entry.until - now);
            let listed = Listed {
                limit_name: entry.id.limit_name().unwrap_or_default().into(),
                value: Value::parse(&entry.value)?,
                time_left: (entry.until != Entry::FOR_GOOD).then_some(left),
            };
            Some((whom, listed))
        };
        let mut all = Vec::from_iter(overrides.table().entries.values().filter_map(read));
        fn order<K: Ord>((whom, one): &(K, Listed)) -> impl Ord {
            (&one.limit_name, &one.value.uid, whom)
        }
        all.sort_unstable_by(|one, other| order(one).cmp(&order(other)));
        Ok(all
            .into_iter()
            .filter_map(|(whom, one)| make(whom, one))
            .collect())
    }
}
