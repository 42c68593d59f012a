//! `block` and `unblock`, of a range or a caller.

use ipnet::IpNet;
use ratelimit_http::{
    FleetStatus, UidHandle, UidOrHandle,
    internal::{Operator, Setting, Subject, parse_range, shared_settings},
};
use serde_json::json;

use super::{duration, warn_if_unreached};
use crate::{
    context::Context,
    failure::{Failure, bad_argument},
    history::Note,
    report::Report,
    rules::Rules,
    store,
    text::{lasting, listed, seconds},
    uid,
};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// An address, or a range such as 203.0.113.0/24
    #[arg(required_unless_present = "caller")]
    range: Option<String>,

    /// A caller's id or its handle, in place of an address
    #[arg(long, value_name = "ID", conflicts_with = "range")]
    caller: Option<String>,

    #[command(flatten)]
    note: Note,
}

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    target: Target,

    /// How long it lasts, such as 1h [default: for good]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<String>,
}

pub(crate) fn block(context: &Context, options: &Options) -> Result<Report, Failure> {
    let (target, time_left) = (&options.target, duration(options.duration.as_deref())?);
    let (mut report, whom, _) = change(context, target, Setting::Block(time_left))?;
    let is_named = |id: &String| uid::as_handle(id, context.is_literal()).is_none();
    warn_if_unreached(context.limiter()?, target.caller.iter().any(is_named));
    report.set("time_left_seconds", seconds(time_left));
    report.set("reason", &target.note.reason);
    report.line(format!("{whom} is blocked for {}.", lasting(time_left)));
    Ok(report)
}

pub(crate) fn unblock(context: &Context, target: &Target) -> Result<Report, Failure> {
    let (mut report, whom, was_blocked) = change(context, target, Setting::Nothing)?;
    report.set("unblocked", was_blocked);
    report.line(match (was_blocked, &target.caller) {
        (true, _) => format!("The block of {whom} has ended."),
        (false, Some(_)) => format!("There was no block of {whom}."),
        (false, None) => format!("There was no block of exactly {whom}."),
    });
    if target.caller.is_some() {
        return Ok(report);
    }

    let (range, limiter) = (read_range(target)?, context.limiter()?);
    let if_overlapping = |other: IpNet| {
        (other.contains(&range) || range.contains(&other)).then(|| other.to_string())
    };
    let blocks = store::call(limiter, limiter.blocks())?;
    let ranges = blocks.iter().filter_map(|block| block.range().parse().ok());
    let overlapping: Vec<_> = ranges.filter_map(if_overlapping).collect();
    report.set("overlapping", &overlapping);
    if !overlapping.is_empty() {
        let ranges = listed(overlapping);
        report.line(format!("These blocks overlap it, and stay: {ranges}."));
    }
    // With no file and no server running, there is no policy to tell of.
    let rules = context.rules().ok();
    let ranges = rules.iter().flat_map(Rules::blocked_ranges);
    let in_policy: Vec<_> = ranges.filter_map(if_overlapping).collect();
    report.set("in_policy", &in_policy);
    if !in_policy.is_empty() {
        let ranges = listed(in_policy);
        report.line(format!(
            "The policy's own `block` still holds {ranges}. Edit the policy to end that."
        ));
    }
    Ok(report)
}

/// Gives a report that names the target, the target in words, and whether it was blocked before.
fn change(
    context: &Context,
    target: &Target,
    setting: Setting,
) -> Result<(Report, String, bool), Failure> {
    let (json, whom, subject) = if let Some(caller) = &target.caller {
        let (limiter, given) = (
            context.limiter()?,
            uid::as_handle(caller, context.is_literal()),
        );
        let id = given.as_ref().map_or(caller.as_uid(), UidOrHandle::as_uid);
        let handle = given.unwrap_or_else(|| limiter.handle(caller));
        // With no file and no server running, no rule says that ids may be shown.
        let reveals = |rules: Rules| {
            rules
                .policy()
                .rules
                .iter()
                .any(|rule| rule.reveals_callers())
        };
        let subject = Operator(limiter).caller(id, context.rules().is_ok_and(reveals));
        let json = json!({ "caller": caller, "handle": handle.to_string() });
        (json, format!("caller {caller}"), subject)
    } else {
        let range = read_range(target)?.to_string();
        if matches!(setting, Setting::Block(_)) {
            check_addresses_are_seen(context)?;
        }
        let subject = Subject::range(&range);
        (json!({ "range": range }), range, subject)
    };
    let was_blocked = target.note.change(context.limiter()?, subject, setting)?;
    Ok((Report::new(json), whom, was_blocked))
}

/// A fleet that cannot be listed is no reason to hold a block back.
fn check_addresses_are_seen(context: &Context) -> Result<(), Failure> {
    let fleet = context.fleet().ok();
    let gates = fleet
        .iter()
        .flat_map(FleetStatus::rules)
        .filter_map(|rule| Some(shared_settings(rule)?.sees_addresses()));
    if gates.max() == Some(false) {
        return Err(bad_argument(
            "the servers cannot tell a client's address, so a block would stop nobody; set trusted_hops or trusted_proxies in their policy, or use --caller",
        ));
    }
    Ok(())
}

fn read_range(target: &Target) -> Result<IpNet, Failure> {
    let text = target.range.as_deref().unwrap_or_default();
    if text.parse::<UidHandle>().is_ok() {
        return Err(bad_argument(format!(
            "a handle does not tell the address; to refuse that uid, run `override RULE {text} 0`"
        )));
    }
    parse_range(text).map_err(bad_argument)
}
