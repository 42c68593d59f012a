use std::borrow::Cow;

use foldhash::HashMap;
use ratelimit_redis::{ConfigError, Limit, Quota};

use super::{
    PolicyError,
    conditions::CompiledCondition,
    conflicts,
    costs::Costs,
    exceptions,
    limits::{OwnLimits, limit_of, under_tier},
    ranges,
};
use crate::{
    Caller, HeaderStyle, IfMissing,
    caller::ANONYMOUS,
    client_ip::Ranges,
    never_seen::{LogOnce, NeverSeen},
    route::{Route, RouteMap},
    settings::{RequestFn, RuleSettings},
    uid::{Source, UidBytes, UidReader, check_header_name, fold_case},
};

/// The names are case-folded.
type Tiers = HashMap<UidBytes, Tier>;

pub(crate) struct Tier {
    /// That of an unlimited tier has the rule's quota, and is checked only under an override.
    pub(crate) limit: Limit,
    is_unlimited: bool,
}

pub(crate) struct CompiledRule {
    /// The rule under its own quota.
    pub(crate) limit: Limit,
    pub(crate) tiers: Tiers,
    pub(crate) uid: UidReader,
    pub(crate) is_by_name: bool,
    /// Whether only a handler can tell its uid.
    pub(crate) is_app: bool,
    pub(crate) if_missing: IfMissing,
    pub(crate) except: RouteMap<()>,
    pub(crate) exempt: Ranges,
    pub(crate) conditions: Vec<CompiledCondition>,
    pub(crate) predicates: Vec<RequestFn<bool>>,
    pub(crate) costs: Costs,
    pub(crate) uid_seen: NeverSeen,
    own_limits: OwnLimits,
    algorithm_warning: LogOnce,
}

impl CompiledRule {
    pub(super) fn new(
        rule: &RuleSettings,
        routes: &[Route],
        style: HeaderStyle,
    ) -> Result<Self, PolicyError> {
        conflicts::check(rule, routes)?;
        let style = match rule.without_headers {
            true => HeaderStyle::None,
            false => style,
        };
        if let (HeaderStyle::OpenAi, Err(error)) = (style, check_header_name(&rule.name)) {
            let message = format!("OpenAI's style puts the name in a header's, and {error}");
            return Err(PolicyError::new("name", message));
        }
        // A file's reader has checked each option already.
        let limit = limit_of(rule, style).map_err(|error| PolicyError::new("name", error))?;
        Ok(Self {
            tiers: tiers(rule, &limit)?,
            limit,
            own_limits: OwnLimits::default(),
            uid: rule.uid_reader(),
            if_missing: rule.if_missing,
            except: exceptions(&rule.except)?,
            exempt: ranges("exempt", &rule.exempt)?,
            conditions: CompiledCondition::all_of(rule, routes)?,
            predicates: rule.predicates.clone(),
            costs: Costs::new(rule)?,
            uid_seen: NeverSeen::default(),
            is_by_name: rule.by_name || rule.uid.has(&Source::App),
            is_app: rule.uid.has(&Source::App),
            algorithm_warning: LogOnce::default(),
        })
    }

    /// The rule under the caller's own quota, or its tier's, or its own. An unlimited tier gives
    /// `None`.
    #[inline]
    pub(crate) fn resolve(
        &self,
        caller: Option<&Caller>,
    ) -> Result<Option<Cow<'_, Limit>>, ConfigError> {
        if let Some(quota) = caller.and_then(|caller| caller.own_quota(self.name())) {
            self.warn_of_other_algorithm(quota);
            return Ok(Some(Cow::Owned(self.own_limits.get(&self.limit, quota)?)));
        }
        if !self.tiers.is_empty()
            && let Some(tier) = caller.map_or(Some(ANONYMOUS), Caller::effective_tier)
            && let Some(tier) = self.tier(tier)
        {
            return Ok((!tier.is_unlimited).then_some(Cow::Borrowed(&tier.limit)));
        }
        Ok(Some(Cow::Borrowed(&self.limit)))
    }

    pub(crate) fn tier(&self, name: &str) -> Option<&Tier> {
        self.tiers.get(&fold_case(name.as_bytes()))
    }

    /// What an override replaces for a caller whose tier is unlimited.
    pub(crate) fn unlimited(&self, caller: Option<&Caller>) -> &Limit {
        let name = caller.map_or(Some(ANONYMOUS), Caller::effective_tier);
        name.and_then(|name| self.tier(name))
            .map_or(&self.limit, |tier| &tier.limit)
    }

    /// Whether it and every tier have the quotas that `other` has.
    pub(crate) fn has_quotas_of(&self, other: &Self) -> bool {
        let is_in_other = |(name, own): (_, &Tier)| {
            other.tiers.get(name).is_some_and(|tier| {
                tier.is_unlimited == own.is_unlimited && tier.limit.quota() == own.limit.quota()
            })
        };
        self.limit.quota() == other.limit.quota()
            && self.tiers.len() == other.tiers.len()
            && self.tiers.iter().all(is_in_other)
    }

    pub(crate) fn name(&self) -> &str {
        self.limit.name()
    }

    fn warn_of_other_algorithm(&self, own: &Quota) {
        let (own, expected) = (own.algorithm(), self.limit.quota().algorithm());
        if own != expected {
            self.algorithm_warning.warn(format_args!(
                "a caller's own quota is {own} but its rule {:?} is {expected}, so it has another counter and the usage does not carry over; give `Caller::quota` the rule's algorithm",
                self.name()
            ));
        }
    }
}

fn tiers(rule: &RuleSettings, limit: &Limit) -> Result<Tiers, PolicyError> {
    let mut tiers = Tiers::default();
    for (name, quota) in &rule.tiers {
        let in_tier =
            |fault| PolicyError::new("tiers", format!("the tier {name:?} {fault}")).at(name);
        let algorithm = rule.quota.algorithm();
        if let Some(quota) = quota
            && quota.algorithm() != algorithm
        {
            return Err(in_tier(format!(
                "is {}, so a change of tier would lose the usage; use {algorithm}, as the rule does",
                quota.algorithm()
            )));
        }
        let limit = under_tier(limit, name, quota.as_ref().unwrap_or(&rule.quota));
        let tier = Tier {
            limit: limit.map_err(|error| in_tier(format!("cannot work: {error}")))?,
            is_unlimited: quota.is_none(),
        };
        if tiers.insert(fold_case(name.as_bytes()), tier).is_some() {
            return Err(in_tier(
                "is set twice, since case and outer spaces do not count; keep one".into(),
            ));
        }
    }
    Ok(tiers)
}
