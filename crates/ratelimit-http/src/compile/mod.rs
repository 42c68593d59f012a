//! Checks a policy and makes it ready for requests.

mod conditions;
mod conflicts;
mod costs;
mod error;
mod index;
mod limits;
mod rule;
mod warnings;

use foldhash::HashMap;

use crate::{
    Caller, HeaderStyle,
    caller_warnings::CallerWarnings,
    client_ip::{Proxies, Ranges, Trust, parse_range},
    route::{Route, RouteMap},
    settings::PolicySettings,
    uid::check_header_name,
};
pub(crate) use error::PolicyError;
use index::RuleIndex;
pub(crate) use index::RuleRoute;
pub(crate) use rule::CompiledRule;
pub(crate) use warnings::warnings;
pub use warnings::{Warning, check_policy};

pub(crate) struct CompiledPolicy {
    pub(crate) rules: Vec<CompiledRule>,
    pub(crate) index: RuleIndex,
    pub(crate) except: RouteMap<()>,
    pub(crate) block: Ranges,
    pub(crate) exempt: Ranges,
    pub(crate) proxies: Proxies,
    pub(crate) caller_warnings: CallerWarnings,
    pub(crate) style: HeaderStyle,
    pub(crate) has_tiers: bool,
    pub(crate) reveals_callers: bool,
    positions: HashMap<String, usize>,
}

impl CompiledPolicy {
    pub(crate) fn new(policy: &PolicySettings) -> Result<Self, PolicyError> {
        let mut compiled = Self {
            rules: Vec::new(),
            index: RuleIndex::default(),
            proxies: proxies(policy)?,
            except: exceptions(&policy.except)?,
            block: ranges("block", &policy.block)?,
            exempt: ranges("exempt", &policy.exempt)?,
            caller_warnings: CallerWarnings::default(),
            style: policy.headers.unwrap_or_default(),
            has_tiers: policy.rules.iter().any(|rule| !rule.tiers.is_empty()),
            reveals_callers: policy.rules.iter().any(|rule| rule.reveals_callers()),
            positions: HashMap::default(),
        };
        let mut folded_names = HashMap::default();
        for (position, rule) in policy.rules.iter().enumerate() {
            let in_rule = |error: PolicyError| error.in_rule(position, &rule.name);
            // Clients may compare the names in headers without regard to case.
            if let Some(earlier) = folded_names.insert(rule.name.to_ascii_lowercase(), &rule.name) {
                let message = format!("duplicate name: an earlier rule is {earlier:?}; rename one");
                return Err(in_rule(PolicyError::new("name", message)));
            }
            let texts = rule.routes.iter().flatten();
            let routes = texts.map(|text| route("routes", text).map_err(in_rule));
            let routes = routes.collect::<Result<Vec<_>, _>>()?;
            let own = CompiledRule::new(rule, &routes, compiled.style).map_err(in_rule)?;
            if !own.is_app {
                compiled.index.insert(position, &own.conditions, routes);
            }
            compiled.rules.push(own);
            compiled.positions.insert(rule.name.clone(), position);
        }
        Ok(compiled)
    }

    pub(crate) fn rule(&self, name: &str) -> Option<&CompiledRule> {
        Some(&self.rules[self.position(name)?])
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Warns of a caller's own quotas for rules that the policy lacks.
    pub(crate) fn check_own_quotas(&self, caller: &Caller) {
        for name in caller.own_quota_rules() {
            if self.rule(name).is_none() {
                self.caller_warnings.unknown_rule(name);
            }
        }
    }
}

fn proxies(policy: &PolicySettings) -> Result<Proxies, PolicyError> {
    let header = policy.forwarding_header();
    check_header_name(&header).map_err(|error| PolicyError::new("client_ip_header", error))?;
    let trusted = ranges("trusted_proxies", &policy.trusted_proxies)?;
    if let Some(range) = trusted.whole_families().next() {
        let message = format!(
            "it covers {range}, so a client could choose its own address; list your proxies' ranges, or set `trusted_hops` instead"
        );
        return Err(PolicyError::new("trusted_proxies", message));
    }
    let trust = match (policy.trusted_hops, trusted.is_empty()) {
        (None, true) => Trust::Unknown,
        (Some(0), true) if policy.client_ip_header.is_some() => {
            let message = format!(
                "{header:?} would never be read, since `trusted_hops` is 0; raise that, or set `trusted_proxies`"
            );
            return Err(PolicyError::new("client_ip_header", message));
        }
        (None | Some(0), _) => Trust::Ranges(trusted),
        (Some(hops), true) => Trust::Hops(hops.into()),
        (Some(_), false) => {
            let message = "`trusted_proxies` is set too; keep that if you know your proxies' addresses, and otherwise keep `trusted_hops`";
            return Err(PolicyError::new("trusted_hops", message));
        }
    };
    Ok(Proxies::new(trust, header))
}

fn route(key: &'static str, text: &str) -> Result<Route, PolicyError> {
    Route::parse(text)
        .map_err(|fault| PolicyError::new(key, format!("the route {text:?} {fault}")).at(text))
}

fn exceptions(texts: &[String]) -> Result<RouteMap<()>, PolicyError> {
    let mut routes = RouteMap::default();
    for text in texts {
        routes.insert(route("except", text)?, ());
    }
    Ok(routes)
}

fn ranges(key: &'static str, texts: &[String]) -> Result<Ranges, PolicyError> {
    texts
        .iter()
        .map(|text| parse_range(text).map_err(|error| PolicyError::new(key, error).at(text)))
        .collect::<Result<_, _>>()
        .map(Ranges::new)
}
