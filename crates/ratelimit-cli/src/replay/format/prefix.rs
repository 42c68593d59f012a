//! Takes off what Docker, Kubernetes, syslog and `tracing` put around a server's line.

use std::borrow::Cow;

use ratelimit_http::internal::parse_address;
use serde_json::Value;

use super::time;

const ESCAPE: char = '\x1b';
const MONTHS: [&str; 12] = [
    "Jan ", "Feb ", "Mar ", "Apr ", "May ", "Jun ", "Jul ", "Aug ", "Sep ", "Oct ", "Nov ", "Dec ",
];

pub(super) struct Line<'a> {
    /// The docker compose service that wrote it, without the replica's number.
    pub(super) service: Option<&'a str>,
    /// What follows the name of a service or a pod.
    pub(super) without_service: &'a str,
    /// The time in a prefix, if it is in ISO 8601.
    pub(super) time: Option<&'a str>,
    /// What follows every prefix.
    pub(super) message: &'a str,
}

impl<'a> Line<'a> {
    /// `has_pipes` says that the format itself separates fields with ` | `.
    pub(super) fn new(text: &'a str, has_pipes: bool) -> Self {
        let mut rest = text;
        let (first, mut service) = (word(&mut rest), None);
        let without_service = if first.starts_with("[pod/") {
            rest.trim_ascii_start()
        } else if !has_pipes && rest.trim_ascii_start().starts_with('|') && word(&mut rest) == "|" {
            service = Some(without_replica(first));
            rest.trim_ascii_start()
        } else {
            text
        };
        let (time, message) = split_time(without_service);
        Self {
            service,
            without_service,
            time,
            message: message.trim_ascii_start(),
        }
    }

    /// The time and the message, without what a logging crate put first: all up to the last address
    /// before a quote.
    pub(super) fn after_logger(&self) -> Option<(Option<&'a str>, &'a str)> {
        let head = &self.message[..memchr::memchr(b'"', self.message.as_bytes())?];
        // Other formats have a dash there too, but not the logger's name.
        let is_client = |word: &&str| match *word {
            "-" => self.without_service.contains("::logger"),
            _ => parse_address(word).is_some(),
        };
        let client = head.split_ascii_whitespace().rfind(is_client)?;
        let start = client.as_ptr().addr() - head.as_ptr().addr();
        let (prefix, message) = self.message.split_at(start);
        let words = prefix.split_ascii_whitespace();
        let mut words = words.map(|word| word.trim_matches(['[', ']']));
        let time = words.find(|word| time::starts_as_iso_8601(word));
        Some((time.or(self.time), message))
    }
}

/// The next word, which is empty at the end of the line.
pub(super) fn word<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_ascii_start();
    let end = memchr::memchr2(b' ', b'\t', text.as_bytes()).unwrap_or(text.len());
    *rest = &text[end..];
    &text[..end]
}

fn without_replica(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.strip_suffix(['-', '_']).unwrap_or(name)
}

/// Splits off a time, and the `stdout F` of Kubernetes or the `host tag:` of syslog after it.
fn split_time(text: &str) -> (Option<&str>, &str) {
    let mut rest = text;
    let time = time::starts_as_iso_8601(text).then(|| word(&mut rest));
    if MONTHS.iter().any(|month| text.starts_with(month)) {
        let (_month, _day, _clock) = (word(&mut rest), word(&mut rest), word(&mut rest));
    } else if time.is_none() {
        return (None, text);
    }
    let mut after_source = rest;
    let (first, second) = (word(&mut after_source), word(&mut after_source));
    let is_stream = matches!(first, "stdout" | "stderr") && second == "F";
    let is_tag = second.ends_with(':') && !second.ends_with("::") && !second.contains('"');
    if is_stream || is_tag {
        rest = after_source;
    }
    // Docker's time may be followed by the application's own.
    if time::starts_as_iso_8601(rest.trim_ascii_start()) {
        return (Some(word(&mut rest)), rest);
    }
    (time, rest)
}

/// The line as plain text, if it is coloured or wrapped in JSON.
pub(super) fn without_wrapping(line: &str) -> Cow<'_, str> {
    let line = match from_docker_json(line) {
        Some(inner) => without_colours(&inner).into_owned().into(),
        None => without_colours(line),
    };
    from_tracing_json(&line).map_or(line, Cow::Owned)
}

/// The line that Docker's `json-file` driver stored.
fn from_docker_json(line: &str) -> Option<String> {
    if !line.starts_with("{\"log\":") {
        return None;
    }
    let json: Value = serde_json::from_str(line).ok()?;
    let log = json.get("stream").and(json["log"].as_str())?;
    Some(log.trim_ascii().into())
}

/// A line of actix-web's `Logger`, which `tracing-subscriber` wrote as JSON. A prefix stays.
fn from_tracing_json(line: &str) -> Option<String> {
    if !line.ends_with('}') || !line.contains("::logger\"") {
        return None;
    }
    let (prefix, json) = line.split_at(line.find('{')?);
    let json: Value = serde_json::from_str(json).ok()?;
    let (time, target) = (json["timestamp"].as_str()?, json["target"].as_str()?);
    let message = json.get("fields").unwrap_or(&json)["message"].as_str()?;
    Some(format!("{prefix}{time} {target} {message}"))
}

/// What follows the first quote came from the client, and is left as it is.
fn without_colours(line: &str) -> Cow<'_, str> {
    let first = memchr::memchr2(b'"', ESCAPE as u8, line.as_bytes());
    if first.is_none_or(|first| line.as_bytes()[first] == b'"') {
        return line.into();
    }
    let (head, tail) = line.split_at(line.find('"').unwrap_or(line.len()));
    let mut parts = head.split(ESCAPE);
    let mut plain = parts.next().unwrap_or_default().to_owned();
    plain.extend(parts.map(|part| part.split_once('m').map_or(part, |(_, text)| text)));
    (plain.trim_ascii_start().to_owned() + tail).into()
}
