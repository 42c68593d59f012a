//! Reads a policy from TOML.
//!
//! The file only calls the builders. What they and [`CompiledPolicy`] refuse is traced to its line.

mod error;
mod quota;
mod rule;
mod schema;
mod store;
pub(crate) mod summary;
mod value;
mod variables;

use std::{
    fs::File,
    hash::{DefaultHasher, Hasher},
    io::Read,
    path::Path,
    str::FromStr,
};

use ratelimit_redis::{ConfigError, Limiter, LimiterBuilder};
use serde::Deserialize;
use toml::{Deserializer, de::DeTable};

use self::{
    error::FileError,
    schema::{Document, HttpTable},
};
use crate::{HeaderStyle, Policy, compile::CompiledPolicy, origin::Origin};

const MAX_BYTES: usize = 1 << 20;

impl Policy {
    /// Reads a policy file of at most 1 MB and 10,000 rules. [`str::parse`] reads the same from text.
    ///
    /// A string may have variables from the environment, as in `"${API_QUOTA:-100/minute}"`.
    ///
    /// An error names the file, the line, the value and the remedy. What code may yet add, such as the
    /// word on proxies, is checked by [`Gate::new`](crate::Gate::new).
    ///
    /// ```no_run
    /// # use ratelimit_http::{Gate, Policy};
    /// let policy = Policy::from_file("policy.toml")?;
    /// let limiter = policy.store().redis("redis://127.0.0.1")?;
    /// let gate = Gate::new(limiter, policy)?;
    /// gate.watch("policy.toml")?;
    /// # Ok::<(), ratelimit_http::ConfigError>(())
    /// ```
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        parse(&read(path)?, Some(path))
    }

    /// A limiter's settings, as the file's `[store]` table gives them. Add what stays out of the
    /// file, such as a [secret](LimiterBuilder::secret) and the [URL](LimiterBuilder::redis).
    pub fn store(&self) -> LimiterBuilder {
        self.origin
            .as_ref()
            .map_or_else(Limiter::builder, |origin| origin.store.builder())
    }
}

impl FromStr for Policy {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse(text.as_bytes(), None)
    }
}

/// Reads no more than it takes to see that a file is too large.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            FileError::in_whole_file(format!("cannot read the policy file: {error}"))
                .into_error(Some(path), "")
        })?;
    Ok(bytes)
}

pub(crate) fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

pub(crate) fn parse(bytes: &[u8], path: Option<&Path>) -> Result<Policy, ConfigError> {
    if bytes.len() > MAX_BYTES {
        let message =
            "the policy is over 1 MB; shorten it, with tiers for what differs by customer";
        return Err(FileError::in_whole_file(message).into_error(path, ""));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    build(&text, digest(bytes), path).map_err(|error| error.into_error(path, &text))
}

fn build(text: &str, digest: u64, path: Option<&Path>) -> Result<Policy, FileError> {
    refuse_garbled(text)?;
    let mut tables = DeTable::parse(text).map_err(|error| FileError::from_syntax(&error, text))?;
    let expanded = variables::expand_all(tables.get_mut())?;
    let document = Document::deserialize(Deserializer::from(tables))
        .map_err(|error| FileError::from_schema(&error, text))?;
    let store = document.store.read()?;
    // A file that is caught half written must not lift every limit.
    let Some(rules) = document.rules else {
        return Err(FileError::in_whole_file(
            "the policy is empty of rules; add a [[rule]] with a `name` and a `quota`, or, to limit nothing, start the file with `rule = []`",
        ));
    };
    let rules = rules.into_iter().map(|table| rule::read(table, &expanded));
    let mut policy = Policy::new(rules.collect::<Result<Vec<_>, _>>()?);
    policy = document.http.apply(policy)?;
    policy.origin = Some(Origin::new(&policy, store, digest, path));
    CompiledPolicy::new(&policy).map_err(|error| FileError::from_compiler(error, text))?;
    Ok(policy)
}

/// A letter that was lost in decoding would make a route or a tier that never matches.
fn refuse_garbled(text: &str) -> Result<(), FileError> {
    let mut at = 0;
    for line in text.split_inclusive('\n') {
        let before_comment = line.split('#').next().unwrap_or_default();
        if before_comment.contains(char::REPLACEMENT_CHARACTER) {
            return Err(FileError::new(
                at,
                "this is not UTF-8; save the file as UTF-8",
            ));
        }
        at += line.len();
    }
    Ok(())
}

impl HttpTable {
    fn apply(self, mut policy: Policy) -> Result<Policy, FileError> {
        if let Some(style) = self.headers {
            policy = policy.headers(style.choice(&[
                ("draft-10", HeaderStyle::Draft10),
                ("draft-6", HeaderStyle::Draft6),
                ("x-ratelimit", HeaderStyle::XRateLimit),
                ("openai", HeaderStyle::OpenAi),
                ("none", HeaderStyle::None),
            ])?);
        }
        if let Some(hops) = self.trusted_hops {
            policy = policy.trusted_hops(hops.number("of proxies; write it as 0, 1 or 2")?);
        }
        if let Some(name) = self.client_ip_header {
            policy = policy.client_ip_header(name.text.trim());
        }
        Ok(policy
            .trusted_proxies(self.trusted_proxies.texts())
            .block(self.block.texts())
            .exempt(self.exempt.texts())
            .except(self.except.texts()))
    }
}
