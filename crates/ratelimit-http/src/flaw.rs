//! Signs that text is not what its author takes it for.

use unicode_normalization::is_nfc;

const INVISIBLE: [char; 6] = [
    '\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}',
];

/// Whether the text has `${NAME}`, `$NAME` or `{{ name }}`.
fn has_variable(text: &str) -> bool {
    let starts_variable = |c: char| c == '{' || c.is_ascii_uppercase();
    let mut after_dollars = text.split('$').skip(1);
    text.contains("{{") || after_dollars.any(|rest| rest.starts_with(starts_variable))
}

/// Why a route, a name or a value will not match what it seems to, with the remedy.
pub(crate) fn flaw(text: &str) -> Option<&'static str> {
    Some(if has_variable(text) {
        "is taken as it stands, since variables are not expanded there; write the value itself"
    } else if text.contains(INVISIBLE) {
        "has an invisible character; type it again"
    } else if text.contains('\u{a0}') {
        "has a no-break space; replace it with a plain one"
    } else if !is_nfc(text) {
        "has an accent as a separate character, which clients rarely send; type it again, or save the file in NFC"
    } else {
        return None;
    })
}
