//! `check`: a valid policy's rules, and whether Redis can serve them.

use ratelimit_http::{
    Algorithm, Limiter, Quota,
    internal::{Internals, RuleSettings, check_policy, describe_span},
};
use serde_json::json;

use crate::{
    context::Context,
    failure::{Exit, Failure},
    report::{Report, Row},
    store,
    text::{counted, seconds},
    uid,
};

pub(crate) fn run(context: &Context, strict: bool) -> Result<Report, Failure> {
    let rules = context.rules()?;
    let lacks_prefix = context.file().is_some() && context.stated_prefix().is_none();
    if lacks_prefix && context.has_redis() {
        return Err(Exit::BadFile.because(
            "a limiter on Redis needs a prefix; add `prefix = \"shop\"` under [store], with your service's name, or pass the --prefix that your code sets",
        ));
    }
    let store = context.file().and_then(|file| file.store_settings());
    let warnings =
        check_policy(rules.policy(), store).map_err(|error| Exit::BadFile.because(error))?;
    let about = |rule| {
        let own = warnings.iter().filter(|warning| warning.rule == rule);
        Vec::from_iter(own.map(|warning| &warning.message))
    };
    let mut report = Report::new(json!({ "warnings": about(None), "redis": null }));
    let rules: Vec<_> = rules.policy().rules.iter().collect();
    let rows = rules.iter().enumerate().map(|(index, rule)| {
        let start = Row::default().field("RULE", "name", &rule.name);
        rule_rows(start.json("warnings", about(Some(index))), rule, true)
    });
    write_rules(&mut report, rows.collect());

    let count = counted(rules.len() as u64, "rule");
    report.paragraph(format!("The policy is valid: {count}."));
    for warning in &warnings {
        report.line(match warning.rule {
            Some(index) => format!("Warning: rule {:?}: {}", rules[index].name, warning.message),
            None => format!("Warning: {}", warning.message),
        });
    }
    if lacks_prefix {
        report.line("It has no prefix, so a server on Redis starts only if its code sets one.");
    }
    if strict && !warnings.is_empty() {
        report.exit = Exit::PolicyWarnings;
    }
    match context.has_redis() {
        true => store::block_on(check_redis(&mut report, context.limiter()?))?,
        false => report.line("Redis was not checked; pass --redis URL or set REDIS_URL."),
    }
    Ok(report)
}

async fn check_redis(report: &mut Report, limiter: &Limiter) {
    let found = async {
        limiter.ready().await?;
        Internals(limiter).findings().await
    };
    let found = found.await;
    let error = found.as_ref().err().map(ToString::to_string);
    let found = found.unwrap_or_default();
    let json = json!({
        "error": error,
        "topology": error.is_none().then_some(&found.topology),
        "warnings": found.evictions,
        "notes": found.warnings,
    });
    report.set("redis", json);
    for warning in found.evictions.iter().chain(&found.warnings) {
        report.line(format!("Warning: {warning}"));
    }
    if let Some(error) = error {
        report.exit = Exit::RedisFailed;
        report.line(format!("Redis is not ready: {error}"));
    } else if found.evictions.is_empty() {
        report.line(format!("Redis is ready. It is {}.", found.topology));
    } else {
        report.exit = Exit::RedisEvicts;
        report.line(format!("It is {}.", found.topology));
    }
}

/// In JSON a rule holds its tiers, and in the table they follow it.
pub(crate) fn write_rules(report: &mut Report, rules: Vec<Vec<Row>>) {
    report.table(&rules.concat());
    report.set("rules", Vec::from_iter(rules.iter().map(|rows| &rows[0])));
}

/// The rule's row, which goes on from `start`, and then those of its tiers.
pub(crate) fn rule_rows(start: Row, rule: &RuleSettings, shows_most: bool) -> Vec<Row> {
    let with_quota = |row: Row, quota: Option<&Quota>| {
        let text = quota.map_or("unlimited".into(), Quota::without_algorithm);
        let row = row.field("QUOTA", "quota", text);
        if shows_most {
            with_most(row, rule, quota)
        } else {
            row
        }
    };
    let tiers = rule.tiers.iter().map(|(name, quota)| {
        let row = Row::default().text("RULE", format!("  {name}"));
        with_quota(row.json("name", name), quota.as_ref())
    });
    let (tiers, uid) = (Vec::from_iter(tiers), uid::describe(rule));
    let listed = rule.routes.as_deref().unwrap_or_default();
    let routes = match listed {
        [] if uid == "app" => "none".into(),
        [] if rule.by_name => "where named".into(),
        [] => "all".into(),
        routes => routes.join(", "),
    };
    let row = start.field("ALGORITHM", "algorithm", rule.quota.algorithm().to_string());
    let row = with_quota(row, Some(&rule.quota))
        .field("UID", "uid", uid)
        .text("ROUTES", routes)
        .json("routes", listed)
        .field("OPTIONS", "options", options(rule))
        .json("tiers", &tiers);
    [vec![row], tiers].concat()
}

/// Adds the most that one uid can spend in any span of one period, wherever it starts.
fn with_most(row: Row, rule: &RuleSettings, quota: Option<&Quota>) -> Row {
    let row = row.json("period_seconds", seconds(quota.and_then(Quota::period)));
    let Some(quota) = quota.filter(|_| !rule.options.soft) else {
        let row = row.text("AT MOST", quota.map_or("", |_| "any number"));
        return row.json("most", ()).json("excess", 0);
    };
    // How much more than the quota, or a bucket's burst, the tolerance lets the fleet admit.
    let excess = rule.options.excess(quota);
    let (count, lent, burst) = (quota.count(), quota.lent(), quota.capacity() + excess);
    let in_period = format!(
        "in {}",
        quota.period().map_or("a month".into(), describe_span)
    );
    let (most, span) = match quota.algorithm() {
        Algorithm::Concurrency => (count, "at a time"),
        Algorithm::Stock => (count - lent, "between grants"),
        Algorithm::TokenBucket => (burst - lent + count, &*in_period),
        Algorithm::SlidingLog => (count, &*in_period),
        // The others count in windows, and a span can take all of two.
        _ => (2 * (count + excess), &*in_period),
    };
    let mut words = format!("{most} {span}");
    if quota.algorithm().is_bucket() && lent > 0 {
        words += &format!(", then {lent} at a time");
    }
    match (excess, quota.algorithm().is_bucket()) {
        (0, _) => {}
        (_, true) => words += &format!(", {burst} at once"),
        (_, false) => words += &format!(", {} a window", count + excess),
    }
    let row = row.text("AT MOST", words);
    row.json("most", most).json("excess", excess)
}

fn options(rule: &RuleSettings) -> Vec<String> {
    let options = &rule.options;
    let ban = options.ban.map(|ban| format!("ban {ban}"));
    let wait = (options.max_wait).map(|wait| format!("wait up to {}", describe_span(wait)));
    let thresholds = Vec::from_iter(options.notify_at.iter().map(|at| format!("{at}%")));
    // A condition's values may be secrets, so only its source is shown.
    let words = [
        (!rule.when.is_empty()).then(|| format!("when {}", uid::sources(&rule.when).join(" and "))),
        (!rule.unless.is_empty())
            .then(|| format!("unless {}", uid::sources(&rule.unless).join(" or "))),
        (rule.by_name && rule.uid.to_string() != "app").then(|| "by name".into()),
        rule.ignore_case.then(|| "ignore case".into()),
        options.reveal_uids.then(|| "reveal uids".into()),
        (rule.ipv4_prefix.filter(|bits| *bits < 32)).map(|bits| format!("IPv4 by /{bits}")),
        options.shadow.then(|| "shadow".into()),
        options.soft.then(|| "soft".into()),
        (!thresholds.is_empty()).then(|| format!("notify at {}", thresholds.join(" and "))),
        options
            .nonzero_tolerance()
            .map(|percent| format!("tolerance {percent}%")),
        wait.filter(|_| options.is_enforced()),
        ban.filter(|_| options.is_enforced()),
        options
            .on_outage
            .map(|answer| format!("{answer:?} in an outage").to_lowercase()),
    ];
    words.into_iter().flatten().collect()
}
