//! `status`: the processes of the fleet, their versions and their rules.

use std::{collections::BTreeMap, time::SystemTime};

use ratelimit_http::{ProcessStatus, internal::published_policy};
use serde_json::json;

use crate::{
    check,
    context::Context,
    failure::Failure,
    report::{Report, Row},
    text::{self, grouped, listed},
};

/// JSON has all of them.
const PROCESSES_SHOWN: usize = 50;

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let (fleet, prefix) = (context.fleet()?, context.limiter()?.prefix());
    let processes: Vec<_> = fleet.processes().iter().map(process_row).collect();
    let mut report = Report::new(json!({ "prefix": prefix, "processes": processes }));

    let mut versions = BTreeMap::<&str, u64>::new();
    for process in fleet.processes() {
        *versions.entry(process.version()).or_default() += 1;
    }
    let versions = versions.iter();
    let versions = listed(versions.map(|(name, n)| format!("{} of version {name}", grouped(*n))));
    report.line(match processes.len() as u64 {
        0 => format!("No process syncs under the prefix {prefix:?}. If servers are running, check --prefix and their sync_interval."),
        1 => format!("1 process under the prefix {prefix:?}: {versions}."),
        count => format!("{} processes under the prefix {prefix:?}: {versions}.", grouped(count)),
    });
    let (shown, rest) = processes.split_at(processes.len().min(PROCESSES_SHOWN));
    report.table(shown);
    if !rest.is_empty() {
        let rest = grouped(rest.len() as u64);
        report.line(format!("and {rest} more, which --json lists"));
    }

    let mut rules = Vec::new();
    for status in fleet.rules() {
        for rule in published_policy(&[status]).rules {
            let start = Row::default().field("RULE", "name", &rule.name);
            let start = start.field("PROCESSES", "processes", status.processes());
            rules.push(check::rule_rows(start, &rule, false));
        }
    }
    check::write_rules(&mut report, rules);
    if fleet.rules().is_empty() && !processes.is_empty() {
        report.paragraph("They have published no rule.");
    }

    let mut warnings = Vec::new();
    if !fleet.has_one_secret() {
        warnings.push("the processes have different secrets, so each uid has a quota for each secret; give them all the same one".into());
    }
    if let others @ 1.. = fleet.unreadable() {
        warnings.push(format!("this command cannot read the processes of another version, and leaves out {others}; use that version's command for them"));
    }
    for warning in &warnings {
        report.paragraph(format!("Warning: {warning}"));
    }
    report.set("warnings", warnings);
    Ok(report)
}

fn process_row(process: &ProcessStatus) -> Row {
    let uptime = SystemTime::now().duration_since(process.started());
    let uptime = uptime.unwrap_or_default();
    Row::default()
        .field("HOST", "host", process.host())
        .number("PID", process.pid().to_string())
        .json("pid", process.pid())
        .field("VERSION", "version", process.version())
        .text("UP", text::wait(uptime))
        .json("uptime_seconds", uptime.as_secs())
        .field("POLICY", "policies", process.policies())
}
