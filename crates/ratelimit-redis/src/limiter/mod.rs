//! The public handle, and all that is above a store. `pipeline` is the path of a check, and each of
//! its stages keeps its state in a module of its own.

pub(crate) mod adjust;
mod api;
mod balance;
mod builder;
mod checking;
mod credits;
mod fallback;
mod leases;
mod overrides;
mod pauses;
mod peek;
mod pipeline;
mod report;
pub(crate) mod stage;
mod status;
mod strikes;
mod thresholds;
pub(crate) mod uids;
pub(crate) mod views;
mod waiting;

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{Arc, atomic::AtomicU64},
};

use self::{
    credits::Credits, leases::Leases, pauses::Pauses, thresholds::Notifier, views::Views,
    waiting::WaitQueues,
};
use crate::{
    Error, OnOutage,
    fleet::Fleet,
    store::{Store, memory::Memory, op::Op},
    support::{clock::Clock, striped::Striped},
    transport::{Findings, Thread},
    uid::digest::Digester,
    unsettled::Unsettled,
};

pub use self::{
    api::set_auto_instances, builder::LimiterBuilder, checking::Checking, pipeline::start,
    thresholds::has_threshold_hook,
};

/// Counts [limits](crate::Limit), in Redis or in memory.
///
/// Make one at start-up and clone it: clones share everything, and work on any Tokio runtime that
/// has I/O and time enabled, as those of axum and actix-web do. It needs no clean-up task.
#[derive(Clone)]
pub struct Limiter(pub(crate) Striped<Shared>);

pub(crate) struct Shared {
    pub(crate) store: Store,
    views: Arc<Views>,
    /// A store in memory needs none.
    credits: Option<Arc<Credits>>,
    /// What this process has admitted of its share, while Redis did not answer.
    local_counts: Memory,
    pauses: Pauses,
    wait_queues: WaitQueues,
    unsettled: Arc<Unsettled>,
    leases: Leases,
    fleet: Fleet,
    pub(crate) clock: Clock,
    pub(crate) digester: Digester,
    prefix: String,
    on_outage: OnOutage,
    /// Starts at random, so that processes do not name their slots alike.
    next_slot: AtomicU64,
    hook: Option<crate::answer::events::DecisionHook>,
    /// There is none without a hook for thresholds.
    notifier: Option<Arc<Notifier>>,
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
        let views = Arc::new(Views::new());
        let credits = |redis| Credits::start(redis, &clock, &views, settings.max_keys);
        let digester = Digester::for_uids(settings.secret.as_deref());
        let notifier = settings.threshold_hook.clone().map(|hook| {
            let has_redis = store.redis().is_some();
            Arc::new(Notifier::new(
                hook,
                clock.clone(),
                settings.max_keys,
                has_redis,
            ))
        });
        Self(Striped::new(Shared {
            fleet: Fleet::start(&settings, store.redis(), &clock, &digester),
            credits: store.redis().map(credits),
            store,
            views,
            local_counts: Memory::new(settings.max_keys),
            pauses: Pauses::default(),
            wait_queues: WaitQueues::new(),
            unsettled: Arc::default(),
            leases: Leases::default(),
            clock,
            digester,
            prefix: settings.prefix,
            on_outage: settings.on_outage,
            next_slot: RandomState::new().hash_one(std::process::id()).into(),
            hook: settings.hook,
            notifier,
            _thread: thread,
        }))
    }

    #[inline]
    pub(crate) fn for_this_thread(&self) -> Self {
        Self(self.0.for_this_thread())
    }

    /// The credits, if `op`'s limit has a tolerance.
    #[inline]
    fn credits_for(&self, op: &Op) -> Option<&Arc<Credits>> {
        op.limit.excess().and(self.0.credits.as_ref())
    }

    /// The table that `max_keys` bounds.
    pub(crate) fn counters_in_memory(&self) -> &Memory {
        match &self.0.store {
            Store::Memory(memory, _) => memory,
            Store::Redis(_) => &self.0.local_counts,
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The thread sends what is queued before it ends.
        self.credits.iter().for_each(|credits| credits.abandon());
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
    limiter.counters_in_memory().evictions()
}

/// Asks every Redis node what an operator should know of it.
pub async fn findings(limiter: &Limiter) -> Result<Findings, Error> {
    match limiter.0.store.redis() {
        Some(redis) => redis.findings().await,
        None => Ok(Findings::default()),
    }
}
