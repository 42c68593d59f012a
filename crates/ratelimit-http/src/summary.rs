//! What the `ratelimit` command needs to know of a policy.

use ratelimit_redis::{Quota, RuleStatus, internal::LimitOptions};

use crate::{
    IfMissing, Policy, Rule,
    published::published_http,
    settings::{Condition, RuleSettings},
    uid::NamedUid,
};

/// A rule's settings.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is a method of `Rule`")]
pub struct RuleSummary<'a> {
    pub rule: Rule,
    pub name: &'a str,
    pub quota: &'a Quota,
    /// The alternatives in order, each with its sources as a file spells them.
    pub uid: Vec<Vec<String>>,
    pub if_missing: IfMissing,
    pub by_name: bool,
    pub ignore_case: bool,
    pub ipv4_prefix: u8,
    /// The sources of the `when` conditions, as a file spells them.
    pub when: Vec<String>,
    /// The sources of the `unless` conditions.
    pub unless: Vec<String>,
    pub routes: &'a [String],
    /// An unlimited tier has no quota.
    pub tiers: &'a [(String, Option<Quota>)],
    /// Whether the response's status decides if a request counts.
    pub reads_status: bool,
    /// Whether it was published without a closure or a condition's values.
    pub has_closure: bool,
    pub options: &'a LimitOptions,
}

/// A policy's shared settings.
#[derive(Debug)]
pub struct PolicySummary<'a> {
    /// That of its file's `[store]`.
    pub prefix: Option<&'a str>,
    /// As it was given, in any case.
    pub client_ip_header: String,
    /// The ranges as they were given.
    pub trusted_proxies: Vec<String>,
    /// There is none unless it is at least 1.
    pub trusted_hops: Option<usize>,
    /// Whether the policy or a rule exempts or blocks any address.
    pub has_ranges: bool,
    /// Whether it can tell a client's address.
    pub sees_addresses: bool,
    /// The blocked ranges as they were given.
    pub block: Vec<String>,
}

/// A policy's shared settings.
pub fn policy_summary(policy: &Policy) -> PolicySummary<'_> {
    let http = policy.http();
    PolicySummary {
        prefix: policy.prefix(),
        client_ip_header: http.forwarding_header(),
        trusted_hops: http.trusted_hops.map(usize::from).filter(|hops| *hops > 0),
        sees_addresses: http.sees_addresses(),
        has_ranges: !http.exempt.is_empty()
            || !http.block.is_empty()
            || policy.rules().any(|rule| !rule.exempt.is_empty()),
        trusted_proxies: http.trusted_proxies,
        block: http.block,
    }
}

/// Whether the gate that has this rule can tell a client's address. A limit of the direct API has no gate.
pub fn sees_addresses(rule: &RuleStatus) -> Option<bool> {
    Some(published_http(rule)?.sees_addresses())
}

/// A policy's rules, in order.
pub fn summaries(policy: &Policy) -> impl Iterator<Item = RuleSummary<'_>> {
    policy.rules().map(|rule| RuleSummary {
        rule: Rule(rule.clone()),
        name: &rule.name,
        quota: &rule.quota,
        uid: rule.uid_sources(),
        if_missing: rule.if_missing,
        by_name: rule.is_by_name(),
        ignore_case: rule.ignore_case,
        ipv4_prefix: rule.ipv4_prefix.unwrap_or(32),
        when: sources(&rule.when),
        unless: sources(&rule.unless),
        routes: rule.routes.as_deref().unwrap_or_default(),
        tiers: &rule.tiers,
        reads_status: rule.count_status.is_some() || rule.refund_status.is_some(),
        has_closure: rule.is_partial,
        options: &rule.options,
    })
}

fn sources(conditions: &[Condition]) -> Vec<String> {
    Vec::from_iter(conditions.iter().map(|one| one.source.to_string()))
}

/// A policy's shared settings around other rules.
pub fn with_rules(policy: &Policy, rules: Vec<Rule>) -> Policy {
    policy.with_rules(rules.into_iter().map(|rule| rule.0))
}

impl RuleSummary<'_> {
    /// Whether its uid is the same for every client.
    pub fn is_shared(&self) -> bool {
        self.rule.0.is_shared()
    }

    /// Whether a response with this status gets its charge back.
    pub fn refunds(&self, status: u16) -> bool {
        self.rule.0.refunds(status)
    }

    /// The rule with another quota of its own.
    pub fn with_quota(&self, quota: Quota) -> Rule {
        Rule(RuleSettings {
            quota,
            ..self.rule.0.clone()
        })
    }

    /// A rule that charges the requests of this one's own quota to `quota`, and does nothing else.
    pub fn counting_only(&self, quota: Quota) -> Rule {
        let mut rule = self.with_quota(quota);
        rule.0.tiers.iter_mut().for_each(|(_, quota)| *quota = None);
        rule.0.options = LimitOptions::default();
        rule
    }

    /// Whether the ids of callers may reach Redis as text for this rule.
    pub fn reveals_callers(&self) -> bool {
        self.rule.0.reveals_callers()
    }

    /// Reads a uid as an operator names it. A global rule needs none.
    pub fn parse_uid(&self, text: Option<&str>) -> Result<NamedUid, String> {
        self.rule.0.parse_uid(text)
    }
}
