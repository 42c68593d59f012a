//! `suggest`: the smallest quota for each rule that refuses nothing of a share of the clients.
//!
//! One pass finds the count that each client needs. Then the logs are replayed with each share's
//! quotas, so that the figures are a replay's own.

mod bucket;
mod needs;
mod share;

use ratelimit_http::{
    Policy, Quota, Rule,
    internal::{MAX_SPAN, RuleSettings},
};
use serde_json::{Value, json};

use self::{needs::Needs, share::Share};
use super::{Replay, plan::LeftOut, report, tally::Tally};
use crate::{
    context::Context,
    failure::Failure,
    report::{Report, Row},
    text::counted,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    replay: super::Options,

    /// The share of the clients that must have no request refused
    #[arg(long, value_name = "PERCENT", default_value = "99.9%")]
    spare: Share,
}

pub(crate) fn run(context: &Context, options: &Options) -> Result<Report, Failure> {
    let policy = match context.file().is_some() || context.has_redis() {
        true => context.rules()?.whole_rules()?,
        // Only the quota's algorithm and period matter.
        false => Policy::new([Rule::new("address", Quota::per_minute(1))])
            .trusted_hops(0)
            .settings(),
    };
    let replay = Replay::read(&policy, &options.replay)?;
    let rules = || replay.plan.rules.iter().map(|one| one.rule);
    let (needs, had_room) = needs::measure(&replay)?;

    // Shares with the same quotas have one replay. The chosen one comes first.
    let (mut tallies, mut shares) = (Vec::<Tally>::new(), Vec::new());
    for share in Share::rows(options.spare) {
        let quota = |(rule, needs): (&RuleSettings, &Needs)| {
            (needs.quota_for(rule, share)).unwrap_or_else(|| rule.quota.clone())
        };
        let quotas: Vec<_> = rules().zip(&needs).map(quota).collect();
        let known = tallies.iter().position(|tally| tally.quotas == quotas);
        shares.push((share, known.unwrap_or(tallies.len())));
        if known.is_none() {
            tallies.push(Tally::of(&replay, quotas)?);
        }
    }
    shares.sort();
    let shares: Vec<_> = shares
        .iter()
        .map(|&(share, at)| (share, &tallies[at]))
        .collect();

    let (mut suggested, mut left_out) = (Vec::new(), Vec::new());
    for (index, rule) in rules().enumerate() {
        let is_unused = needs[index].clients() == 0;
        let unused = is_unused.then_some("no request in the log falls under its own quota");
        match obstacle(rule).or(unused) {
            Some(reason) => left_out.push(LeftOut::new(rule, reason)),
            None => suggested.push(index),
        }
    }

    let mut report = report::start(&replay);
    report.set("spare", options.spare.percent());
    report.set("replay", report::report(&replay, &tallies[0], 0));
    if suggested.len() > 1 {
        report.line("A row's refusals are those with every rule at its quota in that row.");
    }
    let is_lower_bound = !had_room || tallies.iter().any(|tally| tally.is_lower_bound);
    report.set("lower_bound", is_lower_bound);
    if is_lower_bound {
        let line =
            "Some clients went uncounted, so every figure is a lower bound. Raise --max-keys.";
        report.line(line);
    }
    report::write_caveats(&mut report, &replay, &tallies[0]);
    report.set("not_suggested", &left_out);
    let left_out = left_out.iter().map(LeftOut::in_words);
    report.list("Rules with no suggestion:", left_out);

    let mut suggestions = Vec::new();
    for index in suggested {
        let suggestion = Suggestion {
            index,
            rule: replay.plan.rules[index].rule,
            needs: &needs[index],
        };
        suggestions.push(suggestion.write(&mut report, options, &shares, &tallies[0]));
    }
    report.set("rules", suggestions);
    if replay.survey.requests == 0 {
        report.only(report::EMPTY);
    }
    Ok(report)
}

struct Suggestion<'a> {
    /// The rule's, in the plan.
    index: usize,
    rule: &'a RuleSettings,
    needs: &'a Needs,
}

impl Suggestion<'_> {
    /// Writes its text, and gives its JSON.
    fn write(
        &self,
        report: &mut Report,
        options: &Options,
        shares: &[(Share, &Tally)],
        chosen: &Tally,
    ) -> Value {
        let (rule, spare, clients) = (self.rule, options.spare, self.needs.clients());
        report.paragraph(format!("{}: {}", rule.name, counted(clients, "client")));
        let may_wait = rule.options.max_wait.is_some_and(|wait| !wait.is_zero());
        let (is_shared, has_tiers) = (rule.is_shared(), !rule.tiers.is_empty());
        let notes = [
            is_shared.then_some("Its counters are shared, so each row spares every request."),
            has_tiers.then_some("Its tiers keep their quotas. The table has their refusals too."),
            may_wait.then_some("The clients that are spared do not wait either."),
        ];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        notes.iter().for_each(|note| report.line(note));

        let rows = Vec::from_iter(shares.iter().map(|&(share, tally)| self.row(share, tally)));
        report.table(&rows);
        let quota = self.quota(spare);
        let ranking = chosen.clients.ranking().into_iter();
        let own = ranking.filter(|((_, index), _)| *index == self.index && quota.is_some());
        let stopped = own.map(|((client, _), refused)| {
            let client = String::from_utf8_lossy(client);
            Row::default()
                .field(&format!("STOPPED AT {spare}"), "client", client)
                .field("REFUSED", "refused", refused)
        });
        let stopped: Vec<_> = stopped.take(options.replay.top.into()).collect();
        report.table(&stopped);
        report::write_exactness(report, chosen);
        report.paragraph(match &quota {
            Some(quota) => format!("quota = \"{quota}\""),
            None => format!(
                "No rate spares {spare}, since more clients than that exceed the burst at once. Raise `burst`, or remove it."
            ),
        });
        json!({
            "name": rule.name,
            "clients": clients,
            "notes": notes,
            "rows": rows,
            "quota": quota,
            "stopped": stopped,
        })
    }

    fn row(&self, share: Share, tally: &Tally) -> Row {
        let quota = self.quota(share);
        let counts = quota.as_ref().map(|_| &tally.rules[self.index]);
        let (clients, requests) = counts.map(|n| (n.clients_refused, n.refused)).unzip();
        Row::default()
            .number("SPARED", share.to_string())
            .json("spared", share.percent())
            .text("QUOTA", quota.as_deref().unwrap_or("none with this burst"))
            .json("quota", quota)
            .field("CLIENTS REFUSED", "clients_refused", clients)
            .field("REQUESTS REFUSED", "requests_refused", requests)
    }

    fn quota(&self, share: Share) -> Option<String> {
        Some(self.needs.quota_for(self.rule, share)?.without_algorithm())
    }
}

/// Why no log can give a quota for the rule.
fn obstacle(rule: &RuleSettings) -> Option<&'static str> {
    if rule.options.soft {
        return Some("it is soft, so it refuses nothing");
    }
    (rule.quota.lent() > 0).then_some("what its floor lends depends on how long requests take")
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
