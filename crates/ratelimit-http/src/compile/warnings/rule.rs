//! A rule's uid, conditions, tiers and costs, where they have no effect.

use crate::{
    Rule,
    caller::ANONYMOUS,
    compile::{
        CompiledRule,
        conditions::{Accepted, CompiledCondition},
        text::flaw,
    },
    condition::Effect,
    rule::Cost,
    uid::Source,
};

pub(super) fn check(rule: &Rule, compiled: &CompiledRule) -> Vec<String> {
    let mut messages = Vec::new();
    check_uid(rule, &mut messages);
    check_condition_values(rule, &mut messages);
    check_tiers(rule, &mut messages);
    check_costs(rule, &mut messages);
    check_thresholds(rule, &mut messages);
    if compiled.exempt.whole_families().count() == 2 {
        messages.push(
            "`exempt` covers every address, so the rule never applies; list narrower ranges".into(),
        );
    }
    for condition in &compiled.conditions {
        if excludes_every_request(condition, rule, compiled) {
            let source = condition.source.to_string();
            messages.push(format!(
                "the condition on {source:?} leaves out every request that the rule could count, so it never applies; remove the condition, or change the `uid` or `when`"
            ));
        }
    }
    messages
}

fn check_uid(rule: &Rule, messages: &mut Vec<String>) {
    let (uid, name) = (&rule.uid, rule.uid.to_string());
    messages.extend(flaw(&name).map(|flaw| format!("the uid {name:?} {flaw}")));
    if rule.ipv4_prefix.is_some() && !uid.sources().any(|source| matches!(source, Source::Ip)) {
        messages.push(format!(
            "`ipv4_prefix` has no effect, since the uid {name:?} has no ip; remove it"
        ));
    }
    if rule.ignore_case && uid.sources().all(Source::is_always_present) {
        messages.push(format!(
            "`ignore_case` has no effect on the uid {name:?}, and none on routes or conditions; remove it"
        ));
    }
    let is_hidden = |(index, later): (usize, &Vec<Source>)| {
        let mut earlier = uid.alternatives[..index].iter();
        earlier.any(|sources| sources.iter().all(|source| has_source(later, source)))
    };
    if uid.alternatives.iter().enumerate().any(is_hidden) {
        messages.push(format!(
            "the uid {name:?} never reaches a fallback that needs all that an earlier one does; put the longer one first"
        ));
    }
}

/// The values may be secrets, so they are not repeated.
fn check_condition_values(rule: &Rule, messages: &mut Vec<String>) {
    let value_flaw = |value: &String| {
        // `*` and `text/*` are ordinary values of some headers.
        let has_wildcard = (value.starts_with('*') || value.ends_with('*'))
            && value != "*"
            && !value.ends_with("/*");
        let wildcard = "is compared whole, with no wildcards; list each value";
        flaw(value).or_else(|| has_wildcard.then(|| wildcard.into()))
    };
    for condition in &rule.conditions {
        let source = condition.source.to_string();
        if let Some(flaw) = flaw(&source) {
            messages.push(format!("the condition on {source:?} {flaw}"));
        }
        // A generated secret may look like anything.
        if !condition.is_secret
            && let Some(flaw) = condition.values.iter().flatten().find_map(value_flaw)
        {
            messages.push(format!("a value of the condition on {source:?} {flaw}"));
        }
    }
}

fn excludes_every_request(
    unless: &CompiledCondition,
    rule: &Rule,
    compiled: &CompiledRule,
) -> bool {
    if unless.effect != Effect::Unless {
        return false;
    }
    let is_required = unless.source.is_always_present() || uid_needs(rule, &unless.source);
    let accepts_all = match &unless.accepted {
        Accepted::Any => true,
        Accepted::Ranges(ranges) => ranges.whole_families().count() == 2,
        Accepted::Values(_) => false,
    };
    let contradicts = |when: &CompiledCondition| {
        when.effect == Effect::When
            && when.source.is_same_as(&unless.source)
            && unless.accepted.includes(&when.accepted)
    };
    (is_required && accepts_all) || compiled.conditions.iter().any(contradicts)
}

fn check_tiers(rule: &Rule, messages: &mut Vec<String>) {
    for (name, quota) in &rule.tiers {
        let flaw = if name.trim().eq_ignore_ascii_case(ANONYMOUS) {
            let is_unreachable = quota.is_some() && uid_needs(rule, &Source::Caller);
            is_unreachable.then(|| "is for requests with no caller, and those have no uid here; add a fallback, as in uid = [\"caller\", \"ip\"]".into())
        } else if name.contains(['*', ',']) {
            Some("is compared whole; list each tier by its own name, and any other gets the rule's quota".into())
        } else {
            flaw(name)
        };
        messages.extend(flaw.map(|flaw| format!("the tier {name:?} {flaw}")));
    }
}

/// A quota of 0 is meant to refuse everything, so it gets no warning.
fn check_costs(rule: &Rule, messages: &mut Vec<String>) {
    let tiers = rule.tiers.iter().filter_map(|(_, quota)| quota.as_ref());
    let capacity = tiers.fold(rule.quota.capacity(), |most, tier| {
        most.max(tier.capacity())
    });
    let fixed = match rule.cost {
        Cost::Fixed(cost) => Some((None, cost)),
        Cost::Computed(_) => None,
    };
    let by_route = rule
        .route_costs
        .iter()
        .map(|(route, cost)| (Some(route), *cost));
    for (route, cost) in fixed.into_iter().chain(by_route) {
        if capacity > 0 && cost > capacity && !rule.options.soft {
            let route = route
                .map(|route| format!(" for {route:?}"))
                .unwrap_or_default();
            messages.push(format!(
                "a cost of {cost}{route} never fits a quota that holds {capacity}; lower the cost, or raise the quota or its burst"
            ));
        }
    }
}

fn check_thresholds(rule: &Rule, messages: &mut Vec<String>) {
    let highest = rule.options.notify_at.iter().max();
    if let Some(percent) = highest.filter(|percent| **percent > 100 && !rule.options.soft) {
        messages.push(format!(
            "requests never reach {percent}% in `notify_at`, since the rule stops counting at its quota; make it soft, or use at most 100"
        ));
    }
}

/// Whether a request without this source has no uid.
fn uid_needs(rule: &Rule, source: &Source) -> bool {
    let mut alternatives = rule.uid.alternatives.iter();
    alternatives.all(|sources| has_source(sources, source))
}

fn has_source(sources: &[Source], wanted: &Source) -> bool {
    sources.iter().any(|source| source.is_same_as(wanted))
}
