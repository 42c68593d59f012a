//! The rules that a command goes by, and the arguments RULE, UID and TIER under them.

use std::{cmp::Reverse, net::IpAddr};

use foldhash::HashSet;
use ipnet::IpNet;
use ratelimit_http::{
    FleetStatus, Limit, ProcessStatus, RuleStatus,
    internal::{
        Audience, PolicySettings, RuleSettings, is_same_tier, parse_range, published_policy,
        unwrap_ipv4,
    },
};

use crate::{
    failure::{Exit, Failure, bad_argument},
    output,
    text::listed,
    uid::{self, Uid},
};

pub(crate) struct Rules {
    policy: PolicySettings,
    /// Every published form of every rule. A file has none.
    published: Vec<RuleStatus>,
    /// No process has the command's secret, so a uid would lead to another counter than theirs.
    has_wrong_secret: bool,
    /// A UID is never read as a handle.
    is_literal: bool,
}

impl Rules {
    pub(crate) fn from_file(policy: PolicySettings, is_literal: bool) -> Self {
        Self {
            policy,
            published: Vec::new(),
            has_wrong_secret: false,
            is_literal,
        }
    }

    /// Each name gets the settings that most processes have.
    pub(crate) fn published(fleet: &FleetStatus, is_literal: bool) -> Self {
        let mut published = fleet.rules().to_vec();
        published.sort_by_key(|rule| Reverse(rule.processes()));
        let mut names = HashSet::default();
        let is_first = |rule: &&RuleStatus| names.insert(rule.limit().name().to_owned());
        let policy = published_policy(&published.iter().filter(is_first).collect::<Vec<_>>());
        let mut processes = fleet.processes().iter();
        Self {
            policy,
            published,
            has_wrong_secret: !processes.any(ProcessStatus::shares_secret),
            is_literal,
        }
    }

    pub(crate) fn policy(&self) -> &PolicySettings {
        &self.policy
    }

    /// The policy's own `block`.
    pub(crate) fn blocked_ranges(&self) -> impl Iterator<Item = IpNet> {
        self.policy.block.iter().flat_map(|text| parse_range(text))
    }

    /// Whether the policy's own `block` holds this address.
    pub(crate) fn blocks(&self, ip: IpAddr) -> bool {
        let mut ranges = self.blocked_ranges();
        ranges.any(|range| range.contains(&ip.to_canonical()) || range.contains(&unwrap_ipv4(ip)))
    }

    /// The policy without the rules that were published only in part, which get a warning.
    pub(crate) fn whole_rules(&self) -> Result<PolicySettings, Failure> {
        let mut policy = self.policy.clone();
        let left_out = Vec::from_iter(policy.rules.extract_if(.., |rule| rule.is_partial));
        if policy.rules.is_empty() && !left_out.is_empty() {
            return Err(bad_argument(
                "no rule can be replayed, since each has a closure or a condition whose values are not published; pass --policy FILE",
            ));
        }
        for RuleSettings { name, .. } in left_out {
            output::warning(&format!(
                "the rule {name:?} is left out, since its closures and the values of its conditions are not published; pass --policy FILE if it is in one"
            ));
        }
        // A replay serves no client, so it needs no word on proxies.
        if !policy.sees_addresses() {
            (policy.trusted_hops, policy.client_ip_header) = (Some(0), None);
        }
        Ok(policy)
    }

    /// The limits that processes have published under a name. There are several during a deploy, or
    /// where an application passes each plan's own quota.
    pub(crate) fn published_limits<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Limit> {
        let limits = self.published.iter().map(RuleStatus::limit);
        limits.filter(move |limit| limit.name() == name)
    }

    pub(crate) fn find(&self, name: &str) -> Result<&RuleSettings, Failure> {
        let rules = || self.policy.rules.iter();
        let rule = rules().find(|rule| rule.name == name);
        let rule = rule.or_else(|| rules().find(|rule| rule.name.eq_ignore_ascii_case(name)));
        rule.ok_or_else(|| {
            let names = listed(rules().map(|rule| &rule.name));
            bad_argument(format!(
                "the policy has no rule named {name:?}; it has {names}"
            ))
        })
    }

    /// Reads the argument UID, which may be a handle.
    pub(crate) fn uid(&self, rule: &RuleSettings, text: Option<&str>) -> Result<Uid, Failure> {
        match text.and_then(|text| uid::as_handle(text, self.is_literal)) {
            Some(handle) => Ok(Uid::Handle(handle)),
            None if self.has_wrong_secret => Err(bad_argument(
                "the servers have another secret than this command, so the uid would lead to another counter; set RATELIMIT_SECRET as they have it, or pass a handle from `top`",
            )),
            None => rule.parse_uid(text).map(Uid::Named).map_err(bad_argument),
        }
    }
}

/// A quota that a rule gives: its own, or a tier's.
pub(crate) struct Tier {
    pub(crate) name: Option<String>,
    /// That of an unlimited tier has the rule's own quota, and counts only under an override.
    pub(crate) limit: Limit,
    pub(crate) is_unlimited: bool,
}

impl Tier {
    /// The tier of this name, or the rule's own quota if it lists none such.
    pub(crate) fn of(rule: &RuleSettings, name: Option<&str>) -> Result<Self, Failure> {
        let mut tiers = rule.tiers.iter();
        let tier = name.and_then(|name| tiers.find(|(own, _)| is_same_tier(own, name)));
        let (name, quota) = tier.cloned().unzip();
        let is_unlimited = quota == Some(None);
        let mut options = rule.options.clone();
        options.audience = Audience::of(name.as_deref());
        let quota = quota.flatten().unwrap_or_else(|| rule.quota.clone());
        let limit = options.build(&rule.name, quota);
        Ok(Self {
            name,
            limit: limit.map_err(|error| Exit::BadFile.because(error))?,
            is_unlimited,
        })
    }

    /// The same for the value of `--tier`, which the rule must list.
    pub(crate) fn named(rule: &RuleSettings, name: Option<&str>) -> Result<Self, Failure> {
        match (Self::of(rule, name)?, name) {
            (Self { name: None, .. }, Some(name)) => Err(bad_argument(format!(
                "{:?} has no tier {name:?}; it has {}, and any other tier gets its own quota",
                rule.name,
                listed(rule.tiers.iter().map(|(name, _)| name))
            ))),
            (tier, _) => Ok(tier),
        }
    }
}
