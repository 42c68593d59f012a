//! The public methods that change overrides and blocks.

use std::{net::IpAddr, time::Duration};

use crate::{
    Error, HistoryEntry, Limit, Limiter, OverrideQuota, UidOrHandle,
    fleet::overrides::change::{Operator, Setting, Subject},
    uid::handle::UidRef,
};

impl Limiter {
    /// Gives `uid` another quota under every limit with `limit`'s name, for `duration`, or for good
    /// with `None`. It replaces an earlier override.
    ///
    /// The usage carries over, as with any change of quota.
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
        let subject = Operator(self).uid(limit, uid.as_uid());
        let setting = Setting::Quota(quota.into(), duration.into());
        Operator(self).change(subject, setting).await.map(drop)
    }

    /// Ends `uid`'s [override](Self::set_override) under `limit`'s name, and returns whether it had
    /// one. What the override still counted then counts against the old quota.
    pub async fn clear_override(
        &self,
        limit: &Limit,
        uid: impl UidOrHandle,
    ) -> Result<bool, Error> {
        let subject = Operator(self).uid(limit, uid.as_uid());
        Operator(self).change(subject, Setting::Nothing).await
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
        let subject = Subject::range(range.as_ref());
        let setting = Setting::Block(duration.into());
        Operator(self).change(subject, setting).await.map(drop)
    }

    /// Ends the [block](Self::block) of exactly this range, and returns whether there was one. The
    /// blocks of wider and narrower ranges stay.
    pub async fn unblock(&self, range: impl AsRef<str>) -> Result<bool, Error> {
        let subject = Subject::range(range.as_ref());
        Operator(self).change(subject, Setting::Nothing).await
    }

    /// Whether a [block](Self::block) holds this address. It answers from memory, so a new process
    /// should wait for [`ready`](Self::ready) first.
    pub fn is_blocked(&self, ip: IpAddr) -> bool {
        self.0.fleet.overrides().is_blocked(ip)
    }

    /// Whether the caller with this id is blocked. Like [`is_blocked`](Self::is_blocked), it answers
    /// from memory.
    pub fn is_caller_blocked(&self, id: impl UidOrHandle) -> bool {
        let digest = || match id.as_uid() {
            UidRef::Bytes(id) => self.0.digester.digest(id),
            UidRef::Handle(handle) => handle.0,
        };
        self.0.fleet.overrides().is_caller_blocked(digest)
    }

    /// The last 1,000 changes, oldest first: overrides and blocks, and what the `ratelimit` command
    /// has done to counters. Unlike the overrides and blocks themselves, it is lost with Redis's data.
    pub async fn history(&self) -> Result<Vec<HistoryEntry>, Error> {
        self.0.fleet.overrides().history().await
    }
}
