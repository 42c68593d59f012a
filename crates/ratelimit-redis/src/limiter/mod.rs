//! The public handle. Its methods are thin calls on the parts that [`Checker`] joins.

mod builder;
mod methods;
mod overrides;
mod status;

use std::{fmt, ops::Deref, sync::Arc};

use crate::{
    Error,
    check::Checker,
    store::Store,
    support::{clock::Clock, striped::Striped},
    transport::{Findings, Thread},
};

pub use self::{builder::LimiterBuilder, methods::set_auto_instances, overrides::Operator};

/// Counts [limits](crate::Limit), in Redis or in memory.
///
/// Make one at start-up and clone it: clones share everything, and work on any Tokio runtime that
/// has I/O and time enabled, as those of axum and actix-web do. It needs no clean-up task.
#[derive(Clone)]
pub struct Limiter(pub(crate) Striped<Shared>);

/// Only the application's handles share this, so nothing in flight keeps the limiter running.
pub(crate) struct Shared {
    checker: Arc<Checker>,
    prefix: String,
    _thread: Option<Thread>,
}

impl Limiter {
    pub(crate) fn new(
        settings: LimiterBuilder,
        clock: Clock,
        store: Store,
        thread: Option<Thread>,
    ) -> Self {
        #[cfg(feature = "metrics")]
        ratelimit_core::metrics::describe();
        Self(Striped::new(Shared {
            checker: Arc::new(Checker::new(&settings, clock, store)),
            prefix: settings.prefix,
            _thread: thread,
        }))
    }

    #[inline]
    pub(crate) fn for_this_thread(&self) -> Self {
        Self(self.0.for_this_thread())
    }
}

impl Deref for Shared {
    type Target = Arc<Checker>;

    #[inline]
    fn deref(&self) -> &Arc<Checker> {
        &self.checker
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The thread sends what is queued before it ends.
        self.outbox.iter().for_each(|outbox| outbox.abandon());
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let store = self.0.store.redis().map_or("memory", |_| "redis");
        f.debug_struct("Limiter")
            .field("store", &store)
            .field("prefix", &self.0.prefix)
            .field("on_outage", &self.0.on_outage)
            .finish_non_exhaustive()
    }
}

/// How many counters in memory have been dropped for room before they expired.
pub fn evictions(limiter: &Limiter) -> u64 {
    match &limiter.0.store {
        Store::Memory(memory, _) => memory.evictions(),
        Store::Redis(_) => 0,
    }
}

/// Asks every Redis node what an operator should know of it.
pub async fn findings(limiter: &Limiter) -> Result<Findings, Error> {
    match limiter.0.store.redis() {
        Some(redis) => redis.findings().await,
        None => Ok(Findings::default()),
    }
}

/// Whether the limiter has a hook for thresholds. Without one it marks none.
pub fn has_threshold_hook(limiter: &Limiter) -> bool {
    limiter.0.on_threshold.is_some()
}

/// Waits until a new process has loaded the overrides and blocks.
pub async fn overrides_loaded(limiter: &Limiter) {
    limiter.0.overrides_loaded().await;
}

impl crate::fleet::overrides::InForce {
    /// As it is now.
    #[inline]
    pub fn of(limiter: &Limiter) -> Self {
        limiter.0.fleet.in_force()
    }
}
