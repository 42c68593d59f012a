//! `history`, and what each change adds to it.

use std::env;

use jiff::Timestamp;
use ratelimit_http::{
    Error, Limiter,
    internal::{MAX_NOTE, Operator, Setting, Subject},
};
use serde_json::json;

use crate::{
    context::Context,
    failure::Failure,
    output,
    report::{Report, Row},
    store,
};

/// The option of each command that changes something.
#[derive(clap::Args)]
pub(crate) struct Note {
    /// Why, for `history`
    #[arg(long, value_name = "TEXT", value_parser = short_enough)]
    pub(crate) reason: Option<String>,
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
        subject: Result<Subject, Error>,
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
    pub(crate) async fn record(&self, limiter: &Limiter, action: String) {
        let recorded = Operator(limiter).record(action, user(), self.reason.clone());
        if let Err(error) = recorded.await {
            let message = format!("the change is made, but is not in the history: {error}");
            output::warning(&message);
        }
    }
}

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let limiter = context.limiter()?;
    let (prefix, history) = (limiter.prefix(), store::call(limiter, limiter.history())?);
    let mut report = Report::new(json!({ "prefix": prefix }));
    let changes = history.iter().map(|entry| {
        let time = Timestamp::try_from(entry.time()).unwrap_or_default();
        Row::default()
            .field("WHEN", "time", format!("{time:.0}"))
            .field("WHO", "author", entry.author())
            .field("WHAT", "action", entry.action())
            .field("WHY", "reason", entry.reason())
    });
    report.rows("changes", changes);
    if history.is_empty() {
        report.line(format!(
            "No change is on record under the prefix {prefix:?}."
        ));
    }
    Ok(report)
}
