//! Which of a policy's rules the logs can feed, and how well.

use std::time::Duration;

use ratelimit_http::{
    Algorithm, IfMissing, Policy,
    internal::{RuleSummary, policy_summary, summaries, with_rules},
};
use serde::Serialize;

use super::{
    detail::{Detail, Details},
    input::Survey,
};
use crate::text::counted;

const CREDENTIALS: [&str; 4] = [
    "bearer",
    "header:authorization",
    "header:proxy-authorization",
    "header:cookie",
];

pub(super) struct Plan {
    /// It has only the rules that are replayed.
    pub(super) policy: Policy,
    pub(super) rules: Vec<ReplayedRule>,
    pub(super) left_out: Vec<LeftOutRule>,
    /// A request's answer can depend on its client's address.
    pub(super) reads_addresses: bool,
}

#[derive(Clone)]
pub(super) struct ReplayedRule {
    pub(super) name: String,
    pub(super) is_shadow: bool,
    pub(super) is_soft: bool,
    pub(super) notify_at: Vec<u16>,
    /// Its uid is the same for every client.
    pub(super) is_shared: bool,
    /// The uid's alternatives, each with its sources.
    uid: Vec<Vec<String>>,
    pub(super) counts_by_ip: bool,
    /// Its uid, if that is a field which a log may leave blank.
    pub(super) optional_uid: Option<String>,
    /// Times in whole seconds can make it refuse more than a server would.
    pub(super) needs_finer_times: bool,
    /// How the replay differs from a server.
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct LeftOutRule {
    pub(super) name: String,
    pub(super) reason: String,
}

impl Plan {
    pub(super) fn new(policy: &Policy, details: &Details, survey: &Survey) -> Self {
        let logs = Logs { details, survey };
        let (mut kept, mut rules, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        let mut reads_addresses = policy_summary(policy).has_ranges;
        for rule in summaries(policy) {
            if let Some(reason) = logs.reason_to_leave_out(&rule) {
                let name = rule.name.into();
                left_out.push(LeftOutRule { name, reason });
                continue;
            }
            let replayed = ReplayedRule::new(&rule, &logs);
            let mut conditions = rule.when.iter().chain(&rule.unless);
            reads_addresses |= replayed.counts_by_ip || conditions.any(|source| source == "ip");
            // A blank in the log does not show that the server found nothing.
            kept.push(
                match replayed.optional_uid.is_some() || replayed.counts_by_ip {
                    true => rule.rule.clone().if_missing(IfMissing::Skip),
                    false => rule.rule.clone(),
                },
            );
            rules.push(replayed);
        }
        Self {
            policy: with_rules(policy, kept),
            rules,
            left_out,
            reads_addresses,
        }
    }
}

impl ReplayedRule {
    fn new(rule: &RuleSummary<'_>, logs: &Logs<'_>) -> Self {
        let sources = || rule.uid.iter().flatten();
        let is_always_there = |source: &String| matches!(&**source, "ip" | "global" | "route");
        let has_fallback = rule.uid.iter().any(|uid| uid.iter().all(is_always_there));
        let is_optional = sources().any(|source| Detail::for_source(source).is_some());
        Self {
            name: rule.name.into(),
            is_shadow: rule.options.shadow,
            is_soft: rule.options.soft,
            notify_at: rule.options.notify_at.clone(),
            is_shared: rule.is_shared(),
            uid: rule.uid.clone(),
            counts_by_ip: sources().any(|source| source == "ip"),
            optional_uid: (is_optional && !has_fallback).then(|| crate::uid::describe(rule)),
            needs_finer_times: !logs.survey.has_fractions && refills_within_a_second(rule),
            notes: logs.notes(rule),
        }
    }

    /// Whether a uid has a value from a source that holds passwords or tokens.
    pub(super) fn is_credential(&self, uid: &[u8]) -> bool {
        let has_label = |sources: &&Vec<String>| {
            let rest = uid.strip_prefix(sources.join("+").as_bytes());
            rest.is_some_and(|rest| rest.starts_with(b"="))
        };
        let is_secret = |source: &String| CREDENTIALS.contains(&source.as_str());
        self.uid.iter().flatten().any(is_secret) && {
            let sources = self.uid.iter().find(has_label).or(self.uid.first());
            sources.into_iter().flatten().any(is_secret)
        }
    }
}

fn refills_within_a_second(rule: &RuleSummary<'_>) -> bool {
    let quota = rule.quota;
    let Some(period) = quota.period() else {
        return false;
    };
    // Both are multiplied by the count, to stay in whole numbers.
    let refill_time = period.as_micros() * u128::from(quota.capacity());
    let second = Duration::from_secs(1).as_micros() * u128::from(quota.count());
    // Windows of exactly a second start where a log's seconds do, so they lose nothing.
    refill_time < second || (refill_time == second && quota.algorithm() == Algorithm::TokenBucket)
}

/// What the logs hold.
struct Logs<'a> {
    details: &'a Details,
    survey: &'a Survey,
}

impl Logs<'_> {
    fn has_detail(&self, detail: &Detail) -> bool {
        let index = self
            .details
            .as_slice()
            .iter()
            .position(|kept| kept == detail);
        index.is_some_and(|index| self.survey.has_detail(index))
    }

    fn has_source(&self, source: &str) -> bool {
        match Detail::for_source(source) {
            Some(detail) => self.has_detail(&detail),
            None if source.starts_with("query:") => self.survey.has_query,
            None if source == "ip" => {
                self.survey.has_client || self.has_detail(self.details.forwarding_header())
            }
            None => matches!(source, "global" | "route") || source.starts_with("path:"),
        }
    }

    /// Names the sources that no line has, if there are any.
    fn lacks<'s>(&self, sources: impl IntoIterator<Item = &'s String>) -> Option<String> {
        let sources = sources.into_iter().map(String::as_str);
        let missing: Vec<_> = sources.filter(|source| !self.has_source(source)).collect();
        (!missing.is_empty()).then(|| format!("the log has no {}", missing.join(" or ")))
    }

    fn reason_to_leave_out(&self, rule: &RuleSummary<'_>) -> Option<String> {
        match rule.quota.algorithm() {
            Algorithm::Concurrency => {
                Some("a replay does not follow how long requests took".into())
            }
            Algorithm::Stock => Some("a log does not say what was granted".into()),
            _ if rule.uid == [["app"]] => Some("only its handler knows the uid".into()),
            _ if rule.by_name => Some("it applies only where the program names it".into()),
            _ if rule.uid.iter().all(|uid| self.lacks(uid).is_some()) => {
                self.lacks(rule.uid.iter().flatten())
            }
            _ => Some(self.lacks(&rule.when)? + ", which its `when` needs"),
        }
    }

    fn notes(&self, rule: &RuleSummary<'_>) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(lack) = self.lacks(rule.uid.iter().flatten()) {
            notes.push(format!("{lack}, so the other sources gave the uid"));
        }
        if let Some(lack) = self.lacks(&rule.unless) {
            notes.push(format!(
                "{lack}, so it also counted the requests that its `unless` would leave out"
            ));
        }
        if !rule.tiers.is_empty() && !self.has_detail(&Detail::Tier) {
            if !self.has_detail(&Detail::Caller) {
                notes
                    .push("the log has no callers or tiers, so every request was anonymous".into());
            } else if rule.tiers.iter().any(|(tier, _)| tier != "anonymous") {
                notes.push("the log has no tiers, so a line with a user got the rule's own quota, and any other was anonymous".into());
            }
        }
        if rule.reads_status && self.survey.without_status > 0 {
            let requests = counted(self.survey.without_status, "request");
            notes.push(format!(
                "the log has no status for {requests}, so none of those was refunded"
            ));
        }
        if let Some(percent) = rule.options.nonzero_tolerance() {
            notes.push(format!(
                "a replay counts exactly, and under its tolerance a fleet may admit up to {percent}% more"
            ));
        }
        if rule.quota.lent() > 0 {
            notes.push(
                "a replay does not follow how long requests took, so its floor was always free"
                    .into(),
            );
        }
        if rule.routes.is_empty() && rule.uid.iter().flatten().any(|source| source == "route") {
            notes.push("a log has no route templates and the rule lists none, so all requests were one route".into());
        }
        notes
    }
}
