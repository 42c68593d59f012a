//! A text format, described with nginx's variables.

use super::{
    fields::{Field, Fields},
    scan::{closing_quote, strip_literal, unescape},
};
use crate::replay::detail::Detail;

pub(super) enum Piece<'a> {
    Text(&'a str),
    /// The name in `$name` or `${name}`.
    Variable(&'a str),
}

pub(super) fn pieces(format: &str) -> Vec<Piece<'_>> {
    let mut parts = format.split('$');
    let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default())];
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        let (name, text) = braced.unwrap_or(part.split_at(end.unwrap_or(part.len())));
        pieces.extend([Piece::Variable(name), Piece::Text(text)]);
    }
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    pieces
}

#[derive(Clone)]
pub(crate) struct Template {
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
        let (mut prefix, mut variables) = (String::new(), Vec::<Variable>::new());
        for piece in pieces(&format) {
            match (piece, variables.last_mut()) {
                (Piece::Text(text), None) => prefix += text,
                (Piece::Text(text), Some(last)) => last.suffix += text,
                (Piece::Variable(name), Some(last)) if last.suffix.is_empty() => {
                    return Err(format!(
                        "nothing separates ${name} from the variable before it; name the two as one, such as $request_uri for a whole URL"
                    ));
                }
                (Piece::Variable(name), _) => variables.push(Variable {
                    field: Field::for_variable(name),
                    suffix: String::new(),
                }),
            }
        }
        Ok(Self {
            prefix,
            variables,
            is_known,
        })
    }

    pub(super) fn has(&self, field: &Field) -> bool {
        let mut fields = self.variables.iter().flat_map(|variable| &variable.field);
        fields.any(|named| named == field)
    }

    /// Whether its first separator could be taken for the one that docker compose writes.
    pub(super) fn has_pipes(&self) -> bool {
        let first = self.variables.first();
        first.is_some_and(|first| first.suffix.contains('|'))
    }

    /// Gives the rest of the line. If the line does not fit, some fields may have been set.
    pub(super) fn read<'a>(&self, line: &'a str, fields: &mut Fields<'a, '_>) -> Option<&'a str> {
        let mut rest = strip_literal(line, &self.prefix)?;
        for variable in &self.variables {
            let value;
            (value, rest) = variable.split(rest, self.is_known)?;
            match &variable.field {
                Some(field) if self.is_known && !field.admits(value) => return None,
                Some(field @ (Field::Time | Field::Client | Field::Status)) => {
                    fields.set(field, value.trim_ascii())
                }
                Some(field) if fields.needs(field) => {
                    fields.set(field, unescape(value.trim_ascii()))
                }
                _ => {}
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
            (None, Some(Field::Detail(_) | Field::Unnamed)) => return Some((text, "")),
            (_, Some(Field::Detail(Detail::Caller))) if is_known => return end_at(user_end(text)?),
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
            _ if matches!(before.as_bytes(), [.., b' ' | b'\t'])
                && self.suffix.starts_with(' ') =>
            {
                true
            }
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
