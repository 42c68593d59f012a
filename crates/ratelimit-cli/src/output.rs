//! Writes a command's result, for a person or as JSON.

use std::io::{self, Write};

use clap::error::ContextValue;
use serde::Serialize;

use crate::{
    failure::{Exit, Failure},
    report::Report,
    text::printable,
};

pub(crate) fn report(report: &Report, as_json: bool) -> Result<Exit, Failure> {
    let written = match as_json {
        true => write_json(report),
        false => io::stdout().write_all(report.text().as_bytes()),
    };
    match written {
        // A reader such as `head` may leave once it has enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Exit::BadFile.because(format!("cannot write the output: {error}")))
        }
        _ => Ok(report.exit),
    }
}

pub(crate) fn warning(message: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(message));
}

pub(crate) fn failure(failure: Failure, as_json: bool) -> Exit {
    let message = without_urls(&failure.message);
    // If these fail too, only the exit code is left to tell.
    let _ = writeln!(io::stderr(), "error: {}", printable(&message));
    if as_json {
        let _ = write_json(&serde_json::json!({ "error": message }));
    }
    failure.exit
}

/// clap repeats an argument that it did not expect, which may be a misplaced URL.
pub(crate) fn hide_urls(mut error: clap::Error) -> clap::Error {
    let values = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, without_urls(text))),
        _ => None,
    });
    for (kind, text) in values.collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String(text));
    }
    error
}

/// Cuts each URL that may hold a password down to its scheme.
fn without_urls(text: &str) -> String {
    let words = text.split(' ').map(|word| match word.split_once("://") {
        Some((scheme, rest)) if rest.contains(['@', '?']) => format!("{scheme}://..."),
        _ => word.into(),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Writes ASCII only: JSON itself lets some of a terminal's control characters through.
fn write_json(value: &impl Serialize) -> io::Result<()> {
    let mut ascii = Vec::new();
    for unit in serde_json::to_string_pretty(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte),
            _ => write!(ascii, "\\u{unit:04x}")?,
        }
    }
    ascii.push(b'\n');
    io::stdout().write_all(&ascii)
}
