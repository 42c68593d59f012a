//! `override`: gives one uid another quota under one rule, or ends that.

use std::{fmt, time::Duration};

use ratelimit_http::{
    Limit, OverrideQuota, Quota,
    internal::{Operator, Setting},
};
use serde::Serialize;

use super::{duration, lasting, warn_if_unreached};
use crate::{
    context::Context,
    failure::{Exit, Failure},
    history::Note,
    output::Output,
    standing,
    text::{self, printable},
    uid::{self, SpelledUid},
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The rule's name
    pub(super) rule: String,

    /// The client, as for `inspect`. A global rule needs none
    #[arg(allow_negative_numbers = true)]
    pub(crate) uid: Option<String>,

    /// Such as 5000/day or "100/minute, burst 20"; or unlimited; or 0 to refuse everything
    #[arg(conflicts_with = "clear")]
    quota: Option<String>,

    /// How long it lasts, such as 24h [default: for good]
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "clear")]
    pub(super) duration: Option<String>,

    /// Change the quota of everybody who has the rule's own; give no UID
    #[arg(long, conflicts_with = "quota")]
    pub(crate) all: bool,

    /// With --all, change this tier's quota instead
    #[arg(long, requires = "all", conflicts_with = "quota")]
    pub(super) tier: Option<String>,

    /// End the override
    #[arg(long)]
    pub(super) clear: bool,

    #[command(flatten)]
    pub(super) note: Note,
}

#[derive(Serialize)]
pub(crate) struct Report {
    rule: String,
    uid: String,
    handle: String,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Outcome {
    Set {
        quota: String,
        #[serde(rename = "time_left_seconds", serialize_with = "text::seconds")]
        time_left: Option<Duration>,
        /// The rule refuses nobody, whatever the quota.
        #[serde(skip)]
        is_unenforced: bool,
    },
    Cleared {
        /// Whether there was one.
        cleared: bool,
    },
}

pub(crate) fn run(context: &Context, options: &Options, output: Output) -> Result<Report, Failure> {
    let (limit, uid, outcome) = if options.clear {
        clear(context, options)?
    } else {
        set(context, options, output)?
    };
    Ok(Report {
        rule: limit.name().into(),
        uid: uid.to_string(),
        handle: uid.handle(context.limiter()?).to_string(),
        outcome,
    })
}

fn set(
    context: &Context,
    options: &Options,
    output: Output,
) -> Result<(Limit, SpelledUid, Outcome), Failure> {
    let time_left = duration(options.duration.as_deref())?;
    let rules = context.rules()?;
    let rule = rules.find(&options.rule)?;
    let is_global = uid::labels(&rule).iter().any(|label| label == "global");
    let (uid, quota) = match (options.uid.as_deref(), options.quota.as_deref()) {
        (uid, Some(quota)) => (uid, quota),
        // With no uid, the quota stands in its place.
        (Some(quota), None) if is_global => (None, quota),
        _ => {
            return Err(Exit::BadArguments.because(format!(
                "give a UID and then its QUOTA, such as {:?}, unlimited or 0; or pass --clear",
                rule.quota.without_algorithm()
            )));
        }
    };
    let (uid, limit) = (rules.uid(&rule, uid)?, standing::limit(&rule, None)?);
    let setting = Setting::Text(quota.into(), time_left);
    let outcome = Outcome::of(&setting, &limit, time_left)?;
    let limiter = context.limiter()?;
    options.note.change(
        limiter,
        Operator(limiter).uid(&limit, uid.as_uid()),
        setting,
    )?;
    warn_if_unreached(limiter, !uid.is_handle(), output);
    Ok((limit, uid, outcome))
}

fn clear(context: &Context, options: &Options) -> Result<(Limit, SpelledUid, Outcome), Failure> {
    let text = options.uid.as_deref();
    let by_rule = context.rules().and_then(|rules| {
        let rule = rules.find(&options.rule).map_err(|mut failure| {
            failure.message +=
                "; if the rule is gone, give the handle that `overrides` lists in place of the uid";
            failure
        })?;
        Ok((standing::limit(&rule, None)?, rules.uid(&rule, text)?))
    });
    // An override outlives its rule, and `overrides` then gives all that is needed to end it.
    let (limit, uid) = by_rule.or_else(|failure| {
        let handle = text.and_then(|text| text.parse().ok());
        let limit = Limit::try_new(&options.rule, Quota::per_day(0)).ok();
        let is_unknown = failure.exit == Exit::BadArguments && !context.is_literal();
        let both = limit.zip(handle.map(SpelledUid::of_handle));
        both.filter(|_| is_unknown).ok_or(failure)
    })?;
    let limiter = context.limiter()?;
    let cleared = options.note.change(
        limiter,
        Operator(limiter).uid(&limit, uid.as_uid()),
        Setting::Nothing,
    )?;
    Ok((limit, uid, Outcome::Cleared { cleared }))
}

/// As the other commands show a quota.
pub(super) fn describe(quota: &OverrideQuota) -> String {
    match quota {
        OverrideQuota::Limited(quota) => quota.without_algorithm(),
        OverrideQuota::Unlimited => quota.to_string(),
    }
}

impl Outcome {
    /// What `setting` will do under `limit`, and the quota that it gives.
    pub(super) fn of(
        setting: &Setting,
        limit: &Limit,
        time_left: Option<Duration>,
    ) -> Result<Self, Failure> {
        let quota = setting
            .quota(limit)
            .map_err(|error| Exit::BadArguments.because(error))?;
        let quota = quota.unwrap_or(OverrideQuota::Unlimited);
        let is_unenforced = limit.is_shadow() || limit.is_soft();
        Ok(Self::Set {
            quota: describe(&quota),
            time_left,
            is_unenforced,
        })
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, whom: &str, rule: &str) -> fmt::Result {
        let whom = printable(whom);
        match self {
            Self::Set {
                quota,
                time_left,
                is_unenforced,
            } => {
                let lasting = lasting(*time_left);
                writeln!(
                    f,
                    "The quota of {whom} under {rule:?} is {quota}, {lasting}."
                )?;
                if *is_unenforced {
                    writeln!(f, "That rule refuses nobody until you remove its `mode`.")?;
                }
                Ok(())
            }
            Self::Cleared { cleared: true } => {
                writeln!(f, "The override of {whom} under {rule:?} has ended.")
            }
            Self::Cleared { cleared: false } => {
                writeln!(f, "There was no override of {whom} under {rule:?}.")
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outcome.write(f, &self.uid, &self.rule)
    }
}
