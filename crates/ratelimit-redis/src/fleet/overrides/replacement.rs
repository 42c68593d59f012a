//! Puts a limit under an override's quota.

use std::{
    sync::{Mutex, Once},
    time::Instant,
};

use ratelimit_core::internal::{OnceAMinute, lock};

use super::entry::Value;
use crate::{
    Limit, OverrideQuota,
    store::op::{Op, Overridden},
};

/// The most limits that an override remembers, as when each worker has a gate of its own.
const MAX_LIMITS: usize = 32;

pub(super) struct Replacement {
    quota: OverrideQuota,
    given: Option<String>,
    /// The limits that were last checked, and each under the override, which is slow to make.
    limits: Mutex<Vec<(Limit, Limit)>>,
    algorithm_warning: Once,
}

impl Replacement {
    /// Gives `None` for a quota that this process cannot read.
    pub(super) fn read(value: &[u8], rule: &str) -> Option<Box<Self>> {
        let value = Value::parse(value).unwrap_or_default();
        static WARNING: OnceAMinute = OnceAMinute::new();
        let warn = |cause: &_| {
            if WARNING.allows(Instant::now()) {
                tracing::warn!(target: "ratelimit_redis", rule, %cause, "an override has a quota that this process cannot read, so it does not apply here");
            }
        };
        Some(Box::new(Self {
            quota: OverrideQuota::parse(&value.quota.unwrap_or_default())
                .inspect_err(warn)
                .ok()?,
            given: value.given,
            limits: Mutex::default(),
            algorithm_warning: Once::new(),
        }))
    }

    pub(super) fn apply(&self, op: &mut Op) {
        let OverrideQuota::Limited(quota) = &self.quota else {
            op.overridden = Overridden::Unlimited;
            return;
        };
        op.overridden = Overridden::Limited;
        let mut limits = lock(&self.limits);
        if let Some((_, replaced)) = limits.iter().find(|(own, _)| own.is_clone_of(&op.limit)) {
            op.limit = replaced.for_this_thread();
            return;
        }

        let old = op.limit.quota();
        let is_alike = quota.algorithm() == old.algorithm();
        if !is_alike && quota.count() > 0 {
            self.algorithm_warning.call_once(|| {
                tracing::warn!(target: "ratelimit_redis", rule = op.limit.name(), handle = %crate::UidHandle(op.uid), "an override has another algorithm than its rule now has, and still applies; set it again, or clear it");
            });
        }
        let given = self.given.as_deref().filter(|_| is_alike);
        let given = given.and_then(|text| old.parse_replacement(text).ok());
        // A limit that has changed since may have an option that the quota cannot go with.
        let replaced = op.limit.under(given.as_ref().unwrap_or(quota));
        let replaced = replaced.unwrap_or_else(|_| op.limit.clone());
        limits.truncate(MAX_LIMITS - 1);
        limits.insert(0, (op.limit.clone(), replaced.clone()));
        op.limit = replaced;
    }
}
