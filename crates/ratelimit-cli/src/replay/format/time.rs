//! Reads the times that logs write.

use std::borrow::Cow;

use jiff::{
    SignedDuration, Timestamp,
    fmt::{strtime, temporal::Pieces},
    tz::Offset,
};

use crate::replay::entry::LogTime;

/// A longer duration is a field of some other meaning.
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ParsedTime {
    pub(super) time: LogTime,
    /// The text has no zone, so it was read as UTC.
    pub(super) lacks_zone: bool,
}

/// Remembers the last time that it read, since most lines repeat it.
#[derive(Default)]
pub(super) struct TimeParser {
    last_text: String,
    last_time: Option<ParsedTime>,
}

impl TimeParser {
    pub(super) fn parse(&mut self, text: &str) -> Option<ParsedTime> {
        if text != self.last_text {
            text.clone_into(&mut self.last_text);
            self.last_time = parse(text);
        }
        self.last_time
    }
}

pub(super) fn parse(text: &str) -> Option<ParsedTime> {
    let parsed = match text.as_bytes() {
        [_, _, b'/', ..] => common(text),
        [_, _, _, _, b'-' | b'/', ..] => iso_8601(text),
        _ => since_epoch(text),
    };
    parsed.filter(|parsed| parsed.time.instant >= Timestamp::UNIX_EPOCH)
}

/// Whether the text starts as `2026-10-10T` does.
pub(super) fn starts_as_iso_8601(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]
    )
}

/// When a request arrived that ended at `end`.
pub(super) fn arrival(end: LogTime, mut duration: SignedDuration) -> LogTime {
    if duration.is_negative() || duration > MAX_DURATION {
        return end;
    }
    // A time in whole seconds was cut short, so taking a fraction off it would go back too far.
    if end.instant.subsec_nanosecond() == 0 {
        duration = SignedDuration::from_secs(duration.as_secs());
    }
    let instant = end.instant.checked_sub(duration).unwrap_or(end.instant);
    LogTime {
        instant: instant.max(Timestamp::UNIX_EPOCH),
        ..end
    }
}

fn at(civil: jiff::civil::DateTime, zone: Option<Offset>) -> Option<ParsedTime> {
    let offset = zone.unwrap_or(Offset::UTC);
    let instant = offset.to_timestamp(civil).ok()?;
    Some(ParsedTime {
        time: LogTime { instant, offset },
        lacks_zone: zone.is_none(),
    })
}

fn common(text: &str) -> Option<ParsedTime> {
    let time = strtime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text)
        .or_else(|_| strtime::parse("%d/%b/%Y:%H:%M:%S%.f", text))
        .ok()?;
    at(time.to_datetime().ok()?, time.offset())
}

/// Also with slashes in the date, a space or a tab after it, or a space before the zone.
fn iso_8601(text: &str) -> Option<ParsedTime> {
    let (date, clock) = (text.get(..10)?, text.get(11..)?);
    let text = match starts_as_iso_8601(text) && !clock.contains(' ') {
        true => Cow::Borrowed(text),
        false => format!("{}T{}", date.replace('/', "-"), clock.replace(' ', "")).into(),
    };
    let pieces = Pieces::parse(&*text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time()?);
    at(civil, pieces.to_numeric_offset())
}

/// Seconds, milliseconds, microseconds or nanoseconds. Since 1973 their sizes tell them apart.
fn since_epoch(text: &str) -> Option<ParsedTime> {
    let number: f64 = text.parse().ok()?;
    let micros = match number {
        1e8..1e11 => number * 1e6,
        1e11..1e14 => number * 1e3,
        1e14..1e17 => number,
        1e17..1e20 => number / 1e3,
        _ => return None,
    };
    let time = LogTime {
        instant: Timestamp::from_microsecond(micros.round() as i64).ok()?,
        offset: Offset::UTC,
    };
    Some(ParsedTime {
        time,
        lacks_zone: false,
    })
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
            let read = (parsed.time.instant.as_microsecond(), parsed.lacks_zone);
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
