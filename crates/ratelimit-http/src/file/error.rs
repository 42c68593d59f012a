//! Turns an error in a policy file into a message with the file, the line and what the line says.

use std::{fmt, path::Path};

use ratelimit_redis::{ConfigError, internal::config_error};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{Uid, compile};

const LONGEST_MESSAGE: usize = 600;
const LONGEST_QUOTE: usize = 100;
const NO_SECRETS: &str = "the Redis URL and secrets are never in this file; \
    give them to the limiter from the environment, such as REDIS_URL";
/// Keys that people try for what must stay out of the file.
const SECRET_KEYS: [&str; 9] = [
    "url", "uri", "redis", "dsn", "host", "user", "pass", "secret", "auth",
];

pub(super) struct FileError {
    at: Option<usize>,
    message: String,
}

impl FileError {
    pub(super) fn new(at: usize, message: impl fmt::Display) -> Self {
        Self {
            at: Some(at),
            message: message.to_string(),
        }
    }

    pub(super) fn in_whole_file(message: impl fmt::Display) -> Self {
        Self {
            at: None,
            message: message.to_string(),
        }
    }

    /// Text that is not TOML.
    pub(super) fn from_syntax(error: &toml::de::Error, text: &str) -> Self {
        let at = error.span().map(|span| span.start);
        let (cause, line) = (error.message(), line_at(text, at.unwrap_or(0)).1);
        let message = format!("not valid TOML: {cause}; {}", syntax_remedy(cause, line));
        Self { at, message }
    }

    /// A key or a shape that a policy does not have.
    pub(super) fn from_schema(error: &toml::de::Error, text: &str) -> Self {
        let at = error.span().map(|span| span.start);
        let mut message = error.message().replacen("unknown field", "unknown key", 1);
        let line = line_at(text, at.unwrap_or(0)).1;
        let up_to_value = text.get(..at.unwrap_or(0)).unwrap_or_default();
        if message.starts_with("unknown") && has_secret_key(line) {
            message = format!("{message}; {NO_SECRETS}");
        } else if message.starts_with("a list")
            && up_to_value
                .trim_end_matches([' ', '\t', '='])
                .ends_with("quota")
        {
            message = "a rule has one quota; write two rules, which are decided together".into();
        }
        Self { at, message }
    }

    /// Finds the line of an error that the compiler knows only by its rule, key and value.
    pub(super) fn from_compiler(error: compile::PolicyError, text: &str) -> Self {
        Self {
            at: locate(&error, text),
            message: ConfigError::from(error).to_string(),
        }
    }

    pub(super) fn in_rule(mut self, name: &str) -> Self {
        self.message = format!("rule {name:?}: {}", self.message);
        self
    }

    pub(super) fn into_error(self, path: Option<&Path>, text: &str) -> ConfigError {
        let file = path.map(|path| path.display().to_string());
        let line = self.at.map(|at| line_at(text, at));
        let number = line.map(|(number, _)| format!("line {number}"));
        let place: Vec<_> = file.into_iter().chain(number).collect();
        let mut message = shortened(&self.message, LONGEST_MESSAGE);
        match line {
            Some((_, line)) if has_url_with_password(line) => message = NO_SECRETS.into(),
            Some((number, line))
                if !line.is_empty()
                    && !may_be_secret(line)
                    && !may_have_condition(text, number) =>
            {
                message += &format!(" (in `{}`)", shortened(line, LONGEST_QUOTE));
            }
            _ => {}
        }
        if place.is_empty() {
            config_error(message)
        } else {
            config_error(format!("{}: {message}", place.join(", ")))
        }
    }
}

fn locate(error: &compile::PolicyError, text: &str) -> Option<usize> {
    let document = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let table = match error.rule {
        Some(index) => document.get("rule")?.get_ref().get(index)?,
        None => document.get("http")?,
    };
    let Some(setting) = table.get_ref().get(error.key) else {
        return Some(table.span().start);
    };
    let item = error.value.as_deref().and_then(|value| {
        let mut items = setting.get_ref().as_array().into_iter().flatten();
        let is_it = |item: &&Spanned<DeValue<'_>>| {
            item.get_ref().as_str().or(text.get(item.span())) == Some(value)
        };
        items.find(is_it).or_else(|| setting.get_ref().get(value))
    });
    Some(item.unwrap_or(setting).span().start)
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

fn has_secret_key(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or_default().to_lowercase();
    SECRET_KEYS.iter().any(|secret| key.contains(secret))
}

fn may_be_secret(line: &str) -> bool {
    let lower = line.to_lowercase();
    // The last are for a condition under a misspelt key.
    let words = [
        "://", "secret", "password", "bearer", "header:", "cookie:", "query:",
    ];
    has_secret_key(line) || words.iter().any(|word| lower.contains(word))
}

/// A condition may compare its source with a credential. In invalid TOML, any line may be one.
fn may_have_condition(text: &str, line: usize) -> bool {
    let Ok(document) = DeTable::parse(text) else {
        return true;
    };
    let start: usize = text
        .split_inclusive('\n')
        .take(line - 1)
        .map(str::len)
        .sum();
    let end = text[start..]
        .find('\n')
        .map_or(text.len(), |length| start + length);
    let document = DeValue::Table(document.into_inner());
    let rules = document
        .get("rule")
        .and_then(|rules| rules.get_ref().as_array());
    let rules = rules.into_iter().flatten().map(Spanned::get_ref);
    let tables = rules
        .flat_map(|rule| [rule.get("when"), rule.get("unless")])
        .flatten();
    let mut values = tables.flat_map(|table| {
        let values = table
            .get_ref()
            .as_table()
            .into_iter()
            .flat_map(DeTable::values);
        values.chain([table]).map(Spanned::span)
    });
    values.any(|span| span.start <= end && start < span.end)
}

/// The number and the text of the line that holds an offset.
fn line_at(text: &str, at: usize) -> (usize, &str) {
    let before = text.as_bytes().iter().take(at.min(text.trim_end().len()));
    let index = before.filter(|byte| **byte == b'\n').count();
    let line = text.lines().nth(index).unwrap_or_default();
    (index + 1, line.trim_ascii())
}

/// Keeps both ends, since a message's remedy comes last.
fn shortened(text: &str, longest: usize) -> String {
    let length = text.chars().count();
    if length <= longest {
        return text.into();
    }
    let start = text.chars().take(longest / 2);
    let end = text.chars().skip(length - longest / 2);
    start.chain("...".chars()).chain(end).collect()
}
