//! The public methods of a limiter.

use std::time::Duration;

use futures_util::future::join;
use ratelimit_core::{
    ConfigError,
    engine::{ANY_STAMP, Action, BanRule},
    internal::{MAX_SPAN, checked_amount},
};
use smallvec::SmallVec;

use super::{Limiter, builder::Settings};
use crate::{
    Check, Decision, Error, Limit, LimiterBuilder, UidHandle, UidOrHandle, Usage,
    check::Record,
    store::op::{Op, PEEK},
    support::clock::micros,
    uid::handle::UidRef,
};

impl Limiter {
    /// A limiter that counts in the Redis at `url`, with the default [settings](LimiterBuilder).
    ///
    /// `prefix` names your service. Limiters with one prefix share their counters, overrides and blocks.
    ///
    /// It connects in the background, on a thread of its own, so an application starts while Redis
    /// is down. Call [`ready`](Self::ready) to wait for it.
    ///
    /// | URL | Feature |
    /// |---|---|
    /// | `redis://user:password@host:6379/0`, where all but the host is optional | |
    /// | `redis+unix:///run/redis.sock?db=0&user=name&pass=password` | |
    /// | `redis+cluster://user:password@host:6379,host:6380` | `cluster` |
    /// | `redis+sentinel://user:password@host:26379,host:26380/NAME/0` | `sentinel` |
    /// | `rediss://`, `rediss+cluster://`, `rediss+sentinel://` | `tls` |
    ///
    /// In the query, `tls_ca`, `tls_cert` and `tls_key` name PEM files, and `sentinel_username` and
    /// `sentinel_password` log in to the sentinels.
    pub fn redis(url: impl AsRef<str>, prefix: impl Into<String>) -> Result<Self, ConfigError> {
        Self::builder().prefix(prefix).redis(url)
    }

    /// A limiter that counts in this process alone, with the same answers as Redis would give.
    pub fn memory() -> Self {
        Self::builder().in_memory()
    }

    /// Starts from the default settings.
    pub fn builder() -> LimiterBuilder {
        Settings::default().builder()
    }

    /// Spends 1 of `uid`'s quota if it fits. The uid is any bytes, but not none.
    ///
    /// A refusal is `Ok`: see [`Decision::into_result`]. A check that is dropped before its answer
    /// spends nothing.
    pub async fn check(&self, limit: &Limit, uid: impl AsRef<[u8]>) -> Result<Decision, Error> {
        let mut record = Record::of(&[Check::new(limit, &uid)], &self.0.digester)?;
        // An answer that is ready is not worth moving into another future and out again.
        match record.try_check(self) {
            Some(answer) => answer,
            None => record.check(self).await,
        }
    }

    /// Decides up to 10,000 checks in one round trip: either all are charged, or none.
    ///
    /// Checks of the same limit and uid count as one, with their costs added.
    ///
    /// ```
    /// # use ratelimit_redis::{Check, Limit, Limiter, Quota};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::memory();
    /// let user = Limit::new("user", Quota::per_day(3));
    /// let team = Limit::new("team", Quota::per_day(100));
    /// let checks = [Check::new(&user, "ada").cost(2), Check::new(&team, "acme").cost(2)];
    ///
    /// assert!(limiter.check_all(checks).await?.is_allowed());
    /// assert!(!limiter.check_all(checks).await?.is_allowed());
    /// assert_eq!(limiter.peek(&team, "acme").await?.remaining(), 98);
    /// # Ok(()) }
    /// ```
    pub fn check_all<'a, C: IntoIterator<Item = Check<'a>>>(
        &'a self,
        checks: C,
    ) -> impl Future<Output = Result<Decision, Error>> + Send + use<'a, C> {
        // Collected now, so that the future is `Send` whatever the iterator is.
        let checks: SmallVec<[Check<'a>; 4]> = checks.into_iter().collect();
        async move { Record::of(&checks, &self.0.digester)?.check(self).await }
    }

    /// Reads `uid`'s usage without changing it. The verdict is the one that a cost of 1 would get.
    pub async fn peek(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        let peek = self.usage(limit, uid.as_uid(), PEEK)?;
        let mut usages = Record::from_usage(peek).peek(self).await?;
        usages.pop().ok_or_else(Error::stopped)
    }

    /// [Peeks](Self::peek) at up to 10,000 limits and uids in one round trip, and gives their
    /// usages in the order of the checks. It spends nothing, whatever their costs.
    ///
    /// Checks of the same limit and uid count as one.
    ///
    /// ```
    /// # use ratelimit_redis::{Check, Limit, Limiter, Quota};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::memory();
    /// let sms = Limit::new("sms", Quota::per_day(10));
    /// assert!(limiter.check(&sms, "ada").await?.is_allowed());
    ///
    /// let team = ["ada", "grace"].map(|member| Check::new(&sms, member));
    /// let usages = limiter.peek_all(team).await?;
    /// assert_eq!([usages[0].used(), usages[1].used()], [Some(1), Some(0)]);
    /// # Ok(()) }
    /// ```
    pub fn peek_all<'a, C: IntoIterator<Item = Check<'a>>>(
        &'a self,
        checks: C,
    ) -> impl Future<Output = Result<Vec<Usage>, Error>> + Send + use<'a, C> {
        // Collected now, so that the future is `Send` whatever the iterator is.
        let checks: Vec<_> = checks.into_iter().map(|check| check.cost(0)).collect();
        async move { Record::of(&checks, &self.0.digester)?.peek(self).await }
    }

    /// Makes `uid`'s quota whole: it fills a stock, frees every slot and ends a pause. A ban stays.
    pub async fn reset(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        self.adjust(limit, uid, Action::Reset).await
    }

    /// Adds `amount` to a token bucket or a stock, up to its cap. [`Usage::not_granted`] says how
    /// much did not fit.
    ///
    /// A grant is never applied twice. One that fails as [`Unavailable`](crate::ErrorKind) or
    /// [`Overloaded`](crate::ErrorKind) may have been applied, so [`peek`](Self::peek) before you
    /// repeat it.
    pub async fn grant(
        &self,
        limit: &Limit,
        uid: impl UidOrHandle,
        amount: u64,
    ) -> Result<Usage, Error> {
        let (name, algorithm) = (limit.name(), limit.quota().algorithm());
        if !algorithm.is_bucket() {
            return Err(Error::invalid(format_args!(
                "{name:?} is a {algorithm} limit, and only a token bucket or a stock takes a grant; use reset"
            )));
        }
        let grant = Action::Refund {
            amount: checked_amount("grant", amount).map_err(Error::invalid)?,
            stamp: ANY_STAMP,
        };
        self.adjust(limit, uid, grant).await
    }

    /// Bans `uid` from `limit`, from now, for the length of the limit's [`Ban`](crate::Ban).
    pub async fn ban(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        let length = ban_rule(limit)?.length;
        self.adjust(limit, uid, Action::Ban { length }).await
    }

    /// Lifts a ban, and forgets the refusals that were counting toward one. The usage stays.
    pub async fn unban(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        ban_rule(limit)?;
        self.adjust(limit, uid, Action::Ban { length: 0 }).await
    }

    /// Holds back `uid`'s checks of `limit` on every process, as when another service has answered
    /// 429. A check waits through the pause if its [`max_wait`](Limit::max_wait) allows, and is
    /// otherwise refused with the time that is left.
    ///
    /// The limit must have a `max_wait`. A pause never shortens one that is in force, so 0 changes
    /// nothing, and one of more than 400 days lasts that long. [`reset`](Self::reset) ends it. If
    /// Redis cannot be told, this fails, and only this process's local share is paused.
    ///
    /// ```
    /// # use ratelimit_redis::{Limit, Limiter, Quota};
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::memory();
    /// let geocoder = Limit::new("geocoder", Quota::per_second(50)).max_wait(Duration::from_secs(5));
    ///
    /// limiter.pause(&geocoder, "global", Duration::from_secs(60)).await?;
    /// assert!(!limiter.check(&geocoder, "global").await?.is_allowed());
    /// # Ok(()) }
    /// ```
    pub async fn pause(
        &self,
        limit: &Limit,
        uid: impl UidOrHandle,
        duration: Duration,
    ) -> Result<Usage, Error> {
        if limit.longest_wait().is_none() {
            return Err(Error::invalid(format_args!(
                "{:?} has no max_wait, or is soft or a shadow, so its checks look for no pause; give it one, and enforce it",
                limit.name()
            )));
        }
        let length = micros(duration).min(MAX_SPAN);
        self.adjust(limit, uid, Action::Pause { length }).await
    }

    /// The handle that stands for `uid` wherever the uid itself is not shown.
    pub fn handle(&self, uid: impl AsRef<[u8]>) -> UidHandle {
        UidHandle(self.0.digester.digest(uid.as_ref()))
    }

    /// Changes the [number of processes](LimiterBuilder::instances) that share the limits, as when
    /// a fleet scales. 0 counts as 1.
    pub fn set_instances(&self, instances: u32) {
        self.0.fleet.set_instances(Some(instances));
    }

    /// Connects, tries everything that the limiter needs of Redis, and loads the
    /// [overrides](Self::set_override) and blocks.
    ///
    /// The error says plainly what is wrong: the address, the password, a command that the ACL
    /// forbids, a proxy that ignores hash tags, or a Cluster's unassigned slots. Calling it is optional.
    pub async fn ready(&self) -> Result<(), Error> {
        if let Some(redis) = self.0.store.redis() {
            redis.ready().await?;
            self.0.fleet.ready().await?;
        }
        Ok(())
    }

    /// Frees the slots that this process holds in Redis, and waits until its refunds, and the
    /// charges that a [tolerance](Limit::tolerance) has put off, have arrived or timed out. The other
    /// processes stop counting this one. It also waits for the [threshold](Limit::notify_at) hooks that
    /// are due. Call it once the server has stopped.
    pub async fn shutdown(&self) {
        join(self.0.drain(), self.0.fleet.leave()).await;
    }

    pub(super) fn usage(
        &self,
        limit: &Limit,
        uid: UidRef<'_>,
        action: Action,
    ) -> Result<Usage, Error> {
        let digest = match uid {
            UidRef::Bytes(uid) => self.handle(Check::new(limit, uid).validated()?.uid).0,
            UidRef::Handle(handle) => handle.0,
        };
        Ok(Usage::new(
            Op::new(limit.for_this_thread(), digest, action),
            &[],
        ))
    }

    async fn adjust(
        &self,
        limit: &Limit,
        uid: impl UidOrHandle,
        action: Action,
    ) -> Result<Usage, Error> {
        let change = self.usage(limit, uid.as_uid(), action)?;
        self.0.adjust(change).await
    }
}

fn ban_rule(limit: &Limit) -> Result<&BanRule, Error> {
    limit.ban_rule().ok_or_else(|| {
        Error::invalid(format_args!(
            "{:?} has no ban setting, or is soft or a shadow, so its checks look for no ban; give it one, and enforce it",
            limit.name()
        ))
    })
}
