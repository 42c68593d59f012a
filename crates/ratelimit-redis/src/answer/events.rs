//! What the application's hooks are told.

use std::sync::Arc;

use crate::{Limit, Usage};

pub(crate) type DecisionHook = Arc<dyn Fn(&DecisionEvent<'_>) + Send + Sync>;

/// One limit's part in a decision, for [`on_decision`](crate::LimiterBuilder::on_decision).
#[derive(Debug)]
pub struct DecisionEvent<'a> {
    pub(crate) usage: &'a Usage,
    pub(crate) is_allowed: bool,
}

impl DecisionEvent<'_> {
    /// The uid, as it was given. It may be a secret, such as an API key.
    pub fn uid(&self) -> &[u8] {
        &self.usage.uid
    }

    /// The limit, the cost and that limit's own answer.
    pub fn usage(&self) -> &Usage {
        self.usage
    }

    /// Whether the request as a whole was allowed.
    pub fn is_allowed(&self) -> bool {
        self.is_allowed
    }
}

pub(crate) type ThresholdHook = Arc<dyn Fn(&ThresholdEvent<'_>) + Send + Sync>;

/// A uid has reached one of a limit's [thresholds](Limit::notify_at), for
/// [`on_threshold`](crate::LimiterBuilder::on_threshold).
#[derive(Debug)]
pub struct ThresholdEvent<'a> {
    usage: &'a Usage,
    percent: u16,
}

impl ThresholdEvent<'_> {
    /// The uid, as it was given. It may be a secret, such as an API key.
    pub fn uid(&self) -> &[u8] {
        &self.usage.uid
    }

    /// The limit, with the quota that the uid is held to.
    pub fn limit(&self) -> &Limit {
        self.usage.limit()
    }

    /// The threshold.
    pub fn percent(&self) -> u16 {
        self.percent
    }

    /// What the uid has used, which may be past the threshold already.
    pub fn used(&self) -> u64 {
        self.usage.op.used(self.usage.outcome())
    }
}

/// Calls `hook` for each threshold that `usage` has marked, from the lowest.
pub(crate) fn report_marks(hook: &ThresholdHook, usage: &Usage) {
    for (index, &percent) in usage.limit().thresholds().iter().enumerate() {
        if usage.outcome().marks & 1 << index != 0 {
            hook(&ThresholdEvent { usage, percent });
        }
    }
}
