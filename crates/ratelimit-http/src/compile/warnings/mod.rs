//! Settings that are valid, but that never apply or are unlikely to be meant.
//!
//! None is an error, since each can be meant, as when a rule is narrowed or a quota lowered in a hurry.

mod reveal;
mod routes;
mod rule;

mod tolerance;

use super::CompiledPolicy;
use crate::Policy;

/// A setting that is valid, but unlikely to do what was meant.
#[derive(Debug)]
pub struct Warning {
    /// The rule's position, unless the setting is a shared one.
    pub rule: Option<usize>,
    /// The setting, its effect and the remedy.
    pub message: String,
}

pub(crate) fn warnings(policy: &Policy, compiled: &CompiledPolicy) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut add = |rule, messages: Vec<String>| {
        warnings.extend(
            messages
                .into_iter()
                .map(|message| Warning { rule, message }),
        );
    };
    add(None, shared_settings(compiled));
    for (index, (rule, compiled_rule)) in policy.rules.iter().zip(&compiled.rules).enumerate() {
        add(
            Some(index),
            routes::check(rule, [&compiled.except, &compiled_rule.except]),
        );
        add(Some(index), rule::check(rule, compiled_rule));
        add(Some(index), tolerance::check(rule, policy));
        add(Some(index), reveal::check(rule));
    }
    warnings
}

fn shared_settings(compiled: &CompiledPolicy) -> Vec<String> {
    let mut messages = Vec::new();
    if let Some(range) = compiled.exempt.whole_families().next() {
        messages.push(format!(
            "`exempt` covers {range}, so no rule applies to any such client; list narrower ranges"
        ));
    }
    if let Some(range) = compiled.block.whole_families().next() {
        messages.push(format!(
            "`block` covers {range}, so every such client gets a 403, even an exempt one; list narrower ranges"
        ));
    }
    messages
}
