//! `inspect --all`: one uid under every rule that can count it.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::{
    args::Target,
    context::Context,
    failure::{Failure, bad_argument},
    report::Report,
    rules::Tier,
    standing::{Reader, Standing},
    store,
    text::listed,
    uid::has_label,
};

const RULES_AT_ONCE: usize = 64;

pub(crate) fn run(context: &Context, target: &Target) -> Result<Report, Failure> {
    if target.uid.is_some() {
        return Err(bad_argument("--all takes a UID alone; leave out the rule"));
    }
    // With no rule, the uid stands in its place.
    let (text, tier) = (&*target.rule, target.tier.as_deref());
    let rules = context.rules()?;
    let all: Vec<_> = rules.policy().rules.iter().collect();
    if let Some(name) = tier.filter(|_| all.iter().all(|rule| Tier::named(rule, tier).is_err())) {
        return Err(bad_argument(format!(
            "no rule has a tier {name:?}; leave out --tier to see them all"
        )));
    }

    let labelled = text.split_once('=');
    let labelled = labelled.filter(|(label, _)| all.iter().any(|rule| has_label(rule, label)));
    let (mut fitting, mut left_out, mut first_failure) = (Vec::new(), Vec::new(), None);
    for rule in &all {
        let text = match labelled {
            Some((label, _)) if !has_label(rule, label) => None,
            // Only a rule with several sources takes a label.
            Some((_, value)) if rule.uid_sources().len() == 1 => Some(value),
            _ => Some(text),
        };
        match text.map(|text| rules.uid(rule, Some(text))).transpose() {
            Ok(Some(uid)) => fitting.push((rule, uid)),
            unfit => {
                first_failure = first_failure.or(unfit.err());
                left_out.push(&*rule.name);
            }
        }
    }
    if fitting.is_empty() {
        return Err(first_failure.unwrap_or_else(|| bad_argument("the policy has no rule")));
    }

    let reader = Reader::load(context.limiter()?, &rules)?;
    let reads = stream::iter(&fitting).map(|(rule, uid)| reader.read(rule, uid, tier));
    let standings: Vec<_> = store::block_on(reads.buffered(RULES_AT_ONCE).try_collect())??;

    let reports: Vec<_> = standings.iter().map(Standing::report).collect();
    let mut report = Report::new(json!({ "rules": reports, "left_out": left_out }));
    let rows: Vec<_> = standings.iter().flat_map(|one| one.rows(true)).collect();
    report.table(&rows);
    if rows.len() > standings.len() {
        report
            .paragraph("Where a rule has several rows, one applies. Redis does not hold the tier.");
    }
    if !left_out.is_empty() {
        let names = listed(left_out);
        report.paragraph(format!("These rules count by something else: {names}."));
    }
    Ok(report)
}
