//! The public methods for overrides and blocks.

use std::{net::IpAddr, time::Duration};

use ratelimit_core::{Quota, internal::checked_span};

use super::{
    HAS_BLOCKS,
    table::{BLOCK_VALUE, override_id, override_value},
};
use crate::{
    Block, Error, Limit, Limiter, Override, OverrideQuota, UidHandle, UidOrHandle,
    limit::limit_options,
    limiter::adjust::PEEK,
    uid::{
        address::{parse_range, unwrap_ipv4},
        handle::UidRef,
    },
};

/// A longer uid is listed by its handle, so that each process's copy stays small.
const MAX_SHOWN_UID: usize = 256;

impl Limiter {
    /// Gives `uid` another quota under every limit with `limit`'s name, for `duration`, or for good
    /// with `None`. It replaces an earlier override.
    ///
    /// The usage stays, unless the override has a shorter period: a window, a calendar or a sliding
    /// algorithm then forgets it when that period ends. To slow a uid down, keep the period and
    /// lower the count.
    ///
    /// It applies in this process at once, and in the others within two
    /// [syncs](crate::LimiterBuilder::sync_interval). In the middleware it beats the caller's own
    /// quota and the tier. The quota must have `limit`'s algorithm, and there can be 100,000
    /// overrides and blocks together. A call that fails is safe to repeat.
    ///
    /// ```
    /// # use ratelimit_redis::{Limit, Limiter, OverrideQuota, Quota};
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::memory();
    /// let api = Limit::new("api", Quota::per_day(100));
    /// let week = Duration::from_secs(7 * 86_400);
    /// limiter.set_override(&api, "acme", Quota::per_day(5_000), week).await?;
    /// limiter.set_override(&api, "monitor", OverrideQuota::Unlimited, None).await?;
    ///
    /// assert_eq!(limiter.check(&api, "acme").await?.remaining(), Some(4_999));
    /// # Ok(()) }
    /// ```
    pub async fn set_override(
        &self,
        limit: &Limit,
        uid: impl UidOrHandle,
        quota: impl Into<OverrideQuota>,
        duration: impl Into<Option<Duration>>,
    ) -> Result<(), Error> {
        let (quota, duration) = (quota.into(), checked(duration.into())?);
        if let OverrideQuota::Limited(quota) = &quota {
            check_quota(limit, quota)?;
        }
        let shown = match uid.as_uid() {
            UidRef::Bytes(uid) if limit_options(limit).reveal_uids => Some(uid),
            _ => None,
        };
        let value = override_value(&quota, shown.filter(|uid| uid.len() <= MAX_SHOWN_UID));
        let id = self.override_id(limit, uid.as_uid())?;
        self.0.overrides.write(id, value, duration).await?;
        Ok(())
    }

    /// Ends `uid`'s [override](Self::set_override) under `limit`'s name, and returns whether it had
    /// one. What the override still counted then counts against the old quota.
    pub async fn clear_override(
        &self,
        limit: &Limit,
        uid: impl UidOrHandle,
    ) -> Result<bool, Error> {
        let id = self.override_id(limit, uid.as_uid())?;
        self.0.overrides.write(id, Vec::new(), None).await
    }

    /// Has the middleware refuse an address, or a range such as `203.0.113.0/24`, with 403, for
    /// `duration`, or for good with `None`. It spreads as an [override](Self::set_override) does.
    ///
    /// A check has no address, so without the middleware ask [`is_blocked`](Self::is_blocked).
    ///
    /// ```
    /// # use ratelimit_redis::Limiter;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::memory();
    /// limiter.block("203.0.113.0/24", Duration::from_secs(3_600)).await?;
    /// assert!(limiter.is_blocked("203.0.113.7".parse()?));
    /// # Ok(()) }
    /// ```
    pub async fn block(
        &self,
        range: impl AsRef<str>,
        duration: impl Into<Option<Duration>>,
    ) -> Result<(), Error> {
        let range = parse_range(range.as_ref()).map_err(Error::invalid)?;
        if range.prefix_len() == 0 {
            return Err(Error::invalid(format_args!(
                "{range} would block every client; give a narrower range"
            )));
        }
        let (id, duration) = (range.to_string(), checked(duration.into())?);
        let overrides = &self.0.overrides;
        overrides.write(id, BLOCK_VALUE.into(), duration).await?;
        Ok(())
    }

    /// Ends the [block](Self::block) of exactly this range, and returns whether there was one. The
    /// blocks of wider and narrower ranges stay.
    pub async fn unblock(&self, range: impl AsRef<str>) -> Result<bool, Error> {
        let range = parse_range(range.as_ref()).map_err(Error::invalid)?;
        let overrides = &self.0.overrides;
        overrides.write(range.to_string(), Vec::new(), None).await
    }

    /// Whether a [block](Self::block) holds this address. It answers from memory, so a new process
    /// should wait for [`ready`](Self::ready) first.
    pub fn is_blocked(&self, ip: IpAddr) -> bool {
        if !self.0.overrides.has_any_of(HAS_BLOCKS) {
            return false;
        }
        let table = self.0.overrides.table();
        let holds = |ip| table.blocks_address(ip, || self.0.clock.ticks());
        let (ip, unwrapped) = (ip.to_canonical(), unwrap_ipv4(ip));
        holds(ip) || (unwrapped != ip && holds(unwrapped))
    }

    /// The overrides in force, by the name of their limit.
    ///
    /// It first brings this process up to date with Redis. That is the only way in which a process
    /// whose [sync](crate::LimiterBuilder::sync_interval) is off learns of overrides and blocks.
    pub async fn overrides(&self) -> Result<Vec<Override>, Error> {
        self.0.overrides.refresh(|_| true).await?;
        let mut all = self.0.overrides.table().overrides(self.0.clock.ticks());
        fn order(one: &Override) -> impl Ord {
            (&one.limit_name, &one.uid, one.handle.0.0)
        }
        all.sort_unstable_by(|one, other| order(one).cmp(&order(other)));
        Ok(all)
    }

    /// The blocks in force, by address. Like [`overrides`](Self::overrides), it first brings this
    /// process up to date.
    pub async fn blocks(&self) -> Result<Vec<Block>, Error> {
        self.0.overrides.refresh(|_| true).await?;
        let mut all = self.0.overrides.table().blocks(self.0.clock.ticks());
        all.sort_unstable_by_key(|block| block.range);
        Ok(all)
    }

    fn override_id(&self, limit: &Limit, uid: UidRef<'_>) -> Result<String, Error> {
        let digest = self.op(limit, uid, PEEK)?.uid;
        Ok(override_id(limit, UidHandle(digest)))
    }
}

fn check_quota(limit: &Limit, quota: &Quota) -> Result<(), Error> {
    let (name, expected) = (limit.name(), limit.quota().algorithm());
    if quota.algorithm() != expected {
        return Err(Error::invalid(format_args!(
            "the override is {}, so it would lose the usage; use {expected}, as {name:?} does",
            quota.algorithm()
        )));
    }
    limit.under(quota).map(drop).map_err(Error::invalid)
}

fn checked(duration: Option<Duration>) -> Result<Option<Duration>, Error> {
    if let Some(duration) = duration {
        checked_span("duration", duration).map_err(Error::invalid)?;
    }
    Ok(duration)
}
