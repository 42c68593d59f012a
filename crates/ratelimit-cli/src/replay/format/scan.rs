//! Takes words and quoted fields off the front of a line.

use std::borrow::Cow;

/// The next word, which is empty at the end of the line.
pub(super) fn word<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_ascii_start();
    let end = memchr::memchr2(b' ', b'\t', text.as_bytes()).unwrap_or(text.len());
    *rest = &text[end..];
    &text[..end]
}

/// What follows `literal` at the start of `text`. A space stands for any blanks, since columns may
/// be padded.
pub(super) fn strip_literal<'a>(text: &'a str, literal: &str) -> Option<&'a str> {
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
pub(super) fn closing_quote(text: &str) -> Option<usize> {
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
pub(super) fn unescape(field: &str) -> Cow<'_, str> {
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

/// A part of a text, which stays borrowed if the text is.
pub(super) fn part_of<'a>(text: &Cow<'a, str>, part: impl Fn(&str) -> &str) -> Cow<'a, str> {
    match text {
        Cow::Borrowed(text) => part(text).into(),
        Cow::Owned(text) => part(text).to_owned().into(),
    }
}
