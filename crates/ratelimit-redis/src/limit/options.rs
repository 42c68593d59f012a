//! Checks a limit's options against its quota and each other.

use std::{sync::OnceLock, time::Duration};

use ratelimit_core::{
    Algorithm, ConfigError, Quota,
    engine::Micros,
    internal::{MAX_AMOUNT, Refill, checked_span, config_error},
};
use serde::{Deserialize, Serialize};

use super::{Limit, OnOutage, Settings, audience::Audience, extension::Extension};
use crate::{Ban, support::striped::Striped, uid::digest::Digester};

const MAX_NAME: usize = 64;
const MAX_THRESHOLDS: usize = 16;
const MAX_PERCENT: u16 = 1_000;
/// More than a round trip to Redis and a late timer take.
const BOOKED_AHEAD: Micros = 25_000;

/// A limit's options, before they are checked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "most are methods of `Limit`")]
pub struct LimitOptions {
    pub on_outage: Option<OnOutage>,
    pub ban: Option<Ban>,
    pub shadow: bool,
    pub soft: bool,
    pub notify_at: Vec<u16>,
    pub max_wait: Option<Duration>,
    pub tolerance: Option<f64>,
    pub reveal_uids: bool,
    #[serde(skip)]
    pub audience: Audience,
    /// The HTTP layer keeps the rule's settings here.
    #[serde(skip)]
    pub extension: Option<Extension>,
}

impl LimitOptions {
    /// Those that `limit` was made with.
    #[inline]
    pub fn of(limit: &Limit) -> &Self {
        &limit.0.options
    }

    /// Makes a limit with all of them at once.
    pub fn build(mut self, name: &str, quota: Quota) -> Result<Limit, ConfigError> {
        self.notify_at.sort_unstable();
        self.notify_at.dedup();
        self.check(name, &quota)?;
        let ban = self.ban.map(Ban::rule).transpose()?;
        let max_wait = self.max_wait.map(|span| checked_span("max_wait", span));
        let max_wait = max_wait.transpose()?.filter(|_| self.is_enforced());
        Ok(Limit(Striped::new(Settings {
            excess: self.checked_excess(&quota)?,
            overdraft: max_wait.map_or(0, |max_wait| overdraft(&quota, max_wait)),
            has_extras: quota.lent() > 0
                || max_wait.is_some()
                || self.ban.is_some_and(|ban| ban.excuses_unsettled)
                || !self.notify_at.is_empty(),
            name: name.into(),
            name_digest: Digester::for_names().digest(name.as_bytes()),
            quota,
            ban: ban.filter(|_| self.is_enforced()),
            max_wait,
            options: self,
            counters: Default::default(),
            derived: OnceLock::new(),
        })))
    }

    /// Whether it can refuse: it is neither a shadow nor soft.
    #[inline]
    pub fn is_enforced(&self) -> bool {
        !self.shadow && !self.soft
    }

    /// The tolerance in percent, unless checks are exact.
    pub fn nonzero_tolerance(&self) -> Option<f64> {
        self.tolerance.filter(|percent| *percent != 0.0)
    }

    /// How much more than `quota` the tolerance lets a fleet admit.
    pub fn excess(&self, quota: &Quota) -> u64 {
        self.checked_excess(quota).ok().flatten().unwrap_or(0)
    }

    /// The options for a quota that is given at run time, when it is too late to report a conflict.
    #[must_use]
    pub fn adapted_to(&self, quota: &Quota) -> Self {
        let mut adapted = self.clone();
        adapted.audience = Audience::ONE_CALLER;
        if self.checked_excess(quota).is_err() {
            adapted.tolerance = None;
        }
        if !has_periods(quota) {
            adapted.notify_at.clear();
        }
        adapted
    }

    fn check(&self, name: &str, quota: &Quota) -> Result<(), ConfigError> {
        let (algorithm, thresholds) = (quota.algorithm(), self.notify_at.len());
        // A name goes into keys, headers and logs as it is.
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
        let is_out_of_range = |percent: &&u16| !(1..=MAX_PERCENT).contains(*percent);
        let problem = if !(1..=MAX_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
            let shown: String = name.chars().take(2 * MAX_NAME).collect();
            format!(
                "{shown:?} cannot be a name; use 1 to {MAX_NAME} printable ASCII characters, without quotes or backslashes"
            )
        } else if self.max_wait.is_some() && !algorithm.refills() {
            format!("{algorithm} has no known wait to hold a request for; remove max_wait")
        } else if self.soft && !algorithm.refills() {
            format!("{algorithm} cannot count past its quota; enforce it, or make it a shadow")
        } else if self.soft && quota.lent() > 0 {
            "a soft limit never runs out, so it has no use for a floor; remove the floor".into()
        } else if thresholds > 0 && !has_periods(quota) {
            format!(
                "{algorithm} has no periods to notify once in; use fixed-window or calendar, or remove notify_at"
            )
        } else if let Some(percent) = self.notify_at.iter().find(is_out_of_range) {
            format!("{percent}% in notify_at is out of range; use 1 to {MAX_PERCENT}")
        } else if thresholds > MAX_THRESHOLDS {
            format!(
                "{thresholds} thresholds in notify_at are too many; use at most {MAX_THRESHOLDS}"
            )
        } else {
            return Ok(());
        };
        Err(config_error(problem))
    }

    fn checked_excess(&self, quota: &Quota) -> Result<Option<u64>, ConfigError> {
        use Algorithm::{Calendar, FixedWindow, TokenBucket};

        let Some(percent) = self.nonzero_tolerance() else {
            return Ok(None);
        };
        let algorithm = quota.algorithm();
        let conflict = if !(0.0..=100.0).contains(&percent) {
            return Err(config_error(format!(
                "a tolerance of {percent}% is out of range; use 0 to 100, such as 5"
            )));
        } else if self.ban.is_some() {
            "only Redis knows who is banned; remove the ban"
        } else if self.max_wait.is_some() {
            "only Redis knows whose turn it is; remove max_wait"
        } else if self.soft {
            "only Redis knows the overage; enforce the limit"
        } else if !self.notify_at.is_empty() {
            "only Redis knows when a threshold is reached; remove notify_at"
        } else if !matches!(algorithm, TokenBucket | FixedWindow | Calendar) {
            &format!(
                "{algorithm} cannot be charged after the request has passed; use a token bucket, a fixed window or a calendar"
            )
        } else if quota.lent() > 0 {
            "only Redis knows how many of a floor's tokens are lent; remove the floor"
        } else {
            // In integers, since 29% of 100 is 28.999… in floating point.
            let per_million = (percent * 10_000.0).round() as u64;
            return Ok(Some(quota.capacity() * per_million / 1_000_000));
        };
        Err(config_error(format!(
            "a tolerance admits without asking Redis, but {conflict}, or remove the tolerance"
        )))
    }
}

/// Whether the quota has periods, in each of which a threshold is reached once.
fn has_periods(quota: &Quota) -> bool {
    quota.algorithm().spec().refill == Refill::AtOnce
}

/// A bucket that is full gains nothing, so one with a tiny burst would lose tokens between a queue's
/// calls. The queue therefore books its turns up to `BOOKED_AHEAD`, and holds each check until its own.
fn overdraft(quota: &Quota, max_wait: Micros) -> u64 {
    let (Algorithm::TokenBucket, 0, Some(period)) =
        (quota.algorithm(), quota.lent(), quota.period())
    else {
        return 0;
    };
    let parts = u128::from(BOOKED_AHEAD.min(max_wait)) * u128::from(quota.count());
    let tokens = (parts / period.as_micros().max(1)).min(MAX_AMOUNT.into()) as u64;
    tokens.saturating_sub(quota.capacity())
}
