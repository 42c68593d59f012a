//! Puts a policy in force, if it agrees with the gate's scopes, its limiter and the other gates.

use std::{
    collections::BTreeSet,
    panic::AssertUnwindSafe,
    path::{self, PathBuf},
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use ratelimit_redis::{
    ConfigError, OnOutage,
    internal::{Internals, Settings, config_error, lock},
};

use super::{ActivePolicy, Gate, Shared, check_scope};
use crate::{
    Policy,
    compile::{CompiledPolicy, warnings},
    policy_file::{Difference, PolicyFile},
    published::publish,
    settings::PolicySettings,
};

/// The gates of one limiter.
type Gates = Vec<Weak<Shared>>;

/// What a gate remembers of its policies.
#[derive(Default)]
pub(super) struct History {
    /// The part of the policy in force that came from no file.
    pub(super) code: PolicySettings,
    pub(super) latest_file: Option<Arc<PolicyFile>>,
    /// The limiter may have been built from this.
    first_file: Option<Arc<PolicyFile>>,
    /// The rules that any scope has named, which every later policy must have.
    pub(super) scoped: BTreeSet<String>,
}

impl Gate {
    /// Puts another policy in force, all at once. A rule that keeps its name and its algorithm
    /// keeps its usage, and requests in flight finish under the old policy. On an error the old
    /// policy stays.
    pub fn replace(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        let (policy, limiter) = (policy.into(), self.limiter());
        let mut history = lock(&self.0.history);
        let (mut settings, mut needing_restart) = (policy.settings(), Vec::new());
        if let Some(file) = &policy.file {
            let first = history.first_file.as_deref();
            needing_restart = file.compare(&policy.code, limiter, first, self.0.made_at)?;
            // A key that is taken out of the file goes back to its default.
            let default =
                first.and_then(|first| first.store.on_outage.map(|_| OnOutage::default()));
            for rule in &mut settings.rules {
                let stated = rule.options.on_outage.or(file.store.on_outage);
                rule.options.on_outage = stated.or(default);
            }
        }
        let compiled = CompiledPolicy::new(&settings)?;
        settings.check_proxies()?;
        for name in &history.scoped {
            check_scope(&compiled, name)?;
        }
        let path = policy.file.as_ref().and_then(|file| file.path.as_ref());
        let file = path.and_then(|path| path::absolute(path).ok());
        let gates = check_names(&self.0, &compiled, &file)?;

        // Nothing can fail from here on.
        self.0.policy.store(Arc::new(ActivePolicy {
            compiled,
            limiter: limiter.clone(),
            file,
            _publication: publish(settings.clone(), limiter),
        }));
        drop(gates);
        self.log_warnings(&settings, policy.store_settings(), needing_restart);
        history.code = policy.code;
        if let Some(file) = policy.file {
            history.first_file.get_or_insert_with(|| file.clone());
            let earlier = history.latest_file.replace(file.clone());
            // Only an edit overrides the number that the application may have set since.
            if file.instances() != earlier.and_then(|earlier| earlier.instances()) {
                Internals(limiter).set_instances(file.store.instances);
            }
        }
        Ok(())
    }

    fn log_warnings(
        &self,
        policy: &PolicySettings,
        store: Option<&Settings>,
        for_restart: Vec<Difference>,
    ) {
        for warning in warnings(policy, &self.0.policy.load(), store) {
            let rule = warning.rule.map(|index| &*policy.rules[index].name);
            tracing::warn!(target: "ratelimit_redis", rule, "{}", warning.message);
        }
        let notifying = (policy.rules.iter()).find(|rule| !rule.options.notify_at.is_empty());
        if let Some(rule) = notifying.filter(|_| !Internals(self.limiter()).has_threshold_hook()) {
            tracing::warn!(
                target: "ratelimit_redis",
                rule = &*rule.name,
                "a rule has `notify_at` but the limiter has no hook, so this process reports no threshold; set `LimiterBuilder::on_threshold`"
            );
        }
        for Difference { what, in_code, .. } in for_restart {
            tracing::warn!(
                target: "ratelimit_redis",
                "the policy's {what} is not in force, and the limiter keeps {in_code}; to change it, restart"
            );
        }
    }
}

/// A name is a counter, which the gates of a limiter share. So this fails if another gate gives one of
/// the policy's names other quotas. No other gate can change its policy until the result is dropped.
fn check_names<'a>(
    gate: &'a Arc<Shared>,
    policy: &CompiledPolicy,
    file: &Option<PathBuf>,
) -> Result<MutexGuard<'a, Gates>, ConfigError> {
    let gates = Internals(&gate.limiter).extension::<AssertUnwindSafe<Mutex<Gates>>>();
    let in_use = || config_error("the limiter is in use by another version of this crate");
    let mut gates = lock(gates.ok_or_else(in_use)?);
    gates.retain(|other| other.strong_count() > 0);
    if !gates.iter().any(|own| own.as_ptr() == Arc::as_ptr(gate)) {
        gates.push(Arc::downgrade(gate));
    }
    let (old, all) = (gate.policy.load(), gates.iter().filter_map(Weak::upgrade));
    for other in all.filter(|other| !Arc::ptr_eq(other, gate)) {
        let theirs = other.policy.load();
        for rule in &policy.rules {
            let name = rule.name();
            // Gates that are reloaded from one source cannot all change at the same moment.
            let is_changing = old.rule(name).is_some() && *file == theirs.file;
            if let Some(same_name) = theirs.rule(name)
                && !is_changing
                && !rule.has_quotas_of(same_name)
            {
                let (ours, theirs) = (rule.limit.quota(), same_name.limit.quota());
                let tiers = (ours == theirs).then_some(" with other tiers");
                return Err(config_error(format!(
                    "the rule {name:?} is {ours} in the gate made at {}, and {theirs}{} in the one made at {}; they share one counter, so rename one",
                    gate.made_at,
                    tiers.unwrap_or_default(),
                    other.made_at
                )));
            }
        }
    }
    Ok(gates)
}
