//! `inspect`, `reset`, `grant`, `ban` and `unban`.

use ratelimit_http::{
    Limit, Limiter,
    internal::{Operator, RuleSummary, is_same_tier},
};

use crate::{
    args::Target,
    context::Context,
    failure::{Exit, Failure},
    history::Note,
    output::Output,
    standing::{self, Reader, Report},
    store,
    text::listed,
    uid::SpelledUid,
};

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Inspect,
    Reset,
    Grant(u64),
    Ban,
    Unban,
}

impl Action {
    pub(crate) fn grant(amount: Option<&str>) -> Result<Self, Failure> {
        let amount = amount.unwrap_or_default();
        let number = amount.trim().replace('_', "").parse();
        number.map(Self::Grant).map_err(|_| {
            Exit::BadArguments.because(format!(
                "{amount:?} is not an amount; end the command with a whole number, such as 100"
            ))
        })
    }

    fn in_words(self, subject: &str) -> String {
        match self {
            Self::Inspect => format!("inspect {subject}"),
            Self::Reset => format!("reset {subject}"),
            Self::Grant(amount) => format!("grant {subject} {amount}"),
            Self::Ban => format!("ban {subject}"),
            Self::Unban => format!("unban {subject}"),
        }
    }
}

pub(crate) fn inspect(context: &Context, target: &Target) -> Result<Report, Failure> {
    run(context, Action::Inspect, target, async |_, _| {})
}

pub(crate) fn adjust(
    context: &Context,
    action: Action,
    target: &Target,
    note: &Note,
    output: Output,
) -> Result<Report, Failure> {
    run(context, action, target, async |limiter, words| {
        if let Err(error) = note.record(limiter, words).await {
            output.warning(&format!(
                "the change is made, but is not in the history: {error}"
            ));
        }
    })
}

/// Carries out the action, has it recorded, and reports where the uid then stands.
fn run(
    context: &Context,
    action: Action,
    target: &Target,
    record: impl AsyncFnOnce(&Limiter, String),
) -> Result<Report, Failure> {
    let wrong = |message| Exit::BadArguments.because(message);
    let rules = context.rules()?;
    let rule = rules.find(&target.rule)?;
    let uid = rules.uid(&rule, target.uid.as_deref())?;
    if let Some(tier) = &target.tier {
        check_tier(&rule, tier, action).map_err(wrong)?;
    }
    if matches!(action, Action::Ban | Action::Unban) {
        check_ban(&rule).map_err(wrong)?;
    }
    let tier = uid.tier(target.tier.as_deref());
    let limit = standing::limit(&rule, tier)?;

    let limiter = context.limiter()?;
    let reader = Reader::load(limiter, &rules)?;
    let report = store::block_on(async {
        let surplus = act(limiter, action, &limit, &uid).await?;
        let done = match action {
            Action::Grant(amount) => Action::Grant(amount - surplus),
            _ => action,
        };
        if let Ok(subject) = Operator(limiter).uid(&limit, uid.as_uid()) {
            record(limiter, done.in_words(subject.words())).await;
        }
        if let (Action::Grant(added), 1..) = (done, surplus) {
            return Err(Exit::GrantTooLarge.because(format_args!(
                "the grant added {added}, and {surplus} did not fit under the cap; raise the cap, or pass a --tier that has a higher one, and grant the rest"
            )));
        }
        reader.read(&rule, &uid, tier).await
    })?;
    report.map_err(|mut failure| {
        if matches!(action, Action::Grant(_)) && failure.exit == Exit::RedisFailed {
            failure.message +=
                "; a grant that reached Redis may have been applied, so inspect before you repeat it";
        }
        failure
    })
}

fn check_tier(rule: &RuleSummary<'_>, tier: &str, action: Action) -> Result<(), String> {
    let name = rule.name;
    match rule
        .tiers
        .iter()
        .find(|(listed, _)| is_same_tier(listed, tier))
    {
        Some((_, None)) if !matches!(action, Action::Inspect) => Err(format!(
            "the tier {tier:?} is unlimited, so {name:?} does not count it; leave out --tier"
        )),
        Some(_) => Ok(()),
        None => Err(format!(
            "{name:?} has no tier {tier:?}; it has {}, and any other tier gets its own quota",
            listed(rule.tiers.iter().map(|(tier, _)| &**tier))
        )),
    }
}

fn check_ban(rule: &RuleSummary<'_>) -> Result<(), String> {
    let name = rule.name;
    if !rule.options.is_enforced() {
        let mode = if rule.options.soft {
            "soft"
        } else {
            "a shadow"
        };
        return Err(format!(
            "{name:?} is {mode}, so the servers look for no ban; remove its `mode` to enforce it"
        ));
    }
    if rule.options.ban.is_none() {
        return Err(format!(
            "{name:?} has no `ban`, so the servers look for none; add ban = {{ for = \"24h\" }} to the rule"
        ));
    }
    Ok(())
}

/// Returns how much of a grant did not fit.
async fn act(
    limiter: &Limiter,
    action: Action,
    limit: &Limit,
    uid: &SpelledUid,
) -> Result<u64, Failure> {
    let uid = uid.as_uid();
    let answer = match action {
        Action::Inspect => return Ok(0),
        Action::Reset => limiter.reset(limit, uid).await,
        Action::Grant(amount) => limiter.grant(limit, uid, amount).await,
        Action::Ban => limiter.ban(limit, uid).await,
        Action::Unban => limiter.unban(limit, uid).await,
    };
    Ok(store::usage(limiter, answer).await?.not_granted())
}
