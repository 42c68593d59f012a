//! `top`: each rule's most refused and busiest uids of the last five minutes.

use std::collections::BTreeSet;

use ratelimit_http::{FleetStatus, RuleTop, TopEntry};
use serde_json::json;

use crate::{
    context::Context,
    failure::Failure,
    report::{Report, Row},
    store,
    text::{counted, grouped, percent},
};

/// A table has this many uids, and any other that may have 1% of the total. JSON has more.
const UIDS_SHOWN: usize = 10;

pub(crate) fn run(context: &Context, wanted: Option<&str>) -> Result<Report, Failure> {
    let limiter = context.limiter()?;
    let (prefix, mut rules) = (limiter.prefix(), store::call(limiter, limiter.top())?);
    if let Some(name) = wanted {
        rules.retain(|rule| rule.limit_name().eq_ignore_ascii_case(name));
        // A misspelt name must not pass for a quiet rule.
        if rules.is_empty() {
            context.rules()?.find(name)?;
        }
    }
    let (mut report, mut objects) = (Report::new(json!({ "prefix": prefix })), Vec::new());
    report.line(format!(
        "The last five minutes, under the prefix {prefix:?}."
    ));
    for rule in &rules {
        let (name, checks) = (rule.limit_name(), counted(rule.checks(), "check"));
        let (mode, verb, heading) = match rule.is_shadow() {
            true => (" (shadow)", "would be refused", "WOULD REFUSE"),
            false => ("", "refused", "REFUSED"),
        };
        let refusals = grouped(rule.refusals());
        report.paragraph(format!("{name}{mode}: {checks}, {refusals} {verb}"));
        let most_refused = table(&mut report, heading, rule.refusals(), rule.most_refused());
        let busiest = table(&mut report, "CHECKS", rule.checks(), rule.busiest());
        objects.push(json!({
            "name": name,
            "shadow": rule.is_shadow(),
            "checks": rule.checks(),
            "refusals": rule.refusals(),
            "most_refused": most_refused,
            "busiest": busiest,
        }));
    }
    report.set("rules", objects);
    // A route that matches nothing, or a rule by name that nothing names, shows nowhere else.
    let fleet = context.fleet().ok();
    let published = fleet
        .iter()
        .flat_map(FleetStatus::rules)
        .map(|rule| rule.limit().name());
    let checked = BTreeSet::from_iter(rules.iter().map(RuleTop::limit_name));
    let unchecked = published.filter(|name| wanted.is_none() && !checked.contains(name));
    let unchecked = Vec::from_iter(BTreeSet::from_iter(unchecked));
    report.set("unchecked", &unchecked);
    if rules.is_empty() {
        let of_rule = wanted.map_or(String::new(), |name| format!(" of {name:?}"));
        report.only(format!(
            "No process has reported a check{of_rule} under the prefix {prefix:?} in the last five minutes."
        ));
    }
    if fleet
        .as_ref()
        .is_some_and(|fleet| fleet.processes().is_empty())
        && rules.is_empty()
    {
        report.line("See that --prefix and this command's version are the servers'.");
    } else if !unchecked.is_empty() {
        report.paragraph(format!(
            "No checks: {}. If you expect some, see that each one's routes match, and that code names it if it is by name.",
            unchecked.join(", ")
        ));
    }
    Ok(report)
}

/// Writes the uids that are shown, and gives them all.
fn table(report: &mut Report, heading: &str, total: u64, uids: &[TopEntry]) -> Vec<Row> {
    let row = |uid: &TopEntry| {
        let count = match uid.is_exact() {
            true => grouped(uid.count()),
            false => format!("{} to {}", grouped(uid.count()), grouped(uid.at_most())),
        };
        Row::default()
            .number(heading, count)
            .json("count", uid.count())
            .json("at_most", uid.at_most())
            .json("approximate", !uid.is_exact())
            .number("SHARE", percent(uid.count(), total))
            .field("HANDLE", "handle", uid.handle().to_string())
            .field("UID", "uid", uid.uid().map(String::from_utf8_lossy))
    };
    let (first, rest) = uids.split_at(uids.len().min(UIDS_SHOWN));
    let is_large = |uid: &&TopEntry| uid.at_most().saturating_mul(100) >= total;
    let mut shown = first.iter().chain(rest.iter().filter(is_large));
    report.table(&Vec::from_iter(shown.clone().map(row)));
    if uids.is_empty() && total > 0 {
        report.paragraph(format!("{heading}: no uid has 1% of them"));
    } else if !shown.all(TopEntry::is_exact) {
        report.line(
            "The rule had many uids, so a count is approximate. The true one is in its range.",
        );
    }
    uids.iter().map(row).collect()
}
