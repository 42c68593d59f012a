//! `suggest`: the smallest quota for each rule that refuses nothing of a share of the clients.
//!
//! One pass finds the count that each client needs. Then the logs are replayed with each share's
//! quotas, so that the figures are a replay's own.

mod bucket;
mod needs;
mod report;
mod share;

use ratelimit_http::{
    Policy, Quota, Rule,
    internal::{MAX_SPAN, RuleSummary, summaries, with_rules},
};

pub(crate) use self::report::Suggestions;
use self::{report::RuleSuggestion, share::Share};
use super::{
    Replay,
    plan::{LeftOutRule, Plan},
    report::Report,
};
use crate::failure::Failure;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    replay: super::Options,

    /// The share of the clients that must have no request refused
    #[arg(long, value_name = "PERCENT", default_value = "99.9%")]
    spare: Share,
}

/// What is used when there is none. Only the quota's algorithm and period matter.
pub(crate) fn default_policy() -> Policy {
    Policy::new([Rule::new("address", Quota::per_minute(1))]).trusted_hops(0)
}

pub(crate) fn run(policy: &Policy, options: &Options) -> Result<Suggestions, Failure> {
    let mut replay = Replay::read(policy, &options.replay)?;
    let plan = Plan::new(policy, &replay.details, &replay.survey);
    let (mut rules, mut left_out) = (Vec::new(), Vec::new());
    let mut leave_out = |rule: &RuleSummary<'_>, reason: &str| {
        let (name, reason) = (rule.name.into(), reason.into());
        left_out.push(LeftOutRule { name, reason });
    };
    for rule in summaries(&plan.policy) {
        if rule.options.soft {
            leave_out(&rule, "it is soft, so it refuses nothing");
        } else if rule.quota.lent() > 0 {
            leave_out(
                &rule,
                "what its floor lends depends on how long requests take",
            );
        } else {
            rules.push(rule);
        }
    }
    let (needs, is_complete) = needs::measure(&mut replay, &plan.policy, &rules)?;
    let mut measured = Vec::new();
    for (rule, needs) in rules.iter().zip(needs) {
        match needs.clients() {
            0 => leave_out(rule, "no request in the log falls under its own quota"),
            clients => measured.push((RuleSuggestion::new(rule, clients), rule, needs)),
        }
    }

    // Shares with the same quotas have one replay. The chosen one comes first.
    let mut replays: Vec<(Vec<Option<Quota>>, Report)> = Vec::new();
    for share in Share::rows(options.spare) {
        let quotas = measured.iter().map(|(_, rule, needs)| {
            // Every client is on the counters of a shared rule.
            let share = if rule.is_shared() { Share::ALL } else { share };
            with_count(rule.quota, needs.count_for(share))
        });
        let quotas: Vec<_> = quotas.collect();
        let known = replays.iter().position(|(known, _)| *known == quotas);
        if known.is_none() {
            let rules = summaries(policy).map(|rule| {
                let index = measured
                    .iter()
                    .position(|(_, own, _)| own.name == rule.name);
                let quota = index.and_then(|index| quotas[index].clone());
                rule.with_quota(quota.unwrap_or_else(|| rule.quota.clone()))
            });
            let top = if replays.is_empty() { usize::MAX } else { 0 };
            let report = replay.report(&with_rules(policy, rules.collect()), top)?;
            replays.push((quotas, report));
        }
        let (quotas, report) = &replays[known.unwrap_or(replays.len() - 1)];
        for ((suggestion, ..), quota) in measured.iter_mut().zip(quotas) {
            suggestion.add_row(share, quota.as_ref(), report);
        }
    }

    let is_complete = is_complete && replays.iter().all(|(_, report)| !report.lower_bound);
    let rules = measured.into_iter().map(|(suggestion, ..)| suggestion);
    let (chosen, top) = (replays.swap_remove(0).1, options.replay.top.into());
    let rules = rules.map(|rule| rule.choose(&chosen, top)).collect();
    Ok(Suggestions::new(
        options.spare,
        rules,
        left_out,
        chosen,
        is_complete,
    ))
}

/// A token bucket's burst, if it does not follow the count.
fn own_burst(quota: &Quota) -> Option<u64> {
    Some(quota.capacity()).filter(|burst| *burst != quota.count())
}

/// `quota` with all its options and the least valid count from `count` up, if there is one.
fn with_count(quota: &Quota, count: u64) -> Option<Quota> {
    let least = match own_burst(quota).zip(quota.period()) {
        Some((burst, period)) => (u128::from(burst) * period.as_micros()).div_ceil(MAX_SPAN.into()),
        None => 1,
    };
    let text = quota.without_algorithm();
    let (_, rest) = text.split_once('/')?;
    let count = least.max(count.into());
    Quota::parse(quota.algorithm(), &format!("{count}/{rest}")).ok()
}
