//! What a rule does to a response. It travels in the rule's limit, so that it holds for a tier, an
//! override and a handler's own check alike.

use ratelimit_redis::{Limit, internal::LimitOptions};

use crate::{HeaderStyle, settings::RuleSettings};

#[derive(PartialEq)]
pub(crate) struct ResponseSettings {
    pub(crate) style: HeaderStyle,
    pub(crate) refunds: Option<Refunds>,
}

impl ResponseSettings {
    /// A limit that no rule has made has none.
    #[inline]
    pub(crate) fn of(limit: &Limit) -> Option<&Self> {
        LimitOptions::of(limit).extension.as_ref()?.get()
    }
}

/// Which statuses get their charge back.
#[derive(PartialEq)]
pub(crate) struct Refunds {
    sorted: Vec<u16>,
    /// Whether the listed statuses are the refunded ones, or the counted ones.
    refunds_listed: bool,
}

impl Refunds {
    pub(crate) fn of(rule: &RuleSettings) -> Option<Self> {
        let mut sorted = (rule.refund_status.as_ref())
            .or(rule.count_status.as_ref())?
            .clone();
        sorted.sort_unstable();
        Some(Self {
            sorted,
            refunds_listed: rule.refund_status.is_some(),
        })
    }

    pub(crate) fn covers(&self, status: u16) -> bool {
        self.sorted.binary_search(&status).is_ok() == self.refunds_listed
    }
}
