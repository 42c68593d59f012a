//! `inspect`, `reset`, `grant`, `ban` and `unban`.

use ratelimit_http::internal::{Operator, RuleSettings};

use crate::{
    args::{Adjustment, Target},
    context::Context,
    failure::{Exit, Failure, bad_argument},
    report::Report,
    rules::Tier,
    standing::Reader,
    store,
};

pub(crate) enum Action {
    Reset,
    Grant(u64),
    Ban,
    Unban,
}

pub(crate) fn inspect(context: &Context, target: &Target) -> Result<Report, Failure> {
    let rules = context.rules()?;
    let (rule, tier) = (rules.find(&target.rule)?, target.tier.as_deref());
    let uid = rules.uid(rule, target.uid.as_deref())?;
    Tier::named(rule, tier)?;
    let reader = Reader::load(context.limiter()?, &rules)?;
    Ok(store::block_on(reader.read(rule, &uid, tier))??.report())
}

pub(crate) fn grant(
    context: &Context,
    mut adjustment: Adjustment,
    amount: Option<String>,
) -> Result<Report, Failure> {
    // With no uid, the amount stands in its place.
    let amount = amount.or_else(|| adjustment.target.uid.take());
    let amount = amount.unwrap_or_default();
    let amount = amount.trim().replace('_', "").parse().map_err(|_| {
        bad_argument(format!(
            "{amount:?} is not an amount; end the command with a whole number, such as 100"
        ))
    })?;
    adjust(context, Action::Grant(amount), &adjustment).map_err(|mut failure| {
        if failure.exit == Exit::RedisFailed {
            failure.message +=
                "; a grant that reached Redis may have been applied, so inspect before you repeat it";
        }
        failure
    })
}

/// Carries out the action, has it recorded, and reports where the uid then stands.
pub(crate) fn adjust(
    context: &Context,
    action: Action,
    Adjustment { target, note }: &Adjustment,
) -> Result<Report, Failure> {
    let rules = context.rules()?;
    let (rule, tier) = (rules.find(&target.rule)?, target.tier.as_deref());
    let uid = rules.uid(rule, target.uid.as_deref())?;
    if let (Some(tier), true) = (tier, Tier::named(rule, tier)?.is_unlimited) {
        return Err(bad_argument(format!(
            "the tier {tier:?} is unlimited, so {:?} does not count it; leave out --tier",
            rule.name
        )));
    }
    if matches!(action, Action::Ban | Action::Unban) {
        check_ban(rule)?;
    }
    let (limit, limiter) = (Tier::of(rule, uid.tier(tier))?.limit, context.limiter()?);
    let reader = Reader::load(limiter, &rules)?;
    store::block_on(async {
        let (verb, answer) = match action {
            Action::Reset => ("reset", limiter.reset(&limit, uid.as_uid()).await),
            Action::Grant(amount) => ("grant", limiter.grant(&limit, uid.as_uid(), amount).await),
            Action::Ban => ("ban", limiter.ban(&limit, uid.as_uid()).await),
            Action::Unban => ("unban", limiter.unban(&limit, uid.as_uid()).await),
        };
        let surplus = store::usage(limiter, answer).await?.not_granted();
        let added = match action {
            Action::Grant(amount) => format!(" {}", amount - surplus),
            _ => String::new(),
        };
        if let Ok(subject) = Operator(limiter).uid(&limit, uid.as_uid()) {
            let words = format!("{verb} {}{added}", subject.words());
            note.record(limiter, words).await;
        }
        if surplus > 0 {
            return Err(Exit::GrantTooLarge.because(format_args!(
                "the grant added{added}, and {surplus} did not fit under the cap; raise the cap, or pass a --tier that has a higher one, and grant the rest"
            )));
        }
        Ok(reader.read(rule, &uid, tier).await?.report())
    })?
}

fn check_ban(rule: &RuleSettings) -> Result<(), Failure> {
    let reason = if rule.options.soft {
        "is soft, so the servers look for no ban; remove its `mode` to enforce it"
    } else if rule.options.shadow {
        "is a shadow, so the servers look for no ban; remove its `mode` to enforce it"
    } else if rule.options.ban.is_none() {
        "has no `ban`, so the servers look for none; add ban = { for = \"24h\" } to the rule"
    } else {
        return Ok(());
    };
    Err(bad_argument(format!("{:?} {reason}", rule.name)))
}
