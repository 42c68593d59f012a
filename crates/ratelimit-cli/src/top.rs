//! `top`: each rule's most refused and busiest uids of the last five minutes.

use std::fmt;

use ratelimit_http::{RuleTop, TopEntry};
use serde::Serialize;

use crate::{
    context::Context,
    failure::Failure,
    store,
    text::{
        Align::{Left, Right},
        Table, counted, grouped, percent, printable,
    },
};

/// A table has this many uids, and any other that may have 1% of the total. JSON has more.
const UIDS_SHOWN: usize = 10;

#[derive(Serialize)]
pub(crate) struct Report {
    prefix: String,
    rules: Vec<RuleReport>,
    #[serde(skip)]
    wanted: Option<String>,
}

#[derive(Serialize)]
struct RuleReport {
    name: String,
    shadow: bool,
    checks: u64,
    refusals: u64,
    most_refused: Vec<UidReport>,
    busiest: Vec<UidReport>,
}

#[derive(Serialize)]
struct UidReport {
    handle: String,
    uid: Option<String>,
    count: u64,
    at_most: u64,
    approximate: bool,
}

pub(crate) fn run(context: &Context, wanted: Option<&str>) -> Result<Report, Failure> {
    let limiter = context.limiter()?;
    let mut rules = store::call(limiter, limiter.top())?;
    if let Some(name) = wanted {
        rules.retain(|rule| rule.limit_name().eq_ignore_ascii_case(name));
        // A misspelt name must not pass for a quiet rule.
        if rules.is_empty() {
            context.rules()?.find(name)?;
        }
    }
    Ok(Report {
        prefix: limiter.prefix().into(),
        rules: rules.iter().map(RuleReport::new).collect(),
        wanted: wanted.map(Into::into),
    })
}

impl RuleReport {
    fn new(rule: &RuleTop) -> Self {
        Self {
            name: rule.limit_name().into(),
            shadow: rule.is_shadow(),
            checks: rule.checks(),
            refusals: rule.refusals(),
            most_refused: rule.most_refused().iter().map(UidReport::new).collect(),
            busiest: rule.busiest().iter().map(UidReport::new).collect(),
        }
    }

    /// Each list's heading, total and the uids to show.
    fn lists(&self) -> [(&str, u64, Vec<&UidReport>); 2] {
        let refused = if self.shadow {
            "WOULD REFUSE"
        } else {
            "REFUSED"
        };
        let lists = [
            (refused, self.refusals, &self.most_refused),
            ("CHECKS", self.checks, &self.busiest),
        ];
        lists.map(|(heading, total, uids)| {
            let ranked = uids.iter().enumerate();
            let shown = ranked.filter(|(rank, uid)| {
                *rank < UIDS_SHOWN || uid.at_most.saturating_mul(100) >= total
            });
            (heading, total, shown.map(|(_, uid)| uid).collect())
        })
    }
}

impl UidReport {
    fn new(entry: &TopEntry) -> Self {
        Self {
            handle: entry.handle().to_string(),
            uid: entry.uid().map(|uid| String::from_utf8_lossy(uid).into()),
            count: entry.count(),
            at_most: entry.at_most(),
            approximate: !entry.is_exact(),
        }
    }

    fn count_in_words(&self) -> String {
        if self.approximate {
            format!("{} to {}", grouped(self.count), grouped(self.at_most))
        } else {
            grouped(self.count)
        }
    }
}

impl fmt::Display for RuleReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, checks) = (printable(&self.name), counted(self.checks, "check"));
        let refusals = grouped(self.refusals);
        if self.shadow {
            writeln!(f, "{name} (shadow): {checks}, {refusals} would be refused")?;
        } else {
            writeln!(f, "{name}: {checks}, {refusals} refused")?;
        }
        for (heading, total, uids) in self.lists() {
            if uids.is_empty() {
                if total > 0 {
                    writeln!(f, "\n{heading}: no uid has 1% of them")?;
                }
                continue;
            }
            let has_names = uids.iter().any(|uid| uid.uid.is_some());
            let mut table = Table::new([
                (heading, Right),
                ("SHARE", Right),
                ("HANDLE", Left),
                (if has_names { "UID" } else { "" }, Left),
            ]);
            for uid in uids {
                let (count, share) = (uid.count_in_words(), percent(uid.count, total));
                let name = uid.uid.as_deref().unwrap_or_default();
                table.row([&count, &share, &uid.handle, name]);
            }
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = &self.prefix;
        if self.rules.is_empty() {
            let of_rule = self.wanted.as_ref().map(|name| format!(" of {name:?}"));
            let of_rule = of_rule.unwrap_or_default();
            return writeln!(
                f,
                "No process has reported a check{of_rule} under the prefix {prefix:?} in the last five minutes."
            );
        }
        writeln!(f, "The last five minutes, under the prefix {prefix:?}.")?;
        for rule in &self.rules {
            write!(f, "\n{rule}")?;
        }
        let lists = self.rules.iter().flat_map(RuleReport::lists);
        if lists.flat_map(|(.., uids)| uids).any(|uid| uid.approximate) {
            writeln!(
                f,
                "\nA count that is shown as a range is approximate, since the rule had many uids. The true count is within it."
            )?;
        }
        Ok(())
    }
}
