//! A rule's limit, under each quota that a request can have.

use std::{
    hash::BuildHasher,
    sync::{Arc, OnceLock},
};

use arc_swap::ArcSwapOption;
use foldhash::fast::FixedState;
use ratelimit_redis::{
    Ban, ConfigError, Limit, Quota,
    internal::{Audience, Extension, LimitOptions},
};

use crate::{
    HeaderStyle,
    response::{Refunds, ResponseSettings},
    settings::RuleSettings,
};

const OWN_LIMITS: usize = 256;

/// The rule under its own quota.
pub(super) fn limit_of(rule: &RuleSettings, style: HeaderStyle) -> Result<Limit, ConfigError> {
    let (mut options, refunds) = (rule.options.clone(), Refunds::of(rule));
    if refunds.is_some() {
        options.ban = options.ban.map(Ban::excuse_unsettled);
    }
    options.extension = Some(Extension::new(ResponseSettings { style, refunds }));
    options.build(&rule.name, rule.quota.clone())
}

/// The same rule under a tier's quota.
pub(super) fn under_tier(limit: &Limit, tier: &str, quota: &Quota) -> Result<Limit, ConfigError> {
    let mut options = LimitOptions::of(limit).clone();
    options.audience = Audience::of(Some(tier));
    options.build(limit.name(), quota.clone())
}

/// A rule under the quotas that callers have brought lately. A limit is slow to make, and most
/// callers have one of a few quotas. Two quotas that fall on one place take turns in it.
#[derive(Default)]
pub(super) struct OwnLimits(OnceLock<Box<[ArcSwapOption<Limit>]>>);

impl OwnLimits {
    pub(super) fn get(&self, rule: &Limit, quota: &Quota) -> Result<Limit, ConfigError> {
        let places = self
            .0
            .get_or_init(|| (0..OWN_LIMITS).map(|_| ArcSwapOption::empty()).collect());
        let hash =
            FixedState::default().hash_one((quota.count(), quota.capacity(), quota.period()));
        let place = &places[hash as usize % OWN_LIMITS];
        if let Some(limit) = place
            .load()
            .as_deref()
            .filter(|limit| limit.quota() == quota)
        {
            return Ok(limit.clone());
        }
        let limit = LimitOptions::of(rule)
            .adapted_to(quota)
            .build(rule.name(), quota.clone())?;
        place.store(Some(Arc::new(limit.clone())));
        Ok(limit)
    }
}
