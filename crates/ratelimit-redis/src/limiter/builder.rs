use std::{fmt, ops::RangeInclusive, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt};
use ratelimit_core::{
    ConfigError,
    internal::{config_error, describe_span},
};

use crate::{
    Credentials, DecisionEvent, Limiter, ManualClock, OnOutage, ThresholdEvent,
    answer::events::{DecisionHook, ThresholdHook},
    store::{Store, memory::Memory, redis::Redis},
    support::clock::Clock,
    transport::{BoxError, CredentialSource},
};

const MAX_PREFIX: usize = 64;
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3_600);
const SYNC_INTERVALS: RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(3_600);

/// The settings of a [`Limiter`]. [`redis`](Self::redis) or [`memory`](Self::memory) checks them.
///
/// ```
/// # use ratelimit_redis::{Limiter, OnOutage};
/// let limiter = Limiter::builder()
///     .prefix("shop")
///     .on_outage(OnOutage::Deny)
///     .redis("redis://127.0.0.1:1")?;
/// # Ok::<(), ratelimit_redis::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct LimiterBuilder {
    pub(crate) settings: Settings,
    pub(crate) secret: Option<Box<[u8]>>,
    pub(crate) max_keys: usize,
    pub(crate) hook: Option<DecisionHook>,
    pub(crate) threshold_hook: Option<ThresholdHook>,
    pub(crate) credentials: Option<CredentialSource>,
    clock: Option<ManualClock>,
}

/// Those of a limiter's settings that a policy file can also state.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each is a method of `LimiterBuilder`")]
pub struct Settings {
    pub prefix: Option<String>,
    pub timeout: Duration,
    pub on_outage: Option<OnOutage>,
    /// Without a number, the processes are counted.
    pub instances: Option<u32>,
    pub sync_interval: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: None,
            timeout: Duration::from_millis(250),
            on_outage: None,
            instances: None,
            sync_interval: Some(Duration::from_secs(1)),
        }
    }
}

impl Settings {
    /// A builder that starts from these.
    pub fn builder(self) -> LimiterBuilder {
        LimiterBuilder {
            settings: self,
            secret: None,
            max_keys: 250_000,
            hook: None,
            threshold_hook: None,
            credentials: None,
            clock: None,
        }
    }

    /// Fails if a limiter on Redis could not know the number of processes.
    pub fn check_instances(&self) -> Result<(), ConfigError> {
        if self.instances.is_none() && self.sync_interval.is_none() {
            return Err(config_error(
                "the sync is off, so nothing counts the processes that share a quota in an outage; state them, with `.instances(4)` or with `instances = 4` under [store]",
            ));
        }
        Ok(())
    }
}

impl LimiterBuilder {
    /// Your service's name, which every Redis key starts with. A limiter on Redis needs one. Services
    /// with different prefixes share nothing. It is 1 to 64 printable ASCII characters, without spaces or braces.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = Some(prefix.into());
        self
    }

    /// The deadline for an answer from Redis; 250 ms by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// What a check gets while Redis does not answer; [`OnOutage::Local`] by default.
    pub fn on_outage(mut self, on_outage: OnOutage) -> Self {
        self.settings.on_outage = Some(on_outage);
        self
    }

    /// States how many processes share the limits. Under [`OnOutage::Local`] each then admits exactly
    /// that part of a quota, and at least 1. See also [`Limiter::set_instances`].
    ///
    /// By default the [sync](Self::sync_interval) counts them, and a process admits more than its
    /// part for a client that keeps to it.
    pub fn instances(mut self, instances: u32) -> Self {
        self.settings.instances = Some(instances);
        self
    }

    /// How often this process syncs with the others through Redis; once a second by default. It is
    /// one small script call, off the path of any request. `None` turns it off, as for a Redis that
    /// is billed by the command. You must then state the [instances](Self::instances), and the process
    /// does not learn of [overrides](Limiter::set_override) and blocks by itself.
    pub fn sync_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.settings.sync_interval = interval.into();
        self
    }

    /// Keys the digest that stands for a uid in Redis, so that someone who can read Redis cannot
    /// find a phone number or an IP address by trying them all.
    ///
    /// Every process needs the same secret. Changing it starts every counter afresh.
    pub fn secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.secret = Some(secret.as_ref().into());
        self
    }

    /// The most pairs of limit and uid that this process keeps anything of: a count in memory, Redis's
    /// last answer, or a tolerance's credit. It is 250,000 by default, which take from 35 MB to about 100 MB.
    ///
    /// When the table is full, a new pair replaces a lightly used one. A uid that is being refused,
    /// a ban, a slot and stock are kept: when nothing else is left, a new uid's check in memory or in an outage
    /// fails as [`Overloaded`](crate::ErrorKind::Overloaded). Each limit is guaranteed half of an equal
    /// share of the table, for which another limit's refused uids do make room.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// Runs a memory limiter on `clock`. A Redis limiter always goes by Redis's own.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Calls `hook` for each limit of each decision, with the uid, as for an audit log. It runs on
    /// the caller's task, so it must not block.
    pub fn on_decision(
        mut self,
        hook: impl Fn(&DecisionEvent<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` when a uid reaches one of a limit's [thresholds](crate::Limit::notify_at), on one
    /// process of the fleet. An outage's local counts never call it.
    ///
    /// With Redis it runs on a thread of the limiter's, and no check waits for it. In memory it runs
    /// on the caller's task. So have it hand slow work, such as sending mail, to a task of yours.
    pub fn on_threshold(
        mut self,
        hook: impl Fn(&ThresholdEvent<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.threshold_hook = Some(Arc::new(hook));
        self
    }

    /// Gets the user and password from `fetch` in place of the URL, for tokens that rotate.
    ///
    /// It is called for each attempt to connect, several times a second in an outage, so cache what
    /// is costly to get. It is also called [from time to time](Credentials::valid_for) while a
    /// connection is open, which logs in again if the answer has changed. It runs on the limiter's own Tokio runtime, and must not block.
    pub fn credentials<F, E>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.credentials = Some(Arc::new(move || fetch().map_err(Into::into).boxed()));
        self
    }

    /// Makes a limiter that counts in the Redis at `url`. See [`Limiter::redis`].
    pub fn redis(self, url: impl AsRef<str>) -> Result<Limiter, ConfigError> {
        self.check()?;
        if self.clock.is_some() {
            return Err(config_error(
                "a manual clock cannot drive Redis, which has its own; use it with a memory limiter",
            ));
        }
        self.settings.check_instances()?;
        self.connect(url.as_ref(), Clock::system())
    }

    pub(crate) fn connect(self, url: &str, clock: Clock) -> Result<Limiter, ConfigError> {
        let credentials = self.credentials.clone();
        let Some(prefix) = &self.settings.prefix else {
            return Err(config_error(
                "a limiter on Redis needs a prefix, or it would share counters with other services; name yours, with `.prefix(\"shop\")` or with `prefix = \"shop\"` under [store]. Version 0.1 used \"ratelimit\"",
            ));
        };
        let (thread, redis) = Redis::open(url, prefix, self.settings.timeout, credentials)?;
        Ok(Limiter::new(self, clock, Store::Redis(redis), Some(thread)))
    }

    /// Makes a limiter that counts in this process. See [`Limiter::memory`].
    pub fn memory(self) -> Result<Limiter, ConfigError> {
        self.check()?;
        Ok(self.in_memory())
    }

    pub(crate) fn in_memory(mut self) -> Limiter {
        let clock = self.clock.take().map_or_else(Clock::system, Clock::Manual);
        let store = Store::Memory(Memory::new(self.max_keys), clock.clone());
        Limiter::new(self, clock, store, None)
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), ConfigError> {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'{' | b'}');
        let is_valid = |prefix: &&String| {
            (1..=MAX_PREFIX).contains(&prefix.len()) && prefix.bytes().all(is_plain)
        };
        let settings = &self.settings;
        let problem = if let Some(prefix) =
            settings.prefix.as_ref().filter(|prefix| !is_valid(prefix))
        {
            format!(
                "{prefix:?} cannot be a prefix; use 1 to {MAX_PREFIX} printable ASCII characters, without spaces or braces"
            )
        } else if !TIMEOUTS.contains(&settings.timeout) {
            let timeout = describe_span(settings.timeout);
            format!("a timeout of {timeout} is out of range; use from 1 ms to 1 hour")
        } else if settings.instances == Some(0) {
            "instances is 0; use the number of processes that share the limits, at least 1".into()
        } else if let Some(interval) = settings
            .sync_interval
            .filter(|i| !SYNC_INTERVALS.contains(i))
        {
            let interval = describe_span(interval);
            format!(
                "a sync_interval of {interval} is out of range; use from 10 ms to 1 hour, or turn it off"
            )
        } else if self.max_keys == 0 {
            "max_keys is 0; use at least 1".into()
        } else if self.secret.as_deref().is_some_and(<[u8]>::is_empty) {
            "the secret is empty; give 16 or more random bytes, or set none".into()
        } else {
            return Ok(());
        };
        Err(config_error(problem))
    }
}

impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder")
            .field("settings", &self.settings)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}
