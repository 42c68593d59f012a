//! The rules that a command goes by, and the arguments RULE and UID under them.

use std::{cmp::Reverse, net::IpAddr};

use foldhash::HashSet;
use ipnet::IpNet;
use ratelimit_http::{
    FleetStatus, Limit, Policy, ProcessStatus, RuleStatus,
    internal::{
        RuleSummary, parse_range, policy_summary, published_policy, summaries, unwrap_ipv4,
        with_rules,
    },
};

use crate::{
    failure::{Exit, Failure},
    text::listed,
    uid::{self, SpelledUid},
};

pub(crate) struct Rules {
    policy: Policy,
    /// Every published form of every rule. A file has none.
    published: Vec<RuleStatus>,
    /// No process has the command's secret, so a uid would lead to another counter than theirs.
    has_wrong_secret: bool,
    /// A UID is never read as a handle.
    is_literal: bool,
}

impl Rules {
    pub(crate) fn from_file(policy: Policy, is_literal: bool) -> Self {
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

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The policy's own `block`.
    pub(crate) fn blocked_ranges(&self) -> impl Iterator<Item = IpNet> {
        let ranges = policy_summary(&self.policy).block.into_iter();
        ranges.filter_map(|text| parse_range(&text).ok())
    }

    /// Whether the policy's own `block` holds this address.
    pub(crate) fn blocks(&self, ip: IpAddr) -> bool {
        let mut ranges = self.blocked_ranges();
        ranges.any(|range| range.contains(&ip.to_canonical()) || range.contains(&unwrap_ipv4(ip)))
    }

    /// The policy without the rules that were published only in part, and the names of those.
    pub(crate) fn whole_rules(&self) -> (Policy, Vec<&str>) {
        let (left_out, kept): (Vec<_>, Vec<_>) =
            summaries(&self.policy).partition(|rule| rule.has_closure);
        let kept = kept.iter().map(|rule| rule.rule.clone()).collect();
        let names = left_out.iter().map(|rule| rule.name).collect();
        (with_rules(&self.policy, kept), names)
    }

    /// The limits that processes have published under a name. There are several during a deploy, or
    /// where an application passes each plan's own quota.
    pub(crate) fn published_limits<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Limit> {
        let limits = self.published.iter().map(RuleStatus::limit);
        limits.filter(move |limit| limit.name() == name)
    }

    pub(crate) fn find(&self, name: &str) -> Result<RuleSummary<'_>, Failure> {
        let rules = || summaries(&self.policy);
        let rule = rules().find(|rule| rule.name == name);
        let rule = rule.or_else(|| rules().find(|rule| rule.name.eq_ignore_ascii_case(name)));
        rule.ok_or_else(|| {
            let owner = if self.published.is_empty() {
                "policy"
            } else {
                "fleet"
            };
            let names = listed(rules().map(|rule| rule.name));
            Exit::BadArguments.because(format!(
                "the {owner} has no rule named {name:?}; it has {names}"
            ))
        })
    }

    /// Reads the argument UID, which may be a handle.
    pub(crate) fn uid(
        &self,
        rule: &RuleSummary<'_>,
        text: Option<&str>,
    ) -> Result<SpelledUid, Failure> {
        let handle = text.and_then(|text| text.parse().ok());
        if let Some(handle) = handle.filter(|_| !self.is_literal) {
            return Ok(SpelledUid::of_handle(handle));
        }
        if self.has_wrong_secret {
            return Err(Exit::BadArguments.because(
                "the servers have another secret than this command, so the uid would lead to another counter; set RATELIMIT_SECRET as they have it, or pass a handle from `top`",
            ));
        }
        uid::spell(rule, text).map_err(|message| Exit::BadArguments.because(message))
    }
}
