//! Reads a request from a line of a log.

mod fields;
mod json;
mod known;
mod prefix;
mod scan;
mod template;
mod time;
mod unreadable;

use std::str::FromStr;

use self::{
    fields::Fields, json::JsonKeys, known::Known, prefix::Line, template::Template,
    time::TimeParser,
};
pub(super) use self::{
    fields::{Field, Parsed},
    prefix::without_wrapping,
    unreadable::Unreadable,
};
use super::detail::Details;

pub(super) const QUOTE_IT: &str =
    "put the format in single quotes so that the shell leaves it alone";

/// The value of `--format`.
#[derive(Clone)]
pub(super) enum Format {
    Text(Template),
    Json(JsonKeys),
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().replace("$uri$is_args$args", "$request_uri");
        let format = if text.starts_with('{') {
            Self::Json(text.parse()?)
        } else {
            Self::Text(Template::new(&text, false)?)
        };
        if !format.has(&Field::Time) {
            return Err(format!(
                "it lacks the time; name it $time_local, $time_iso8601 or $msec, and {QUOTE_IT}"
            ));
        }
        Ok(format)
    }
}

impl Format {
    pub(super) fn has(&self, field: &Field) -> bool {
        match self {
            Self::Text(template) => template.has(field),
            Self::Json(keys) => keys.has(field),
        }
    }
}

pub(super) struct Parser<'p> {
    format: Option<&'p Format>,
    details: &'p Details,
    usual_keys: JsonKeys,
    /// The last one that fitted comes first.
    known: Vec<Known>,
    times: TimeParser,
}

impl<'p> Parser<'p> {
    pub(super) fn new(format: Option<&'p Format>, details: &'p Details) -> Self {
        Self {
            format,
            details,
            usual_keys: JsonKeys::usual(),
            known: Known::all(),
            times: TimeParser::default(),
        }
    }

    pub(super) fn parse<'a>(&mut self, line: &'a str) -> Result<Parsed<'a>, Unreadable> {
        let has_pipes = matches!(self.format, Some(Format::Text(template)) if template.has_pipes());
        let line = Line::new(line, has_pipes);
        let mut fields = Fields::new(self.details);
        match self.format {
            Some(format) => read_named(format, &line, &mut fields)?,
            None => self.read_known(&line, &mut fields)?,
        }
        fields.finish(&mut self.times, line.service)
    }

    fn read_known<'a>(
        &mut self,
        line: &Line<'a>,
        fields: &mut Fields<'a, '_>,
    ) -> Result<(), Unreadable> {
        if json::matches(line.message) {
            return self.usual_keys.read_usual(line.message, fields);
        }
        for (index, known) in self.known.iter().enumerate() {
            let Some(rest) = known.read(line, fields) else {
                fields.clear();
                continue;
            };
            self.known[..=index].rotate_right(1);
            return match rest.starts_with('{') {
                true => self.usual_keys.read_usual(rest, fields),
                false => Ok(()),
            };
        }
        Err(Unreadable::Format)
    }
}

fn read_named<'a>(
    format: &Format,
    line: &Line<'a>,
    fields: &mut Fields<'a, '_>,
) -> Result<(), Unreadable> {
    match format {
        Format::Json(keys) => keys.read(line.message, fields)?,
        // What looks like a prefix, such as a time, may be the template's first field.
        Format::Text(template) => {
            template
                .read(line.without_service, fields)
                .ok_or(Unreadable::Mismatch)?;
        }
    }
    // The report warns of these.
    if !format.has(&Field::Request) {
        for (field, default) in [(Field::Method, "GET"), (Field::Target, "/")] {
            if !format.has(&field) {
                fields.set(&field, default);
            }
        }
    }
    Ok(())
}
