//! `block --caller` and `unblock --caller`.

use std::{fmt, time::Duration};

use ratelimit_http::{
    UidOrHandle,
    internal::{Operator, Setting, summaries},
};
use serde::Serialize;

use super::{
    block::{Options, Target},
    duration, lasting, warn_if_unreached,
};
use crate::{
    context::Context,
    failure::Failure,
    output::Output,
    text::{self, printable},
};

#[derive(Serialize)]
pub(crate) struct Report {
    caller: String,
    handle: String,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Blocked {
        #[serde(rename = "time_left_seconds", serialize_with = "text::seconds")]
        time_left: Option<Duration>,
    },
    Unblocked {
        /// Whether there was a block.
        unblocked: bool,
    },
}

pub(crate) fn block(
    context: &Context,
    options: &Options,
    output: Output,
) -> Result<Report, Failure> {
    let time_left = duration(options.duration.as_deref())?;
    let report = change(context, &options.target, Setting::Block(time_left), |_| {
        Outcome::Blocked { time_left }
    })?;
    warn_if_unreached(context.limiter()?, report.caller != report.handle, output);
    Ok(report)
}

pub(crate) fn unblock(context: &Context, target: &Target) -> Result<Report, Failure> {
    change(context, target, Setting::Nothing, |unblocked| {
        Outcome::Unblocked { unblocked }
    })
}

fn change(
    context: &Context,
    target: &Target,
    setting: Setting,
    outcome: impl FnOnce(bool) -> Outcome,
) -> Result<Report, Failure> {
    let (limiter, caller) = (
        context.limiter()?,
        target.caller.clone().unwrap_or_default(),
    );
    let handle: Option<ratelimit_http::UidHandle> =
        caller.parse().ok().filter(|_| !context.is_literal());
    let id = handle.as_ref().map_or(caller.as_uid(), UidOrHandle::as_uid);
    // With no file and no server running, no rule says that ids may be shown.
    let rules = context.rules().ok();
    let is_revealed =
        rules.is_some_and(|rules| summaries(rules.policy()).any(|rule| rule.reveals_callers()));
    let was_blocked =
        target
            .note
            .change(limiter, Operator(limiter).caller(id, is_revealed), setting)?;
    Ok(Report {
        handle: handle
            .unwrap_or_else(|| limiter.handle(&caller))
            .to_string(),
        caller,
        outcome: outcome(was_blocked),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let caller = printable(&self.caller);
        match self.outcome {
            Outcome::Blocked { time_left } => {
                writeln!(f, "The caller {caller} is blocked {}.", lasting(time_left))
            }
            Outcome::Unblocked { unblocked: true } => {
                writeln!(f, "The block of the caller {caller} has ended.")
            }
            Outcome::Unblocked { unblocked: false } => {
                writeln!(f, "There was no block of the caller {caller}.")
            }
        }
    }
}
