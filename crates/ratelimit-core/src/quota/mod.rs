mod algorithm;
mod bounds;
mod calendar;
mod options;
mod parse;
mod text;

use std::{ops::Range, time::Duration};

pub use algorithm::{Algorithm, Refill, Spec};
pub use bounds::{MAX_AMOUNT, MAX_SPAN, checked_amount, checked_span, describe_span};
use calendar::Calendar;
pub use calendar::CalendarUnit;
pub use parse::{parse_duration, parse_rate};
pub use text::QUOTA_OPTIONS;

use crate::{
    ConfigError,
    error::{config_error, or_panic},
    share::Share,
    time::Micros,
};

const DEFAULT_LEASE: Micros = 30_000_000;

/// How much a uid may spend, and how that is counted.
///
/// ```
/// # use ratelimit_core::Quota;
/// # use std::time::Duration;
/// let api = Quota::per_minute(100).burst(20);
/// let logins = Quota::sliding_log(5, Duration::from_secs(900));
/// assert_eq!("100 per minute".parse(), Ok(Quota::per_minute(100)));
/// assert_eq!(logins.to_string().parse(), Ok(logins));
/// ```
///
/// With the `serde` feature, a quota is serialized as the string that it displays as.
///
/// A count of 0 refuses everything.
///
/// # Panics
///
/// Counts go up to 10^12, and periods from 1 ms to 400 days. The constructors and options are made
/// for literals, and panic at the line that breaks a bound. For values from a database or a file
/// use [`Quota::try_new`], [`Quota::parse`] and the `try_` options.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quota {
    pub(crate) algorithm: Algorithm,
    pub(crate) count: u64,
    pub(crate) capacity: u64,
    pub(crate) period: Micros,
    /// How many of the last tokens are lent. A concurrency quota lends them all.
    pub(crate) floor: u64,
    pub(crate) lease: Micros,
    calendar: Option<Calendar>,
}

impl Quota {
    /// A [token bucket](Self::token_bucket) of `count` that refills at `count` a second.
    #[track_caller]
    pub fn per_second(count: u64) -> Self {
        Self::token_bucket(count, Duration::from_secs(1))
    }

    /// A [token bucket](Self::token_bucket) of `count` that refills at `count` a minute.
    #[track_caller]
    pub fn per_minute(count: u64) -> Self {
        Self::token_bucket(count, Duration::from_secs(60))
    }

    /// A [token bucket](Self::token_bucket) of `count` that refills at `count` an hour.
    #[track_caller]
    pub fn per_hour(count: u64) -> Self {
        Self::token_bucket(count, Duration::from_secs(3_600))
    }

    /// A [token bucket](Self::token_bucket) of `count` that refills at `count` a day.
    #[track_caller]
    pub fn per_day(count: u64) -> Self {
        Self::token_bucket(count, Duration::from_secs(86_400))
    }

    /// Holds [`burst`](Self::burst) tokens (by default `count`), starts full, and gains `count` per
    /// `period` continuously. So `burst + count` can pass in the first period.
    #[track_caller]
    pub fn token_bucket(count: u64, period: Duration) -> Self {
        or_panic(Self::try_new(Algorithm::TokenBucket, count, period))
    }

    /// At most `count` per window. A window opens with the first admitted request and lasts
    /// `period`, so up to twice `count` can pass across an edge.
    #[track_caller]
    pub fn fixed_window(count: u64, period: Duration) -> Self {
        or_panic(Self::try_new(Algorithm::FixedWindow, count, period))
    }

    /// No span of `period` holds more than `count`. It stores an entry for each admitted request.
    #[track_caller]
    pub fn sliding_log(count: u64, period: Duration) -> Self {
        or_panic(Self::try_new(Algorithm::SlidingLog, count, period))
    }

    /// Approximates the sliding log in constant memory: it counts the current clock-aligned window,
    /// plus the previous one weighted by how much of it is still within `period`.
    #[track_caller]
    pub fn sliding_counter(count: u64, period: Duration) -> Self {
        or_panic(Self::try_new(Algorithm::SlidingCounter, count, period))
    }

    /// At most `count` per clock minute, hour, day, week, month, quarter or year, in UTC unless you
    /// set a [`time_zone`](Self::time_zone).
    #[track_caller]
    pub fn calendar(count: u64, unit: CalendarUnit) -> Self {
        or_panic(Self::with_calendar(count, unit))
    }

    /// At most `count` in flight. A slot is held until its request ends, and lapses after the
    /// [`lease`](Self::lease) if its process dies.
    #[track_caller]
    pub fn concurrency(count: u64) -> Self {
        or_panic(Self::try_new(Algorithm::Concurrency, count, Duration::ZERO))
    }

    /// A bucket of at most `count` that starts empty, never refills and never expires. Only a grant
    /// or a reset adds to it.
    #[track_caller]
    pub fn stock(count: u64) -> Self {
        or_panic(Self::try_new(Algorithm::Stock, count, Duration::ZERO))
    }

    /// Makes a quota from values that are known only at run time.
    ///
    /// Stock and concurrency take a `period` of zero. A calendar takes exactly one minute, hour,
    /// day or week; for a month or longer use [`Quota::parse`].
    pub fn try_new(
        algorithm: Algorithm,
        count: u64,
        period: Duration,
    ) -> Result<Self, ConfigError> {
        if algorithm == Algorithm::Calendar {
            let unit = CalendarUnit::of_length(period).ok_or_else(|| {
                config_error(format!(
                    "a calendar has no period of {}; use one minute, hour, day, week, month, quarter or year",
                    describe_span(period)
                ))
            })?;
            return Self::with_calendar(count, unit);
        }
        let period = match algorithm.refills() {
            true => checked_span("period", period)?,
            false if period.is_zero() => 0,
            false => {
                let period = describe_span(period);
                return Err(config_error(format!(
                    "{algorithm} has no period; pass zero, not {period}"
                )));
            }
        };
        Self::plain(algorithm, count, period)
    }

    fn plain(algorithm: Algorithm, count: u64, period: Micros) -> Result<Self, ConfigError> {
        Ok(Self {
            algorithm,
            count: checked_amount("count", count)?,
            capacity: count,
            period,
            floor: if algorithm == Algorithm::Concurrency {
                count
            } else {
                0
            },
            lease: DEFAULT_LEASE,
            calendar: None,
        })
    }

    fn with_calendar(count: u64, unit: CalendarUnit) -> Result<Self, ConfigError> {
        let period = unit
            .length()
            .map_or(Ok(0), |length| checked_span("period", length))?;
        let calendar = Some(Calendar::new(unit));
        Ok(Self {
            calendar,
            ..Self::plain(Algorithm::Calendar, count, period)?
        })
    }

    /// How this quota counts.
    #[inline]
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The count per period, or the number of slots, or the stock's cap.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The most that can be spent at once: a token bucket's burst, and otherwise the count.
    #[inline]
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The period. Stock, concurrency and calendar months, quarters and years have none.
    pub fn period(&self) -> Option<Duration> {
        (self.period > 0).then(|| Duration::from_micros(self.period))
    }

    /// How many tokens or slots are lent rather than spent.
    #[doc(hidden)]
    #[inline]
    pub fn lent(&self) -> u64 {
        self.floor
    }

    #[doc(hidden)]
    pub fn lease_micros(&self) -> Micros {
        self.lease
    }

    /// The calendar period that holds `now`; empty for the other algorithms.
    #[doc(hidden)]
    pub fn calendar_period(&self, now: Micros) -> Range<Micros> {
        self.calendar
            .as_ref()
            .map_or(0..0, |calendar| calendar.period_at(now))
    }

    /// What one process may admit alone. No amount falls to zero.
    #[doc(hidden)]
    pub fn share(&self, share: Share) -> Self {
        let part = |whole: u64| share.of(whole);
        Self {
            count: part(self.count),
            capacity: part(self.capacity),
            floor: part(self.floor),
            ..self.clone()
        }
    }
}
