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
use ratelimit_redis::internal::Publication;

use crate::{
    Caller, Policy, Rule,
    client_ip::{Proxies, Ranges, Trust, parse_range},
    diagnostics::{CallerWarnings, NestingWarnings},
    route::{Route, RouteMap},
    uid::header_name,
};
pub(crate) use error::PolicyError;
pub(crate) use index::RuleRoute;
use index::{RuleIndex, RuleIndexBuilder};
pub(crate) use rule::CompiledRule;
pub use warnings::Warning;
pub(crate) use warnings::warnings;

pub(crate) struct CompiledPolicy {
    pub(crate) rules: Vec<CompiledRule>,
    pub(crate) index: RuleIndex,
    pub(crate) except: RouteMap<()>,
    pub(crate) block: Ranges,
    pub(crate) exempt: Ranges,
    pub(crate) proxies: Proxies,
    pub(crate) caller_warnings: CallerWarnings,
    pub(crate) nesting_warnings: NestingWarnings,
    /// Keeps the rules in `status` while the policy is in force.
    pub(crate) publication: Publication,
    by_name: HashMap<String, usize>,
}

impl CompiledPolicy {
    pub(crate) fn new(policy: &Policy) -> Result<Self, PolicyError> {
        let proxies = proxies(policy)?;
        let except = exceptions(&policy.except)?;
        let block = ranges("block", &policy.block)?;
        let exempt = ranges("exempt", &policy.exempt)?;

        let mut rules = Vec::with_capacity(policy.rules.len());
        let mut index = RuleIndexBuilder::new();
        let mut folded_names = HashMap::default();
        for (position, rule) in policy.rules.iter().enumerate() {
            let in_rule = |error: PolicyError| error.in_rule(position, &rule.name);
            // Clients may compare the names in headers without regard to case.
            if let Some(earlier) = folded_names.insert(rule.name.to_ascii_lowercase(), &rule.name) {
                let message = format!("duplicate name: an earlier rule is {earlier:?}; rename one");
                return Err(in_rule(PolicyError::new("name", message)));
            }
            let (compiled, routes) = compile_rule(rule, policy).map_err(in_rule)?;
            if !rule.uid.is_app() {
                index.insert(position, &compiled.conditions, routes);
            }
            rules.push(compiled);
        }
        let names = policy.rules.iter().map(|rule| rule.name.clone());
        Ok(Self {
            rules,
            index: index.build(),
            except,
            block,
            exempt,
            proxies,
            caller_warnings: CallerWarnings::default(),
            nesting_warnings: NestingWarnings::new(policy),
            publication: Publication::default(),
            by_name: names.zip(0..).collect(),
        })
    }

    pub(crate) fn rule(&self, name: &str) -> Option<&CompiledRule> {
        self.by_name.get(name).map(|&index| &self.rules[index])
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

fn compile_rule(rule: &Rule, policy: &Policy) -> Result<(CompiledRule, Vec<Route>), PolicyError> {
    let routes = routes("routes", rule.routes.as_deref().unwrap_or_default())?;
    conflicts::check(rule, &routes)?;
    Ok((CompiledRule::new(rule, &routes, policy.headers)?, routes))
}

fn proxies(policy: &Policy) -> Result<Proxies, PolicyError> {
    let header = header_name(policy.forwarding_header())
        .map_err(|error| PolicyError::new("client_ip_header", error))?;
    let trust = match policy.trusted_hops {
        0 => Trust::Ranges(ranges("trusted_proxies", &policy.trusted_proxies)?),
        hops if policy.trusted_proxies.is_empty() => Trust::Hops(hops.into()),
        _ => {
            let message = "`trusted_proxies` is set too; keep that if you know your proxies' addresses, and otherwise keep `trusted_hops`";
            return Err(PolicyError::new("trusted_hops", message));
        }
    };
    Ok(Proxies::new(trust, header))
}

fn routes(key: &'static str, texts: &[String]) -> Result<Vec<Route>, PolicyError> {
    texts
        .iter()
        .map(|text| Route::parse(text).map_err(|error| PolicyError::new(key, error).at(text)))
        .collect()
}

fn exceptions(texts: &[String]) -> Result<RouteMap<()>, PolicyError> {
    let routes = routes("except", texts)?;
    Ok(RouteMap::new(routes.into_iter().map(|route| (route, ()))))
}

fn ranges(key: &'static str, texts: &[String]) -> Result<Ranges, PolicyError> {
    texts
        .iter()
        .map(|text| parse_range(text).map_err(|error| PolicyError::new(key, error).at(text)))
        .collect::<Result<_, _>>()
        .map(Ranges::new)
}
