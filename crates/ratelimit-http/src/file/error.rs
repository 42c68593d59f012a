//! Gives a mistake in a policy file its place and its remedy.

use std::{fmt::Display, path::Path};

use ratelimit_redis::{ConfigError, internal::config_error};

use crate::Uid;

const LONGEST_MESSAGE: usize = 700;
pub(super) const NO_SECRETS: &str = "the Redis URL and secrets are never in this file; \
    give them to the limiter from the environment, such as REDIS_URL";

/// The file that is being read.
pub(super) struct Text<'a> {
    pub(super) path: Option<&'a Path>,
    pub(super) text: &'a str,
}

impl Text<'_> {
    /// `at` is an offset in the text, unless the mistake is in no one line.
    pub(super) fn error(&self, at: Option<usize>, message: impl Display) -> ConfigError {
        let line = at.map(|at| self.line_at(at));
        let message = match line {
            Some((_, line)) if has_url_with_password(line) => NO_SECRETS.into(),
            _ => shortened(&message.to_string(), LONGEST_MESSAGE),
        };
        config_error(match (self.path.map(Path::display), line) {
            (Some(path), Some((number, _))) => format!("{path}, line {number}: {message}"),
            (Some(path), None) => format!("{path}: {message}"),
            (None, Some((number, _))) => format!("line {number}: {message}"),
            (None, None) => message,
        })
    }

    /// It does not quote the line, since in invalid TOML any line may hold a secret.
    pub(super) fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let (at, cause) = (error.span().map(|span| span.start), error.message());
        let remedy = syntax_remedy(cause, self.line_at(at.unwrap_or(0)).1);
        self.error(at, format!("not valid TOML: {cause}; {remedy}"))
    }

    /// A letter that was lost in decoding would make a route or a tier that never matches.
    pub(super) fn refuse_garbled(&self) -> Result<(), ConfigError> {
        let mut at = 0;
        for line in self.text.split_inclusive('\n') {
            if before_comment(line).contains(char::REPLACEMENT_CHARACTER) {
                return Err(self.error(Some(at), "this is not UTF-8; save the file as UTF-8"));
            }
            at += line.len();
        }
        Ok(())
    }

    /// The number and the text of the line that holds an offset.
    fn line_at(&self, at: usize) -> (usize, &str) {
        let before = self.text.trim_end().bytes().take(at);
        let index = before.filter(|byte| *byte == b'\n').count();
        let line = self.text.lines().nth(index).unwrap_or_default();
        (index + 1, line.trim_ascii())
    }
}

fn syntax_remedy(cause: &str, line: &str) -> &'static str {
    let code = before_comment(line);
    let is_invisible =
        |c: char| !c.is_ascii() && (c.is_whitespace() || "\u{200b}\u{feff}".contains(c));
    if code.contains(['“', '”', '„', '‘', '’', '«', '»']) {
        "replace the curly quotes with straight ones (\")"
    } else if code.contains(is_invisible) {
        "replace the no-break or invisible space with a plain one"
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if line.contains('\0') {
        "save the file as UTF-8"
    } else if line.contains('\r') {
        "save the file with LF or CRLF line endings"
    } else if code.contains("${") && !code.contains(['"', '\'']) {
        "put the variable in quotes, even for a number"
    } else if has_bare_source_key(code) {
        "put a key with a colon in quotes, as in when = { \"header:accept\" = true }"
    } else if cause.starts_with("duplicate key") && code.trim().ends_with("rule]") {
        "start each rule with [[rule]], in double brackets"
    } else if cause.starts_with("duplicate key") {
        "set it once, or start a new rule with [[rule]]"
    } else {
        "write key = value, put anything but a plain number in quotes, and close each quote and bracket"
    }
}

/// Whether a key such as `header:accept` lacks its quotes.
fn has_bare_source_key(code: &str) -> bool {
    let keys = code
        .split(['{', ','])
        .filter_map(|pair| pair.split_once('='));
    let mut keys = keys.map(|(key, _)| key.trim());
    keys.any(|key| key.contains(':') && key.parse::<Uid>().is_ok())
}

fn before_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default()
}

fn has_url_with_password(line: &str) -> bool {
    let line = line.split(" #").next().unwrap_or_default();
    let url = line.split_once("://");
    url.is_some_and(|(before, after)| {
        before.to_lowercase().contains("redis") || after.contains('@')
    })
}

/// Keeps both ends, since a message's remedy comes last.
pub(super) fn shortened(text: &str, longest: usize) -> String {
    let length = text.chars().count();
    if length <= longest {
        return text.into();
    }
    let start = text.chars().take(longest / 2);
    let end = text.chars().skip(length - longest / 2);
    start.chain("...".chars()).chain(end).collect()
}
