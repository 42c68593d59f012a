//! What the `ratelimit` command needs to know of a policy.

use ratelimit_redis::{
    ConfigError, Quota,
    internal::{Internals, LimitOptions},
};

use crate::{
    IfMissing, Policy, Rule,
    compile::{self, CompiledPolicy, Warning},
    condition::Effect,
    rule::Cost,
    uid::{NamedUid, Source, UidReader, fold_case},
};

/// A rule's settings.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is a method of `Rule`")]
pub struct RuleSummary<'a> {
    pub rule: &'a Rule,
    pub name: &'a str,
    pub quota: &'a Quota,
    /// The alternatives in order, each with its sources as a file spells them.
    pub uid: Vec<Vec<String>>,
    pub if_missing: IfMissing,
    pub by_name: bool,
    pub ignore_case: bool,
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
    /// The sources of the `when` conditions, as a file spells them.
    pub when: Vec<String>,
    /// The sources of the `unless` conditions.
    pub unless: Vec<String>,
    pub routes: &'a [String],
    /// An unlimited tier has no quota.
    pub tiers: &'a [(String, Option<Quota>)],
    /// Whether the response's status decides if a request counts.
    pub reads_status: bool,
    /// Whether a closure decides if a request counts, or what it costs.
    pub has_closure: bool,
    pub options: &'a LimitOptions,
}

/// A policy's shared settings.
#[derive(Debug)]
pub struct PolicySummary<'a> {
    /// That of its file's `[store]`.
    pub prefix: Option<&'a str>,
    /// As it was given, in any case.
    pub client_ip_header: &'a str,
    /// The ranges as they were given.
    pub trusted_proxies: &'a [String],
    /// There is none unless it is at least 1.
    pub trusted_hops: Option<usize>,
    /// Whether the policy or a rule exempts or blocks any address.
    pub has_ranges: bool,
    /// Whether it can tell a client's address.
    pub sees_addresses: bool,
    /// The blocked ranges as they were given.
    pub block: &'a [String],
}

/// A policy's shared settings.
pub fn policy_summary(policy: &Policy) -> PolicySummary<'_> {
    PolicySummary {
        prefix: policy
            .origin
            .as_ref()
            .and_then(|origin| origin.store.prefix.as_deref()),
        client_ip_header: policy.forwarding_header(),
        trusted_proxies: &policy.trusted_proxies,
        trusted_hops: policy
            .trusted_hops
            .map(usize::from)
            .filter(|hops| *hops > 0),
        block: &policy.block,
        sees_addresses: policy.states_proxies(),
        has_ranges: !policy.exempt.is_empty()
            || !policy.block.is_empty()
            || policy.rules.iter().any(|rule| !rule.exempt.is_empty()),
    }
}

/// A policy's rules, in order.
pub fn summaries(policy: &Policy) -> impl Iterator<Item = RuleSummary<'_>> {
    policy.rules.iter().map(|rule| RuleSummary {
        rule,
        name: &rule.name,
        quota: &rule.quota,
        uid: rule
            .uid
            .alternatives
            .iter()
            .map(|sources| sources.iter().map(Source::to_string).collect())
            .collect(),
        if_missing: rule.if_missing,
        by_name: rule.is_by_name(),
        ignore_case: rule.ignore_case,
        ipv4_prefix: rule.uid_format().ipv4_prefix,
        ipv6_prefix: rule.uid_format().ipv6_prefix,
        when: condition_sources(rule, Effect::When),
        unless: condition_sources(rule, Effect::Unless),
        routes: rule.routes.as_deref().unwrap_or_default(),
        tiers: &rule.tiers,
        reads_status: rule.count_status.is_some() || rule.refund_status.is_some(),
        has_closure: !rule.predicates.is_empty() || matches!(rule.cost, Cost::Computed(_)),
        options: &rule.options,
    })
}

fn condition_sources(rule: &Rule, effect: Effect) -> Vec<String> {
    let conditions = rule.conditions.iter().filter(|one| one.effect == effect);
    conditions.map(|one| one.source.to_string()).collect()
}

/// What a gate would log on putting the policy in force, or why it would refuse to.
pub fn warnings(policy: &Policy) -> Result<Vec<Warning>, ConfigError> {
    // Published rules may come from several gates, each of which has passed this.
    if let Some(origin) = &policy.origin {
        policy.check_proxies()?;
        Internals(&origin.store.builder().memory()?)
            .settings()
            .check_instances()?;
    }
    Ok(compile::warnings(policy, &CompiledPolicy::new(policy)?))
}

/// A policy's shared settings, around other rules, for a gate that serves no client. It needs no word
/// on proxies, and leaves the limiter as it is.
pub fn with_rules(policy: &Policy, rules: Vec<Rule>) -> Policy {
    Policy {
        rules,
        trusted_hops: policy.trusted_hops.or(Some(0)),
        client_ip_header: policy
            .client_ip_header
            .clone()
            .filter(|_| policy.states_proxies()),
        origin: None,
        ..policy.clone()
    }
}

impl RuleSummary<'_> {
    /// Whether its uid is the same for every client.
    pub fn is_shared(&self) -> bool {
        let mut sources = self.rule.uid.alternatives.iter().flatten();
        sources.all(|source| matches!(source, Source::Global | Source::Route))
    }

    /// Whether a response with this status gets its charge back.
    pub fn refunds(&self, status: u16) -> bool {
        let has_it =
            |statuses: &Option<Vec<u16>>| statuses.as_ref().map(|list| list.contains(&status));
        has_it(&self.rule.refund_status) == Some(true)
            || has_it(&self.rule.count_status) == Some(false)
    }

    /// The rule with another quota of its own.
    pub fn with_quota(&self, quota: Quota) -> Rule {
        Rule {
            quota,
            ..self.rule.clone()
        }
    }

    /// A rule that charges the requests of this one's own quota to `quota`, and does nothing else.
    pub fn counting_only(&self, quota: Quota) -> Rule {
        Rule {
            tiers: self
                .tiers
                .iter()
                .map(|(name, _)| (name.clone(), None))
                .collect(),
            options: LimitOptions::default(),
            ..self.with_quota(quota)
        }
    }

    /// Whether the ids of callers may reach Redis as text for this rule.
    pub fn reveals_callers(&self) -> bool {
        let mut sources = self.rule.uid.sources();
        self.options.reveal_uids && sources.any(|source| matches!(source, Source::Caller))
    }

    /// Reads a uid as an operator names it. A global rule needs none.
    pub fn parse_uid(&self, text: Option<&str>) -> Result<NamedUid, String> {
        UidReader::new(&self.rule.uid, self.rule.uid_format()).parse(self.name, text)
    }
}

/// Whether a rule takes two names for one tier.
pub fn is_same_tier(one: &str, other: &str) -> bool {
    fold_case(one.as_bytes()) == fold_case(other.as_bytes())
}
