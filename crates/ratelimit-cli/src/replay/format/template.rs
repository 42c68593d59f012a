//! A text format, described with nginx's variables.

use std::borrow::Cow;

use super::fields::{Field, Fields};

/// The text before the first variable, and each `$name` or `${name}` with the text that follows it.
pub(super) fn variables(format: &str) -> (&str, Vec<(&str, &str)>) {
    let mut parts = format.split('$');
    let prefix = parts.next().unwrap_or_default();
    let variables = parts.map(|part| {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        braced.unwrap_or(part.split_at(end.unwrap_or(part.len())))
    });
    (prefix, variables.collect())
}

#[derive(Clone)]
pub(super) struct Template {
    prefix: String,
    variables: Vec<Variable>,
    /// A known format is tried on lines of any other, so it passes over no word, and checks values.
    is_known: bool,
}

#[derive(Clone)]
struct Variable {
    /// There is none if a replay has no use for the value.
    field: Option<Field>,
    /// The text up to the next variable. Only the last may have none.
    suffix: String,
}

impl Template {
    pub(super) fn new(format: &str, is_known: bool) -> Result<Self, String> {
        let mut format = format.replace("\\t", "\t");
        while format.contains("  ") {
            format = format.replace("  ", " ");
        }
        let (prefix, variables) = variables(&format);
        if let Some([_, (name, _)]) = variables.windows(2).find(|pair| pair[0].1.is_empty()) {
            return Err(format!(
                "nothing separates ${name} from the variable before it; name the two as one, such as $request_uri for a whole URL"
            ));
        }
        let variables = variables.into_iter().map(|(name, suffix)| Variable {
            field: Field::for_variable(name),
            suffix: suffix.into(),
        });
        Ok(Self {
            prefix: prefix.into(),
            variables: variables.collect(),
            is_known,
        })
    }

    /// Whether its first separator could be taken for the one that docker compose writes.
    pub(super) fn has_pipes(&self) -> bool {
        let first = self.variables.first();
        first.is_some_and(|first| first.suffix.contains('|'))
    }

    /// Gives the rest of the line. If the line does not fit, some fields may have been set.
    pub(super) fn read<'a>(&self, line: &'a str, fields: &mut Fields<'_>) -> Option<&'a str> {
        let mut rest = strip_literal(line, &self.prefix)?;
        for variable in &self.variables {
            let value;
            (value, rest) = variable.split(rest, self.is_known)?;
            match &variable.field {
                Some(field) if self.is_known && !field.admits(value) => return None,
                Some(field) => fields.set(field, &unescape(value.trim_ascii())),
                None => {}
            }
        }
        Some(rest)
    }
}

impl Variable {
    /// The value at the start of `text`, and what follows the suffix.
    fn split<'a>(&self, text: &'a str, is_known: bool) -> Option<(&'a str, &'a str)> {
        let end_at = |end| Some((&text[..end], strip_literal(&text[end..], &self.suffix)?));
        let (one, other) = match (self.suffix.bytes().next(), &self.field) {
            (Some(b'"'), _) => return end_at(closing_quote(text)?),
            (None, Some(Field::Detail(_) | Field::User | Field::Unnamed)) => {
                return Some((text, ""));
            }
            (_, Some(Field::User)) if is_known => return end_at(user_end(text)?),
            (None | Some(b' '), _) => (b' ', b'\t'),
            (Some(byte), _) => (byte, byte),
        };
        for end in memchr::memchr2_iter(one, other, text.as_bytes()) {
            if other == b'\t' && self.holds_blank(&text[..end], &text[end + 1..]) {
                continue;
            }
            let found = end_at(end);
            if found.is_some() || is_known {
                return found;
            }
        }
        end_at(text.len())
    }

    /// Whether the blank between these two belongs to the value.
    fn holds_blank(&self, before: &str, after: &str) -> bool {
        match self.field {
            // The separator has been tried at the first of several blanks.
            _ if before.ends_with([' ', '\t']) && self.suffix.starts_with(' ') => true,
            // `2026-10-10 12:00:00` and `10/Oct/2026:12:00:00 +0000`.
            Some(Field::Time) => is_date(before) || is_offset(after),
            Some(Field::Request) => {
                let is_method = before.bytes().all(|byte| byte.is_ascii_uppercase());
                is_method || after.starts_with("HTTP/")
            }
            // A list of addresses.
            _ => before.ends_with(','),
        }
    }
}

/// A user's name may hold blanks and brackets but no bare quote, so the time that follows it is the
/// last pair of brackets before one.
fn user_end(text: &str) -> Option<usize> {
    let mut quotes = memchr::memchr_iter(b'"', text.as_bytes());
    let quote = quotes.find(|&quote| text[..quote].trim_ascii_end().ends_with(']'))?;
    let bracket = memchr::memrchr(b'[', &text.as_bytes()[..quote])?;
    Some(text[..bracket].trim_ascii_end().len())
}

fn is_date(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, _, _, b'-' | b'/', _, _, _, _, _])
}

fn is_offset(text: &str) -> bool {
    matches!(text.as_bytes(), [b'+' | b'-', b'0' | b'1', b'0'..=b'9', ..])
}

/// What follows `literal` at the start of `text`. A space stands for any blanks, since columns may
/// be padded.
fn strip_literal<'a>(text: &'a str, literal: &str) -> Option<&'a str> {
    let (bytes, mut end) = (text.as_bytes(), 0);
    for expected in literal.bytes() {
        let start = end;
        if expected == b' ' {
            while matches!(bytes.get(end), Some(b' ' | b'\t')) {
                end += 1;
            }
        } else if bytes.get(end) == Some(&expected) {
            end += 1;
        }
        if end == start {
            return None;
        }
    }
    text.get(end..)
}

/// The index of the first quote that no backslash escapes.
fn closing_quote(text: &str) -> Option<usize> {
    let mut end = 0;
    loop {
        end += memchr::memchr2(b'"', b'\\', text.as_bytes().get(end..)?)?;
        if text.as_bytes()[end] == b'"' {
            return Some(end);
        }
        end += 2;
    }
}

/// Undoes the `\xHH` of nginx and Apache, and Apache's `\"`, `\\` and `\t`.
fn unescape(field: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\\', field.as_bytes()).is_none() {
        return field.into();
    }
    let digit = |byte: &u8| char::from(*byte).to_digit(16).unwrap_or(0) as u8;
    let (mut bytes, mut rest) = (Vec::new(), field.as_bytes());
    loop {
        let (byte, tail) = match rest {
            [b'\\', b'x', high, low, tail @ ..]
                if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                (digit(high) << 4 | digit(low), tail)
            }
            [b'\\', b't', tail @ ..] => (b'\t', tail),
            [b'\\', byte @ (b'"' | b'\\'), tail @ ..] | [byte, tail @ ..] => (*byte, tail),
            [] => return String::from_utf8_lossy(&bytes).into_owned().into(),
        };
        bytes.push(byte);
        rest = tail;
    }
}
