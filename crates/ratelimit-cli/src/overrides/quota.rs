//! `override`: gives one uid, a tier or everybody another quota under one rule, or ends that.

use ratelimit_http::{
    Limit, Quota,
    internal::{Operator, Setting, Subject},
};
use serde_json::json;

use super::{audience, describe, duration, warn_if_unreached};
use crate::{
    context::Context,
    failure::{Exit, Failure, bad_argument},
    history::Note,
    report::Report,
    rules::Tier,
    text::{lasting, seconds},
    uid::{self, Uid},
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The rule's name
    rule: String,

    /// The client, as for `inspect`. A global rule needs none
    #[arg(allow_negative_numbers = true)]
    uid: Option<String>,

    /// Such as 5000/day or "100/minute, burst 20"; or unlimited; or 0 to refuse everything
    #[arg(conflicts_with = "clear")]
    quota: Option<String>,

    /// How long it lasts, such as 24h [default: for good]
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "clear")]
    duration: Option<String>,

    /// Change the quota of everybody who has the rule's own; give no UID
    #[arg(long, conflicts_with = "quota")]
    all: bool,

    /// With --all, change this tier's quota instead
    #[arg(long, requires = "all", conflicts_with = "quota")]
    tier: Option<String>,

    /// End the override
    #[arg(long)]
    clear: bool,

    #[command(flatten)]
    note: Note,
}

pub(crate) fn run(context: &Context, options: &Options) -> Result<Report, Failure> {
    if options.all && options.uid.is_some() == options.clear {
        return Err(bad_argument(
            "--all takes no UID; give either a QUOTA, such as 100/minute, or --clear",
        ));
    }
    let (time_left, tier) = (
        duration(options.duration.as_deref())?,
        options.tier.as_deref(),
    );
    let (limit, uid) = match options.clear {
        true => to_clear(context, options)?,
        false => to_set(context, options)?,
    };
    // With no uid, the quota stands in its place.
    let setting = match options.quota.as_ref().or(options.uid.as_ref()) {
        Some(quota) if !options.clear => Setting::Text(quota.clone(), time_left),
        _ => Setting::Nothing,
    };
    let quota = setting.quota(&limit).map_err(bad_argument)?;

    let (limiter, rule) = (context.limiter()?, limit.name());
    let mut report = Report::new(json!({ "rule": rule }));
    let (subject, whom) = if let Some(uid) = &uid {
        report.set("uid", uid.to_string());
        report.set("handle", uid.handle(limiter).to_string());
        (Operator(limiter).uid(&limit, uid.as_uid()), uid.to_string())
    } else {
        report.set("tier", tier);
        (Ok(Subject::all(&limit, tier)), audience(tier))
    };
    let had_one = options.note.change(limiter, subject, setting)?;

    let Some(quota) = quota.as_ref().map(describe) else {
        report.set("cleared", had_one);
        report.line(match had_one {
            true => format!("The override of {whom} under {rule:?} has ended."),
            false => format!("There was no override of {whom} under {rule:?}."),
        });
        return Ok(report);
    };
    warn_if_unreached(limiter, matches!(uid, Some(Uid::Named(_))));
    report.set("quota", &quota);
    report.set("time_left_seconds", seconds(time_left));
    let lasting = lasting(time_left);
    report.line(format!(
        "The quota of {whom} under {rule:?} is {quota}, for {lasting}."
    ));
    if limit.is_shadow() || limit.is_soft() {
        report.line("That rule refuses nobody until you remove its `mode`.");
    }
    if options.all && tier.is_none() {
        report.line(
            "A tier that the rule lists, a caller's own quota and a uid's override still beat it.",
        );
    }
    Ok(report)
}

/// The rule under the quota that is to be replaced, and the uid unless it is for all.
fn to_set(context: &Context, options: &Options) -> Result<(Limit, Option<Uid>), Failure> {
    let rules = context.rules()?;
    let rule = rules.find(&options.rule)?;
    let uid = match (options.uid.as_deref(), &options.quota) {
        _ if options.all => None,
        (uid, Some(_)) => Some(rules.uid(rule, uid)?),
        (Some(_), None) if uid::has_label(rule, "global") => Some(rules.uid(rule, None)?),
        _ => {
            return Err(bad_argument(format!(
                "give a UID and then its QUOTA, such as {:?}, unlimited or 0; or pass --clear",
                rule.quota.without_algorithm()
            )));
        }
    };
    Ok((Tier::named(rule, options.tier.as_deref())?.limit, uid))
}

/// An override outlives its rule and its tier, and `overrides` then gives all that is needed to end it.
fn to_clear(context: &Context, options: &Options) -> Result<(Limit, Option<Uid>), Failure> {
    let text = options.uid.as_deref();
    let by_rule = context.rules().and_then(|rules| {
        let rule = rules.find(&options.rule).map_err(|mut failure| {
            failure.message +=
                "; if the rule is gone, give the handle that `overrides` lists in place of the uid";
            failure
        })?;
        let uid = (!options.all).then(|| rules.uid(rule, text)).transpose()?;
        Ok((Tier::of(rule, None)?.limit, uid))
    });
    by_rule.or_else(|failure| {
        let handle = text.and_then(|text| uid::as_handle(text, context.is_literal()));
        let is_enough = failure.exit == Exit::BadArguments && (options.all || handle.is_some());
        match Limit::try_new(&options.rule, Quota::per_day(0)) {
            Ok(limit) if is_enough => Ok((limit, handle.map(Uid::Handle))),
            _ => Err(failure),
        }
    })
}
