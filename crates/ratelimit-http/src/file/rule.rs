//! Reads a `[[rule]]` table.

use ratelimit_redis::{
    Algorithm, Ban, ConfigError, OnOutage, Quota,
    internal::{QUOTA_OPTIONS, parse_duration, parse_rate},
};

use super::value::Value;
use crate::{
    IfMissing, Rule, Uid,
    settings::{Condition, RuleSettings},
};

/// Each but the name and the quota's has its arm in [`set`] or [`set_limit_option`].
const KEYS: &str = "name quota algorithm burst floor lease time_zone day_starts week_starts \
    month_starts tiers uid by_name if_missing ignore_case reveal_uids ipv4_prefix ipv6_prefix when \
    unless routes except exempt cost count_status refund_status mode notify_at max_wait tolerance \
    ban on_outage headers";
const TIER_KEYS: &str = "quota burst floor lease time_zone day_starts week_starts month_starts";
const AMOUNT: &str = "from 0 to 10^12; write it as 20 or 10_000";

pub(super) const ON_OUTAGE: [(&str, OnOutage); 3] = [
    ("local", OnOutage::Local),
    ("allow", OnOutage::Allow),
    ("deny", OnOutage::Deny),
];
const IF_MISSING: [(&str, IfMissing); 2] =
    [("refuse", IfMissing::Refuse), ("skip", IfMissing::Skip)];
/// Whether each is a shadow, and whether it is soft.
const MODES: [(&str, (bool, bool)); 3] = [
    ("enforce", (false, false)),
    ("shadow", (true, false)),
    ("soft", (false, true)),
];

pub(super) fn read(table: &Value<'_>) -> Result<RuleSettings, ConfigError> {
    table.check_table("[[rule]]", KEYS)?;
    let name = table.require("name", "\"api\"")?.text()?;
    let table = table.in_rule(&name);
    let algorithm = table.get("algorithm").map(|value| value.read(str::parse));
    let algorithm = algorithm.transpose()?.unwrap_or(Algorithm::TokenBucket);
    let quota = rate(table, algorithm)?.read(|text| Quota::parse(algorithm, text))?;
    let Rule(mut rule) = Rule::new(&name, with_options(quota, table)?);
    for value in table.entries() {
        set(&mut rule, value)?;
    }
    Ok(rule)
}

fn set(rule: &mut RuleSettings, value: Value<'_>) -> Result<(), ConfigError> {
    match value.key {
        "tiers" => {
            for tier in value.table("{ pro = \"1000/minute\" }")? {
                let quota = tier_quota(tier, &rule.quota)?;
                rule.tiers.push((tier.key.into(), quota));
            }
        }
        "uid" => {
            let uids = value.each(|source| source.read(str::parse))?;
            rule.uid = uids.into_iter().reduce(Uid::or).ok_or_else(|| {
                value.error("`uid` is empty; list a source, or leave it out to count by ip")
            })?;
        }
        "by_name" => rule.by_name = value.flag()?,
        "if_missing" => rule.if_missing = value.choice(&IF_MISSING)?,
        "ignore_case" => rule.ignore_case = value.flag()?,
        "ipv4_prefix" => rule.ipv4_prefix = Some(value.number("from 1 to 32; write it as 24")?),
        "ipv6_prefix" => rule.ipv6_prefix = Some(value.number("from 1 to 128; write it as 64")?),
        "when" => conditions(value, &mut rule.when, &mut rule.unless)?,
        "unless" => conditions(value, &mut rule.unless, &mut rule.when)?,
        "routes" => rule.routes = Some(value.texts()?),
        "except" => rule.except = value.texts()?,
        "exempt" => rule.exempt = value.texts()?,
        "cost" if value.toml().is_table() => {
            for cost in value.entries() {
                let amount = cost.number(AMOUNT)?;
                match cost.key.trim().eq_ignore_ascii_case("default") {
                    true => rule.cost = amount,
                    false => rule.route_costs.push((cost.key.into(), amount)),
                }
            }
        }
        "cost" => rule.cost = value.number(AMOUNT)?,
        "count_status" => rule.count_status = Some(value.each(statuses)?.concat()),
        "refund_status" => rule.refund_status = Some(value.each(statuses)?.concat()),
        "headers" if value.is("none") => rule.without_headers = true,
        "headers" => value.read(|style| {
            Err(format!(
                "a rule's `headers` can only be \"none\"; set {style:?} under [http]"
            ))
        })?,
        _ => set_limit_option(rule, value)?,
    }
    Ok(())
}

fn set_limit_option(rule: &mut RuleSettings, value: Value<'_>) -> Result<(), ConfigError> {
    let options = &mut rule.options;
    match value.key {
        "reveal_uids" => options.reveal_uids = value.flag()?,
        "mode" => (options.shadow, options.soft) = value.choice(&MODES)?,
        "notify_at" => options.notify_at = value.each(|item| item.read(whole_percentage))?,
        "max_wait" => options.max_wait = Some(value.read(parse_duration)?),
        "tolerance" => options.tolerance = Some(value.read(percentage)?),
        "ban" => options.ban = Some(ban(value)?),
        "on_outage" => options.on_outage = Some(value.choice(&ON_OUTAGE)?),
        // The name, or a part of the quota.
        _ => return Ok(()),
    }
    // Only this option is new, so a mistake is in it.
    let limit = options.clone().build("any", rule.quota.clone());
    limit.map(drop).map_err(|error| value.error(error))
}

/// The `quota` of a rule or a tier.
fn rate(table: Value<'_>, algorithm: Algorithm) -> Result<Value<'_>, ConfigError> {
    match algorithm.refills() {
        true => table.require("quota", "\"100/minute\""),
        false => table.require("quota", "10"),
    }
}

fn with_options(mut quota: Quota, table: Value<'_>) -> Result<Quota, ConfigError> {
    for (key, set) in QUOTA_OPTIONS {
        if let Some(value) = table.get(key) {
            quota = value.read(|text| set(quota, text))?;
        }
    }
    Ok(quota)
}

/// A tier keeps its rule's times, but not its amounts. An unlimited one has no quota.
fn tier_quota(tier: Value<'_>, rule: &Quota) -> Result<Option<Quota>, ConfigError> {
    let mut text = tier;
    if tier.toml().is_table() {
        tier.check_table("", TIER_KEYS)?;
        text = rate(tier, rule.algorithm())?;
    }
    if text.is("unlimited") && tier.entries().count() <= 1 {
        return Ok(None);
    }
    let plain = text.read(|text| rule.parse_similar(text))?;
    let (lent, quota) = (plain.lent(), with_options(plain, tier)?);
    // A floor that is a key of its own came too late to be given the rule's lease.
    Ok(Some(match lent == 0 && tier.get("lease").is_none() {
        true => quota.with_lease_of(rule),
        false => quota,
    }))
}

/// Reads a `when` or an `unless` into its `own` list. A `false` is a `true` in the `opposite` one.
fn conditions(
    table: Value<'_>,
    own: &mut Vec<Condition>,
    opposite: &mut Vec<Condition>,
) -> Result<(), ConfigError> {
    for value in table.table("{ host = \"api.example\", caller = true }")? {
        if value.toml().is_table() {
            return Err(value.error(
                "a table does not fit here; name a source in one key, as in \"header:accept\" = true",
            ));
        }
        let source = value.key.parse().map_err(|error| value.error(error))?;
        // In quotes, "true" is text.
        match value.toml().as_bool() {
            Some(true) => own.push(Condition::new(source, None)),
            Some(false) => opposite.push(Condition::new(source, None)),
            None => own.push(Condition {
                source,
                values: Some(value.texts()?),
                is_secret: value.items().into_iter().any(Value::has_variable),
            }),
        }
    }
    Ok(())
}

/// `304`, or a class such as `5xx`.
fn statuses(value: Value<'_>) -> Result<Vec<u16>, ConfigError> {
    match (1..=5).find(|class| value.is(&format!("{class}xx"))) {
        Some(class) => Ok(Vec::from_iter(class * 100..(class + 1) * 100)),
        None => {
            Ok(vec![value.number(
                "or class of status; write it as 404 or \"5xx\"",
            )?])
        }
    }
}

fn ban(table: Value<'_>) -> Result<Ban, ConfigError> {
    table.check_table("{ after = \"3/1h\", for = \"24h\" }", "after for")?;
    let ban = Ban::lasting(table.require("for", "\"24h\"")?.read(parse_duration)?);
    let Some(after) = table.get("after") else {
        return Ok(ban);
    };
    let (refusals, within) = after.read(parse_rate)?;
    Ok(ban.after(refusals.try_into().unwrap_or(u32::MAX), within))
}

/// The sign is required, since 0.05 could mean either 5% or a twentieth of 1%.
fn percentage(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let number = text.strip_suffix('%').or((text == "0").then_some(text));
    number
        .and_then(|number| number.trim_end().parse().ok())
        .ok_or_else(|| format!("{text:?} is not a percentage; write it as \"5%\" or \"0.5%\""))
}

/// The sign is optional, since a fraction is refused.
fn whole_percentage(text: &str) -> Result<u16, String> {
    let number = text.trim();
    let number = number
        .strip_suffix('%')
        .unwrap_or(number)
        .trim_end()
        .parse();
    number.map_err(|_| format!("{text:?} is not a whole percentage from 1 to 1000; write it as 80"))
}
