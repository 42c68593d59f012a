//! `block` and `unblock`.

use std::{fmt, time::Duration};

use ipnet::IpNet;
use ratelimit_http::{
    FleetStatus, UidHandle,
    internal::{Setting, Subject, parse_range, sees_addresses},
};
use serde::Serialize;

use super::{duration, lasting, warn_if_unreached};
use crate::{
    context::Context,
    failure::{Exit, Failure},
    history::Note,
    output::Output,
    rules::Rules,
    store,
    text::{self, listed},
};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// An address, or a range such as 203.0.113.0/24
    #[arg(required_unless_present = "caller")]
    range: Option<String>,

    /// A caller's id or its handle, in place of an address
    #[arg(long, value_name = "ID", conflicts_with = "range")]
    pub(crate) caller: Option<String>,

    #[command(flatten)]
    pub(super) note: Note,
}

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) target: Target,

    /// How long it lasts, such as 1h [default: for good]
    #[arg(long = "for", value_name = "DURATION")]
    pub(super) duration: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Blocked {
    pub(super) range: String,
    #[serde(rename = "time_left_seconds", serialize_with = "text::seconds")]
    pub(super) time_left: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Unblocked {
    range: String,
    /// Whether exactly this range was blocked.
    unblocked: bool,
    /// The blocks that still hold some or all of it.
    overlapping: Vec<String>,
    /// The ranges in the policy's own `block` that hold some or all of it.
    in_policy: Vec<String>,
}

pub(crate) fn block(
    context: &Context,
    options: &Options,
    output: Output,
) -> Result<Blocked, Failure> {
    let range = read_range(&options.target)?.to_string();
    let time_left = duration(options.duration.as_deref())?;
    let limiter = context.limiter()?;
    check_addresses_are_seen(context)?;
    let note = &options.target.note;
    note.change(limiter, Subject::range(&range), Setting::Block(time_left))?;
    warn_if_unreached(limiter, false, output);
    Ok(Blocked {
        range,
        time_left,
        reason: note.reason.clone(),
    })
}

pub(crate) fn unblock(context: &Context, target: &Target) -> Result<Unblocked, Failure> {
    let (range, limiter) = (read_range(target)?, context.limiter()?);
    let unblocked = target.note.change(
        limiter,
        Subject::range(&range.to_string()),
        Setting::Nothing,
    )?;
    let if_overlapping = |other: IpNet| {
        (other.contains(&range) || range.contains(&other)).then(|| other.to_string())
    };
    let blocks = store::call(limiter, limiter.blocks())?;
    let ranges = blocks.iter().filter_map(|block| block.range().parse().ok());
    // With no file and no server running, there is no policy to tell of.
    let rules = context.rules().ok();
    let in_policy = rules.iter().flat_map(Rules::blocked_ranges);
    Ok(Unblocked {
        range: range.to_string(),
        unblocked,
        overlapping: ranges.filter_map(if_overlapping).collect(),
        in_policy: in_policy.filter_map(if_overlapping).collect(),
    })
}

/// A fleet that cannot be listed is no reason to hold a block back.
fn check_addresses_are_seen(context: &Context) -> Result<(), Failure> {
    let fleet = context.fleet().ok();
    let gates = fleet
        .iter()
        .flat_map(FleetStatus::rules)
        .filter_map(sees_addresses);
    if gates.max() == Some(false) {
        return Err(Exit::BadArguments.because(
            "the servers cannot tell a client's address, so a block would stop nobody; set trusted_hops or trusted_proxies in their policy, or use --caller",
        ));
    }
    Ok(())
}

fn read_range(target: &Target) -> Result<IpNet, Failure> {
    let text = target.range.as_deref().unwrap_or_default();
    if text.parse::<UidHandle>().is_ok() {
        return Err(Exit::BadArguments.because(format!(
            "a handle does not tell the address; to refuse that uid, run `override RULE {text} 0`"
        )));
    }
    parse_range(text).map_err(|error| Exit::BadArguments.because(error))
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} is blocked {}.", self.range, lasting(self.time_left))
    }
}

impl fmt::Display for Unblocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.unblocked {
            writeln!(f, "The block of {} has ended.", self.range)?;
        } else {
            writeln!(f, "There was no block of exactly {}.", self.range)?;
        }
        if !self.overlapping.is_empty() {
            let ranges = listed(self.overlapping.iter().map(String::as_str));
            writeln!(f, "These blocks overlap it, and stay: {ranges}.")?;
        }
        if !self.in_policy.is_empty() {
            let ranges = listed(self.in_policy.iter().map(String::as_str));
            writeln!(
                f,
                "The policy's own `block` still holds {ranges}. Edit the policy to end that."
            )?;
        }
        Ok(())
    }
}
