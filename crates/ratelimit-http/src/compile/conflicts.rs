//! Settings of a rule that make no sense together.

use ratelimit_redis::Algorithm;

use super::PolicyError;
use crate::{IfMissing, Rule, condition::Effect, route::Route, rule::Cost, uid::Source};

pub(super) fn check(rule: &Rule, routes: &[Route]) -> Result<(), PolicyError> {
    if rule.uid.is_app() {
        return app_rule(rule);
    }
    if rule.routes.is_some() && routes.is_empty() {
        let message = "`routes` is empty; list a route, or leave it out to cover every request";
        return Err(PolicyError::new("routes", message));
    }
    uid(rule, routes)?;
    statuses(rule)
}

fn app_rule(rule: &Rule) -> Result<(), PolicyError> {
    if rule.uid.sources().count() > 1 {
        let message = format!("the uid \"{}\" mixes in app; use app alone", rule.uid);
        return Err(PolicyError::new("uid", message));
    }
    let has = |effect| rule.conditions.iter().any(|one| one.effect == effect);
    let needs_request = [
        ("routes", rule.routes.is_some()),
        ("except", !rule.except.is_empty()),
        ("exempt", !rule.exempt.is_empty()),
        ("when", has(Effect::When) || !rule.predicates.is_empty()),
        ("unless", has(Effect::Unless)),
        ("cost", !rule.route_costs.is_empty()),
        ("cost", matches!(rule.cost, Cost::Computed(_))),
        ("if_missing", rule.if_missing != IfMissing::Refuse),
        ("ipv4_prefix", rule.ipv4_prefix.is_some()),
        ("ipv6_prefix", rule.ipv6_prefix.is_some()),
    ];
    match needs_request.into_iter().find(|(_, is_set)| *is_set) {
        None => statuses(rule),
        Some((key, _)) => Err(PolicyError::new(
            key,
            format!(
                "this `{key}` needs a request, and a rule with the uid \"app\" sees none; remove it, or use another uid"
            ),
        )),
    }
}

fn uid(rule: &Rule, routes: &[Route]) -> Result<(), PolicyError> {
    let uid = &rule.uid;
    for source in uid.sources() {
        source
            .validate()
            .map_err(|error| PolicyError::new("uid", error))?;
        if let Source::Path(name) = source {
            path_parameter(rule, routes, name)?;
        }
    }
    let always_present = uid
        .alternatives
        .iter()
        .position(|sources| sources.iter().all(Source::is_always_present));
    if always_present.is_some_and(|index| index + 1 < uid.alternatives.len()) {
        let message = format!(
            "the uid \"{uid}\" never reaches its last source; put ip, global or route last, as they are always present"
        );
        return Err(PolicyError::new("uid", message));
    }
    let is_shared = uid
        .alternatives
        .iter()
        .any(|sources| sources.iter().all(Source::is_shared));
    if is_shared && rule.options.ban.is_some() {
        let message = format!(
            "a ban on the uid \"{uid}\" would shut out every client; remove the ban, or use a uid that tells clients apart"
        );
        return Err(PolicyError::new("ban", message));
    }
    if let Some(bits @ (0 | 33..)) = rule.ipv4_prefix {
        let message = format!("an ipv4_prefix of {bits} is out of range; use 1 to 32");
        return Err(PolicyError::new("ipv4_prefix", message));
    }
    let has_ip = uid.sources().any(|source| matches!(source, Source::Ip));
    let message = match rule.ipv6_prefix {
        Some(bits @ (0 | 129..)) => {
            format!("an ipv6_prefix of {bits} is out of range; use 1 to 128")
        }
        Some(_) if !has_ip => format!("the uid \"{uid}\" has no ip; remove `ipv6_prefix`"),
        _ => return Ok(()),
    };
    Err(PolicyError::new("ipv6_prefix", message))
}

fn path_parameter(rule: &Rule, routes: &[Route], name: &str) -> Result<(), PolicyError> {
    let is_it = |source: &Source| matches!(source, Source::Path(own) if own == name);
    let is_optional = rule.if_missing == IfMissing::Skip
        || rule
            .uid
            .alternatives
            .iter()
            .any(|sources| !sources.iter().any(is_it));
    let fault = match routes.iter().position(|route| !route.has_parameter(name)) {
        None if routes.is_empty() => "a route, but the rule has no routes; add one".into(),
        Some(_) if !routes.iter().any(|route| route.has_parameter(name)) => {
            "a route, but none has it; add it".into()
        }
        Some(index) if !is_optional => format!(
            "every route, but {:?} has none; add it, add a fallback, set `if_missing` to skip",
            rule.routes.as_deref().unwrap_or_default()[index]
        ),
        _ => return Ok(()),
    };
    let message =
        format!("the uid \"path:{name}\" needs {{{name}}} in {fault}, or use another uid");
    Err(PolicyError::new("uid", message))
}

fn statuses(rule: &Rule) -> Result<(), PolicyError> {
    let (key, statuses) = match (&rule.count_status, &rule.refund_status) {
        (None, None) => return Ok(()),
        (Some(statuses), None) => ("count_status", statuses),
        (None, Some(statuses)) => ("refund_status", statuses),
        (Some(_), Some(_)) => {
            let message =
                "`count_status` already refunds every other status; remove it or `refund_status`";
            return Err(PolicyError::new("refund_status", message));
        }
    };
    if rule.quota.algorithm() == Algorithm::Concurrency {
        let message = format!("a concurrency slot comes back whatever the status; remove `{key}`");
        return Err(PolicyError::new(key, message));
    }
    if statuses.is_empty() {
        let message = format!("`{key}` is empty; list a status, or leave it out");
        return Err(PolicyError::new(key, message));
    }
    match statuses
        .iter()
        .find(|status| !(100..=599).contains(*status))
    {
        None => Ok(()),
        Some(status) => {
            let message = format!("{status} in `{key}` is not an HTTP status; use 100 to 599");
            Err(PolicyError::new(key, message).at(status))
        }
    }
}
