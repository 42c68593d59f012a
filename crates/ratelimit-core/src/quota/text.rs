//! A whole quota as one line: a rate, and then its algorithm and options, set off by commas.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use jiff::tz::TimeZone;

use super::{
    Algorithm, DEFAULT_LEASE, Quota, describe_span,
    parse::{parse_count, parse_duration, parse_quota, refuse_other_forms},
};
use crate::{ConfigError, error::config_error};

type SetOption = fn(Quota, &str) -> Result<Quota, ConfigError>;

/// Each option by its key in a policy file, and how to set it from text. Each is bounded by those
/// before it here.
pub const QUOTA_OPTIONS: [(&str, SetOption); 7] = [
    ("burst", |quota, text| quota.try_burst(parse_count(text)?)),
    ("floor", |quota, text| quota.try_floor(parse_count(text)?)),
    ("lease", |quota, text| {
        quota.try_lease(parse_duration(text)?)
    }),
    ("time_zone", Quota::try_time_zone),
    ("day_starts", Quota::try_day_starts),
    ("week_starts", Quota::try_week_starts),
    ("month_starts", |quota, text| {
        let no_day = |_| config_error(format!("a month cannot start on day {text:?}; use 1 to 31"));
        quota.try_month_starts(text.trim().parse().map_err(no_day)?)
    }),
];

impl Quota {
    /// Reads a quota as a policy file writes it: `100/minute`, `5/15m`, `1_000 per hour`, or a bare
    /// number for stock and concurrency. Options may follow, as in `100/minute, burst 20`.
    ///
    /// [`str::parse`] takes the algorithm from the text instead.
    pub fn parse(algorithm: Algorithm, text: &str) -> Result<Self, ConfigError> {
        read(text, Some(algorithm), None)
    }

    /// Reads a quota that keeps this one's algorithm and times, unless it gives its own.
    #[doc(hidden)]
    pub fn parse_similar(&self, text: &str) -> Result<Self, ConfigError> {
        read(text, Some(self.algorithm), Some(self))
    }

    /// Like [`parse_similar`](Self::parse_similar), but `0` needs no period.
    #[doc(hidden)]
    pub fn parse_replacement(&self, text: &str) -> Result<Self, ConfigError> {
        if text.trim() != "0" {
            return self.parse_similar(text);
        }
        Ok(Self {
            calendar: self.calendar.clone(),
            ..Self::plain(self.algorithm, 0, self.period)?
        })
    }

    /// Takes the other's lease, if it lends anything.
    #[doc(hidden)]
    pub fn with_lease_of(mut self, other: &Self) -> Self {
        if self.floor > 0 {
            self.lease = other.lease;
        }
        self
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
        read(text, None, None)
    }
}

/// What the text does not say of times, it takes from `similar`.
fn read(
    text: &str,
    needed: Option<Algorithm>,
    similar: Option<&Quota>,
) -> Result<Quota, ConfigError> {
    refuse_other_forms(text)?;
    let (rate, options) = split(text)?;
    let algorithm = match options.get("algorithm") {
        Some(name) => name.parse()?,
        None if options.contains_key("time_zone") => needed.unwrap_or(Algorithm::Calendar),
        None => needed.unwrap_or(Algorithm::TokenBucket),
    };
    if let Some(needed) = needed.filter(|needed| *needed != algorithm) {
        return Err(config_error(format!(
            "{text:?} is a {algorithm} quota, where a {needed} quota is needed; remove \"{algorithm}\""
        )));
    }
    let mut quota = parse_quota(algorithm, rate)?;
    let old = similar.and_then(|similar| similar.calendar.as_ref());
    if let Some((calendar, old)) = quota.calendar.as_mut().zip(old) {
        calendar.take_times_of(old);
    }
    for (key, set) in QUOTA_OPTIONS {
        if let Some(text) = options.get(key) {
            quota = set(quota, text)?;
        }
    }
    Ok(match similar {
        Some(similar) if !options.contains_key("lease") => quota.with_lease_of(similar),
        _ => quota,
    })
}

/// The rate, and the value of each option by its key.
fn split(text: &str) -> Result<(&str, BTreeMap<&str, &str>), ConfigError> {
    // A comma before a digit stays in the rate, whose error explains "1,000".
    let starts_option = |at: &usize| text[at + 1..].trim_start().starts_with(char::is_alphabetic);
    let mut commas = text.match_indices(',').map(|(at, _)| at);
    let (rate, rest) = text.split_at(commas.find(starts_option).unwrap_or(text.len()));
    let mut options = BTreeMap::new();
    for option in rest.split(',').skip(1).map(str::trim) {
        let (word, value) = option.split_once(' ').unwrap_or_default();
        let value = value.trim();
        let (key, value) = match (&*word.to_ascii_lowercase(), value.split_once(' ')) {
            ("burst", _) => ("burst", value),
            ("floor", _) => ("floor", value),
            ("lease", _) => ("lease", value),
            ("from", Some((word, day))) if word.eq_ignore_ascii_case("day") => {
                ("month_starts", day)
            }
            ("from", _) if value.starts_with(char::is_numeric) => ("day_starts", value),
            ("from", _) => ("week_starts", value),
            _ if option.parse::<Algorithm>().is_ok() => ("algorithm", option),
            _ if TimeZone::get(option).is_ok() => ("time_zone", option),
            _ => {
                return Err(config_error(format!(
                    "{option:?} is not an option of a quota; write an algorithm, a time zone such as \
                     \"Europe/Berlin\", \"burst 20\", \"floor 2\", \"lease 1m\", \"from day 15\", \
                     \"from sunday\" or \"from 04:00\""
                )));
            }
        };
        if options.insert(key, value).is_some() {
            return Err(config_error(format!(
                "{option:?} sets what the quota has set already; keep one of the two"
            )));
        }
    }
    Ok((rate, options))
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
