//! Values that know where in the file they stand.
//!
//! Any single value is first taken as text. So `20` and `"20"` are the same, and a value of the
//! wrong type gets the remedy of its own key.

use std::{fmt::Display, str::FromStr};

use ratelimit_redis::ConfigError;
use toml::{Spanned, de::DeValue};

use super::{
    error::{NO_SECRETS, Text, shortened},
    variables::expand_variables,
};

const LONGEST_QUOTE: usize = 100;
/// Parts of the keys that people try for what must stay out of the file.
const SECRET_KEYS: &str = "url uri redis dsn host user pass secret auth";

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    file: &'a Text<'a>,
    toml: &'a Spanned<DeValue<'a>>,
    /// An item of a list has the list's.
    pub(super) key: &'a str,
    /// The name of the rule that it is in.
    rule: Option<&'a str>,
    /// A condition may compare its source with a credential, so an error does not quote one.
    is_in_condition: bool,
}

impl<'a> Value<'a> {
    pub(super) fn root(file: &'a Text<'a>, toml: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            file,
            toml,
            key: "",
            rule: None,
            is_in_condition: false,
        }
    }

    pub(super) fn in_rule(mut self, name: &'a str) -> Self {
        self.rule = Some(name);
        self
    }

    pub(super) fn toml(self) -> &'a DeValue<'a> {
        self.toml.get_ref()
    }

    /// As it stands in the file.
    fn source(self) -> &'a str {
        self.file.text.get(self.toml.span()).unwrap_or_default()
    }

    pub(super) fn error(self, message: impl Display) -> ConfigError {
        let rule = self.rule.map(|name| format!("rule {name:?}: "));
        let mut message = format!("{}{message}", rule.unwrap_or_default());
        if !(self.is_in_condition || self.toml().is_table() || self.toml().is_array()) {
            let quote = format!("{} = {}", self.key, self.source());
            message += &format!(" (in `{}`)", shortened(&quote, LONGEST_QUOTE));
        }
        self.file.error(Some(self.toml.span().start), message)
    }

    /// The error does not quote the value, which may be a secret.
    pub(super) fn unknown_key(self, known: &str) -> ConfigError {
        let (key, known) = (self.key, known.replace(' ', "`, `"));
        let mut message = format!("unknown key `{key}`, expected one of `{known}`");
        if (SECRET_KEYS.split(' ')).any(|secret| key.to_lowercase().contains(secret)) {
            message = format!("{message}; {NO_SECRETS}");
        }
        self.file.error(Some(self.toml.span().start), message)
    }

    /// The values of a table. Anything else has none.
    pub(super) fn entries(self) -> impl Iterator<Item = Self> {
        let entries = self.toml().as_table().into_iter().flatten();
        entries.map(move |(key, toml)| Self {
            toml,
            key: key.get_ref(),
            is_in_condition: self.is_in_condition || matches!(&**key.get_ref(), "when" | "unless"),
            ..self
        })
    }

    pub(super) fn get(self, key: &str) -> Option<Self> {
        self.entries().find(|value| value.key == key)
    }

    /// The values of what has to be a table.
    pub(super) fn table(self, example: &str) -> Result<Vec<Self>, ConfigError> {
        if !self.toml().is_table() {
            return Err(self.error(format!("`{}` is a table; write it as {example}", self.key)));
        }
        Ok(self.entries().collect())
    }

    /// Fails unless it is a table with no other keys than these, which are set off by spaces.
    pub(super) fn check_table(self, example: &str, keys: &str) -> Result<(), ConfigError> {
        let is_unknown = |value: &Self| !keys.split(' ').any(|key| key == value.key);
        let unknown = self.table(example)?.into_iter().find(is_unknown);
        unknown.map_or(Ok(()), |value| Err(value.unknown_key(keys)))
    }

    pub(super) fn require(self, key: &str, example: &str) -> Result<Self, ConfigError> {
        let message = || format!("there is no `{key}`; add one, such as {key} = {example}");
        self.get(key).ok_or_else(|| self.error(message()))
    }

    /// The items of a list. One value stands for a list of one.
    pub(super) fn items(self) -> Vec<Self> {
        match self.toml().as_array() {
            Some(items) => items.iter().map(|toml| Self { toml, ..self }).collect(),
            None => vec![self],
        }
    }

    pub(super) fn each<T>(
        self,
        read: impl Fn(Self) -> Result<T, ConfigError>,
    ) -> Result<Vec<T>, ConfigError> {
        self.items().into_iter().map(read).collect()
    }

    pub(super) fn texts(self) -> Result<Vec<String>, ConfigError> {
        if self.toml().is_table() {
            return Err(self.error(format!(
                "a table does not fit in `{}`; write a list, in [ ]",
                self.key
            )));
        }
        self.each(Self::text)
    }

    /// With its variables expanded.
    pub(super) fn text(self) -> Result<String, ConfigError> {
        match self.toml() {
            DeValue::String(text) => expand_variables(text).map_err(|error| self.error(error)),
            DeValue::Integer(number) => Ok(i64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| self.source().into(), |number| number.to_string())),
            DeValue::Array(_) if self.key == "quota" => {
                Err(self.error("a rule has one quota; write two rules, which are decided together"))
            }
            DeValue::Array(_) | DeValue::Table(_) => Err(self.error(format!(
                "a list or a table does not fit in `{}`; write one value",
                self.key
            ))),
            _ => Ok(self.source().into()),
        }
    }

    pub(super) fn has_variable(self) -> bool {
        let as_written = self.toml().as_str();
        as_written.is_some_and(|written| self.text().is_ok_and(|text| text != written))
    }

    /// Places an error of `read` at this value.
    pub(super) fn read<T, E: Display>(
        self,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, ConfigError> {
        read(&self.text()?).map_err(|error| self.error(error))
    }

    /// `hint` only goes into the error: whatever takes the number checks its range.
    pub(super) fn number<T: FromStr>(self, hint: &str) -> Result<T, ConfigError> {
        self.read(|text| {
            let number = text.trim().replace('_', "").parse();
            number.map_err(|_| format!("{text:?} is not a whole number {hint}"))
        })
    }

    /// Whether it is this word, in any case.
    pub(super) fn is(self, word: &str) -> bool {
        (self.text()).is_ok_and(|text| text.trim().replace('_', "-").eq_ignore_ascii_case(word))
    }

    pub(super) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        self.read(|text| {
            let choice = choices.iter().find(|(name, _)| self.is(name));
            choice.map(|(_, choice)| *choice).ok_or_else(|| {
                let names = Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
                format!("{text:?} is not a choice here; use one of {names}")
            })
        })
    }

    pub(super) fn flag(self) -> Result<bool, ConfigError> {
        self.choice(&[("true", true), ("false", false)])
    }
}
