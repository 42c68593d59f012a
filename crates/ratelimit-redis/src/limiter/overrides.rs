//! The public methods for overrides and blocks.

use std::{net::IpAddr, time::Duration};

use crate::{
    Block, CallerBlock, Error, HistoryEntry, Limit, Limiter, Override, OverrideForAll,
    OverrideQuota, UidOrHandle,
    fleet::overrides::{Change, Setting, Subject},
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
        let (operator, setting) = (
            Operator(self),
            Setting::Quota(quota.into(), duration.into()),
        );
        let subject = operator.uid(limit, uid.as_uid());
        operator.change(subject, setting).await.map(drop)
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
        let (subject, setting) = (
            Subject::range(range.as_ref()),
            Setting::Block(duration.into()),
        );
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

    /// The overrides in force, by the name of their limit.
    ///
    /// It first brings this process up to date with Redis. That is the only way in which a process
    /// whose [sync](crate::LimiterBuilder::sync_interval) is off learns of overrides and blocks.
    pub async fn overrides(&self) -> Result<Vec<Override>, Error> {
        self.0.fleet.overrides().list_overrides().await
    }

    /// The blocks in force, by address. Like [`overrides`](Self::overrides), it first brings this
    /// process up to date.
    pub async fn blocks(&self) -> Result<Vec<Block>, Error> {
        self.0.fleet.overrides().list_blocks().await
    }

    /// The overrides in force that a gate or the command has set for everybody. Like
    /// [`overrides`](Self::overrides), it first brings this process up to date.
    pub async fn overrides_for_all(&self) -> Result<Vec<OverrideForAll>, Error> {
        self.0.fleet.overrides().list_overrides_for_all().await
    }

    /// The blocks of callers in force, which a gate or the command has set. Like
    /// [`overrides`](Self::overrides), it first brings this process up to date.
    pub async fn caller_blocks(&self) -> Result<Vec<CallerBlock>, Error> {
        self.0.fleet.overrides().list_caller_blocks().await
    }

    /// Whether the caller with this id is blocked. Like [`is_blocked`](Self::is_blocked), it answers
    /// from memory.
    pub fn is_caller_blocked(&self, id: impl UidOrHandle) -> bool {
        self.0
            .fleet
            .overrides()
            .is_caller_blocked(|| match id.as_uid() {
                UidRef::Bytes(id) => self.0.digester.digest(id),
                UidRef::Handle(handle) => handle.0,
            })
    }

    /// The last 1,000 changes, oldest first: overrides and blocks, and what the `ratelimit` command
    /// has done to counters. Unlike the overrides and blocks themselves, it is lost with Redis's data.
    pub async fn history(&self) -> Result<Vec<HistoryEntry>, Error> {
        self.0.fleet.overrides().history().await
    }
}

/// How the gate and the command make changes.
#[derive(Debug, Clone, Copy)]
pub struct Operator<'a>(pub &'a Limiter);

impl Operator<'_> {
    /// One uid, under every limit with this one's name.
    pub fn uid(self, limit: &Limit, uid: UidRef<'_>) -> Result<Subject, Error> {
        Subject::of_uid(limit, uid, &self.0.0.digester)
    }

    /// One caller, whose id reaches Redis as text only if it `is_revealed`.
    pub fn caller(self, id: UidRef<'_>, is_revealed: bool) -> Result<Subject, Error> {
        Subject::of_caller(id, is_revealed, &self.0.0.digester)
    }

    /// If `subject` is an error, the change fails with it.
    pub fn change(self, subject: Result<Subject, Error>, setting: Setting) -> Change {
        Change::of(self.0.0.fleet.overrides().clone(), subject, setting)
    }

    /// Adds a change to a counter to the history.
    pub async fn record(
        self,
        action: String,
        author: Option<String>,
        reason: Option<String>,
    ) -> Result<(), Error> {
        let entry = HistoryEntry::new(action, author, reason)?;
        self.0.0.fleet.overrides().record(entry).await
    }
}
