//! Where a uid stands under one rule. Redis holds no tier, so that may be one answer for each tier.

use std::time::Duration;

use futures_util::future::try_join_all;
use ratelimit_http::{Algorithm, Limiter, Override, UidHandle, Verdict, internal::RuleSettings};
use serde::Serialize;
use serde_json::json;

use crate::{
    failure::Failure,
    report::{Report, Row},
    rules::{Rules, Tier},
    store,
    text::{self, grouped, seconds},
    uid::Uid,
};

pub(crate) struct Standing<'a> {
    rule: &'a RuleSettings,
    uid: &'a Uid,
    handle: UidHandle,
    overridden: Option<&'a Override>,
    /// How it is blocked, if it is.
    block: Option<&'static str>,
    /// One for each quota that the servers may be going by, with the rule's own first.
    balances: Vec<Balance>,
}

/// Under an unlimited tier or override, nothing is counted.
#[derive(Clone, Default, Serialize)]
struct Balance {
    tier: Option<String>,
    quota: String,
    /// The quota is that of an `override --all`.
    override_for_all: bool,
    capacity: Option<u64>,
    used: Option<u64>,
    overage: Option<u64>,
    remaining: Option<u64>,
    /// There is none if it depends on the tier.
    allowed: Option<bool>,
    banned: bool,
    retry_after_seconds: Option<f64>,
    reset_after_seconds: Option<f64>,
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
        &'a self,
        rule: &'a RuleSettings,
        uid: &'a Uid,
        tier: Option<&str>,
    ) -> Result<Standing<'a>, Failure> {
        let handle = uid.handle(self.limiter);
        let is_own = |one: &&Override| one.handle() == handle && one.limit_name() == rule.name;
        let overridden = self.overrides.iter().find(is_own);
        let tiers = match (overridden, uid.tier(tier)) {
            // It beats every tier.
            (Some(_), _) => vec![Tier::of(rule, None)?],
            (None, Some(tier)) => vec![Tier::of(rule, Some(tier))?],
            (None, None) => self.every_tier(rule)?,
        };
        let mut balances = try_join_all(tiers.into_iter().map(|one| self.peek(one, uid))).await?;
        let block = self.block(uid);
        for balance in &mut balances {
            balance.override_for_all &= overridden.is_none();
            if block.is_some() {
                (balance.allowed, balance.retry_after_seconds) = (Some(false), None);
            }
        }
        Ok(Standing {
            rule,
            uid,
            handle,
            overridden,
            block,
            balances,
        })
    }

    /// The rule's own quota, its tiers, and any other quota that a process has published for it.
    fn every_tier(&self, rule: &RuleSettings) -> Result<Vec<Tier>, Failure> {
        let mut all = vec![Tier::of(rule, None)?];
        for (tier, _) in &rule.tiers {
            all.push(Tier::of(rule, Some(tier))?);
        }
        for limit in self.rules.published_limits(&rule.name) {
            if all.iter().all(|known| known.limit.quota() != limit.quota()) {
                all.push(Tier {
                    name: None,
                    limit: limit.clone(),
                    is_unlimited: false,
                });
            }
        }
        Ok(all)
    }

    async fn peek(&self, tier: Tier, uid: &Uid) -> Result<Balance, Failure> {
        let answer = self.limiter.peek(&tier.limit, uid.as_uid()).await;
        let usage = store::usage(self.limiter, answer).await?;
        let (quota, verdict) = (usage.limit().quota(), usage.verdict());
        let unlimited = Balance {
            tier: tier.name,
            quota: "unlimited".into(),
            override_for_all: usage.is_overridden(),
            allowed: Some(true),
            ..Balance::default()
        };
        if usage.is_unlimited() || (tier.is_unlimited && !usage.is_overridden()) {
            return Ok(unlimited);
        }
        Ok(Balance {
            quota: quota.without_algorithm(),
            capacity: Some(quota.capacity()),
            used: usage.used(),
            overage: usage.overage(),
            remaining: Some(usage.remaining()),
            allowed: Some(verdict.is_allowed()),
            banned: matches!(verdict, Verdict::Banned { .. }),
            retry_after_seconds: seconds(verdict.retry_after()),
            reset_after_seconds: seconds(usage.reset_after()),
            ..unlimited
        })
    }

    fn block(&self, uid: &Uid) -> Option<&'static str> {
        let is_caller_blocked = match uid {
            Uid::Named(uid) => (uid.caller.iter()).any(|id| self.limiter.is_caller_blocked(id)),
            Uid::Handle(handle) => self.limiter.is_caller_blocked(*handle),
        };
        if is_caller_blocked {
            return Some("as a caller");
        }
        let ip = uid.named()?.address?;
        (self.limiter.is_blocked(ip) || self.rules.blocks(ip)).then_some("by its address")
    }
}

impl Standing<'_> {
    pub(crate) fn report(&self) -> Report {
        let (rule, overall, is_one) = (self.rule, self.overall(), self.balances.len() == 1);
        let source = self.uid.named().map(|named| &named.source);
        let time_left = self.overridden.map(Override::time_left);
        let mut report = Report::new(json!(overall));
        report.set("rule", &rule.name);
        report.set("uid", self.uid.to_string());
        report.set("handle", self.handle.to_string());
        report.set("source", source);
        report.set("algorithm", rule.quota.algorithm().to_string());
        report.set("shadow", rule.options.shadow);
        report.set("soft", rule.options.soft);
        report.set("blocked", self.block.is_some());
        let overridden = time_left.map(|left| json!({ "time_left_seconds": seconds(left) }));
        report.set("override", overridden);
        report.set("tiers", if is_one { &[] } else { &*self.balances });

        let quota = format!("{} ({})", overall.quota_in_words(), rule.quota.algorithm());
        let more = wait(", more in ", overall.reset_after_seconds);
        let remaining = overall.remaining.zip(overall.capacity).filter(|_| is_one);
        let remaining = remaining.map(|(n, of)| format!("{} of {}{more}", grouped(n), grouped(of)));
        let state = match overall.allowed {
            _ if is_one => self.state(&overall),
            Some(_) => self.state(&overall) + ", under each quota below",
            None if rule.tiers.is_empty() => {
                "depends on the quota, since the servers use several".into()
            }
            None => {
                "depends on the tier, which Redis does not hold; pass --tier if you know it".into()
            }
        };
        let lasting = |left| format!("for {}, whatever the tier", text::lasting(left));
        let lines = [
            ("rule", Some(rule.name.clone())),
            ("uid", source.map(|by| format!("{} (by {by})", self.uid))),
            ("handle", Some(self.handle.to_string())),
            ("tier", overall.tier),
            ("override", time_left.map(lasting)),
            ("quota", is_one.then_some(quota)),
            ("used", overall.used.map(grouped)),
            ("overage", overall.overage.filter(|n| *n > 0).map(grouped)),
            ("remaining", remaining),
            ("state", Some(state)),
        ];
        for (label, value) in lines {
            if let Some(value) = value {
                report.line(format!("{label:11}{value}"));
            }
        }
        if !is_one {
            report.table(&self.rows(false));
        }
        report
    }

    /// One for each quota. If they `are_named`, the first has the rule and the uid.
    pub(crate) fn rows(&self, are_named: bool) -> Vec<Row> {
        let no_tier = match self.overridden {
            Some(_) => "(override)",
            None if self.balances.iter().any(|one| one.tier.is_some()) => "(any other)",
            None => "",
        };
        let names = Row::default().text("RULE", &self.rule.name);
        let mut names = are_named.then(|| names.text("UID", self.uid.to_string()));
        let row = |one: &Balance| {
            (names.take().unwrap_or_default())
                .text("TIER", one.tier.as_deref().unwrap_or(no_tier))
                .text("QUOTA", one.quota_in_words())
                .number("USED", one.used.map(grouped).unwrap_or_default())
                .number("REMAINING", one.remaining.map(grouped).unwrap_or_default())
                .text("STATE", self.state(one))
        };
        self.balances.iter().map(row).collect()
    }

    /// The first balance, without what the others contradict.
    fn overall(&self) -> Balance {
        let (own, others) = (self.balances[0].clone(), &self.balances[1..]);
        if others.is_empty() {
            return own;
        }
        let all_agree = others.iter().all(|one| one.allowed == own.allowed);
        let used = self.balances.iter().filter_map(|one| one.used).max();
        Balance {
            // A stock holds what is left, so what is used depends on its cap.
            used: used.filter(|_| self.rule.quota.algorithm() != Algorithm::Stock),
            overage: (own.overage).filter(|_| others.iter().all(|one| one.overage == own.overage)),
            allowed: own.allowed.filter(|_| all_agree),
            retry_after_seconds: own.retry_after_seconds.filter(|_| all_agree && own.banned),
            ..own
        }
    }

    fn state(&self, balance: &Balance) -> String {
        let length = wait(" for ", balance.retry_after_seconds);
        match (balance.allowed, balance.overage, self.block) {
            (.., Some(how)) => format!("blocked {how}, with 403"),
            (Some(true), Some(n @ 1..), _) => format!("allowed, with an overage of {}", grouped(n)),
            (Some(true), ..) => "allowed".into(),
            _ if self.rule.options.shadow => {
                format!("allowed; if enforced, the shadow would refuse it{length}")
            }
            _ if balance.banned => format!("banned{length}"),
            _ => format!("refused{length}"),
        }
    }
}

impl Balance {
    fn quota_in_words(&self) -> String {
        match self.override_for_all {
            true => format!("{}, by an override for all", self.quota),
            false => self.quota.clone(),
        }
    }
}

/// The wait after `words`, or nothing if there is none.
fn wait(words: &str, seconds: Option<f64>) -> String {
    let wait = seconds.map(Duration::from_secs_f64).map(text::wait);
    wait.map_or(String::new(), |wait| format!("{words}{wait}"))
}
