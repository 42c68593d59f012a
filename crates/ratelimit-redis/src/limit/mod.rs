pub(crate) mod audience;
pub(crate) mod ban;
pub(crate) mod counters;
pub(crate) mod extension;
mod options;

use std::{fmt, ptr, sync::OnceLock, time::Duration};

use ratelimit_core::{
    ConfigError, Quota,
    engine::{BanRule, Micros},
    internal::or_panic,
};
use serde::{Deserialize, Serialize};

pub use self::options::LimitOptions;
use crate::{
    Ban,
    limit::{
        counters::{Counters, Tally},
        extension::Extension,
    },
    support::striped::Striped,
    uid::digest::Digest,
};

/// A named action and its [`Quota`]. Usage is counted for each pair of name and uid.
///
/// Limits with the same name and algorithm share their counters, in every process, so a changed
/// quota keeps the usage. Cloning is cheap.
///
/// # Panics
///
/// [`Limit::new`] and the options panic, at the line where it is written, on a setting that cannot
/// work. Use [`Limit::try_new`] for a name that is known only at run time.
#[derive(Clone)]
pub struct Limit(Striped<Settings>);

struct Settings {
    name: Box<str>,
    name_digest: Digest,
    quota: Quota,
    options: LimitOptions,
    ban: Option<BanRule>,
    max_wait: Option<Micros>,
    excess: Option<u64>,
    overdraft: u64,
    has_extras: bool,
    counters: Counters,
    derived: OnceLock<Extension>,
}

/// What a check gets while Redis does not answer. Stock always denies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnOutage {
    /// Each process enforces its [share](crate::LimiterBuilder::instances) of the quota in memory.
    #[default]
    Local,
    /// Everything that could ever fit is allowed.
    Allow,
    /// The check fails as [`Unavailable`](crate::ErrorKind::Unavailable), which is 503 over HTTP.
    Deny,
}

impl Limit {
    /// A limit whose name is 1 to 64 printable ASCII characters, without `"` or `\`.
    #[track_caller]
    pub fn new(name: impl AsRef<str>, quota: Quota) -> Self {
        or_panic(Self::try_new(name, quota))
    }

    /// Like [`Limit::new`], but returns the error.
    pub fn try_new(name: impl AsRef<str>, quota: Quota) -> Result<Self, ConfigError> {
        LimitOptions::default().build(name.as_ref(), quota)
    }

    /// Overrides the [limiter's choice](crate::LimiterBuilder::on_outage) for this limit.
    #[must_use]
    #[track_caller]
    pub fn on_outage(self, on_outage: OnOutage) -> Self {
        self.with(|options| options.on_outage = Some(on_outage))
    }

    /// Lets a uid be banned from this limit, on every process. Without it, no ban is looked for.
    #[must_use]
    #[track_caller]
    pub fn ban(self, ban: Ban) -> Self {
        self.with(|options| options.ban = Some(ban))
    }

    /// Counts and reports, but never refuses, and so neither bans nor waits. Its
    /// [`Usage`](crate::Usage) tells whether the cost would have fitted.
    #[must_use]
    #[track_caller]
    pub fn shadow(self) -> Self {
        self.with(|options| (options.shadow, options.soft) = (true, false))
    }

    /// Never refuses, and so neither bans nor waits. Unlike a [shadow](Self::shadow), it counts past
    /// the quota, and [`Usage::overage`](crate::Usage::overage) says how far. In an outage it admits
    /// without counting.
    ///
    /// It does not work on stock or concurrency, or with a floor or a tolerance.
    #[must_use]
    #[track_caller]
    pub fn soft(self) -> Self {
        self.with(|options| (options.shadow, options.soft) = (false, true))
    }

    /// Calls the limiter's [`on_threshold`](crate::LimiterBuilder::on_threshold) hook when a uid has
    /// used one of these percentages of the quota: at most once in the fleet for each uid, threshold
    /// and period.
    ///
    /// It works on a fixed window or a calendar, with no tolerance. There can be 16 thresholds, from
    /// 1 to 1,000.
    #[must_use]
    #[track_caller]
    pub fn notify_at(self, percents: impl IntoIterator<Item = u16>) -> Self {
        self.with(|options| options.notify_at.extend(percents))
    }

    /// Holds a check for up to `max_wait` until its turn, in place of refusing it.
    ///
    /// Checks of one uid pass at the quota's rate, in their order of arrival within a process, and
    /// processes take turns. One whose turn cannot come in time is refused at once. Nothing polls
    /// Redis. Stock and concurrency have no such wait.
    #[must_use]
    #[track_caller]
    pub fn max_wait(self, max_wait: Duration) -> Self {
        self.with(|options| options.max_wait = Some(max_wait))
    }

    /// Admits checks without waiting for Redis, and charges Redis afterwards. The fleet then admits
    /// at most `percent` percent more than the quota, or than a bucket's burst. With 0, as by
    /// default, checks are exact.
    ///
    /// It works on a token bucket, a fixed window or a calendar, with no floor, ban or `max_wait`.
    /// A limiter in memory stays exact.
    ///
    /// ```
    /// # use ratelimit_redis::{Limit, Quota};
    /// // All the processes together admit a burst of 1,000 to 1,050.
    /// let api = Limit::new("api", Quota::per_minute(1_000)).tolerance(5.0);
    /// ```
    #[must_use]
    #[track_caller]
    pub fn tolerance(self, percent: f64) -> Self {
        self.with(|options| options.tolerance = Some(percent))
    }

    /// Lets the `ratelimit` command show this limit's uids, in place of their
    /// [handles](crate::UidHandle) alone. Those that it shows then reach Redis as text, so never use
    /// it where a uid is a secret, such as an API key.
    #[must_use]
    #[track_caller]
    pub fn reveal_uids(self) -> Self {
        self.with(|options| options.reveal_uids = true)
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The quota.
    #[inline]
    pub fn quota(&self) -> &Quota {
        &self.0.quota
    }

    /// Whether it only [counts and reports](Self::shadow).
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.0.options.shadow
    }

    /// Whether it [counts past its quota](Self::soft).
    #[inline]
    pub fn is_soft(&self) -> bool {
        self.0.options.soft
    }

    #[inline]
    pub(crate) fn is_enforced(&self) -> bool {
        self.0.options.is_enforced()
    }

    #[track_caller]
    fn with(self, change: impl FnOnce(&mut LimitOptions)) -> Self {
        let mut options = self.0.options.clone();
        change(&mut options);
        or_panic(options.build(self.name(), self.quota().clone()))
    }

    #[inline]
    pub(crate) fn for_this_thread(&self) -> Self {
        Self(self.0.for_this_thread())
    }

    /// The same limit under an override's quota, with the options that can go with that.
    pub(crate) fn under(&self, quota: &Quota) -> Result<Self, ConfigError> {
        let mut options = self.0.options.adapted_to(quota);
        // The limit may have changed its algorithm since the override was set.
        options.max_wait.take_if(|_| !quota.algorithm().refills());
        options.build(self.name(), quota.clone())
    }

    #[inline]
    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        ptr::eq(&*self.0, &*other.0)
    }

    #[inline]
    pub(crate) fn name_digest(&self) -> Digest {
        self.0.name_digest
    }

    #[inline]
    pub(crate) fn ban_rule(&self) -> Option<&BanRule> {
        self.0.ban.as_ref()
    }

    /// Whether its refusals count toward a ban.
    pub(crate) fn counts_refusals(&self) -> bool {
        self.ban_rule().is_some_and(|rule| rule.refusals > 0)
    }

    /// Whether its refusals count toward a ban only while the uid has no unsettled charge.
    #[inline]
    pub(crate) fn excuses_unsettled(&self) -> bool {
        self.0.options.ban.is_some_and(|ban| ban.excuses_unsettled) && self.counts_refusals()
    }

    /// Whether a check may come away holding a slot.
    #[inline]
    pub(crate) fn lends(&self) -> bool {
        self.quota().lent() > 0
    }

    #[inline]
    pub(crate) fn longest_wait(&self) -> Option<Micros> {
        self.0.max_wait
    }

    /// How much more than the quota a fleet may admit, if it has a tolerance.
    #[inline]
    pub(crate) fn excess(&self) -> Option<u64> {
        self.0.excess
    }

    /// How many tokens its wait queue may take before they have come.
    #[inline]
    pub(crate) fn overdraft(&self) -> u64 {
        self.0.overdraft
    }

    /// In percent, from the lowest.
    #[inline]
    pub(crate) fn thresholds(&self) -> &[u16] {
        &self.0.options.notify_at
    }

    #[inline]
    pub(crate) fn notifies(&self) -> bool {
        !self.thresholds().is_empty()
    }

    /// Whether a check of it needs more than its counter: a slot, a turn, a mark or an excuse.
    #[inline]
    pub(crate) fn has_extras(&self) -> bool {
        self.0.has_extras
    }

    /// Whether a store would treat the two alike.
    #[inline]
    pub(crate) fn has_terms_of(&self, other: &Self) -> bool {
        self.is_clone_of(other)
            || (self.quota() == other.quota()
                && self.ban_rule() == other.ban_rule()
                && self.longest_wait() == other.longest_wait()
                && self.thresholds() == other.thresholds()
                && self.is_soft() == other.is_soft()
                && self.is_shadow() == other.is_shadow())
    }

    #[inline]
    pub(crate) fn count(&self, tally: Tally) {
        self.0.counters.count(self.name(), tally);
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.name())
            .field("algorithm", &self.quota().algorithm())
            .field("quota", &format_args!("{}", self.quota()))
            .finish_non_exhaustive()
    }
}
