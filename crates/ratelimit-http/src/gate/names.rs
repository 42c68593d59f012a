//! Keeps one name from having two quotas. A name is a counter, and the gates of a limiter share it.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, Weak},
};

use ratelimit_redis::{
    ConfigError, Limiter,
    internal::{Internals, config_error, lock},
};

use super::{ActivePolicy, Shared};

/// The gates of one limiter.
#[derive(Default)]
struct Gates(AssertUnwindSafe<Mutex<Vec<Weak<Shared>>>>);

/// Puts `policy` in force on `gate`, unless another gate gives one of its names other quotas.
pub(super) fn install(gate: &Arc<Shared>, policy: Arc<ActivePolicy>) -> Result<(), ConfigError> {
    let mut gates = lock(&gates_of(&gate.limiter)?.0);
    gates.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(gate));
    let old = gate.policy.load();
    let is_new = Arc::ptr_eq(&old, &policy);
    let conflict = gates.iter().filter_map(Weak::upgrade).find_map(|other| {
        let theirs = other.policy.load();
        // Gates that are reloaded from one source cannot all change at the same moment.
        let is_changing = |name| !is_new && old.rule(name).is_some() && policy.file == theirs.file;
        policy.rules.iter().find_map(|rule| {
            let same_name = theirs.rule(rule.name())?;
            (!rule.has_quotas_of(same_name) && !is_changing(rule.name())).then(|| {
                let (name, ours, theirs) = (rule.name(), rule.limit.quota(), same_name.limit.quota());
                let tiers = if ours == theirs { " with other tiers" } else { "" };
                format!(
                    "the rule {name:?} is {ours} in the gate made at {}, and {theirs}{tiers} in the one made at {}; they share one counter, so rename one",
                    gate.made_at, other.made_at
                )
            })
        })
    });
    gates.push(Arc::downgrade(gate));
    if let Some(message) = conflict {
        return Err(config_error(message));
    }
    gate.policy.store(policy);
    Ok(())
}

fn gates_of(limiter: &Limiter) -> Result<&Gates, ConfigError> {
    let gates = Internals(limiter).extension();
    gates.ok_or_else(|| config_error("the limiter is in use by another version of this crate"))
}
