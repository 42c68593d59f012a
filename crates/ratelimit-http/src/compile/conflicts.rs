//! Settings of a rule that make no sense together.

use ratelimit_redis::Algorithm;

use super::PolicyError;
use crate::{IfMissing, route::Route, settings::RuleSettings, uid::Source};

pub(super) fn check(rule: &RuleSettings, routes: &[Route]) -> Result<(), PolicyError> {
    if rule.uid.has(&Source::App) {
        return app_rule(rule);
    }
    if rule.routes.is_some() && routes.is_empty() {
        let message = "`routes` is empty; list a route, or leave it out to cover every request";
        return Err(PolicyError::new("routes", message));
    }
    uid(rule, routes)?;
    statuses(rule)
}

fn app_rule(rule: &RuleSettings) -> Result<(), PolicyError> {
    if rule.uid.sources().count() > 1 {
        let message = format!("the uid \"{}\" mixes in app; use app alone", rule.uid);
        return Err(PolicyError::new("uid", message));
    }
    let needs_request = [
        ("routes", rule.routes.is_some()),
        ("except", !rule.except.is_empty()),
        ("exempt", !rule.exempt.is_empty()),
        ("when", !rule.when.is_empty() || !rule.predicates.is_empty()),
        ("unless", !rule.unless.is_empty()),
        ("cost", !rule.route_costs.is_empty()),
        ("cost", rule.cost_with.is_some()),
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

fn uid(rule: &RuleSettings, routes: &[Route]) -> Result<(), PolicyError> {
    let uid = &rule.uid;
    for source in uid.sources() {
        let fault = source.validate().err().map(|error| error.to_string());
        if let Some(message) = fault.or_else(|| missing_parameter(rule, routes, source)) {
            return Err(PolicyError::new("uid", message));
        }
    }
    let first_of = |is_kind: fn(&Source) -> bool| {
        let mut alternatives = uid.alternatives.iter();
        alternatives.position(|sources| sources.iter().all(is_kind))
    };
    let always_present = first_of(Source::is_always_present);
    let (key, message) = if always_present.is_some_and(|at| at + 1 < uid.alternatives.len()) {
        let remedy = "put ip, global or route last, as they are always present";
        (
            "uid",
            format!("the uid \"{uid}\" never reaches its last source; {remedy}"),
        )
    } else if rule.options.ban.is_some() && first_of(Source::is_shared).is_some() {
        let remedy = "remove the ban, or use a uid that tells clients apart";
        (
            "ban",
            format!("a ban on the uid \"{uid}\" would shut out every client; {remedy}"),
        )
    } else if let Some(bits @ (0 | 33..)) = rule.ipv4_prefix {
        let message = format!("an ipv4_prefix of {bits} is out of range; use 1 to 32");
        ("ipv4_prefix", message)
    } else if let Some(bits @ (0 | 129..)) = rule.ipv6_prefix {
        let message = format!("an ipv6_prefix of {bits} is out of range; use 1 to 128");
        ("ipv6_prefix", message)
    } else if rule.ipv6_prefix.is_some() && !uid.has(&Source::Ip) {
        let message = format!("the uid \"{uid}\" has no ip; remove `ipv6_prefix`");
        ("ipv6_prefix", message)
    } else {
        return Ok(());
    };
    Err(PolicyError::new(key, message))
}

/// What is wrong, if the source is a path parameter that the routes do not supply.
fn missing_parameter(rule: &RuleSettings, routes: &[Route], source: &Source) -> Option<String> {
    let Source::Path(name) = source else {
        return None;
    };
    let fault = if routes.is_empty() {
        "a route, but the rule has no routes; add one".into()
    } else if !routes.iter().any(|route| route.has_parameter(name)) {
        "a route, but none has it; add it".into()
    } else if rule.if_missing == IfMissing::Refuse && rule.uid.needs(source) {
        let lacking = routes.iter().position(|route| !route.has_parameter(name))?;
        let route = &rule.routes.as_ref()?[lacking];
        format!(
            "every route, but {route:?} has none; add it, add a fallback, set `if_missing` to skip"
        )
    } else {
        return None;
    };
    Some(format!(
        "the uid \"{source}\" needs {{{name}}} in {fault}, or use another uid"
    ))
}

fn statuses(rule: &RuleSettings) -> Result<(), PolicyError> {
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
    if let Some(status) = statuses.iter().find(|one| !(100..=599).contains(*one)) {
        let message = format!("{status} in `{key}` is not an HTTP status; use 100 to 599");
        return Err(PolicyError::new(key, message).at(status));
    }
    Ok(())
}
