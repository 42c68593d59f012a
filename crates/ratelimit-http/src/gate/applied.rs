//! Makes one policy of a file and the code around it, and brings the file's `[store]` table to bear on
//! a limiter that is already running.

use std::{fmt::Debug, panic::Location, path::PathBuf, sync::Mutex};

use ratelimit_redis::{
    ConfigError, Limiter, OnOutage,
    internal::{Internals, Settings, config_error, describe_span, lock},
};

use crate::{
    Policy,
    origin::{Conflict, Instances, Origin, Store, SyncInterval},
};

/// What a gate remembers of the files that its policies came from.
#[derive(Default)]
pub(crate) struct AppliedFiles(Mutex<Files>);

#[derive(Default)]
struct Files {
    /// The first file's table, from which the limiter may have been built.
    first: Option<Store>,
    latest: Option<Origin>,
    /// The part of the policy in force that came from no file.
    added: Option<Policy>,
}

impl AppliedFiles {
    /// Calls `install` with the policy as its `[store]` table completes it, and on success applies
    /// the rest of the table to the limiter. The gate was made at `code`.
    pub(crate) fn put<T>(
        &self,
        mut policy: Policy,
        limiter: &Limiter,
        code: &Location<'_>,
        install: impl FnOnce(&Policy) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        let mut files = lock(&self.0);
        let Some(origin) = policy.origin.clone() else {
            let installed = install(&policy)?;
            files.added = Some(policy);
            return Ok(installed);
        };
        let (store, limiter) = (&origin.store, Internals(limiter));
        let first = files.first.clone().unwrap_or_else(|| store.clone());
        let mut not_in_force = fixed_settings(store, limiter);
        let conflict = (origin.conflict(&policy))
            .or_else(|| stated_twice(store, &first, limiter.settings()))
            .or_else(|| not_in_force.next().filter(|_| files.first.is_none()));
        if let Some(Conflict {
            what,
            in_file,
            in_code,
        }) = conflict
        {
            return Err(config_error(format!(
                "{what} is {in_file} in {}, and {in_code} in the code that makes the gate at {code}; say it in one place, and build the limiter with `Policy::store`",
                origin.place()
            )));
        }
        // A key that is taken out of the file goes back to its default.
        let on_outage = store
            .on_outage
            .or(first.on_outage.map(|_| OnOutage::default()));
        for rule in &mut policy.rules {
            rule.options.on_outage = rule.options.on_outage.or(on_outage);
        }
        let installed = install(&policy)?;

        // Only an edit overrides the number that the application may have set since.
        if store.instances
            != files
                .latest
                .as_ref()
                .and_then(|latest| latest.store.instances)
        {
            limiter.set_instances(store.fixed_instances());
        }
        for Conflict { what, in_code, .. } in fixed_settings(store, limiter) {
            tracing::warn!(
                target: "ratelimit_redis",
                "the policy's {what} is not in force, and the limiter keeps {in_code}; to change it, restart"
            );
        }
        *files = Files {
            first: Some(first),
            added: Some((*origin.added).clone()),
            latest: Some(origin.clone()),
        };
        Ok(installed)
    }

    /// A new version of the file, with what code added to the policy in force.
    pub(super) fn complete(&self, file: Policy) -> Policy {
        let added = lock(&self.0).added.clone();
        added.into_iter().fold(file, Policy::with_added)
    }

    pub(super) fn digest(&self) -> Option<u64> {
        lock(&self.0).latest.as_ref().map(|origin| origin.digest)
    }
}

/// The file that a policy came from.
pub(super) fn path_of(policy: &Policy) -> Option<PathBuf> {
    std::path::absolute(policy.origin.as_ref()?.path.as_ref()?).ok()
}

/// A setting that a reload could change, but that the limiter has from code.
fn stated_twice(store: &Store, first: &Store, limiter: &Settings) -> Option<Conflict> {
    fn of<T: PartialEq + Debug>(
        key: &str,
        [file, first, limiter]: [Option<T>; 3],
    ) -> Option<Conflict> {
        let in_code = limiter.filter(|value| Some(value) != first.as_ref())?;
        let in_file = file.filter(|value| *value != in_code)?;
        Some(Conflict::new(
            format!("[store] {key}"),
            format!("{in_file:?}"),
            format!("{in_code:?}"),
        ))
    }
    let instances = limiter.instances.map(Instances::Fixed);
    of(
        "on_outage",
        [store.on_outage, first.on_outage, limiter.on_outage],
    )
    .or_else(|| of("instances", [store.instances, first.instances, instances]))
}

/// The settings that a running limiter cannot change, where the file has others. None matters in memory.
fn fixed_settings(store: &Store, limiter: Internals<'_>) -> impl Iterator<Item = Conflict> + use<> {
    let running = limiter.settings();
    let interval = |interval: Option<_>| interval.map_or("off".into(), describe_span);
    let stated_interval = store.sync_interval.map(|stated| match stated {
        SyncInterval::Every(span) => Some(span),
        SyncInterval::Off => None,
    });
    let settings = [
        (
            "prefix",
            store.prefix.as_ref().map(|prefix| format!("{prefix:?}")),
            format!("{:?}", limiter.0.prefix()),
        ),
        (
            "timeout",
            store.timeout.map(describe_span),
            describe_span(running.timeout),
        ),
        (
            "sync_interval",
            stated_interval.map(interval),
            interval(running.sync_interval),
        ),
    ];
    let is_on_redis = limiter.is_on_redis();
    settings
        .into_iter()
        .filter_map(move |(key, in_file, in_code)| {
            let in_file = in_file.filter(|value| is_on_redis && *value != in_code)?;
            Some(Conflict::new(format!("[store] {key}"), in_file, in_code))
        })
}
