//! Signs that text is not what its author takes it for.

use unicode_normalization::is_nfc;

/// Whether the text has `${NAME}`, `$NAME` or `{{ name }}`.
fn has_variable(text: &str) -> bool {
    let starts_variable = |c: char| c == '{' || c.is_ascii_uppercase();
    let mut after_dollars = text.split('$').skip(1);
    text.contains("{{") || after_dollars.any(|rest| rest.starts_with(starts_variable))
}

/// Why a route, a name or a value will not match what it seems to, with the remedy.
pub(super) fn flaw(text: &str) -> Option<String> {
    let is_invisible = |c: char| {
        matches!(
            c,
            '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}'
        )
    };
    if has_variable(text) {
        Some(
            "is taken as it stands, since variables are not expanded there; write the value itself"
                .into(),
        )
    } else if text.contains(is_invisible) {
        Some("has an invisible character; type it again".into())
    } else if text.contains('\u{a0}') {
        Some("has a no-break space; replace it with a plain one".into())
    } else if !is_nfc(text) {
        Some("has an accent as a separate character, which clients rarely send; type it again, or save the file in NFC".into())
    } else {
        None
    }
}

/// Finds another router's syntax, which would be matched here as plain text.
pub(super) fn route_flaw(route: &str) -> Option<String> {
    let segment_flaw = |segment: &str| {
        let remedy = if segment.contains(['<', '>', '[', ']']) || segment == "..." {
            "write a parameter as {id}, or the rest of a path as {*rest}"
        } else if segment.contains(['^', '\\', '|'])
            || segment.contains(".+")
            || segment.starts_with('(')
            || segment.ends_with('$')
        {
            "a route is no regular expression, so write a parameter as {id}"
        } else if segment.ends_with([',', ';']) {
            "list each route in quotes of its own"
        } else if matches!(segment, "." | "..") {
            "write the path that it leads to"
        } else {
            return None;
        };
        Some(format!(
            "would match {segment:?} only as plain text; {remedy}. If the path has such a character, write its percent escape"
        ))
    };
    let flaw = flaw(route).or_else(|| route.trim().split('/').skip(1).find_map(segment_flaw))?;
    Some(format!("the route {route:?} {flaw}"))
}
