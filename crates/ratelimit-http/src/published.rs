//! A policy as its process publishes it, and as the command reads it back.
//!
//! Closures cannot be published, and the values of most conditions may be secrets. A rule that has
//! either is read back with a closure: it names uids and counters truly, but cannot tell which
//! requests count.

use std::sync::Arc;

use ratelimit_redis::{
    Limiter, Quota, RuleStatus,
    internal::{LimitOptions, Publication},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    HeaderStyle, IfMissing, Policy, Rule, Uid,
    condition::Condition,
    rule::{Cost, RequestFn},
    uid::Source,
};

// These mirror `Policy` and `Rule`, so that a new setting does not compile until it is published, and
// the format stays out of the public API.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Policy")]
struct PolicyDocument {
    #[serde(serialize_with = "write_rules", skip_deserializing)]
    rules: Vec<Rule>,
    #[serde(skip)]
    headers: Option<HeaderStyle>,
    trusted_proxies: Vec<String>,
    trusted_hops: Option<u8>,
    client_ip_header: Option<String>,
    block: Vec<String>,
    exempt: Vec<String>,
    except: Vec<String>,
    #[cfg(feature = "policy-file")]
    #[serde(skip)]
    origin: Option<crate::origin::Origin>,
}

/// A limit of the direct API has only the first five.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Rule", default = "blank_rule")]
struct RuleDocument {
    name: String,
    quota: Quota,
    #[serde(with = "uid_text")]
    uid: Uid,
    tiers: Vec<(String, Option<Quota>)>,
    options: LimitOptions,
    routes: Option<Vec<String>>,
    except: Vec<String>,
    exempt: Vec<String>,
    conditions: Vec<Condition>,
    #[serde(
        serialize_with = "write_predicates",
        deserialize_with = "read_predicates"
    )]
    predicates: Vec<RequestFn<bool>>,
    #[serde(serialize_with = "write_cost", deserialize_with = "read_cost")]
    cost: Cost,
    route_costs: Vec<(String, u64)>,
    #[serde(with = "IfMissingDocument")]
    if_missing: IfMissing,
    count_status: Option<Vec<u16>>,
    refund_status: Option<Vec<u16>>,
    has_headers: bool,
    ipv4_prefix: Option<u8>,
    ipv6_prefix: Option<u8>,
    ignore_case: bool,
    by_name: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "IfMissing")]
enum IfMissingDocument {
    Refuse,
    Skip,
}

pub(crate) fn publish(policy: &Policy, limiter: &Limiter) -> Publication {
    #[derive(Serialize)]
    struct Published<'a>(#[serde(with = "PolicyDocument")] &'a Policy);
    Publication::new(limiter, &Published(policy))
}

/// A policy of these rules, with the shared settings of the first. It leaves out a rule that this
/// version cannot read.
pub fn published_policy(rules: &[&RuleStatus]) -> Policy {
    let documents = || rules.iter().map(|rule| Publication::read(rule));
    let shared = documents()
        .next()
        .and_then(|[_, shared]| PolicyDocument::deserialize(shared).ok());
    let rules = documents().flat_map(|[rule, _]| RuleDocument::deserialize(rule));
    let is_sound = |rule: &Rule| rule.ipv4_prefix <= Some(32) && rule.ipv6_prefix <= Some(128);
    Policy {
        rules: rules.filter(is_sound).collect(),
        ..shared.unwrap_or_else(|| Policy::new([]))
    }
}

/// Whether the gate that has this rule can tell a client's address. A limit of the direct API has no gate.
pub fn sees_addresses(rule: &RuleStatus) -> Option<bool> {
    let [_, shared] = Publication::read(rule);
    Some(PolicyDocument::deserialize(shared).ok()?.states_proxies())
}

fn blank_rule() -> Rule {
    Rule::new("", Quota::per_day(0))
}

fn write_rules<S: Serializer>(rules: &[Rule], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Published(#[serde(with = "RuleDocument")] Rule);
    serializer.collect_seq(rules.iter().cloned().map(without_secrets).map(Published))
}

fn without_secrets(mut rule: Rule) -> Rule {
    for (index, condition) in rule.conditions.iter_mut().enumerate() {
        // What stands in for the values must be valid for their source.
        let (is_open, stand_in) = match condition.source.single_source() {
            Some(Source::Ip) => (true, format!("100::{index:x}")),
            Some(Source::Route) => (true, format!("/withheld-{index}")),
            source => (
                matches!(source, Some(Source::Host)),
                format!("withheld-{index}"),
            ),
        };
        if let Some(values) = condition
            .values
            .as_mut()
            .filter(|_| condition.is_secret || !is_open)
        {
            *values = vec![stand_in];
            rule.predicates.push(Arc::new(|_| true));
        }
    }
    rule
}

fn write_predicates<S: Serializer>(
    all: &[RequestFn<bool>],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(!all.is_empty())
}

fn read_predicates<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<RequestFn<bool>>, D::Error> {
    let stand_in: RequestFn<bool> = Arc::new(|_| true);
    Ok(Vec::from_iter(
        bool::deserialize(deserializer)?.then_some(stand_in),
    ))
}

fn write_cost<S: Serializer>(cost: &Cost, serializer: S) -> Result<S::Ok, S::Error> {
    match cost {
        Cost::Fixed(cost) => serializer.serialize_some(cost),
        Cost::Computed(_) => serializer.serialize_none(),
    }
}

fn read_cost<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Cost, D::Error> {
    Ok(Option::deserialize(deserializer)?.map_or(Cost::Computed(Arc::new(|_| 1)), Cost::Fixed))
}

/// Like a file's spelling, but a closure is `custom`, and finds nothing once it is read back.
pub(crate) mod uid_text {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(uid: &Uid, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(uid)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Uid, D::Error> {
        let source = |text: &str| match text {
            "custom" => Ok(Source::Custom(Arc::new(|_| None))),
            _ => Source::parse(text).map_err(Error::custom),
        };
        let text = String::deserialize(deserializer)?;
        let alternatives = text
            .split(" or ")
            .map(|together| together.split('+').map(source).collect());
        Ok(Uid {
            alternatives: alternatives.collect::<Result<_, _>>()?,
        })
    }
}
