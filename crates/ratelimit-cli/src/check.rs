//! `check`: a valid policy's rules, and whether Redis can serve them.

use std::{fmt, time::Duration};

use ratelimit_http::{
    Algorithm, Error, Limiter, Quota,
    internal::{Internals, RuleSummary, describe_span, excess, summaries, warnings},
};
use serde::Serialize;

use crate::{
    context::Context,
    failure::{Exit, Failure},
    store,
    text::{self, Align::Left, Table, counted, printable},
    uid,
};

#[derive(Serialize)]
pub(crate) struct Report {
    rules: Vec<RuleReport>,
    /// Those about the shared settings. Each rule has its own.
    warnings: Vec<String>,
    redis: Option<RedisReport>,
}

#[derive(Serialize)]
struct RuleReport {
    name: String,
    algorithm: String,
    #[serde(flatten)]
    quota: QuotaReport,
    uid: String,
    routes: Vec<String>,
    options: Vec<String>,
    tiers: Vec<TierReport>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct TierReport {
    name: String,
    #[serde(flatten)]
    quota: QuotaReport,
}

#[derive(Serialize)]
struct QuotaReport {
    quota: String,
    #[serde(rename = "period_seconds", serialize_with = "text::seconds")]
    period: Option<Duration>,
    most: Option<u64>,
    /// How much more than the quota, or a bucket's burst, the tolerance lets the fleet admit.
    excess: u64,
    #[serde(skip)]
    most_in_words: String,
}

#[derive(Serialize)]
struct RedisReport {
    error: Option<String>,
    topology: Option<String>,
    /// Each is an eviction policy that would drop counters.
    warnings: Vec<String>,
    /// What else may go wrong, or could not be checked.
    notes: Vec<String>,
}

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let rules = context.rules()?;
    let policy = rules.policy();
    if context.has_redis() && context.file().is_some() && context.stated_prefix().is_none() {
        return Err(Exit::BadFile.because(
            "a limiter on Redis needs a prefix; add `prefix = \"shop\"` under [store], with your service's name, or pass the --prefix that your code sets",
        ));
    }
    let limiter = context.has_redis().then(|| context.limiter()).transpose()?;
    let redis = limiter.map(|limiter| store::block_on(RedisReport::new(limiter)));
    let mut report = Report {
        rules: summaries(policy).map(RuleReport::new).collect(),
        warnings: Vec::new(),
        redis: redis.transpose()?,
    };
    for warning in warnings(policy).map_err(|error| Exit::BadFile.because(error))? {
        match warning.rule {
            Some(index) => report.rules[index].warnings.push(warning.message),
            None => report.warnings.push(warning.message),
        }
    }
    Ok(report)
}

impl Report {
    pub(crate) fn exit(&self, strict: bool) -> Exit {
        let has_warnings =
            !self.warnings.is_empty() || self.rules.iter().any(|rule| !rule.warnings.is_empty());
        match &self.redis {
            Some(redis) if redis.error.is_some() => Exit::RedisFailed,
            Some(redis) if !redis.warnings.is_empty() => Exit::RedisEvicts,
            _ if strict && has_warnings => Exit::PolicyWarnings,
            _ => Exit::Done,
        }
    }
}

impl RedisReport {
    async fn new(limiter: &Limiter) -> Self {
        let found: Result<_, Error> = async {
            limiter.ready().await?;
            Internals(limiter).findings().await
        }
        .await;
        let error = found.as_ref().err().map(Error::to_string);
        let found = found.unwrap_or_default();
        Self {
            topology: error.is_none().then_some(found.topology),
            error,
            warnings: found.evictions,
            notes: found.warnings,
        }
    }
}

impl RuleReport {
    fn new(rule: RuleSummary<'_>) -> Self {
        let report = |quota| {
            if rule.options.soft {
                QuotaReport::soft(quota)
            } else {
                QuotaReport::new(quota, rule.options.tolerance)
            }
        };
        let tiers = rule.tiers.iter().map(|(name, quota)| TierReport {
            name: name.clone(),
            quota: quota.as_ref().map_or_else(QuotaReport::unlimited, report),
        });
        Self {
            name: rule.name.into(),
            algorithm: rule.quota.algorithm().to_string(),
            quota: report(rule.quota),
            uid: uid::describe(&rule),
            routes: rule.routes.into(),
            options: options(&rule),
            tiers: tiers.collect(),
            warnings: Vec::new(),
        }
    }
}

pub(crate) fn options(rule: &RuleSummary<'_>) -> Vec<String> {
    let options = rule.options;
    let ban = options.ban.map(|ban| format!("ban {ban}"));
    let wait = options
        .max_wait
        .map(|wait| format!("wait up to {}", describe_span(wait)));
    let thresholds: Vec<_> = options
        .notify_at
        .iter()
        .map(|percent| format!("{percent}%"))
        .collect();
    // A condition's values may be secrets, so only its source is shown.
    let words = [
        (!rule.when.is_empty()).then(|| format!("when {}", rule.when.join(" and "))),
        (!rule.unless.is_empty()).then(|| format!("unless {}", rule.unless.join(" or "))),
        (rule.by_name && rule.uid != [["app"]]).then(|| "by name".into()),
        rule.ignore_case.then(|| "ignore case".into()),
        options.reveal_uids.then(|| "reveal uids".into()),
        (rule.ipv4_prefix < 32).then(|| format!("IPv4 by /{}", rule.ipv4_prefix)),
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

pub(crate) fn routes_in_words(routes: &[String], uid: &str) -> String {
    match routes {
        [] if uid == "app" => "none".into(),
        [] => "all".into(),
        routes => routes.join(", "),
    }
}

impl QuotaReport {
    /// The most is for any span of one period, wherever it starts.
    fn new(quota: &Quota, tolerance: Option<f64>) -> Self {
        let excess = tolerance.map_or(0, |percent| excess(quota, percent).unwrap_or(0));
        let (count, lent) = (quota.count(), quota.lent());
        let period = quota.period().map_or("a month".into(), describe_span);
        let (most, span) = match quota.algorithm() {
            Algorithm::Concurrency => (count, "at a time".into()),
            Algorithm::Stock => (count - lent, "between grants".into()),
            Algorithm::TokenBucket => (
                quota.capacity() + excess - lent + count,
                format!("in {period}"),
            ),
            Algorithm::SlidingLog => (count, format!("in {period}")),
            // The others count in windows, and a span can take all of two.
            _ => (2 * (count + excess), format!("in {period}")),
        };
        let floor = if quota.algorithm().is_bucket() && lent > 0 {
            format!(", then {lent} at a time")
        } else {
            String::new()
        };
        let at_once = match (excess, quota.algorithm().is_bucket()) {
            (0, _) => String::new(),
            (_, true) => format!(", {} at once", quota.capacity() + excess),
            (_, false) => format!(", {} a window", count + excess),
        };
        Self {
            quota: quota.without_algorithm(),
            period: quota.period(),
            most: Some(most),
            excess,
            most_in_words: format!("{most} {span}{floor}{at_once}"),
        }
    }

    fn soft(quota: &Quota) -> Self {
        Self {
            most: None,
            most_in_words: "any number".into(),
            ..Self::new(quota, None)
        }
    }

    fn unlimited() -> Self {
        Self {
            quota: "unlimited".into(),
            period: None,
            most: None,
            excess: 0,
            most_in_words: String::new(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = [
            "RULE",
            "ALGORITHM",
            "QUOTA",
            "AT MOST",
            "UID",
            "ROUTES",
            "OPTIONS",
        ];
        let mut table = Table::new(headings.map(|heading| (heading, Left)));
        for rule in &self.rules {
            let routes = routes_in_words(&rule.routes, &rule.uid);
            let (quota, most) = (&rule.quota.quota, &rule.quota.most_in_words);
            let options = rule.options.join(", ");
            table.row([
                &rule.name,
                &rule.algorithm,
                quota,
                most,
                &rule.uid,
                &routes,
                &options,
            ]);
            for TierReport { name, quota } in &rule.tiers {
                let name = format!("  {name}");
                table.row([&name, "", &quota.quota, &quota.most_in_words, "", "", ""]);
            }
        }
        let rules = counted(self.rules.len() as u64, "rule");
        writeln!(f, "{table}\nThe policy is valid: {rules}.")?;
        for warning in &self.warnings {
            writeln!(f, "Warning: {}", printable(warning))?;
        }
        for RuleReport { name, warnings, .. } in &self.rules {
            for warning in warnings {
                writeln!(f, "Warning: rule {name:?}: {}", printable(warning))?;
            }
        }
        match &self.redis {
            None => writeln!(
                f,
                "Redis was not checked; pass --redis URL or set REDIS_URL."
            ),
            Some(RedisReport {
                error: Some(error), ..
            }) => {
                writeln!(f, "Redis is not ready: {}", printable(error))
            }
            Some(redis) => {
                for warning in redis.warnings.iter().chain(&redis.notes) {
                    writeln!(f, "Warning: {}", printable(warning))?;
                }
                if redis.warnings.is_empty() {
                    write!(f, "Redis is ready. ")?;
                }
                writeln!(
                    f,
                    "It is {}.",
                    redis.topology.as_deref().unwrap_or_default()
                )
            }
        }
    }
}
