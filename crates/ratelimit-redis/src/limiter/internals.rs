//! What the other crates of this workspace need of a limiter, beyond its public methods.

use std::panic::RefUnwindSafe;

use super::{Limiter, Settings};
use crate::{
    Error, fleet::overrides::InForce, limit::extension::Extension, store::Store,
    transport::Findings,
};

/// A limiter's hidden methods.
#[derive(Debug, Clone, Copy)]
pub struct Internals<'a>(pub &'a Limiter);

impl<'a> Internals<'a> {
    /// What it was built with.
    pub fn settings(self) -> &'a Settings {
        &self.0.0.settings
    }

    /// Whether it counts in Redis.
    pub fn is_on_redis(self) -> bool {
        self.0.0.store.redis().is_some()
    }

    /// Whether it has a hook for thresholds. Without one it marks none.
    pub fn has_threshold_hook(self) -> bool {
        self.0.0.on_threshold.is_some()
    }

    /// The one value that another crate keeps on the limiter. There is none if that has another type.
    pub fn extension<T: Default + Send + Sync + RefUnwindSafe + 'static>(self) -> Option<&'a T> {
        self.0
            .0
            .extension
            .get_or_init(|| Extension::new(T::default()))
            .get()
    }

    /// States the number of processes, or with `None` has the sync count them.
    pub fn set_instances(self, instances: Option<u32>) {
        self.0.0.fleet.set_instances(instances);
    }

    /// Which overrides and blocks it has now.
    #[inline]
    pub fn in_force(self) -> InForce {
        self.0.0.fleet.in_force()
    }

    /// Waits until a new process has loaded the overrides and blocks.
    pub async fn overrides_loaded(self) {
        self.0.0.overrides_loaded().await;
    }

    /// How many counters in memory have been dropped for room before they expired.
    pub fn evictions(self) -> u64 {
        match &self.0.0.store {
            Store::Memory(memory, _) => memory.evictions(),
            Store::Redis(_) => 0,
        }
    }

    /// Asks every Redis node what an operator should know of it.
    pub async fn findings(self) -> Result<Findings, Error> {
        match self.0.0.store.redis() {
            Some(redis) => redis.findings().await,
            None => Ok(Findings::default()),
        }
    }
}
