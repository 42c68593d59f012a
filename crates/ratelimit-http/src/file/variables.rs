//! Puts environment variables into the file's strings, with Docker Compose's syntax.

use std::env;

const MAX_DEPTH: usize = 8;

type Environment<'a> = &'a dyn Fn(&str) -> Result<String, env::VarError>;

pub(super) fn expand_variables(text: &str) -> Result<String, String> {
    expand(text, &|name| env::var(name), 0)
}

/// An error does not repeat the text, which may be a secret.
fn expand(mut text: &str, environment: Environment<'_>, depth: usize) -> Result<String, String> {
    if depth > MAX_DEPTH {
        return Err(format!(
            "variables are nested more than {MAX_DEPTH} deep; use fewer"
        ));
    }
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded += before;
        let variable;
        (variable, text) = match after.strip_prefix('{') {
            Some(braced) => split_at_closing_brace(braced)?,
            // A route may have a name such as `$metadata`.
            None if after.starts_with(|c: char| c.is_ascii_uppercase()) => split_name(after),
            None => {
                expanded.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
                continue;
            }
        };
        expanded += &value_of(variable, environment, depth)?;
    }
    Ok(expanded + text)
}

/// `variable` is a name, and perhaps an operator with its text.
fn value_of(variable: &str, environment: Environment<'_>, depth: usize) -> Result<String, String> {
    const MALFORMED: &str =
        "a variable is malformed; write ${NAME} or ${NAME:-default}, and $$ for a dollar";
    let (name, rest) = split_name(variable);
    if name.is_empty() {
        return Err(MALFORMED.into());
    }
    let value = match environment(name) {
        Ok(value) => Some(value),
        Err(env::VarError::NotPresent) => None,
        Err(_) => return Err(format!("the variable {name} is not UTF-8; set it again")),
    };
    // With a colon, an empty variable counts as unset.
    let (value, operator) = match rest.strip_prefix(':') {
        Some(operator) => (value.filter(|value| !value.is_empty()), operator),
        None => (value, rest),
    };
    let nested = |text| expand(text, environment, depth + 1);
    match (operator.split_at_checked(1), value) {
        (None, value) if rest.is_empty() => value.ok_or_else(|| {
            format!("the variable {name} is not set; set it, give a default as in ${{{name}:-value}}, or write $$ for a dollar")
        }),
        (Some(("-" | "?", _)), Some(value)) => Ok(value),
        (Some(("-", default)), None) => nested(default),
        (Some(("?", message)), None) => Err(format!("the variable {name} needs a value: {message}")),
        (Some(("+", replacement)), value) => nested(value.map_or("", |_| replacement)),
        _ => Err(MALFORMED.into()),
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// A default may have braces of its own, as a variable or a route does.
fn split_at_closing_brace(text: &str) -> Result<(&str, &str), &'static str> {
    let mut open = 1;
    let end = text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    });
    let end = end.ok_or("a variable has no closing brace; add it, or write $$ for a dollar")?;
    Ok((&text[..end], &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let environment = |name: &str| match name {
            "SET" => Ok("a$B".into()),
            "EMPTY" => Ok(String::new()),
            _ => Err(env::VarError::NotPresent),
        };
        expand(text, &environment, 0)
    }

    #[test]
    fn each_form_gives_its_value() {
        for (text, value) in [
            ("${SET}/$SET/", "a$B/a$B/"),
            ("${SET:-x} ${EMPTY:-x} ${UNSET:-x}", "a$B x x"),
            ("${SET-x} ${EMPTY-x} ${UNSET-x}", "a$B  x"),
            ("${SET:+x} ${EMPTY:+x} ${EMPTY+x} ${UNSET+x}", "x  x "),
            ("${SET:?why}${EMPTY?why}", "a$B"),
            ("${UNSET:-${OTHER:-/items/{id}}}!", "/items/{id}!"),
            ("$$SET $${SET} $$$SET", "$SET ${SET} $a$B"),
            ("/$metadata $5 $É $", "/$metadata $5 $É $"),
        ] {
            assert_eq!(expanded(text).as_deref(), Ok(value), "{text}");
        }
    }

    #[test]
    fn a_mistake_names_its_variable_or_its_remedy() {
        for (text, words) in [
            ("${UNSET}", "UNSET is not set"),
            ("$UNSET/minute", "UNSET is not set"),
            (
                "${EMPTY:?ask the admin}",
                "EMPTY needs a value: ask the admin",
            ),
            ("${SET", "closing brace"),
            ("${}", "malformed"),
            ("${SET:}", "malformed"),
            ("${SET é}", "malformed"),
            (&("${A:-".repeat(1_000) + &"}".repeat(1_000)), "nested"),
        ] {
            let error = expanded(text).unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
