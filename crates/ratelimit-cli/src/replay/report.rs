//! What a replay prints.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use super::{
    entry::LogTime,
    input::{Cause, Survey},
    plan::{LeftOutRule, Plan},
    tally::{RuleCounts, Tally},
    timeline::{Timeline, Totals},
};
use crate::text::{
    Align::{Left, Right},
    Table, counted, grouped, percent, printable,
};

pub(super) const APPROXIMATE_LIST: &str =
    "So many clients were refused that this list is approximate: a count may be too low.";

#[derive(Serialize)]
pub(crate) struct Report {
    lines: u64,
    #[serde(flatten)]
    totals: Totals,
    clients_refused: u64,
    delayed: u64,
    blocked: u64,
    bad_uid: u64,
    undecided: u64,
    skipped: u64,
    pub(super) lower_bound: bool,
    warnings: Vec<String>,
    from: Option<String>,
    to: Option<String>,
    rules: Vec<RuleReport>,
    not_replayed: Vec<LeftOutRule>,
    pub(super) clients: Vec<ClientReport>,
    pub(super) clients_exact: bool,
    skipped_lines: Vec<Cause>,
    timeline: Timeline,
}

#[derive(Serialize)]
struct RuleReport {
    name: String,
    shadow: bool,
    soft: bool,
    #[serde(flatten)]
    counts: RuleCounts,
    /// How many alerts each threshold would have had.
    alerts: BTreeMap<u16, u64>,
    notes: Vec<String>,
}

#[derive(Clone, Serialize)]
pub(super) struct ClientReport {
    pub(super) client: String,
    pub(super) rule: String,
    shadow: bool,
    pub(super) refused: u64,
}

impl Report {
    pub(super) fn new(
        plan: Plan,
        tally: Tally,
        survey: &Survey,
        warnings: Vec<String>,
        top: usize,
    ) -> Self {
        let lower_bound = tally.is_lower_bound();
        let (ranking, clients_exact) = tally.clients.ranking(top);
        let clients = ranking
            .into_iter()
            .map(|((client, rule), count)| ClientReport {
                client: String::from_utf8_lossy(&client).into(),
                rule: tally.rules[rule].0.name.clone(),
                shadow: tally.rules[rule].0.is_shadow,
                refused: count.at_least,
            });
        let clients = clients.collect();
        let (mut rules, mut not_replayed) = (Vec::new(), plan.left_out);
        for (mut rule, counts) in tally.rules {
            if let Some(uid) = rule.optional_uid {
                if counts.checked == 0 {
                    let reason = format!("no line that it covers has a {uid}");
                    not_replayed.push(LeftOutRule {
                        name: rule.name,
                        reason,
                    });
                    continue;
                }
                if counts.checked < tally.totals.requests {
                    rule.notes
                        .push(format!("it passed over any line with no {uid}"));
                }
            }
            if rule.needs_finer_times && counts.refused > 0 {
                rule.notes.push(
                    "it refills within a second, so times in whole seconds overstate its refusals"
                        .into(),
                );
            }
            let with_count = |&percent: &u16| {
                let count = tally.alerts.get(&(rule.name.clone(), percent));
                (percent, count.copied().unwrap_or(0))
            };
            rules.push(RuleReport {
                alerts: rule.notify_at.iter().map(with_count).collect(),
                soft: rule.is_soft,
                name: rule.name,
                shadow: rule.is_shadow,
                counts,
                notes: rule.notes,
            });
        }
        let shown = |time: LogTime| format!("{:.0}", time.instant.display_with_offset(time.offset));
        Self {
            lines: survey.lines,
            totals: tally.totals,
            clients_refused: tally.clients_refused,
            delayed: tally.delayed,
            blocked: tally.blocked,
            bad_uid: tally.bad_uid,
            undecided: tally.undecided,
            skipped: survey.skipped.count(),
            lower_bound,
            warnings,
            from: tally.span.map(|(first, _)| shown(first)),
            to: tally.span.map(|(_, last)| shown(last)),
            rules,
            not_replayed,
            clients,
            clients_exact,
            skipped_lines: survey.skipped.causes(),
            timeline: tally.timeline.unwrap_or_default(),
        }
    }

    pub(super) fn counts_of(&self, rule: &str) -> Option<RuleCounts> {
        self.rules
            .iter()
            .find(|own| own.name == rule)
            .map(|own| own.counts)
    }

    /// Writes the first line, and tells whether the logs had a request.
    pub(super) fn write_span(&self, f: &mut fmt::Formatter<'_>) -> Result<bool, fmt::Error> {
        let (Some(from), Some(to)) = (&self.from, &self.to) else {
            return writeln!(f, "The log is empty.").map(|()| false);
        };
        let requests = counted(self.totals.requests, "request");
        writeln!(f, "{requests} from {from} to {to}").map(|()| true)
    }

    fn write_totals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Totals {
            requests,
            refused,
            shadow_refused,
        } = self.totals;
        let share =
            |count, what| format!("{} {what} ({})", grouped(count), percent(count, requests));
        if refused > 0 {
            writeln!(
                f,
                "{} had a request refused",
                counted(self.clients_refused, "client")
            )?;
        }
        let qualifier = if self.lower_bound {
            ", a lower bound"
        } else {
            ""
        };
        writeln!(f, "{}{qualifier}", share(refused, "refused"))?;
        let others = [
            (shadow_refused, "more refused only in shadow"),
            (self.blocked, "blocked with 403"),
            (self.delayed, "let through after a wait"),
            (self.bad_uid, "answered 400 for a missing or ambiguous uid"),
            (self.undecided, "not decided, for lack of room"),
        ];
        for (count, what) in others.into_iter().filter(|(count, _)| *count > 0) {
            writeln!(f, "{}", share(count, what))?;
        }
        Ok(())
    }

    /// Every reason why a server's totals could differ.
    pub(super) fn write_caveats(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for warning in &self.warnings {
            writeln!(f, "Warning: {}.", printable(warning))?;
        }
        let left_out = self.not_replayed.iter();
        let left_out = left_out.map(|rule| format!("{}: {}", rule.name, rule.reason));
        write_list(f, "Rules that the log cannot feed:", left_out)?;
        let notes = self.rules.iter().flat_map(|rule| {
            let notes = rule.notes.iter();
            notes.map(|note| format!("{}: {note}", rule.name))
        });
        write_list(f, "Where the replay differs from a server:", notes)?;
        let heading = format!("Skipped {} as unreadable:", counted(self.skipped, "line"));
        write_list(f, &heading, self.skipped_lines.iter().map(Cause::to_string))
    }

    fn write_rules(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([
            ("RULE", Left),
            ("CHECKED", Right),
            ("REFUSED", Right),
            ("SHARE", Right),
            ("BY A BAN", Right),
            ("CLIENTS REFUSED", Right),
        ]);
        for rule in &self.rules {
            let RuleCounts {
                checked,
                refused,
                banned,
                clients_refused,
                ..
            } = rule.counts;
            table.row([
                &label(&rule.name, rule.shadow),
                &grouped(checked),
                &grouped(refused),
                &percent(refused, checked),
                &grouped(banned),
                &grouped(clients_refused),
            ]);
        }
        write!(f, "\n{table}")
    }

    fn write_plans(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let soft = self.rules.iter().filter(|rule| rule.soft).map(|rule| {
            let (over, checked) = (rule.counts.overage_requests, rule.counts.checked);
            format!(
                "{}: {} ({})",
                rule.name,
                counted(over, "request"),
                percent(over, checked)
            )
        });
        write_list(f, "Let through past a soft quota:", soft)?;
        let alerts = self.rules.iter().flat_map(|rule| {
            let counts = rule.alerts.iter();
            counts
                .map(|(percent, count)| format!("{}: {} at {percent}%", rule.name, grouped(*count)))
        });
        write_list(f, "Alerts:", alerts)
    }

    fn write_clients(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([("MOST REFUSED", Left), ("RULE", Left), ("REFUSED", Right)]);
        for client in &self.clients {
            let rule = label(&client.rule, client.shadow);
            table.row([&client.client, &rule, &grouped(client.refused)]);
        }
        write!(f, "\n{table}")?;
        if !self.clients_exact {
            writeln!(f, "{APPROXIMATE_LIST}")?;
        }
        Ok(())
    }
}

fn label(rule: &str, is_shadow: bool) -> String {
    format!("{rule}{}", if is_shadow { " (shadow)" } else { "" })
}

pub(super) fn write_list(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    items: impl Iterator<Item = String>,
) -> fmt::Result {
    for (index, item) in items.enumerate() {
        if index == 0 {
            writeln!(f, "\n{heading}")?;
        }
        writeln!(f, "  {}", printable(&item))?;
    }
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.write_span(f)? {
            return Ok(());
        }
        self.write_totals(f)?;
        self.write_caveats(f)?;
        self.write_rules(f)?;
        self.write_plans(f)?;
        write!(f, "\n{}", self.timeline)?;
        if !self.clients.is_empty() {
            self.write_clients(f)?;
        }
        Ok(())
    }
}
