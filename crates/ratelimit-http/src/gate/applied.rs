//! Brings a file's `[store]` table to bear on a limiter that is already running.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ratelimit_redis::{Limiter, OnOutage, internal::set_auto_instances};

use crate::{
    Policy,
    origin::{Instances, Origin, Store},
};

/// What a gate remembers of the files that its policies came from.
#[derive(Default)]
pub(crate) struct AppliedFiles(Mutex<Files>);

#[derive(Default)]
struct Files {
    /// The first file's table, from which the limiter was presumably built.
    first: Option<Store>,
    latest: Option<Origin>,
}

impl AppliedFiles {
    /// Calls `install` with the policy as its `[store]` table completes it, and on success applies
    /// the rest of the table to the limiter.
    pub(crate) fn put<T, E>(
        &self,
        mut policy: Policy,
        limiter: &Limiter,
        install: impl FnOnce(&Policy) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut files = self.lock();
        let Some(origin) = policy.origin.take() else {
            return install(&policy);
        };
        let store = &origin.store;
        // A key that is taken out of the file goes back to its default.
        let first_on_outage = files.first.as_ref().and_then(|first| first.on_outage);
        let on_outage = store
            .on_outage
            .or(first_on_outage.map(|_| OnOutage::default()));
        for rule in &mut policy.rules {
            rule.options.on_outage = rule.options.on_outage.or(on_outage);
        }
        let installed = install(&policy)?;

        // Only an edit overrides the number that the application may have set since.
        let instances = files
            .latest
            .as_ref()
            .and_then(|latest| latest.store.instances);
        if store.instances != instances {
            match store.instances.unwrap_or(Instances::Fixed(1)) {
                Instances::Fixed(instances) => limiter.set_instances(instances),
                Instances::Auto => set_auto_instances(limiter),
            }
        }
        let first = files.first.get_or_insert_with(|| store.clone());
        warn_of_fixed_settings(store, first, limiter);
        files.latest = Some(origin);
        Ok(installed)
    }

    pub(super) fn digest(&self) -> Option<u64> {
        self.lock().latest.as_ref().map(|origin| origin.digest)
    }

    fn lock(&self) -> MutexGuard<'_, Files> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn warn_of_fixed_settings(store: &Store, first: &Store, limiter: &Limiter) {
    let running = limiter.prefix();
    let prefix_differs = match &store.prefix {
        Some(wanted) => wanted != running,
        None => first.prefix.is_some(),
    };
    if prefix_differs {
        tracing::warn!(
            target: "ratelimit_redis",
            "the policy's [store] prefix is not in force, and the limiter keeps {running:?}; \
             to change it, restart with a limiter built from `Policy::store`"
        );
    }
    let changes = [
        ("timeout", store.timeout != first.timeout),
        ("sync_interval", store.sync_interval != first.sync_interval),
    ];
    for (key, _) in changes.into_iter().filter(|(_, has_changed)| *has_changed) {
        tracing::warn!(
            target: "ratelimit_redis",
            "the policy's [store] {key} is not in force, and the limiter keeps its old one; \
             to change it, restart"
        );
    }
}
