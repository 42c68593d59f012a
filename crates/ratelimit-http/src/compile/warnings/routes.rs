//! Routes that no request is likely to meet.

use crate::{
    Rule,
    route::{Route, RouteMap},
};

/// `exceptions` are the policy's and the rule's own.
pub(super) fn check(rule: &Rule, exceptions: [&RouteMap<()>; 2]) -> Vec<String> {
    let mut messages = Vec::new();
    if rule.uid.is_app() {
        return messages;
    }
    let is_excepted = |route: &Route| exceptions.iter().any(|except| except.includes(route));
    let any_request = ["/{*rest}".to_owned()];
    let mut routes = Vec::new();
    for text in rule.routes.as_deref().unwrap_or(&any_request) {
        let Ok(route) = Route::parse(text) else {
            continue;
        };
        if is_excepted(&route) {
            messages.push(format!(
                "`except` leaves out all of {text:?}, so the rule never applies there; narrow or remove the exception"
            ));
        }
        routes.push(route);
    }
    for (text, _) in &rule.route_costs {
        let is_unreachable = |costed: Route| {
            is_excepted(&costed) || !routes.iter().any(|route| route.overlaps(&costed))
        };
        if Route::parse(text).is_ok_and(is_unreachable) {
            messages.push(format!(
                "the cost for {text:?} never applies, since the rule does not cover that route; correct the route, `routes` or `except`"
            ));
        }
    }
    messages
}
