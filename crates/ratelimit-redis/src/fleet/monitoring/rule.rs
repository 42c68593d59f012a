//! A published rule. The HTTP layer adds its own settings to the same line.

use std::{fmt, sync::Arc, time::Duration};

use ratelimit_core::{
    Quota,
    internal::{describe_span, parse_duration},
};

use super::Fields;
use crate::{
    Ban, Limit, OnOutage,
    limit::{LimitOptions, ban::ban_parts, limit_options, limit_with},
};

const UNLIMITED: &str = "unlimited";

/// A rule, or a limit of the direct API, as processes have published it.
#[derive(Clone)]
pub struct RuleStatus {
    limit: Limit,
    tiers: Vec<(String, Option<Quota>)>,
    fields: Fields,
    /// The settings that the rules of its policy share.
    shared: Arc<Fields>,
    pub(super) processes: usize,
}

impl RuleStatus {
    /// The name, quota and options. Pass it to the limiter to peek at, reset or ban a uid.
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// Each tier and its quota. An unlimited tier has none.
    pub fn tiers(&self) -> impl Iterator<Item = (&str, Option<&Quota>)> {
        let tiers = self.tiers.iter();
        tiers.map(|(name, quota)| (&**name, quota.as_ref()))
    }

    /// Where its uid comes from, such as `caller or ip`. It is `app` for a limit of the direct API.
    pub fn uid_source(&self) -> &str {
        self.fields.get("uid").unwrap_or("app")
    }

    /// How many processes have it with these settings.
    pub fn processes(&self) -> usize {
        self.processes
    }

    /// Gives `None` for a line that this release cannot use.
    pub(super) fn parse(line: &str, shared: &Arc<Fields>) -> Option<Self> {
        let fields = Fields::parse(line);
        let algorithm = fields.parsed("algorithm")?;
        let quota = |text| Quota::parse(algorithm, text).ok();
        let tiers = fields.all("tier").zip(fields.all("tier_quota"));
        let tiers = tiers.map(|(name, text)| match text {
            UNLIMITED => Some((name.into(), None)),
            _ => Some((name.into(), Some(quota(text)?))),
        });
        let (name, own) = (fields.get("name")?, quota(fields.get("quota")?)?);
        Some(Self {
            limit: limit_with(name, own, parse_options(&fields)).ok()?,
            tiers: tiers.collect::<Option<_>>()?,
            fields,
            shared: shared.clone(),
            processes: 0,
        })
    }
}

impl fmt::Debug for RuleStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleStatus")
            .field("limit", &self.limit)
            .field("uid_source", &self.uid_source())
            .field("processes", &self.processes)
            .finish_non_exhaustive()
    }
}

/// A rule's own published settings, and those of its policy.
pub fn rule_fields(rule: &RuleStatus) -> (&Fields, &Fields) {
    (&rule.fields, &rule.shared)
}

/// The line to publish for a limit that has these tiers.
pub fn describe_limit(limit: &Limit, tiers: &[(String, Option<Quota>)]) -> Fields {
    let mut fields = Fields::default();
    fields.push("name", limit.name());
    fields.push("algorithm", limit.quota().algorithm());
    fields.push("quota", limit.quota());
    for (name, quota) in tiers {
        fields.push("tier", name);
        match quota {
            Some(quota) => fields.push("tier_quota", quota),
            None => fields.push("tier_quota", UNLIMITED),
        }
    }
    describe_options(limit_options(limit), &mut fields);
    fields
}

fn describe_options(options: &LimitOptions, fields: &mut Fields) {
    // With no `..`, a new option does not compile until it is published.
    let LimitOptions {
        on_outage,
        ban,
        shadow,
        soft,
        notify_at,
        max_wait,
        tolerance,
        reveal_uids,
        extension: _,
    } = options;
    fields.push_all("on_outage", on_outage.map(outage_name));
    if let Some((length, after)) = ban.as_ref().map(ban_parts) {
        fields.push("ban_for", describe_span(length));
        if let Some((refusals, within)) = after {
            fields.push("ban_after", refusals);
            fields.push("ban_within", describe_span(within));
        }
    }
    fields.push_flag("shadow", *shadow);
    fields.push_flag("soft", *soft);
    fields.push_all("notify_at", notify_at);
    fields.push_all("max_wait", max_wait.map(describe_span));
    fields.push_all("tolerance", *tolerance);
    fields.push_flag("reveal_uids", *reveal_uids);
}

fn parse_options(fields: &Fields) -> LimitOptions {
    let span = |key| -> Option<Duration> { parse_duration(fields.get(key)?).ok() };
    let ban = span("ban_for").map(Ban::lasting).map(|ban| {
        let after = fields.parsed("ban_after").zip(span("ban_within"));
        after.map_or(ban, |(refusals, within)| ban.after(refusals, within))
    });
    let on_outage = [OnOutage::Local, OnOutage::Allow, OnOutage::Deny]
        .into_iter()
        .find(|answer| fields.get("on_outage") == Some(outage_name(*answer)));
    LimitOptions {
        on_outage,
        ban,
        shadow: fields.has("shadow"),
        soft: fields.has("soft"),
        notify_at: fields
            .all("notify_at")
            .filter_map(|percent| percent.parse().ok())
            .collect(),
        max_wait: span("max_wait"),
        tolerance: fields.parsed("tolerance"),
        reveal_uids: fields.has("reveal_uids"),
        extension: None,
    }
}

fn outage_name(answer: OnOutage) -> &'static str {
    match answer {
        OnOutage::Local => "local",
        OnOutage::Allow => "allow",
        OnOutage::Deny => "deny",
    }
}

#[cfg(test)]
mod tests {
    use ratelimit_core::CalendarUnit;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    #[test]
    fn a_published_limit_reads_back_with_the_same_terms() {
        let month = Quota::calendar(9, CalendarUnit::Month);
        for quota in [
            Quota::per_minute(100).burst(20).floor(2).lease(HOUR),
            Quota::sliding_counter(0, Duration::from_micros(1_500)),
            month.time_zone("Europe/Berlin").month_starts(31),
            Quota::concurrency(3),
            Quota::stock(7),
        ] {
            let limit = Limit::new("a&b=c d", quota.clone()).reveal_uids();
            let limit = limit.ban(Ban::lasting(HOUR).after(3, HOUR / 7));
            let limit = limit.on_outage(OnOutage::Deny);
            let tiers = [("pro\n".into(), Some(quota)), ("staff".into(), None)];
            let line = describe_limit(&limit, &tiers).to_string();

            let read = RuleStatus::parse(&format!("{line}&later=1"), &Arc::default()).unwrap();
            assert!(read.limit.has_terms_of(&limit), "{line}");
            assert_eq!(read.tiers, tiers);
            assert_eq!(describe_limit(&read.limit, &tiers).to_string(), line);
        }

        let plan = Limit::new("plan", Quota::fixed_window(5, HOUR))
            .soft()
            .notify_at([80, 120]);
        let line = describe_limit(&plan, &[]).to_string();
        let read = RuleStatus::parse(&line, &Arc::default()).unwrap().limit;
        assert!(read.is_soft());
        assert_eq!(limit_options(&read).notify_at, [80, 120]);
    }
}
