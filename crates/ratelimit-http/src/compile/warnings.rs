//! Settings that are valid, but that never apply or are unlikely to be meant.
//!
//! None is an error, since each can be meant, as when a rule is narrowed or a quota lowered in a hurry.

use ratelimit_redis::{ConfigError, Quota, internal::Settings};

use super::{
    CompiledPolicy, CompiledRule,
    conditions::{Accepted, CompiledCondition},
};
use crate::{
    caller::ANONYMOUS,
    flaw::flaw,
    route::Route,
    settings::{PolicySettings, RuleSettings},
    uid::Source,
};

/// A setting that is valid, but unlikely to do what was meant.
#[derive(Debug)]
pub struct Warning {
    /// The rule's position, unless the setting is a shared one.
    pub rule: Option<usize>,
    /// The setting, its effect and the remedy.
    pub message: String,
}

type Warn<'a> = &'a mut dyn FnMut(String);

/// What a gate would log on putting the policy in force, or why it would refuse to. `store` is its
/// file's table.
pub fn check_policy(
    policy: &PolicySettings,
    store: Option<&Settings>,
) -> Result<Vec<Warning>, ConfigError> {
    // Published rules may come from several gates, each of which has passed this.
    if let Some(store) = store {
        policy.check_proxies()?;
        store.check_instances()?;
    }
    Ok(warnings(policy, &CompiledPolicy::new(policy)?, store))
}

pub(crate) fn warnings(
    policy: &PolicySettings,
    compiled: &CompiledPolicy,
    store: Option<&Settings>,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |rule, message| warnings.push(Warning { rule, message });
    let effects = [
        (
            "exempt",
            &compiled.exempt,
            "no rule applies to any such client",
        ),
        (
            "block",
            &compiled.block,
            "every such client gets a 403, even an exempt one",
        ),
    ];
    for (key, ranges, effect) in effects {
        if let Some(range) = ranges.whole_families().next() {
            warn(
                None,
                format!("`{key}` covers {range}, so {effect}; list narrower ranges"),
            );
        }
    }
    let processes = store.and_then(|store| store.instances);
    for (index, (rule, own)) in policy.rules.iter().zip(&compiled.rules).enumerate() {
        let warn = &mut |message| warn(Some(index), message);
        routes(rule, own, compiled, warn);
        uid(rule, warn);
        conditions(rule, own, warn);
        tiers(rule, warn);
        amounts(rule, warn);
        tolerance(rule, processes.unwrap_or(1), warn);
    }
    warnings
}

fn routes(rule: &RuleSettings, own: &CompiledRule, policy: &CompiledPolicy, warn: Warn<'_>) {
    if own.is_app {
        return;
    }
    let is_excepted = |route: &Route| policy.except.includes(route) || own.except.includes(route);
    let (any_request, mut routes) = (["/{*rest}".to_owned()], Vec::new());
    for text in rule.routes.as_deref().unwrap_or(&any_request) {
        routes.extend(Route::parse(text));
        if routes.last().is_some_and(is_excepted) {
            warn(format!(
                "`except` leaves out all of {text:?}, so the rule never applies there; narrow or remove the exception"
            ));
        }
    }
    for (text, _) in &rule.route_costs {
        if let Ok(costed) = Route::parse(text)
            && (is_excepted(&costed) || !routes.iter().any(|route| route.overlaps(&costed)))
        {
            warn(format!(
                "the cost for {text:?} never applies, since the rule does not cover that route; correct the route, `routes` or `except`"
            ));
        }
    }
}

fn uid(rule: &RuleSettings, warn: Warn<'_>) {
    let (uid, name) = (&rule.uid, rule.uid.to_string());
    if let Some(flaw) = flaw(&name) {
        warn(format!("the uid {name:?} {flaw}"));
    }
    if rule.ipv4_prefix.is_some() && !uid.has(&Source::Ip) {
        warn(format!(
            "`ipv4_prefix` has no effect, since the uid {name:?} has no ip; remove it"
        ));
    }
    if rule.ignore_case && uid.sources().all(Source::is_always_present) {
        warn(format!(
            "`ignore_case` has no effect on the uid {name:?}, and none on routes or conditions; remove it"
        ));
    }
    let is_hidden = |(index, later): (usize, &Vec<Source>)| {
        let mut earlier = uid.alternatives[..index].iter();
        earlier.any(|sources| sources.iter().all(|source| later.contains(source)))
    };
    if uid.alternatives.iter().enumerate().any(is_hidden) {
        warn(format!(
            "the uid {name:?} never reaches a fallback that needs all that an earlier one does; put the longer one first"
        ));
    }
    if rule.options.reveal_uids
        && let Some(source) = uid.sources().find(|source| source.looks_secret())
    {
        warn(format!(
            "`reveal_uids` sends the values of \"{source}\" to Redis as text, and they look like secrets; remove it, or count by an id that is no secret"
        ));
    }
}

/// The values may be secrets, so they are not repeated.
fn conditions(rule: &RuleSettings, own: &CompiledRule, warn: Warn<'_>) {
    let value_flaw = |value: &String| {
        // `*` and `text/*` are ordinary values of some headers.
        let has_wildcard = (value.starts_with('*') || value.ends_with('*'))
            && value != "*"
            && !value.ends_with("/*");
        let wildcard = "is compared whole, with no wildcards; list each value";
        flaw(value).or(has_wildcard.then_some(wildcard))
    };
    for condition in rule.conditions() {
        let source = condition.source.to_string();
        if let Some(flaw) = flaw(&source) {
            warn(format!("the condition on {source:?} {flaw}"));
        }
        // A generated secret may look like anything.
        if !condition.is_secret
            && let Some(flaw) = condition.values.iter().flatten().find_map(value_flaw)
        {
            warn(format!("a value of the condition on {source:?} {flaw}"));
        }
    }
    if own.exempt.whole_families().count() == 2 {
        warn(
            "`exempt` covers every address, so the rule never applies; list narrower ranges".into(),
        );
    }
    for unless in own.conditions.iter().filter(|one| one.is_unless) {
        let source = &unless.source;
        let is_required = source.is_always_present() || rule.uid.needs(source);
        let contradicts = |when: &CompiledCondition| {
            !when.is_unless && when.source == *source && unless.accepted.includes(&when.accepted)
        };
        if (is_required && unless.accepted.includes(&Accepted::Any))
            || own.conditions.iter().any(contradicts)
        {
            warn(format!(
                "the condition on \"{source}\" leaves out every request that the rule could count, so it never applies; remove the condition, or change the `uid` or `when`"
            ));
        }
    }
}

fn tiers(rule: &RuleSettings, warn: Warn<'_>) {
    for (name, quota) in &rule.tiers {
        let flaw = if name.trim().eq_ignore_ascii_case(ANONYMOUS) {
            let is_unreachable = quota.is_some() && rule.uid.needs(&Source::Caller);
            is_unreachable.then_some("is for requests with no caller, and those have no uid here; add a fallback, as in uid = [\"caller\", \"ip\"]")
        } else if name.contains(['*', ',']) {
            Some(
                "is compared whole; list each tier by its own name, and any other gets the rule's quota",
            )
        } else {
            flaw(name)
        };
        if let Some(flaw) = flaw {
            warn(format!("the tier {name:?} {flaw}"));
        }
    }
}

/// Costs and thresholds past the quota, which only a soft rule reaches.
fn amounts(rule: &RuleSettings, warn: Warn<'_>) {
    if rule.options.soft {
        return;
    }
    if let Some(capacity) = quotas(rule).map(|(_, quota)| quota.capacity()).max() {
        for (route, cost) in costs(rule).filter(|(_, cost)| *cost > capacity) {
            let route = route.map_or(String::new(), |route| format!(" for {route:?}"));
            warn(format!(
                "a cost of {cost}{route} never fits a quota that holds {capacity}; lower the cost, or raise the quota or its burst"
            ));
        }
    }
    if let Some(percent @ 101..) = rule.options.notify_at.iter().max() {
        warn(format!(
            "requests never reach {percent}% in `notify_at`, since the rule stops counting at its quota; make it soft, or use at most 100"
        ));
    }
}

/// A tolerance that leaves each of at least so many processes no credit.
fn tolerance(rule: &RuleSettings, processes: u32, warn: Warn<'_>) {
    let Some(percent) = rule.options.nonzero_tolerance() else {
        return;
    };
    let least_cost = costs(rule).map(|(_, cost)| cost.max(1)).min();
    for (tier, quota) in quotas(rule) {
        let credit = rule.options.excess(quota) / u64::from(processes);
        if Some(credit) < least_cost {
            let tier = tier.map_or(String::new(), |name| format!(" in the tier {name:?}"));
            let each = match processes {
                1 => "a process".into(),
                _ => format!("each of {processes} processes"),
            };
            warn(format!(
                "a tolerance of {percent}% of {}{tier} gives {each} a credit of {credit}, which no request fits, so all wait for Redis; raise the tolerance, or the quota or its burst",
                quota.capacity()
            ));
        }
    }
}

/// The rule's own and each tier's. A quota of 0 is meant to refuse everything, so it is left out.
fn quotas(rule: &RuleSettings) -> impl Iterator<Item = (Option<&String>, &Quota)> {
    let tiers = (rule.tiers.iter()).filter_map(|(name, quota)| Some((Some(name), quota.as_ref()?)));
    let all = [(None, &rule.quota)].into_iter().chain(tiers);
    all.filter(|(_, quota)| quota.capacity() > 0)
}

/// The rule's own and each route's.
fn costs(rule: &RuleSettings) -> impl Iterator<Item = (Option<&String>, u64)> {
    let by_route = (rule.route_costs.iter()).map(|(route, cost)| (Some(route), *cost));
    [(None, rule.cost)].into_iter().chain(by_route)
}
