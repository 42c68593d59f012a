//! Checks a policy and makes it ready for requests.

mod conditions;
mod conflicts;
mod costs;
mod error;
mod index;
mod limits;
mod rule;
mod text;
mod warnings;

use foldhash::HashMap;
use ratelimit_redis::internal::Publication;

use crate::{
    Caller, HeaderStyle, Policy, Rule,
    caller_warnings::CallerWarnings,
    client_ip::{Proxies, Ranges, Trust, parse_range},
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
    pub(crate) style: HeaderStyle,
    pub(crate) has_tiers: bool,

    /// Keeps the rules in `status` while the policy is in force.
    pub(crate) publication: Publication,
    positions: HashMap<String, usize>,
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
            style: policy.headers.unwrap_or_default(),
            has_tiers: policy.rules.iter().any(|rule| !rule.tiers.is_empty()),
            publication: Publication::default(),
            positions: names.zip(0..).collect(),
        })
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

fn compile_rule(rule: &Rule, policy: &Policy) -> Result<(CompiledRule, Vec<Route>), PolicyError> {
    let routes = routes("routes", rule.routes.as_deref().unwrap_or_default())?;
    conflicts::check(rule, &routes)?;
    let style = policy.headers.unwrap_or_default();
    if style == HeaderStyle::OpenAi && rule.has_headers {
        let in_header = |error| format!("OpenAI's style puts the name in a header's, and {error}");
        header_name(&rule.name).map_err(|error| PolicyError::new("name", in_header(error)))?;
    }
    Ok((CompiledRule::new(rule, &routes, style)?, routes))
}

fn proxies(policy: &Policy) -> Result<Proxies, PolicyError> {
    let header = header_name(policy.forwarding_header())
        .map_err(|error| PolicyError::new("client_ip_header", error))?;
    if policy.client_ip_header.is_some()
        && policy.trusted_hops == Some(0)
        && policy.trusted_proxies.is_empty()
    {
        let message = format!(
            "{header:?} would never be read, since `trusted_hops` is 0; raise that, or set `trusted_proxies`"
        );
        return Err(PolicyError::new("client_ip_header", message));
    }
    let trust = match policy.trusted_hops.unwrap_or(0) {
        _ if !policy.states_proxies() => Trust::Unknown,
        0 => Trust::Ranges(ranges("trusted_proxies", &policy.trusted_proxies)?),
        hops if policy.trusted_proxies.is_empty() => Trust::Hops(hops.into()),
        _ => {
            let message = "`trusted_proxies` is set too; keep that if you know your proxies' addresses, and otherwise keep `trusted_hops`";
            return Err(PolicyError::new("trusted_hops", message));
        }
    };
    if let Trust::Ranges(trusted) = &trust
        && let Some(range) = trusted.whole_families().next()
    {
        let message = format!(
            "it covers {range}, so a client could choose its own address; list your proxies' ranges, or set `trusted_hops` instead"
        );
        return Err(PolicyError::new("trusted_proxies", message));
    }
    Ok(Proxies::new(trust, header))
}

fn routes(key: &'static str, texts: &[String]) -> Result<Vec<Route>, PolicyError> {
    texts.iter().map(|text| route(key, text)).collect()
}

fn route(key: &'static str, text: &str) -> Result<Route, PolicyError> {
    let route = Route::parse(text).map_err(|error| PolicyError::new(key, error).at(text))?;
    text::route_flaw(text).map_or(Ok(route), |flaw| Err(PolicyError::new(key, flaw).at(text)))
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
