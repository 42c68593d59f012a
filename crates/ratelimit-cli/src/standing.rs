//! Where a uid stands under one rule. Redis holds no tier, so that may be one answer for each tier.

use std::{fmt, time::Duration};

use futures_util::future::try_join_all;
use ratelimit_http::{
    Algorithm, Limit, Limiter, Override, Usage, Verdict,
    internal::{Audience, RuleSummary, limit_with},
};
use serde::Serialize;

use crate::{
    failure::{Exit, Failure},
    rules::Rules,
    store,
    text::{
        self,
        Align::{Left, Right},
        Table, grouped, printable,
    },
    uid::SpelledUid,
};

/// A quota that the servers may be going by.
struct Candidate {
    tier: Option<String>,
    limit: Limit,
    /// Its limit then counts only under an override.
    is_unlimited: bool,
}

impl Candidate {
    /// The tier's quota, or the rule's own if the rule has no such tier.
    fn of_tier(rule: &RuleSummary<'_>, tier: Option<&str>) -> Result<Self, Failure> {
        let listed = rule.tiers.iter().find(|(name, _)| Some(&**name) == tier);
        Ok(Self {
            tier: listed.map(|(name, _)| name.clone()),
            limit: limit(rule, tier)?,
            is_unlimited: listed.is_some_and(|(_, quota)| quota.is_none()),
        })
    }

    /// One if the tier is known. Otherwise all that there are, with the rule's own quota first.
    fn all(
        rules: &Rules,
        rule: &RuleSummary<'_>,
        uid: &SpelledUid,
        tier: Option<&str>,
    ) -> Result<Vec<Self>, Failure> {
        let tier = uid.tier(tier);
        let mut all = vec![Self::of_tier(rule, tier)?];
        if tier.is_some() {
            return Ok(all);
        }
        for (tier, _) in rule.tiers {
            all.push(Self::of_tier(rule, Some(tier))?);
        }
        for limit in rules.published_limits(rule.name) {
            if all.iter().all(|known| known.limit.quota() != limit.quota()) {
                all.push(Self {
                    tier: None,
                    limit: limit.clone(),
                    is_unlimited: false,
                });
            }
        }
        Ok(all)
    }
}

/// The rule under a tier's quota, or under its own if the tier is unlimited or not listed.
pub(crate) fn limit(rule: &RuleSummary<'_>, tier: Option<&str>) -> Result<Limit, Failure> {
    let listed = rule.tiers.iter().find(|(name, _)| Some(&**name) == tier);
    let quota = listed
        .and_then(|(_, quota)| quota.as_ref())
        .unwrap_or(rule.quota);
    let mut options = rule.options.clone();
    options.audience = Audience::of(listed.and(tier));
    limit_with(rule.name, quota.clone(), options).map_err(|error| Exit::BadFile.because(error))
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) rule: String,
    pub(crate) uid: String,
    handle: String,
    /// There is none for a handle.
    source: Option<String>,
    algorithm: String,
    shadow: bool,
    soft: bool,
    /// The uid's address or caller gets a 403.
    blocked: bool,
    #[serde(skip)]
    is_caller_blocked: bool,
    #[serde(rename = "override")]
    overridden: Option<OverrideReport>,
    /// If the tier is not known, the rule's own quota and only what holds under every tier.
    #[serde(flatten)]
    overall: Standing,
    /// It is empty if only one quota can apply.
    tiers: Vec<Standing>,
}

#[derive(Serialize)]
struct OverrideReport {
    #[serde(rename = "time_left_seconds", serialize_with = "text::seconds")]
    time_left: Option<Duration>,
}

/// Under an unlimited tier or override, nothing is counted.
#[derive(Clone, Serialize)]
struct Standing {
    tier: Option<String>,
    quota: String,
    /// The quota is that of an `override --all`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    override_for_all: bool,
    capacity: Option<u64>,
    used: Option<u64>,
    overage: Option<u64>,
    remaining: Option<u64>,
    /// There is none if it depends on the tier.
    allowed: Option<bool>,
    banned: bool,
    #[serde(rename = "retry_after_seconds", serialize_with = "text::seconds")]
    retry_after: Option<Duration>,
    #[serde(rename = "reset_after_seconds", serialize_with = "text::seconds")]
    reset_after: Option<Duration>,
}

/// Reads standings as the servers see them, with the overrides and blocks.
pub(crate) struct Reader<'a> {
    limiter: &'a Limiter,
    rules: &'a Rules,
    overrides: Vec<Override>,
}

impl<'a> Reader<'a> {
    /// From then on `limiter` applies the overrides too. It has no sync that would bring them.
    pub(crate) fn load(limiter: &'a Limiter, rules: &'a Rules) -> Result<Self, Failure> {
        Ok(Self {
            limiter,
            rules,
            overrides: store::call(limiter, limiter.overrides())?,
        })
    }

    pub(crate) async fn read(
        &self,
        rule: &RuleSummary<'_>,
        uid: &SpelledUid,
        tier: Option<&str>,
    ) -> Result<Report, Failure> {
        let (limiter, handle) = (self.limiter, uid.handle(self.limiter));
        let is_own = |one: &&Override| one.handle() == handle && one.limit_name() == rule.name;
        let overridden = self.overrides.iter().find(is_own);
        let candidates = match overridden {
            // It beats every tier.
            Some(_) => vec![Candidate::of_tier(rule, None)?],
            None => Candidate::all(self.rules, rule, uid, tier)?,
        };
        let peek = async |Candidate {
                              tier,
                              limit,
                              is_unlimited,
                          }: Candidate| {
            let usage = store::usage(limiter, limiter.peek(&limit, uid.as_uid()).await).await?;
            if is_unlimited && !usage.is_overridden() {
                return Ok(Standing::unlimited(tier));
            }
            let is_for_all = usage.is_overridden() && overridden.is_none();
            Ok(Standing {
                override_for_all: is_for_all,
                ..Standing::new(tier, &usage)
            })
        };
        let mut tiers = try_join_all(candidates.into_iter().map(peek)).await?;
        let mut overall = match tiers.len() {
            1 => tiers.remove(0),
            _ => Standing::common_to(&tiers, rule.quota.algorithm()),
        };
        let is_blocked = |ip| limiter.is_blocked(ip) || self.rules.blocks(ip);
        let is_caller_blocked = match &uid.caller {
            Some(id) => limiter.is_caller_blocked(id),
            None => uid.is_handle() && limiter.is_caller_blocked(handle),
        };
        let blocked = is_caller_blocked || uid.address.is_some_and(is_blocked);
        if blocked {
            for standing in tiers.iter_mut().chain([&mut overall]) {
                (standing.allowed, standing.retry_after) = (Some(false), None);
            }
        }
        Ok(Report {
            rule: rule.name.into(),
            uid: uid.to_string(),
            handle: handle.to_string(),
            source: uid.source.clone(),
            algorithm: rule.quota.algorithm().to_string(),
            shadow: rule.options.shadow,
            soft: rule.options.soft,
            blocked,
            is_caller_blocked,
            overridden: overridden.map(|one| OverrideReport {
                time_left: one.time_left(),
            }),
            overall,
            tiers,
        })
    }
}

impl Standing {
    fn new(tier: Option<String>, usage: &Usage) -> Self {
        if usage.is_unlimited() {
            return Self::unlimited(tier);
        }
        let (quota, verdict) = (usage.limit().quota(), usage.verdict());
        Self {
            tier,
            quota: quota.without_algorithm(),
            override_for_all: false,
            capacity: Some(quota.capacity()),
            used: usage.used(),
            overage: usage.overage(),
            remaining: Some(usage.remaining()),
            allowed: Some(verdict.is_allowed()),
            banned: matches!(verdict, Verdict::Banned { .. }),
            retry_after: verdict.retry_after(),
            reset_after: usage.reset_after(),
        }
    }

    fn unlimited(tier: Option<String>) -> Self {
        Self {
            tier,
            quota: "unlimited".into(),
            override_for_all: false,
            capacity: None,
            used: None,
            overage: None,
            remaining: None,
            allowed: Some(true),
            banned: false,
            retry_after: None,
            reset_after: None,
        }
    }

    fn quota_in_words(&self) -> String {
        let source = if self.override_for_all {
            ", by an override for all"
        } else {
            ""
        };
        format!("{}{source}", self.quota)
    }

    /// The first of `tiers`, without what the others contradict.
    fn common_to(tiers: &[Self], algorithm: Algorithm) -> Self {
        let own = tiers[0].clone();
        let all_agree = tiers.iter().all(|tier| tier.allowed == own.allowed);
        Self {
            // A stock holds what is left, so what is used depends on its cap.
            used: match algorithm {
                Algorithm::Stock => None,
                _ => tiers.iter().filter_map(|tier| tier.used).max(),
            },
            overage: own
                .overage
                .filter(|_| tiers.iter().all(|tier| tier.overage == own.overage)),
            allowed: own.allowed.filter(|_| all_agree),
            retry_after: own.retry_after.filter(|_| all_agree && own.banned),
            ..own
        }
    }
}

impl Report {
    /// Each standing's tier, quota, amount used, amount left and state.
    pub(crate) fn rows(&self) -> impl Iterator<Item = [String; 5]> {
        let no_tier = match self.overridden {
            Some(_) => "(override)",
            None if self.has_tiers() => "(any other)",
            None => "",
        };
        let only = self.tiers.is_empty().then_some(&self.overall);
        self.tiers.iter().chain(only).map(move |one| {
            [
                one.tier.clone().unwrap_or(no_tier.into()),
                one.quota_in_words(),
                one.used.map(grouped).unwrap_or_default(),
                one.remaining.map(grouped).unwrap_or_default(),
                self.state_of(one),
            ]
        })
    }

    pub(crate) fn has_several_rows(&self) -> bool {
        !self.tiers.is_empty()
    }

    fn has_tiers(&self) -> bool {
        self.tiers.iter().any(|one| one.tier.is_some())
    }

    fn state_of(&self, standing: &Standing) -> String {
        let length = standing
            .retry_after
            .map(|wait| format!(" for {}", text::wait(wait)));
        let length = length.unwrap_or_default();
        match standing.allowed {
            Some(true) => match standing.overage {
                Some(overage @ 1..) => format!("allowed, with an overage of {}", grouped(overage)),
                _ => "allowed".into(),
            },
            _ if self.is_caller_blocked => "blocked as a caller, with 403".into(),
            _ if self.blocked => "blocked by its address, with 403".into(),
            _ if self.shadow => format!("allowed; if enforced, the shadow would refuse it{length}"),
            _ if standing.banned => format!("banned{length}"),
            _ => format!("refused{length}"),
        }
    }

    fn state(&self) -> String {
        match self.overall.allowed {
            _ if self.tiers.is_empty() => self.state_of(&self.overall),
            Some(_) => format!("{}, under each quota below", self.state_of(&self.overall)),
            None if self.has_tiers() => {
                "depends on the tier, which Redis does not hold; pass --tier if you know it".into()
            }
            None => "depends on the quota, since the servers use several".into(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, value: &str| writeln!(f, "{label:11}{}", printable(value));
        let own = &self.overall;
        line("rule", &self.rule)?;
        if let Some(source) = &self.source {
            line("uid", &format!("{} (by {source})", self.uid))?;
        }
        line("handle", &self.handle)?;
        if let Some(tier) = &own.tier {
            line("tier", tier)?;
        }
        if let Some(OverrideReport { time_left }) = self.overridden {
            let end = time_left.map_or("for good".into(), |left| {
                format!("for {} more", text::wait(left))
            });
            line("override", &format!("{end}, whatever the tier"))?;
        }
        if self.tiers.is_empty() {
            line(
                "quota",
                &format!("{} ({})", own.quota_in_words(), self.algorithm),
            )?;
        }
        if let Some(used) = own.used {
            line("used", &grouped(used))?;
        }
        if let Some(overage) = own.overage.filter(|overage| *overage > 0) {
            line("overage", &grouped(overage))?;
        }
        if let Some((remaining, capacity)) = own.remaining.zip(own.capacity)
            && self.tiers.is_empty()
        {
            let (remaining, capacity) = (grouped(remaining), grouped(capacity));
            let more = own
                .reset_after
                .map(|wait| format!(", more in {}", text::wait(wait)));
            let more = more.unwrap_or_default();
            line("remaining", &format!("{remaining} of {capacity}{more}"))?;
        }
        line("state", &self.state())?;
        if self.tiers.is_empty() {
            return Ok(());
        }
        let mut table = Table::new([
            ("TIER", Left),
            ("QUOTA", Left),
            ("USED", Right),
            ("REMAINING", Right),
            ("STATE", Left),
        ]);
        for row in self.rows() {
            table.row(row.each_ref().map(String::as_str));
        }
        write!(f, "\n{table}")
    }
}
