//! A policy as its process publishes it, and as the command reads it back.

use std::sync::Arc;

use ratelimit_redis::{Limiter, RuleStatus, internal::Publication};
use serde::{Deserialize, Deserializer, Serializer, de::Error};

use crate::{
    Uid,
    settings::{PolicySettings, RuleSettings},
    uid::Source,
};

pub(crate) fn publish(mut policy: PolicySettings, limiter: &Limiter) -> Publication {
    policy.rules.iter_mut().for_each(withhold);
    Publication::new(limiter, &policy)
}

/// Closures cannot be published, and the values of most conditions may be secrets.
fn withhold(rule: &mut RuleSettings) {
    rule.is_partial |= !rule.predicates.is_empty() || rule.cost_with.is_some();
    for condition in rule.when.iter_mut().chain(&mut rule.unless) {
        let source = condition.source.single_source();
        let is_open = matches!(source, Some(Source::Ip | Source::Route | Source::Host));
        if (condition.is_secret || !is_open) && condition.values.take().is_some() {
            (condition.is_secret, rule.is_partial) = (true, true);
        }
    }
}

/// A policy of these rules, with the shared settings of the first. It leaves out a rule that this
/// version cannot read.
pub fn published_policy(rules: &[&RuleStatus]) -> PolicySettings {
    let is_sound =
        |rule: &RuleSettings| rule.ipv4_prefix <= Some(32) && rule.ipv6_prefix <= Some(128);
    let documents = rules.iter().map(|rule| Publication::read(rule));
    let read = documents.flat_map(|[rule, _]| RuleSettings::deserialize(rule));
    let shared = rules.first().and_then(|rule| shared_settings(rule));
    PolicySettings {
        rules: read.filter(is_sound).collect(),
        ..shared.unwrap_or_default()
    }
}

/// The policy that has this rule, without its rules. A limit of the direct API has none.
pub fn shared_settings(rule: &RuleStatus) -> Option<PolicySettings> {
    let [_, shared] = Publication::read(rule);
    PolicySettings::deserialize(shared).ok()
}

/// Like a file's spelling, but a closure is `custom`, and finds nothing once it is read back.
pub(crate) mod uid_text {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(uid: &Uid, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(uid)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Uid, D::Error> {
        Uid::parse_with(&String::deserialize(deserializer)?, |text| match text {
            "custom" => Ok(Source::Custom(Arc::new(|_| None))),
            _ => Source::parse(text).map_err(Error::custom),
        })
    }
}
