//! Text for a terminal.

use std::time::Duration;

/// Escapes whatever could move the cursor, reorder a line or hide in it.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => safe.push(character),
            _ => safe.extend(character.escape_debug()),
        }
    }
    safe
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1_000), number % 1_000),
    }
}

/// `1 line`, `2 lines`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(number))
}

/// A share that reads as 0% or 100% only when it is.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    match part {
        0 => "0%".into(),
        _ if part >= whole => "100%".into(),
        _ => match 100.0 * part as f64 / whole as f64 {
            ..0.1 => "<0.1%".into(),
            share => format!("{:.1}%", share.min(99.9)),
        },
    }
}

/// A wait, rounded up to whole seconds so that it stays true.
pub(crate) fn wait(wait: Duration) -> String {
    let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3_600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let parts = parts.iter().filter(|(amount, _)| *amount > 0);
    let words: Vec<_> = parts.map(|(n, unit)| format!("{n}{unit}")).collect();
    if words.is_empty() {
        "0s".into()
    } else {
        words.join(" ")
    }
}

/// A duration in JSON.
pub(crate) fn seconds(span: Option<Duration>) -> Option<f64> {
    span.map(|span| span.as_secs_f64())
}

/// `1h`, or `good`, to follow the word `for`.
pub(crate) fn lasting(time_left: Option<Duration>) -> String {
    time_left.map_or("good".into(), wait)
}

/// The first few names, for a message.
pub(crate) fn listed(names: impl IntoIterator<Item: ToString>) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(20).map(|name| name.to_string()));
    match names.count() {
        _ if first.is_empty() => "none".into(),
        0 => first.join(", "),
        rest => format!("{} and {rest} more", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_direction_marks_are_escaped_and_letters_are_not() {
        assert_eq!(
            printable("é東\"\x1b[2J\u{9b}\u{202e}\r"),
            r#"é東"\u{1b}[2J\u{9b}\u{202e}\r"#
        );
    }

    #[test]
    fn numbers_read_truly() {
        assert_eq!(grouped(1_002_030), "1,002,030");
        assert_eq!(percent(1, 1_000_000), "<0.1%");
        assert_eq!(percent(999_999, 1_000_000), "99.9%");
        assert_eq!(wait(Duration::from_millis(3_600_001)), "1h 1s");
    }
}
