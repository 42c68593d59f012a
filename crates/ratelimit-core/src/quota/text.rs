//! A whole quota as one line: a rate, and then its algorithm and options, set off by commas.

use std::{fmt, str::FromStr, time::Duration};

use jiff::tz::TimeZone;

use super::{
    Algorithm, DEFAULT_LEASE, Quota, describe_span,
    parse::{parse_count, parse_duration, parse_quota, refuse_other_forms},
};
use crate::{ConfigError, error::config_error};

impl Quota {
    /// Reads a quota as a policy file writes it: `100/minute`, `5/15m`, `1_000 per hour`, or a bare
    /// number for stock and concurrency. Options may follow, as in `100/minute, burst 20`.
    ///
    /// [`str::parse`] takes the algorithm from the text instead.
    pub fn parse(algorithm: Algorithm, text: &str) -> Result<Self, ConfigError> {
        let parts = Parts::of(text)?;
        match parts.algorithm()? {
            Some(named) if named != algorithm => Err(config_error(format!(
                "{text:?} is a {named} quota, where a {algorithm} quota is needed; remove \"{named}\""
            ))),
            _ => parts.into_quota(algorithm),
        }
    }

    /// Reads a quota to use in place of this one. As a tier does, it keeps this one's algorithm and
    /// times unless it gives its own. `0` needs no period.
    #[doc(hidden)]
    pub fn parse_replacement(&self, text: &str) -> Result<Self, ConfigError> {
        if text.trim() == "0" {
            return Ok(Self {
                count: 0,
                capacity: 0,
                floor: 0,
                lease: DEFAULT_LEASE,
                ..self.clone()
            });
        }
        let (mut quota, parts) = (Self::parse(self.algorithm, text)?, Parts::of(text)?);
        if let (Some(calendar), Some(old)) = (&mut quota.calendar, &self.calendar) {
            *calendar = calendar.with_times_of(old);
            quota = parts.set_times(quota)?;
        }
        if parts.lease.is_none() && quota.floor > 0 {
            quota.lease = self.lease;
        }
        Ok(quota)
    }

    /// The quota as it displays, less its algorithm, for where that is shown beside it.
    #[doc(hidden)]
    pub fn without_algorithm(&self) -> String {
        let mut text = String::new();
        _ = self.write(false, &mut text);
        text
    }

    fn write(&self, with_algorithm: bool, out: &mut impl fmt::Write) -> fmt::Result {
        write!(out, "{}", self.count)?;
        if let Some(calendar) = &self.calendar {
            write!(out, "/{calendar}")?;
        } else if let Some(period) = self.period() {
            write!(out, "/{}", describe_span(period))?;
        }
        // A token bucket is the default, and a calendar is known by its time zone.
        let is_implied = matches!(self.algorithm, Algorithm::TokenBucket | Algorithm::Calendar);
        if with_algorithm && !is_implied {
            write!(out, ", {}", self.algorithm)?;
        }
        if self.capacity != self.count {
            write!(out, ", burst {}", self.capacity)?;
        }
        if self.algorithm.is_bucket() && self.floor > 0 {
            write!(out, ", floor {}", self.floor)?;
        }
        if self.lease != DEFAULT_LEASE {
            let lease = Duration::from_micros(self.lease);
            write!(out, ", lease {}", describe_span(lease))?;
        }
        Ok(())
    }
}

/// Writes all of the quota, so that [`str::parse`] gives it back: `100/1m, burst 20`,
/// `5/15m, sliding-log`, `8, concurrency` or `1000/month, Europe/Berlin, from day 15`.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(true, f)
    }
}

/// Reads what a quota displays as, with the rate in any spelling that [`Quota::parse`] takes. Text
/// that names no algorithm is a calendar if it has a time zone, and otherwise a token bucket.
impl FromStr for Quota {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let parts = Parts::of(text)?;
        let implied = parts
            .zone
            .map_or(Algorithm::TokenBucket, |_| Algorithm::Calendar);
        let algorithm = parts.algorithm()?.unwrap_or(implied);
        parts.into_quota(algorithm)
    }
}

/// The text of each setting.
#[derive(Default)]
struct Parts<'a> {
    rate: &'a str,
    algorithm: Option<&'a str>,
    burst: Option<&'a str>,
    floor: Option<&'a str>,
    lease: Option<&'a str>,
    zone: Option<&'a str>,
    day_starts: Option<&'a str>,
    week_starts: Option<&'a str>,
    month_starts: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Result<Self, ConfigError> {
        refuse_other_forms(text)?;
        // A comma before a digit stays in the rate, whose error explains "1,000".
        let starts_option = |at: &usize| {
            let rest = text[at + 1..].trim_start();
            rest.starts_with(char::is_alphabetic)
        };
        let mut commas = text.match_indices(',').map(|(at, _)| at);
        let end = commas.find(starts_option);
        let (rate, options) = text.split_at(end.unwrap_or(text.len()));
        let mut parts = Self {
            rate,
            ..Self::default()
        };
        for option in options.split(',').skip(1) {
            parts.add(option.trim())?;
        }
        Ok(parts)
    }

    fn add(&mut self, option: &'a str) -> Result<(), ConfigError> {
        let after = |keyword: &str| {
            let (start, rest) = option.split_at_checked(keyword.len())?;
            start.eq_ignore_ascii_case(keyword).then(|| rest.trim())
        };
        let (part, value) = if let Some(value) = after("burst ") {
            (&mut self.burst, value)
        } else if let Some(value) = after("floor ") {
            (&mut self.floor, value)
        } else if let Some(value) = after("lease ") {
            (&mut self.lease, value)
        } else if let Some(value) = after("from day ") {
            (&mut self.month_starts, value)
        } else if let Some(value) = after("from ") {
            match value.starts_with(char::is_numeric) {
                true => (&mut self.day_starts, value),
                false => (&mut self.week_starts, value),
            }
        } else if option.parse::<Algorithm>().is_ok() {
            (&mut self.algorithm, option)
        } else if TimeZone::get(option).is_ok() {
            (&mut self.zone, option)
        } else {
            return Err(config_error(format!(
                "{option:?} is not an option of a quota; write an algorithm, a time zone such as \
                 \"Europe/Berlin\", \"burst 20\", \"floor 2\", \"lease 1m\", \"from day 15\", \
                 \"from sunday\" or \"from 04:00\""
            )));
        };
        match part.replace(value) {
            None => Ok(()),
            Some(_) => Err(config_error(format!(
                "{option:?} sets what the quota has set already; keep one of the two"
            ))),
        }
    }

    fn algorithm(&self) -> Result<Option<Algorithm>, ConfigError> {
        self.algorithm.map(str::parse).transpose()
    }

    /// Each option is bounded by those before it here, whatever their order in the text.
    fn into_quota(self, algorithm: Algorithm) -> Result<Quota, ConfigError> {
        let mut quota = parse_quota(algorithm, self.rate)?;
        if let Some(burst) = self.burst {
            quota = quota.try_burst(parse_count(burst)?)?;
        }
        if let Some(floor) = self.floor {
            quota = quota.try_floor(parse_count(floor)?)?;
        }
        if let Some(lease) = self.lease {
            quota = quota.try_lease(parse_duration(lease)?)?;
        }
        self.set_times(quota)
    }

    fn set_times(&self, mut quota: Quota) -> Result<Quota, ConfigError> {
        if let Some(zone) = self.zone {
            quota = quota.try_time_zone(zone)?;
        }
        if let Some(time) = self.day_starts {
            quota = quota.try_day_starts(time)?;
        }
        if let Some(day) = self.week_starts {
            quota = quota.try_week_starts(day)?;
        }
        if let Some(day) = self.month_starts {
            let day = day.parse().map_err(|_| {
                config_error(format!("a month cannot start on day {day:?}; use 1 to 31"))
            })?;
            quota = quota.try_month_starts(day)?;
        }
        Ok(quota)
    }
}

/// A string, as the quota displays.
#[cfg(feature = "serde")]
impl serde::Serialize for Quota {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A string, as [`str::parse`] reads it.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Quota {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}
