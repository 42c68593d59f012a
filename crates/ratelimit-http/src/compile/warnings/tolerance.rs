//! A tolerance that leaves a process no credit, so that its checks still wait for Redis.

use std::iter;

use ratelimit_redis::internal::excess;

use crate::{Policy, Rule, rule::Cost};

pub(super) fn check(rule: &Rule, policy: &Policy) -> Vec<String> {
    let Some(percent) = rule.options.nonzero_tolerance() else {
        return Vec::new();
    };
    let processes = least_processes(policy);
    let least_cost = match rule.cost {
        Cost::Fixed(cost) => (rule.route_costs.iter()).fold(cost, |least, own| least.min(own.1)),
        Cost::Computed(_) => 1,
    };
    let tiers = (rule.tiers.iter()).filter_map(|(name, quota)| Some((Some(name), quota.as_ref()?)));
    let quotas = iter::once((None, &rule.quota)).chain(tiers);
    quotas
        .filter(|(_, quota)| quota.capacity() > 0)
        .filter_map(|(tier, quota)| {
            let credit = excess(quota, percent).ok()? / u64::from(processes);
            let capacity = quota.capacity();
            let tier = tier.map(|name| format!(" in the tier {name:?}")).unwrap_or_default();
            let each = match processes {
                1 => "a process".into(),
                _ => format!("each of {processes} processes"),
            };
            (credit < least_cost.max(1)).then(|| format!(
                "a tolerance of {percent}% of {capacity}{tier} gives {each} a credit of {credit}, which no request fits, so all wait for Redis; raise the tolerance, or the quota or its burst"
            ))
        })
        .collect()
}

/// How many processes share a tolerance, at least.
#[cfg_attr(not(feature = "policy-file"), expect(unused_variables))]
fn least_processes(policy: &Policy) -> u32 {
    #[cfg(feature = "policy-file")]
    if let Some(origin) = &policy.origin {
        return origin.least_processes();
    }
    1
}
