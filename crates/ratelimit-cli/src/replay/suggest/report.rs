//! What `suggest` prints.

use std::fmt;

use ratelimit_http::{Quota, internal::RuleSummary};
use serde::Serialize;

use super::share::Share;
use crate::{
    replay::{
        plan::LeftOutRule,
        report::{APPROXIMATE_LIST, ClientReport, Report, write_list},
    },
    text::{
        Align::{Left, Right},
        Table, counted, grouped,
    },
};

#[derive(Serialize)]
pub(crate) struct Suggestions {
    spare: Share,
    lower_bound: bool,
    rules: Vec<RuleSuggestion>,
    not_suggested: Vec<LeftOutRule>,
    /// The replay with the suggested quotas, without its list of clients.
    replay: Report,
}

#[derive(Serialize)]
pub(super) struct RuleSuggestion {
    name: String,
    /// The clients on the rule's own quota.
    clients: u64,
    notes: Vec<&'static str>,
    rows: Vec<Row>,
    /// There is none if the rule's burst refuses too many clients at any rate.
    quota: Option<String>,
    stopped: Vec<ClientReport>,
}

#[derive(Serialize)]
struct Row {
    spared: Share,
    quota: Option<String>,
    clients_refused: Option<u64>,
    requests_refused: Option<u64>,
}

impl RuleSuggestion {
    pub(super) fn new(rule: &RuleSummary<'_>, clients: u64) -> Self {
        let notes = [
            (
                rule.is_shared(),
                "Its counters are shared, so each row spares every request.",
            ),
            (
                !rule.tiers.is_empty(),
                "Its tiers keep their quotas. The table has their refusals too.",
            ),
            (
                rule.options.max_wait.is_some_and(|wait| !wait.is_zero()),
                "The clients that are spared do not wait either.",
            ),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies);
        Self {
            name: rule.name.into(),
            clients,
            notes: notes.map(|(_, note)| note).collect(),
            rows: Vec::new(),
            quota: None,
            stopped: Vec::new(),
        }
    }

    pub(super) fn add_row(&mut self, spared: Share, quota: Option<&Quota>, replay: &Report) {
        let counts = quota.and(replay.counts_of(&self.name));
        self.rows.push(Row {
            spared,
            quota: quota.map(Quota::without_algorithm),
            clients_refused: counts.map(|counts| counts.clients_refused),
            requests_refused: counts.map(|counts| counts.refused),
        });
    }

    /// Suggests the row that was added first, whose replay this is.
    pub(super) fn choose(mut self, replay: &Report, top: usize) -> Self {
        self.quota = self.rows.first().and_then(|row| row.quota.clone());
        self.rows.sort_by_key(|row| row.spared);
        if self.quota.is_some() {
            let stopped = replay.clients.iter().filter(|one| one.rule == self.name);
            self.stopped = stopped.take(top).cloned().collect();
        }
        self
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, spare: Share, is_exact: bool) -> fmt::Result {
        writeln!(f, "\n{}: {}", self.name, counted(self.clients, "client"))?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "{note}"))?;
        let mut table = Table::new([
            ("SPARED", Right),
            ("QUOTA", Left),
            ("CLIENTS REFUSED", Right),
            ("REQUESTS REFUSED", Right),
        ]);
        for row in &self.rows {
            table.row([
                &row.spared.to_string(),
                row.quota.as_deref().unwrap_or("none with this burst"),
                &row.clients_refused.map(grouped).unwrap_or_default(),
                &row.requests_refused.map(grouped).unwrap_or_default(),
            ]);
        }
        write!(f, "\n{table}")?;
        if !self.stopped.is_empty() {
            let mut table =
                Table::new([(&*format!("STOPPED AT {spare}"), Left), ("REFUSED", Right)]);
            for client in &self.stopped {
                table.row([&client.client, &grouped(client.refused)]);
            }
            write!(f, "\n{table}")?;
            if !is_exact {
                writeln!(f, "{APPROXIMATE_LIST}")?;
            }
        }
        match &self.quota {
            Some(quota) => writeln!(f, "\nquota = \"{quota}\""),
            None => writeln!(
                f,
                "\nNo rate spares {spare}, since more clients than that exceed the burst at once. Raise `burst`, or remove it."
            ),
        }
    }
}

impl Suggestions {
    pub(super) fn new(
        spare: Share,
        rules: Vec<RuleSuggestion>,
        not_suggested: Vec<LeftOutRule>,
        mut replay: Report,
        is_complete: bool,
    ) -> Self {
        replay.clients.clear();
        Self {
            spare,
            lower_bound: !is_complete,
            rules,
            not_suggested,
            replay,
        }
    }
}

impl fmt::Display for Suggestions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.replay.write_span(f)? {
            return Ok(());
        }
        if self.rules.len() > 1 {
            writeln!(
                f,
                "A row's refusals are those with every rule at its quota in that row."
            )?;
        }
        if self.lower_bound {
            writeln!(
                f,
                "Some clients went uncounted, so every figure is a lower bound. Raise --max-keys."
            )?;
        }
        self.replay.write_caveats(f)?;
        let left_out = self.not_suggested.iter();
        let left_out = left_out.map(|rule| format!("{}: {}", rule.name, rule.reason));
        write_list(f, "Rules with no suggestion:", left_out)?;
        let mut rules = self.rules.iter();
        rules.try_for_each(|rule| rule.write(f, self.spare, self.replay.clients_exact))
    }
}
