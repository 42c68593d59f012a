//! Reads a request from a line of a log.

mod fields;
mod json;
mod known;
mod prefix;
mod template;
mod time;

use std::str::FromStr;

pub(super) use self::fields::Fields;
use self::{fields::Field, json::JsonKeys, prefix::Line, template::Template};
use super::detail::Details;

/// Why a line gives no request, with the remedy.
pub(super) type Unreadable = &'static str;

const UNKNOWN: Unreadable = "not in the common or combined format, or another known one; --format names the fields of any other";
const MISMATCH: Unreadable = "not as --format describes it";
const QUOTE_IT: &str = "put the format in single quotes so that the shell leaves it alone";

/// The value of `--format`.
#[derive(Clone)]
pub(super) struct Format {
    layout: Layout,
    fields: Vec<Field>,
}

#[derive(Clone)]
enum Layout {
    Text(Template),
    Json(JsonKeys),
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().replace("$uri$is_args$args", "$request_uri");
        let layout = match text.starts_with('{') {
            true => Layout::Json(JsonKeys::named(&text)?),
            false => Layout::Text(Template::new(&text, false)?),
        };
        let variables = template::variables(&text).1.into_iter();
        let fields = variables.filter_map(|(name, _)| Field::for_variable(name));
        let fields = fields.collect();
        Ok(Self { layout, fields })
    }
}

impl Format {
    /// Fails if it lacks what every request must have.
    pub(super) fn check(&self, details: &Details) -> Result<(), String> {
        let has = |field| self.fields.contains(&field);
        let has_address = has(Field::Client) || has(Field::Detail(details.forwarded.clone()));
        let lack = if !has(Field::Time) {
            "the time; name it $time_local, $time_iso8601 or $msec"
        } else if details.needs_address && !has_address {
            "the client's address, which a rule counts by; name it $remote_addr"
        } else {
            return Ok(());
        };
        Err(format!("--format lacks {lack}, and {QUOTE_IT}"))
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.defaults()
            .map(|(field, _)| match field {
                Field::Method => "$request_method, so every request was a GET",
                _ => "$request_uri, so every request was for /",
            })
            .map(|lack| format!("--format has no $request or {lack}"))
    }

    /// The parts of the request line that it lacks, and what stands in for each.
    fn defaults(&self) -> impl Iterator<Item = (Field, &str)> {
        let has = |field: &Field| self.fields.contains(field);
        let defaults = [(Field::Method, "GET"), (Field::Target, "/")].into_iter();
        defaults.filter(move |(field, _)| !has(field) && !has(&Field::Request))
    }

    fn read(&self, line: &Line<'_>, fields: &mut Fields<'_>) -> Result<(), Unreadable> {
        match &self.layout {
            Layout::Json(keys) => keys.read(line.message, fields)?,
            // What looks like a prefix, such as a time, may be the template's first field.
            Layout::Text(text) => _ = text.read(line.without_service, fields).ok_or(MISMATCH)?,
        }
        for (field, default) in self.defaults() {
            fields.set(&field, default);
        }
        Ok(())
    }
}

pub(super) struct Parser<'p> {
    format: Option<&'p Format>,
    usual_keys: JsonKeys,
    /// The parts of each known format.
    text: Vec<Vec<Template>>,
    after_a_logger: Vec<Vec<Template>>,
    fields: Fields<'p>,
}

impl<'p> Parser<'p> {
    pub(super) fn new(format: Option<&'p Format>, details: &'p Details) -> Self {
        let part = |part: &&str| Template::new(part, true).expect("a known format is valid");
        let parts = |parts: &&[&str]| parts.iter().map(part).collect();
        Self {
            format,
            usual_keys: JsonKeys::usual(),
            text: known::TEXT.iter().map(parts).collect(),
            after_a_logger: known::AFTER_A_LOGGER.iter().map(parts).collect(),
            fields: Fields::new(details),
        }
    }

    pub(super) fn parse(&mut self, line: &str) -> Result<&Fields<'p>, Unreadable> {
        let layout = self.format.map(|format| &format.layout);
        let has_pipes = matches!(layout, Some(Layout::Text(text)) if text.has_pipes());
        let line = prefix::without_wrapping(line);
        let line = Line::new(&line, has_pipes);
        self.fields.clear();
        match self.format {
            Some(format) => format.read(&line, &mut self.fields)?,
            None => self.read_known(&line)?,
        }
        self.fields.finish(line.service.unwrap_or_default())?;
        Ok(&self.fields)
    }

    fn read_known(&mut self, line: &Line<'_>) -> Result<(), Unreadable> {
        let fields = &mut self.fields;
        if json::matches(line.message) {
            return self.usual_keys.read_usual(line.message, fields);
        }
        let rest = read_any(&self.text, (line.time, line.message), fields)
            .or_else(|| read_any(&self.after_a_logger, line.after_logger()?, fields))
            .ok_or(UNKNOWN)?;
        if rest.starts_with('{') {
            self.usual_keys.read_usual(rest, fields)?;
        }
        Ok(())
    }
}

/// Gives the rest of the message, if one of `formats` fits. A time in the message beats the prefix's.
fn read_any<'a>(
    formats: &[Vec<Template>],
    (time, message): (Option<&str>, &'a str),
    fields: &mut Fields<'_>,
) -> Option<&'a str> {
    for parts in formats {
        let Some(mut rest) = parts[0].read(message, fields) else {
            fields.clear();
            continue;
        };
        for part in &parts[1..] {
            if !rest.is_empty() {
                rest = part.read(rest, fields).unwrap_or(rest);
            }
        }
        fields.set(&Field::Time, time.unwrap_or_default());
        return Some(rest);
    }
    None
}
