//! `status`: the processes of the fleet, their versions and their rules.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, SystemTime},
};

use ratelimit_http::{
    ProcessStatus, Quota, RuleStatus,
    internal::{published_policy, summaries},
};
use serde::Serialize;

use crate::{
    check,
    context::Context,
    failure::Failure,
    text::{
        self,
        Align::{Left, Right},
        Table, grouped, printable,
    },
};

/// JSON has all of them.
const PROCESSES_SHOWN: usize = 50;

#[derive(Serialize)]
pub(crate) struct Report {
    prefix: String,
    processes: Vec<ProcessReport>,
    rules: Vec<RuleReport>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ProcessReport {
    host: Option<String>,
    pid: u32,
    version: String,
    uptime_seconds: u64,
    policies: Vec<String>,
}

#[derive(Serialize)]
struct RuleReport {
    name: String,
    algorithm: String,
    quota: String,
    uid: String,
    routes: Vec<String>,
    options: Vec<String>,
    tiers: Vec<TierReport>,
    processes: usize,
}

#[derive(Serialize)]
struct TierReport {
    name: String,
    quota: String,
}

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let fleet = context.fleet()?;
    let secrets = (!fleet.has_one_secret()).then(|| {
        "the processes have different secrets, so each uid has a quota for each secret; give them all the same one".into()
    });
    let others = (fleet.unreadable() > 0).then(|| {
        format!("this command cannot read the processes of another version, and leaves out {}; use that version's command for them", fleet.unreadable())
    });
    Ok(Report {
        prefix: context.limiter()?.prefix().into(),
        processes: fleet.processes().iter().map(ProcessReport::new).collect(),
        rules: fleet.rules().iter().map(RuleReport::new).collect(),
        warnings: secrets.into_iter().chain(others).collect(),
    })
}

impl ProcessReport {
    fn new(process: &ProcessStatus) -> Self {
        let uptime = SystemTime::now().duration_since(process.started());
        Self {
            host: process.host().map(Into::into),
            pid: process.pid(),
            version: process.version().into(),
            uptime_seconds: uptime.unwrap_or_default().as_secs(),
            policies: process.policies().into(),
        }
    }
}

impl RuleReport {
    fn new(rule: &RuleStatus) -> Self {
        let (policy, quota) = (published_policy(&[rule]), rule.limit().quota());
        let summary = summaries(&policy).next();
        let tiers = rule.tiers().map(|(name, quota)| TierReport {
            name: name.into(),
            quota: quota.map_or("unlimited".into(), Quota::without_algorithm),
        });
        Self {
            name: rule.limit().name().into(),
            algorithm: quota.algorithm().to_string(),
            quota: quota.without_algorithm(),
            uid: rule.uid_source().into(),
            routes: summary.as_ref().map_or(&[][..], |rule| rule.routes).into(),
            options: summary.as_ref().map(check::options).unwrap_or_default(),
            tiers: tiers.collect(),
            processes: rule.processes(),
        }
    }
}

impl Report {
    fn write_processes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut versions = BTreeMap::<&str, u64>::new();
        for process in &self.processes {
            *versions.entry(&process.version).or_default() += 1;
        }
        let versions = versions
            .iter()
            .map(|(version, count)| format!("{} of version {version}", grouped(*count)));
        let versions = printable(&versions.collect::<Vec<_>>().join(", "));
        let count = self.processes.len();
        let noun = if count == 1 { "process" } else { "processes" };
        let (total, prefix) = (grouped(count as u64), &self.prefix);
        writeln!(
            f,
            "{total} {noun} under the prefix {prefix:?}: {versions}.\n"
        )?;

        let mut table = Table::new([
            ("HOST", Left),
            ("PID", Right),
            ("VERSION", Left),
            ("UP", Left),
            ("POLICY", Left),
        ]);
        for process in self.processes.iter().take(PROCESSES_SHOWN) {
            table.row([
                process.host.as_deref().unwrap_or_default(),
                &process.pid.to_string(),
                &process.version,
                &text::wait(Duration::from_secs(process.uptime_seconds)),
                &process.policies.join(", "),
            ]);
        }
        write!(f, "{table}")?;
        if count > PROCESSES_SHOWN {
            let rest = grouped((count - PROCESSES_SHOWN) as u64);
            writeln!(f, "and {rest} more, which --json lists")?;
        }
        Ok(())
    }

    fn write_rules(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rules.is_empty() {
            return writeln!(f, "\nThey have published no rule.");
        }
        let mut table = Table::new([
            ("RULE", Left),
            ("PROCESSES", Right),
            ("ALGORITHM", Left),
            ("QUOTA", Left),
            ("UID", Left),
            ("ROUTES", Left),
            ("OPTIONS", Left),
        ]);
        for rule in &self.rules {
            table.row([
                &rule.name,
                &grouped(rule.processes as u64),
                &rule.algorithm,
                &rule.quota,
                &rule.uid,
                &check::routes_in_words(&rule.routes, &rule.uid),
                &rule.options.join(", "),
            ]);
            for TierReport { name, quota } in &rule.tiers {
                table.row([&format!("  {name}"), "", "", quota, "", "", ""]);
            }
        }
        write!(f, "\n{table}")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.processes.is_empty() && self.warnings.is_empty() {
            return writeln!(
                f,
                "No process syncs under the prefix {:?}. If servers are running, check --prefix and their sync_interval.",
                self.prefix
            );
        }
        if !self.processes.is_empty() {
            self.write_processes(f)?;
            self.write_rules(f)?;
        }
        for warning in &self.warnings {
            writeln!(f, "\nWarning: {warning}")?;
        }
        Ok(())
    }
}
