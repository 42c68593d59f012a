//! What a process shares with the others under its prefix: their number, the overrides and blocks,
//! and what each publishes of itself. A check reads all of it from memory.

pub(crate) mod overrides;
pub(crate) mod published;
mod sync;

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use ratelimit_core::{engine::Micros, internal::OnceAMinute};

use self::{
    overrides::{InForce, Overrides},
    published::{Published, Recording},
    sync::Syncer,
};
use crate::{
    Error,
    limiter::Settings,
    store::{
        op::Op,
        redis::{Redis, ScriptError},
    },
    support::clock::Clock,
    uid::digest::Digester,
};

pub(crate) struct Fleet {
    /// The number of processes that the application has set, or 0 to go by the sync's count.
    configured: AtomicU32,
    overrides: Arc<Overrides>,
    /// There is none in memory, or with the sync turned off.
    syncer: Option<Arc<Syncer>>,
}

impl Fleet {
    pub(crate) fn start(
        settings: &Settings,
        redis: Option<&Redis>,
        clock: &Clock,
        digester: &Digester,
    ) -> Self {
        let overrides = Overrides::new(redis, settings.sync_interval.is_some(), clock);
        let start = |(redis, interval)| Syncer::start(redis, interval, clock, digester, &overrides);
        Self {
            configured: settings.instances.unwrap_or(0).into(),
            syncer: redis.zip(settings.sync_interval).map(start),
            overrides,
        }
    }

    /// The number of processes that share each quota in an outage.
    pub(crate) fn instances(&self) -> u32 {
        match (self.configured.load(Relaxed), &self.syncer) {
            (0, Some(syncer)) => syncer.processes(),
            (configured, _) => configured.max(1),
        }
    }

    /// Whether that number is the application's, and not the sync's.
    pub(crate) fn is_stated(&self) -> bool {
        self.configured.load(Relaxed) > 0
    }

    /// With `None`, the sync counts them.
    pub(crate) fn set_instances(&self, instances: Option<u32>) {
        self.configured
            .store(instances.map_or(0, |instances| instances.max(1)), Relaxed);
    }

    /// The number of processes that share each tolerance, unless that cannot be relied on at `now`.
    #[inline]
    pub(crate) fn sharing_credit(&self, now: Micros) -> Option<u32> {
        let configured = self.configured.load(Relaxed);
        let Some(syncer) = &self.syncer else {
            return (configured > 0).then_some(configured);
        };
        (syncer.is_counted_at(now)).then(|| configured.max(syncer.processes()))
    }

    /// Resolves once this process has joined the others, and has the overrides and blocks.
    pub(crate) async fn ready(&self) -> Result<(), Error> {
        if let Some(syncer) = &self.syncer {
            syncer.joined().await;
        }
        self.overrides.ready().await
    }

    /// Ends the sync, and has the others stop counting this process. It waits for that no longer
    /// than for a check.
    pub(crate) async fn leave(&self) {
        if let Some(syncer) = &self.syncer {
            syncer.leave().await;
        }
    }

    #[inline]
    pub(crate) fn in_force(&self) -> InForce {
        self.overrides.in_force()
    }

    /// What a check of a new process has to wait for before its overrides are applied.
    pub(crate) fn loading(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        self.overrides.loading()
    }

    /// Puts each of `ops` under its override, if it has one.
    pub(crate) fn apply_overrides<'a>(&self, ops: impl Iterator<Item = &'a mut Op>) {
        self.overrides.apply(ops);
    }

    /// Counts checks for `top`, if this process publishes. It holds a lock of this thread's.
    #[inline]
    pub(crate) fn recorder(&self) -> Option<Recording<'_>> {
        Some(self.published()?.recorder.lock())
    }

    pub(crate) fn overrides(&self) -> &Arc<Overrides> {
        &self.overrides
    }

    #[inline]
    fn published(&self) -> Option<&Published> {
        Some(&self.syncer.as_ref()?.published)
    }
}

/// Logs an error in Redis's answer, unless that is an outage, which has its own line.
fn warn_if_refused(redis: &Redis, error: &ScriptError, warning: &OnceAMinute, message: &str) {
    if let ScriptError::Refused(cause) = error
        && !cause.is_outage()
        && warning.allows(redis.runtime().now())
    {
        tracing::warn!(target: "ratelimit_redis", cause = cause.to_string(), "{message}");
    }
}
