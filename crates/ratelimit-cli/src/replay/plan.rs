//! Which of a policy's rules the logs can feed, and how well.

use std::time::Duration;

use ratelimit_http::{
    Algorithm, IfMissing, Limiter, Quota,
    internal::{PolicySettings, RuleSettings},
};
use serde::Serialize;

use super::{
    detail::{self, CALLER, TIER},
    input::Survey,
    request::Request,
    tally::{RuleCounts, Tally},
};
use crate::{text::counted, uid};

pub(super) struct Plan<'a> {
    pub(super) rules: Vec<ReplayedRule<'a>>,
    pub(super) left_out: Vec<LeftOut>,
    /// A request's answer can depend on its client's address.
    pub(super) reads_addresses: bool,
}

pub(super) struct ReplayedRule<'a> {
    pub(super) rule: &'a RuleSettings,
    /// Those of each alternative of its uid.
    sources: Vec<Vec<String>>,
    /// For each alternative, whether its values are secrets.
    is_hidden: Vec<bool>,
    counts_by_ip: bool,
    /// Its uid is a field that a log may leave blank.
    is_optional: bool,
}

#[derive(Clone, Serialize)]
pub(super) struct LeftOut {
    name: String,
    reason: String,
}

impl LeftOut {
    pub(super) fn new(rule: &RuleSettings, reason: impl Into<String>) -> Self {
        let (name, reason) = (rule.name.clone(), reason.into());
        Self { name, reason }
    }

    pub(super) fn in_words(&self) -> String {
        format!("{}: {}", self.name, self.reason)
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(policy: &'a PolicySettings, survey: &Survey) -> Self {
        let mut plan = Self {
            rules: Vec::new(),
            left_out: Vec::new(),
            reads_addresses: policy.has_ranges(),
        };
        for rule in &policy.rules {
            if let Some(reason) = reason_to_leave_out(rule, survey) {
                plan.left_out.push(LeftOut::new(rule, reason));
                continue;
            }
            let uid = rule.uid_sources();
            let sources = || uid.iter().flatten();
            let is_always_there = |source: &String| matches!(&**source, "ip" | "global" | "route");
            let has_fallback = uid.iter().any(|uid| uid.iter().all(is_always_there));
            let has_detail = sources().any(|source| detail::for_source(source).is_some());
            let counts_by_ip = sources().any(|source| source == "ip");
            plan.reads_addresses |= rule.goes_by_address();
            plan.rules.push(ReplayedRule {
                rule,
                sources: uid,
                is_hidden: rule.hidden_alternatives(),
                counts_by_ip,
                is_optional: has_detail && !has_fallback,
            });
        }
        plan
    }

    /// How the replay of a rule differed from a server.
    pub(super) fn notes(&self, index: usize, tally: &Tally, survey: &Survey) -> Vec<String> {
        let (rule, counts) = (self.rules[index].rule, &tally.rules[index]);
        let (sources, mut notes) = (self.rules[index].sources.concat(), Vec::new());
        let mut note = |note: &str| notes.push(note.to_owned());
        if let Some(lack) = survey.lacks(&sources) {
            note(&(lack + ", so the other sources gave the uid"));
        }
        if let Some(lack) = survey.lacks(&uid::sources(&rule.unless)) {
            note(&(lack + ", so it also counted the requests that its `unless` would leave out"));
        }
        if !rule.tiers.is_empty() && !survey.has_detail(TIER) {
            if !survey.has_detail(CALLER) {
                note("the log has no callers or tiers, so every request was anonymous");
            } else if rule.tiers.iter().any(|(tier, _)| tier != "anonymous") {
                note(
                    "the log has no tiers, so a line with a user got the rule's own quota, and any other was anonymous",
                );
            }
        }
        let reads_status = rule.count_status.is_some() || rule.refund_status.is_some();
        if reads_status && survey.without_status > 0 {
            let requests = counted(survey.without_status, "request");
            note(&format!(
                "the log has no status for {requests}, so none of those was refunded"
            ));
        }
        if let Some(percent) = rule.options.nonzero_tolerance() {
            note(&format!(
                "a replay counts exactly, and under its tolerance a fleet may admit up to {percent}% more"
            ));
        }
        if rule.quota.lent() > 0 {
            note("a replay does not follow how long requests took, so its floor was always free");
        }
        if rule.routes.is_none() && sources.iter().any(|source| source == "route") {
            note(
                "a log has no route templates and the rule lists none, so all requests were one route",
            );
        }
        if self.rules[index].is_optional && counts.checked < survey.requests {
            let uid = uid::describe(rule);
            note(&format!("it passed over any line with no {uid}"));
        }
        if counts.refused > 0 && !survey.has_fractions && refills_in_a_second(&tally.quotas[index])
        {
            note("it refills within a second, so times in whole seconds overstate its refusals");
        }
        notes
    }
}

impl ReplayedRule<'_> {
    pub(super) fn label(&self) -> String {
        match self.rule.options.shadow {
            true => format!("{} (shadow)", self.rule.name),
            false => self.rule.name.clone(),
        }
    }

    /// The rule under `quota`, for a log, where a blank does not show that the server found nothing.
    pub(super) fn adapt(&self, quota: Quota) -> RuleSettings {
        let mut rule = self.rule.clone();
        rule.quota = quota;
        if self.is_optional || self.counts_by_ip {
            rule.if_missing = IfMissing::Skip;
        }
        rule
    }

    /// The reason, if only the replay showed that the logs cannot feed it.
    pub(super) fn left_out(&self, counts: &RuleCounts) -> Option<LeftOut> {
        let reason = format!("no line that it covers has a {}", uid::describe(self.rule));
        (self.is_optional && counts.checked == 0).then(|| LeftOut::new(self.rule, reason))
    }

    /// Whether a uid came from an alternative whose values must not be shown.
    fn is_secret(&self, uid: &[u8]) -> bool {
        let has_label = |sources: &Vec<String>| {
            let rest = uid.strip_prefix(sources.join("+").as_bytes());
            rest.is_some_and(|rest| rest.starts_with(b"="))
        };
        // The first alternative needs no label.
        let alternative = || self.sources.iter().position(has_label).unwrap_or(0);
        self.is_hidden.contains(&true) && self.is_hidden[alternative()]
    }

    /// What the report calls the client that it refused under `uid`.
    pub(super) fn client_name(
        &self,
        uid: Vec<u8>,
        request: &Request<'_>,
        limiter: &Limiter,
    ) -> Vec<u8> {
        if self.is_secret(&uid) {
            limiter.handle(&uid).to_string().into()
        } else if self.rule.is_shared() || (self.counts_by_ip && request.has_host_name()) {
            // A shared uid names no client, and a host name's uid is a made-up address.
            request.entry.client.clone().into()
        } else {
            uid
        }
    }
}

fn reason_to_leave_out(rule: &RuleSettings, survey: &Survey) -> Option<String> {
    let sources = rule.uid_sources();
    match rule.quota.algorithm() {
        Algorithm::Concurrency => Some("a replay does not follow how long requests took".into()),
        Algorithm::Stock => Some("a log does not say what was granted".into()),
        _ if sources == [["app"]] => Some("only its handler knows the uid".into()),
        _ if rule.by_name => Some("it applies only where the program names it".into()),
        _ if sources.iter().all(|uid| survey.lacks(uid).is_some()) => {
            survey.lacks(sources.iter().flatten())
        }
        _ => Some(survey.lacks(&uid::sources(&rule.when))? + ", which its `when` needs"),
    }
}

fn refills_in_a_second(quota: &Quota) -> bool {
    let Some(period) = quota.period() else {
        return false;
    };
    // Both are multiplied by the count, to stay in whole numbers.
    let refill_time = period.as_micros() * u128::from(quota.capacity());
    let second = Duration::from_secs(1).as_micros() * u128::from(quota.count());
    // Windows of exactly a second start where a log's seconds do, so they lose nothing.
    refill_time < second || (refill_time == second && quota.algorithm() == Algorithm::TokenBucket)
}
