//! `override --all`: changes a rule's or a tier's quota for everybody, or ends that.

use std::fmt;

use ratelimit_http::{
    Limit, Quota,
    internal::{Setting, Subject, is_same_tier},
};
use serde::Serialize;

use super::{
    duration,
    quota::{Options, Outcome},
    warn_if_unreached,
};
use crate::{
    context::Context,
    failure::{Exit, Failure},
    output::Output,
    standing,
    text::listed,
};

#[derive(Serialize)]
pub(crate) struct Report {
    rule: String,
    tier: Option<String>,
    #[serde(flatten)]
    outcome: Outcome,
}

pub(crate) fn run(context: &Context, options: &Options, output: Output) -> Result<Report, Failure> {
    let tier = options.tier.as_deref();
    let change = |limit: &Limit, setting| {
        options
            .note
            .change(context.limiter()?, Ok(Subject::all(limit, tier)), setting)
    };
    // With no uid, the quota stands in its place.
    let (limit, outcome) = match (options.uid.as_deref(), options.clear) {
        (Some(quota), false) => {
            let time_left = duration(options.duration.as_deref())?;
            let (limit, setting) = (
                find(context, &options.rule, tier)?,
                Setting::Text(quota.into(), time_left),
            );
            let outcome = Outcome::of(&setting, &limit, time_left)?;
            change(&limit, setting)?;
            warn_if_unreached(context.limiter()?, false, output);
            (limit, outcome)
        }
        (None, true) => {
            // An override outlives its rule and its tier.
            let by_name =
                |failure| Limit::try_new(&options.rule, Quota::per_day(0)).or(Err(failure));
            let limit = find(context, &options.rule, None).or_else(by_name)?;
            let cleared = change(&limit, Setting::Nothing)?;
            (limit, Outcome::Cleared { cleared })
        }
        _ => {
            return Err(Exit::BadArguments.because(
                "--all takes no UID; give either a QUOTA, such as 100/minute, or --clear",
            ));
        }
    };
    Ok(Report {
        rule: limit.name().into(),
        tier: options.tier.clone(),
        outcome,
    })
}

/// The rule under the quota that is to be replaced.
fn find(context: &Context, name: &str, tier: Option<&str>) -> Result<Limit, Failure> {
    let rules = context.rules()?;
    let rule = rules.find(name)?;
    let own = rule
        .tiers
        .iter()
        .find(|(name, _)| tier.is_some_and(|tier| is_same_tier(name, tier)));
    if let (Some(tier), None) = (tier, own) {
        let tiers = listed(rule.tiers.iter().map(|(name, _)| &**name));
        return Err(Exit::BadArguments.because(format!(
            "{:?} has no tier {tier:?}; it has {tiers}, and any other tier gets its own quota",
            rule.name
        )));
    }
    standing::limit(&rule, tier)
}

/// Whom an override for all is about.
pub(super) fn audience(tier: Option<&str>) -> String {
    tier.map_or("everybody".into(), |tier| format!("the tier {tier}"))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outcome
            .write(f, &audience(self.tier.as_deref()), &self.rule)?;
        if matches!(self.outcome, Outcome::Set { .. }) && self.tier.is_none() {
            writeln!(
                f,
                "A tier that the rule lists, a caller's own quota and a uid's override still beat it."
            )?;
        }
        Ok(())
    }
}
