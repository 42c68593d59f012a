//! Reads the times that logs write.

use jiff::{
    civil::DateTime,
    fmt::{strtime, temporal::Pieces},
    tz::Offset,
};

use crate::replay::entry::{LogTime, SECOND};

/// A longer duration is a field of some other meaning.
const MAX_SECONDS: f64 = 7.0 * 86_400.0;

pub(super) fn parse(text: &str) -> Option<LogTime> {
    let time = match text.as_bytes() {
        [_, _, b'/', ..] => common(text),
        [_, _, _, _, b'-' | b'/', ..] => iso_8601(text),
        _ => since_epoch(text),
    };
    time.filter(|time| time.micros >= 0)
}

/// Whether the text starts as `2026-10-10T` does.
pub(super) fn starts_as_iso_8601(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]
    )
}

/// When a request arrived that ended at `end`, if the log says how many seconds it took.
pub(super) fn arrival(mut end: LogTime, seconds: &str) -> LogTime {
    if let Ok(seconds @ 0.0..=MAX_SECONDS) = seconds.parse::<f64>() {
        // A time in whole seconds was cut short, so taking a fraction off it would go back too far.
        let taken = match end.micros % SECOND {
            0 => seconds as i64 * SECOND,
            _ => (seconds * SECOND as f64).round() as i64,
        };
        end.micros = (end.micros - taken).max(0);
    }
    end
}

fn at(civil: DateTime, zone: Option<Offset>) -> Option<LogTime> {
    let instant = zone.unwrap_or(Offset::UTC).to_timestamp(civil).ok()?;
    let (micros, offset) = (instant.as_microsecond(), zone.map(Offset::seconds));
    Some(LogTime { micros, offset })
}

fn common(text: &str) -> Option<LogTime> {
    let time = strtime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text)
        .or_else(|_| strtime::parse("%d/%b/%Y:%H:%M:%S%.f", text))
        .ok()?;
    at(time.to_datetime().ok()?, time.offset())
}

/// Also with slashes in the date, a space or a tab after it, or a space before the zone.
fn iso_8601(text: &str) -> Option<LogTime> {
    let (date, clock) = (text.get(..10)?, text.get(11..)?);
    let text = date.replace('/', "-") + "T" + &clock.replace(' ', "");
    let pieces = Pieces::parse(&text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time()?);
    at(civil, pieces.to_numeric_offset())
}

/// Seconds, milliseconds, microseconds or nanoseconds. Since 1973 their sizes tell them apart.
fn since_epoch(text: &str) -> Option<LogTime> {
    let number: f64 = text.parse().ok()?;
    let micros = match number {
        1e8..1e11 => number * 1e6,
        1e11..1e14 => number * 1e3,
        1e14..1e17 => number,
        1e17..1e20 => number / 1e3,
        _ => return None,
    };
    let (micros, offset) = (micros.round() as i64, Some(0));
    Some(LogTime { micros, offset })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_instant() {
        for (text, lacks_zone) in [
            ("10/Oct/2026:14:00:00.250 +0200", false),
            ("10/Oct/2026:12:00:00.250", true),
            ("2026-10-10T12:00:00.25Z", false),
            ("2026-10-10 05:00:00.25 -0700", false),
            ("2026-10-10\t12:00:00,250", true),
            ("2026/10/10 12:00:00.250", true),
            ("1791633600.25", false),
            ("1791633600250", false),
            ("1791633600250000", false),
            ("1791633600250000000", false),
        ] {
            let parsed = parse(text).expect(text);
            let read = (parsed.micros, parsed.offset.is_none());
            assert_eq!(read, (1_791_633_600_250_000, lacks_zone), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_or_partial_time_is_not_guessed() {
        for text in ["01/02/2026 12:00:00", "2026-10-10", "200", "NaN", ""] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
