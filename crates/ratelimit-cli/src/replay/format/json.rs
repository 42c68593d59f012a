//! Logs that have one JSON object on each line.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    MISMATCH, Unreadable,
    fields::{Field, Fields},
    known,
    template::variables,
};
use crate::replay::detail;

const INVALID: Unreadable =
    "not one whole JSON object; `jq -c` puts each on a line, and `jq -c '.[]'` those of an array";
const OTHER_KEYS: Unreadable =
    "JSON with no time, client and request under the usual keys; --format names others";

/// Each field with the keys that lead to it.
#[derive(Clone)]
pub(super) struct JsonKeys(Vec<(Field, Vec<String>)>);

impl JsonKeys {
    pub(super) fn usual() -> Self {
        let mut keys = Vec::new();
        for (variable, paths) in known::JSON {
            for path in paths.split_ascii_whitespace() {
                let path = path.split('/').map(String::from).collect();
                keys.extend(Field::for_variable(variable).map(|field| (field, path)));
            }
        }
        Self(keys)
    }

    /// Those that `--format` gives.
    pub(super) fn named(format: &str) -> Result<Self, String> {
        // nginx's formats leave a number's variable bare, as in `"status":$status`.
        let (prefix, variables) = variables(format);
        let mut json = prefix.to_owned();
        for (name, suffix) in variables {
            let is_bare = json.replace("\\\"", "").matches('"').count() % 2 == 0;
            let quote = if is_bare { "\"" } else { "" };
            json += &format!("{quote}${{{name}}}{quote}{suffix}");
        }
        let json = serde_json::from_str(&json)
            .map_err(|error| format!("it starts as JSON, but is not: {error}"))?;
        let mut keys = Self(Vec::new());
        keys.add(&json, &[]).map(|()| keys)
    }

    fn add(&mut self, json: &Value, path: &[String]) -> Result<(), String> {
        for (key, value) in json.as_object().into_iter().flatten() {
            self.add(value, &[path, std::slice::from_ref(key)].concat())?;
        }
        for value in json.as_array().into_iter().flatten() {
            self.add(value, path)?;
        }
        let text = json.as_str().unwrap_or_default();
        let (prefix, variables) = variables(text);
        let mut names = variables.iter().map(|(name, _)| *name);
        match (names.find_map(Field::for_variable), prefix, &variables[..]) {
            (None, ..) => {}
            (Some(field), "", [(_, "")]) => self.0.push((field, path.to_vec())),
            _ => {
                return Err(format!(
                    "{text:?} holds more than a variable; give each key one, such as $request or, for a whole URL, $request_uri"
                ));
            }
        }
        Ok(())
    }

    /// Reads a line by the [named](Self::named) keys.
    pub(super) fn read(&self, line: &str, fields: &mut Fields<'_>) -> Result<(), Unreadable> {
        let json = self.set_fields(line, fields)?;
        let is_missing = |(field, path): &(Field, Vec<_>)| match field {
            Field::Detail(_) | Field::User | Field::Query | Field::Duration => false,
            _ => find(&json, path).is_none(),
        };
        (!self.0.iter().any(is_missing))
            .then_some(())
            .ok_or(MISMATCH)
    }

    /// Reads a line by the [usual](Self::usual) keys, and finds its headers by their names.
    pub(super) fn read_usual(&self, line: &str, fields: &mut Fields<'_>) -> Result<(), Unreadable> {
        let json = self.set_fields(line, fields)?;
        // Caddy logs a failed request a second time, as an error.
        let logger = json["logger"].as_str().unwrap_or_default();
        let is_repeat = logger.starts_with("http.") && !logger.starts_with("http.log.access");
        if is_repeat || !fields.has_request() {
            return Err(OTHER_KEYS);
        }

        let caddy_headers = json["request"]["headers"].as_object();
        // Elsewhere a `duration` may be in any unit.
        if caddy_headers.is_some() {
            fields.set(&Field::Duration, &text(&json["duration"], ""));
        }
        for (key, value) in caddy_headers.into_iter().chain(json.as_object()).flatten() {
            let name = key.strip_prefix("http_").or(key.strip_prefix("request_"));
            let name = name.unwrap_or(key);
            fields.set_detail(&detail::for_header(name), &text(value, name));
        }
        Ok(())
    }

    fn set_fields(&self, line: &str, fields: &mut Fields<'_>) -> Result<Value, Unreadable> {
        let json = serde_json::from_str(line).ok().filter(Value::is_object);
        let json = json.ok_or(INVALID)?;
        for (field, path) in &self.0 {
            if let (Some(value), Some(key)) = (find(&json, path), path.last()) {
                fields.set(field, &text(value, key));
            }
        }
        Ok(json)
    }
}

/// Whether the line is a JSON object, or a piece of an array or of an indented object.
pub(super) fn matches(line: &str) -> bool {
    let starts_with_key = || line.starts_with('"') && line.contains("\": ");
    line.starts_with(['{', '}']) || line.starts_with("[{") || starts_with_key()
}

fn find<'a>(json: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(json, |json, key| json.get(key))
}

/// A list is the lines of the header that `key` names.
fn text<'a>(value: &'a Value, key: &str) -> Cow<'a, str> {
    match value {
        Value::String(text) => text.into(),
        // An export may write a status as `200.0`, which Rust prints as `200`.
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => float.to_string().into(),
            None => number.to_string().into(),
        },
        Value::Array(lines) => {
            let is_cookie = key.eq_ignore_ascii_case("cookie");
            let lines: Vec<_> = lines.iter().filter_map(Value::as_str).collect();
            lines.join(if is_cookie { "; " } else { ", " }).into()
        }
        _ => "".into(),
    }
}
