//! Keeps one name from having two quotas. A name is a counter, and the gates of a limiter share it.

use std::{
    panic::AssertUnwindSafe,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use ratelimit_redis::{
    ConfigError,
    internal::{Internals, config_error, lock},
};

use super::Shared;
use crate::compile::CompiledPolicy;

/// The gates of one limiter.
type Gates = Vec<Weak<Shared>>;

/// Fails if another gate gives one of the policy's names other quotas. No other gate can change its
/// policy until the result is dropped.
pub(super) fn check<'a>(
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
