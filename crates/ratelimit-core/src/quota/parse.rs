//! Rates and durations as people type them.

use std::time::Duration;

use super::{Algorithm, CalendarUnit, Quota};
use crate::{ConfigError, error::config_error};

const NOUNS: [&str; 9] = [
    "", "r", "req", "reqs", "request", "requests", "calls", "tokens", "x",
];

const PER_WORDS: [&str; 4] = ["per", "every", "a", "an"];

/// Refuses a variable, and several quotas in one text.
pub(super) fn refuse_other_forms(text: &str) -> Result<(), ConfigError> {
    refuse_variable(text)?;
    if count_rates(text) > 1 {
        return Err(config_error(format!(
            "{text:?} is more than one quota; write two rules, or check two limits together"
        )));
    }
    Ok(())
}

/// Reads a quota that has no options.
pub(super) fn parse_quota(algorithm: Algorithm, text: &str) -> Result<Quota, ConfigError> {
    match (split_rate(text), algorithm.refills()) {
        ((count, None), false) => Quota::try_new(algorithm, parse_count(&count)?, Duration::ZERO),
        ((count, Some(_)), false) => Err(config_error(format!(
            "{algorithm} has no period; write a bare number, such as {}",
            count.trim()
        ))),
        ((count, period), true) => match period.as_deref().and_then(unit_of_months) {
            Some(unit) if algorithm == Algorithm::Calendar => {
                Quota::with_calendar(parse_count(&count)?, unit)
            }
            _ => parse_rate(text)
                .and_then(|(count, period)| Quota::try_new(algorithm, count, period)),
        },
    }
}

/// Reads a count and a period, such as `100/minute`, `5/15m` or `1_000 per hour`.
pub fn parse_rate(text: &str) -> Result<(u64, Duration), ConfigError> {
    refuse_variable(text)?;
    let (count, period) = split_rate(text);
    let Some(period) = period.filter(|period| !period.is_empty()) else {
        return Err(config_error(format!(
            "{text:?} has no period; write a count and a period, such as \"100/minute\" or \"5/15m\""
        )));
    };
    let count = parse_count(&count)?;
    if period.starts_with(char::is_alphabetic) {
        Ok((count, read_duration(&format!("1{period}"), &period)?))
    } else {
        Ok((count, parse_duration(&period)?))
    }
}

/// Reads a duration such as `250ms`, `15 min` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, ConfigError> {
    refuse_variable(text)?;
    read_duration(text, text)
}

/// Refuses `${NAME}`, `$NAME`, `%NAME%` and `{{ name }}`.
fn refuse_variable(text: &str) -> Result<(), ConfigError> {
    if text.contains('$') || text.contains("{{") || text.matches('%').count() > 1 {
        return Err(config_error(format!(
            "{text:?} has a variable, and variables are not expanded here; write the value itself"
        )));
    }
    Ok(())
}

/// How many times a count is followed by a slash or a word such as `per`.
fn count_rates(text: &str) -> usize {
    let spaced = text.replace('/', " per ").to_lowercase();
    let words: Vec<_> = spaced
        .split(|c: char| c.is_whitespace() || ";,|&+".contains(c))
        .filter(|word| !NOUNS.contains(word))
        .collect();
    let is_rate = |pair: &&[&str]| PER_WORDS.contains(&pair[1]) && parse_count(pair[0]).is_ok();
    words.windows(2).filter(is_rate).count()
}

fn read_duration(text: &str, as_written: &str) -> Result<Duration, ConfigError> {
    let refuse = |why: &str| Err(config_error(format!("{as_written:?} {why}")));
    for unit in text.split(|character: char| !character.is_alphabetic()) {
        if unit == "M" {
            return refuse(
                "is ambiguous: M could be minutes or months; write \"min\" or \"month\"",
            );
        }
        let singular = unit.strip_suffix(['s', 'S']).unwrap_or(unit);
        if unit_of_months(singular).is_some() {
            return refuse(
                "is ambiguous: months and years vary in length; write days, such as \"30d\", \
                 or use the calendar algorithm for one month, quarter or year",
            );
        }
    }
    let words: Vec<_> = text.split_whitespace().collect();
    let plain = words
        .join(" ")
        .to_lowercase()
        .replace("millisecond", "msec")
        .replace("msecs", "msec");
    humantime::parse_duration(&plain).or_else(|_| {
        refuse("is not a duration; write a number and a unit, such as \"500ms\", \"30s\", \"15m\", \"1h\" or \"7d\"")
    })
}

fn split_rate(text: &str) -> (String, Option<String>) {
    if let Some((count, period)) = text.split_once('/') {
        return (count.into(), Some(period.trim().into()));
    }
    let words: Vec<_> = text.split_whitespace().collect();
    let is_per = |word: &&str| PER_WORDS.iter().any(|per| word.eq_ignore_ascii_case(per));
    match words.iter().position(is_per) {
        Some(per) => (words[..per].join(" "), Some(words[per + 1..].join(" "))),
        None => (text.into(), None),
    }
}

fn unit_of_months(period: &str) -> Option<CalendarUnit> {
    let unit = period.strip_prefix('1').unwrap_or(period).trim();
    match &*unit.to_lowercase() {
        "month" | "mo" => Some(CalendarUnit::Month),
        "quarter" => Some(CalendarUnit::Quarter),
        "year" | "yr" | "y" => Some(CalendarUnit::Year),
        _ => None,
    }
}

pub(super) fn parse_count(text: &str) -> Result<u64, ConfigError> {
    let text = text.trim();
    let refuse = |why: &str| config_error(format!("the count {text:?} {why}"));
    let malformed = || refuse("is not a whole number from 0 to 10^12; write it as 100 or 10_000");

    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    if number.contains([',', '.']) {
        return Err(refuse(
            "is ambiguous: a comma or a point can mark thousands or decimals; \
             write thousands as 1000 or 1_000, and a fraction as a longer period, such as 3/2s",
        ));
    }
    let (scale, noun) = match suffix.split_at_checked(1) {
        Some(("k" | "K", noun)) => (1_000, noun),
        Some(("M", noun)) => (1_000_000, noun),
        _ => (1, suffix),
    };
    let groups: Vec<_> = number.split_whitespace().collect();
    let grouped_in_threes = groups.iter().skip(1).all(|group| group.len() == 3);
    if !grouped_in_threes || !NOUNS.contains(&&*noun.trim().to_lowercase()) {
        return Err(malformed());
    }
    let count: u64 = groups
        .concat()
        .replace('_', "")
        .parse()
        .map_err(|_| malformed())?;
    count.checked_mul(scale).ok_or_else(malformed)
}
