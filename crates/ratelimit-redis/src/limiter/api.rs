//! The public methods of a limiter.

use std::time::Duration;

use futures_util::future::join;
use ratelimit_core::{
    ConfigError,
    engine::{ANY_STAMP, Action},
    internal::{MAX_SPAN, checked_amount},
};
use smallvec::SmallVec;

use super::{Limiter, adjust, start};
use crate::{
    Check, Decision, Error, Limit, LimiterBuilder, UidHandle, UidOrHandle, Usage,
    support::clock::micros,
};

impl Limiter {
    /// A limiter that counts in the Redis at `url`, with the default [settings](LimiterBuilder).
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
    pub fn redis(url: impl AsRef<str>) -> Result<Self, ConfigError> {
        Self::builder().redis(url)
    }

    /// A limiter that counts in this process alone, with the same answers as Redis would give.
    pub fn memory() -> Self {
        Self::builder().in_memory()
    }

    /// Starts from the default settings.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::new()
    }

    /// Spends 1 of `uid`'s quota if it fits. The uid is any bytes, but not none.
    ///
    /// A refusal is `Ok`: see [`Decision::into_result`]. A check that is dropped after it has been
    /// sent stays charged.
    pub async fn check(&self, limit: &Limit, uid: impl AsRef<[u8]>) -> Result<Decision, Error> {
        // An answer that is ready is not worth moving into this future and out again.
        let checking = match start(self, &[Check::new(limit, &uid)]).try_ready() {
            Ok(answer) => return answer,
            Err(checking) => checking,
        };
        checking.await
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
        async move { start(self, &checks).await }
    }

    /// Reads `uid`'s usage without changing it. The verdict is the one that a cost of 1 would get.
    pub async fn peek(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        let op = self.op(limit, uid.as_uid(), adjust::PEEK)?;
        self.read(op).await
    }

    /// Makes `uid`'s quota whole: it fills a stock, frees every slot and ends a pause. A ban stays.
    pub async fn reset(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        let op = self.op(limit, uid.as_uid(), Action::Reset)?;
        self.adjust(op).await
    }

    /// Adds `amount` to a token bucket or a stock, up to its cap.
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
        let op = self.op(limit, uid.as_uid(), grant)?;
        self.adjust(op).await
    }

    /// Bans `uid` from `limit`, from now, for the length of the limit's [`Ban`](crate::Ban).
    pub async fn ban(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        let length = adjust::ban_rule(limit)?.length;
        let op = self.op(limit, uid.as_uid(), Action::Ban { length })?;
        self.adjust(op).await
    }

    /// Lifts a ban, and forgets the refusals that were counting toward one. The usage stays.
    pub async fn unban(&self, limit: &Limit, uid: impl UidOrHandle) -> Result<Usage, Error> {
        adjust::ban_rule(limit)?;
        let op = self.op(limit, uid.as_uid(), Action::Ban { length: 0 })?;
        self.adjust(op).await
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
        let op = self.op(limit, uid.as_uid(), Action::Pause { length })?;
        self.adjust(op).await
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
        if let Some(credits) = &self.0.credits {
            credits.flush().await;
        }
        if let Some(redis) = self.0.store.redis() {
            if let Some(notifier) = &self.0.notifier {
                notifier.finish(redis).await;
            }
            self.0.leases.release_all(redis);
            join(redis.drain(), self.0.fleet.leave()).await;
        }
    }
}

/// Has `limiter` go by the [counted number of processes](LimiterBuilder::auto_instances) from now on.
pub fn set_auto_instances(limiter: &Limiter) {
    limiter.0.fleet.set_instances(None);
}
