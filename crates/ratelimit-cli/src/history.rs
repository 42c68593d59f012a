//! `history`, and what each change adds to it.

use std::{env, fmt};

use jiff::Timestamp;
use ratelimit_http::{
    HistoryEntry, Limiter,
    internal::{MAX_NOTE, Operator, Setting, Subject},
};
use serde::Serialize;

use crate::{
    context::Context,
    failure::Failure,
    store,
    text::{Align::Left, Table},
};

/// The option of each command that changes something.
#[derive(clap::Args)]
pub(crate) struct Note {
    /// Why, for `history`
    #[arg(long, value_name = "TEXT", value_parser = short_enough)]
    pub(crate) reason: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    prefix: String,
    changes: Vec<ChangeReport>,
}

#[derive(Serialize)]
struct ChangeReport {
    time: String,
    author: String,
    action: String,
    reason: Option<String>,
}

fn short_enough(text: &str) -> Result<String, String> {
    match text.chars().count() {
        ..=MAX_NOTE => Ok(text.into()),
        length => Err(format!(
            "it has {length} characters; use at most {MAX_NOTE}"
        )),
    }
}

fn user() -> Option<String> {
    let names = ["SUDO_USER", "USER", "LOGNAME", "USERNAME"].into_iter();
    names.flat_map(env::var).find(|name| !name.is_empty())
}

impl Note {
    /// Changes an override or a block, and returns whether there was one before.
    pub(crate) fn change(
        &self,
        limiter: &Limiter,
        subject: Result<Subject, ratelimit_http::Error>,
        setting: Setting,
    ) -> Result<bool, Failure> {
        let mut change = Operator(limiter).change(subject, setting);
        if let Some(user) = user() {
            change = change.by(user);
        }
        if let Some(reason) = &self.reason {
            change = change.reason(reason);
        }
        store::call(limiter, change.into_future())
    }

    /// Adds a change that has been made to a counter.
    pub(crate) async fn record(
        &self,
        limiter: &Limiter,
        action: String,
    ) -> Result<(), ratelimit_http::Error> {
        Operator(limiter)
            .record(action, user(), self.reason.clone())
            .await
    }
}

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let limiter = context.limiter()?;
    let history = store::call(limiter, limiter.history())?;
    Ok(Report {
        prefix: limiter.prefix().into(),
        changes: history.iter().map(ChangeReport::new).collect(),
    })
}

impl ChangeReport {
    fn new(entry: &HistoryEntry) -> Self {
        Self {
            time: format!(
                "{:.0}",
                Timestamp::try_from(entry.time()).unwrap_or_default()
            ),
            author: entry.author().into(),
            action: entry.action().into(),
            reason: entry.reason().map(Into::into),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return writeln!(
                f,
                "No change is on record under the prefix {:?}.",
                self.prefix
            );
        }
        let mut table = Table::new(["WHEN", "WHO", "WHAT", "WHY"].map(|heading| (heading, Left)));
        for one in &self.changes {
            table.row([
                &one.time,
                &one.author,
                &one.action,
                one.reason.as_deref().unwrap_or_default(),
            ]);
        }
        write!(f, "{table}")
    }
}
