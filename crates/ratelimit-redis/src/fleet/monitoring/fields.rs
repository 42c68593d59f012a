use std::{fmt, str::FromStr};

use url::form_urlencoded;

/// One line of published settings, encoded as a URL's query. A key may repeat. Readers skip the keys
/// that they do not know, so a later release can add some.
#[derive(Debug, Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub(super) fn parse(line: &str) -> Self {
        let pairs = form_urlencoded::parse(line.as_bytes());
        Self(pairs.into_owned().collect())
    }

    /// Adds a value.
    pub fn push(&mut self, key: &str, value: impl fmt::Display) {
        self.0.push((key.into(), value.to_string()));
    }

    /// Adds each value of a list or an option.
    pub fn push_all(&mut self, key: &str, values: impl IntoIterator<Item: fmt::Display>) {
        for value in values {
            self.push(key, value);
        }
    }

    /// Adds the key if `is_set`.
    pub fn push_flag(&mut self, key: &str, is_set: bool) {
        self.push_all(key, is_set.then_some(true));
    }

    /// Each value of a key.
    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        let pairs = self.0.iter().filter(move |(own, _)| own == key);
        pairs.map(|(_, value)| &**value)
    }

    /// The first value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next()
    }

    /// The first value of a key, if it parses.
    pub fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    /// Whether the key is there.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = form_urlencoded::Serializer::new(String::new());
        f.write_str(&line.extend_pairs(&self.0).finish())
    }
}
