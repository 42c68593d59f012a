//! Logs that have one JSON object on each line.

use std::str::FromStr;

use serde_json::Value;

use super::{
    fields::{Field, Fields},
    known,
    template::{Piece, pieces},
    unreadable::Unreadable,
};

/// Each field with the keys that lead to it.
#[derive(Clone)]
pub(crate) struct JsonKeys(Vec<(Field, Vec<String>)>);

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

    pub(super) fn has(&self, field: &Field) -> bool {
        self.0.iter().any(|(named, _)| named == field)
    }

    /// Reads a line by the keys that `--format` gave.
    pub(super) fn read(&self, line: &str, fields: &mut Fields<'_, '_>) -> Result<(), Unreadable> {
        let json = parse(line)?;
        let is_optional =
            |field: &Field| matches!(field, Field::Detail(_) | Field::Query | Field::Duration);
        let mut required = self.0.iter().filter(|(field, _)| !is_optional(field));
        if !required.all(|(_, path)| find(&json, path).is_some()) {
            return Err(Unreadable::Mismatch);
        }
        self.set_fields(&json, fields);
        Ok(())
    }

    /// Reads a line by the [usual](Self::usual) keys, and finds its headers by their names.
    pub(super) fn read_usual(
        &self,
        line: &str,
        fields: &mut Fields<'_, '_>,
    ) -> Result<(), Unreadable> {
        let json = parse(line)?;
        self.set_fields(&json, fields);
        // Caddy logs a failed request a second time, as an error.
        let logger = json["logger"].as_str().unwrap_or_default();
        let is_repeat = logger.starts_with("http.") && !logger.starts_with("http.log.access");
        if is_repeat || !fields.has_request() {
            return Err(Unreadable::JsonKeys);
        }

        let caddy_headers = json["request"]["headers"].as_object();
        // Elsewhere a `duration` may be in any unit.
        if caddy_headers.is_some()
            && let Some(seconds) = text(&json["duration"], "")
        {
            fields.set(&Field::Duration, seconds);
        }
        for (key, value) in caddy_headers.into_iter().chain(json.as_object()).flatten() {
            let name = key.strip_prefix("http_").or(key.strip_prefix("request_"));
            let name = name.unwrap_or(key);
            if fields.needs_header(name)
                && let Some(value) = text(value, name)
            {
                fields.set_header(name, value.into());
            }
        }
        Ok(())
    }

    fn set_fields(&self, json: &Value, fields: &mut Fields<'_, '_>) {
        for (field, path) in &self.0 {
            let key = path.last().map_or("", String::as_str);
            if let Some(value) = find(json, path).and_then(|value| text(value, key)) {
                fields.set(field, value);
            }
        }
    }

    /// Adds the variables in a part of `--format`.
    fn add(&mut self, json: &Value, path: &[String]) -> Result<(), String> {
        match json {
            Value::Object(object) => object.iter().try_for_each(|(key, value)| {
                self.add(value, &[path, std::slice::from_ref(key)].concat())
            }),
            Value::Array(values) => values.iter().try_for_each(|value| self.add(value, path)),
            Value::String(text) => {
                let pieces = pieces(text);
                let mut fields = pieces.iter().filter_map(|piece| match piece {
                    Piece::Variable(name) => Field::for_variable(name),
                    Piece::Text(_) => None,
                });
                match (fields.next(), pieces.len()) {
                    (None, _) => {}
                    (Some(field), 1) => self.0.push((field, path.to_vec())),
                    _ => {
                        return Err(format!(
                            "{text:?} holds more than a variable; give each key one, such as $request or, for a whole URL, $request_uri"
                        ));
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl FromStr for JsonKeys {
    type Err = String;

    fn from_str(format: &str) -> Result<Self, String> {
        let json = serde_json::from_str(&quote_variables(format))
            .map_err(|error| format!("it starts as JSON, but is not: {error}"))?;
        let mut keys = Self(Vec::new());
        keys.add(&json, &[])?;
        Ok(keys)
    }
}

/// nginx's formats leave a number's variable bare, as in `"status":$status`.
fn quote_variables(format: &str) -> String {
    let (mut json, mut is_in_string) = (String::new(), false);
    for piece in pieces(format) {
        match piece {
            Piece::Text(text) => {
                is_in_string ^= text.replace("\\\"", "").matches('"').count() % 2 == 1;
                json += text;
            }
            Piece::Variable(name) if is_in_string => json += &format!("${{{name}}}"),
            Piece::Variable(name) => json += &format!("\"${{{name}}}\""),
        }
    }
    json
}

/// Whether the line is a JSON object, or a piece of an array or of an indented object.
pub(super) fn matches(line: &str) -> bool {
    let starts_with_key = || line.starts_with('"') && line.contains("\": ");
    line.starts_with(['{', '}']) || line.starts_with("[{") || starts_with_key()
}

fn parse(line: &str) -> Result<Value, Unreadable> {
    let object = serde_json::from_str(line).ok().filter(Value::is_object);
    object.ok_or(Unreadable::InvalidJson)
}

fn find<'a>(json: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(json, |json, key| json.get(key))
}

/// A list is the lines of the header that `key` names.
fn text(value: &Value, key: &str) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // An export may write a status as `200.0`, which Rust prints as `200`.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|float| float.to_string()),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(lines) => {
            let is_cookie = key.eq_ignore_ascii_case("cookie");
            let lines: Vec<_> = lines.iter().filter_map(Value::as_str).collect();
            Some(lines.join(if is_cookie { "; " } else { ", " }))
        }
        _ => None,
    }
}
