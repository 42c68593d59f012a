//! The overrides and blocks in Redis, under the hash tag `{fleet}`. Each is an *entry*: an id, a
//! value and an end. Each change gets a higher version than the last.
//!
//! | Key | Holds |
//! |---|---|
//! | `overrides` | The [`Head`], which each sync reads |
//! | `overrides:log` | By version, each entry's last change, and the latest removals |
//! | `overrides:versions` | Each entry's id, by its version |
//! | `overrides:ends` | Each entry's id, by the millisecond at which it ends |
//! | `overrides:removals` | The removals that are in the log, oldest first |

use std::{sync::LazyLock, time::Duration};

use redis::{FromRedisValue, Value};

use super::{Redis, ScriptError, script::Script};
use crate::transport::{Error, Kind};

static READ_OVERRIDES: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_overrides.lua").into()));

static WRITE_OVERRIDE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/write_override.lua").into()));

pub(super) const HEAD: &str = "overrides";

const KEYS: [&str; 5] = [
    HEAD,
    "overrides:log",
    "overrides:versions",
    "overrides:ends",
    "overrides:removals",
];

/// The most overrides and blocks together.
pub(crate) const MAX_ENTRIES: usize = 100_000;

/// A process that has missed more removals than this reads all the entries again.
const MAX_REMOVALS: usize = 10_000;

/// Few enough that one call does not hold up the fleet's checks.
const CHANGES_PER_PAGE: usize = 1_000;

/// Sums up the entries. The default is that of a Redis that holds none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// That of the last change.
    pub(crate) version: u64,
    pub(crate) checksum: Checksum,
    /// The millisecond at which the first entry ends.
    first_end: Option<u64>,
}

/// The sum of the entries' versions, by which a copy can tell that it differs from Redis.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Checksum(u64);

pub(crate) struct Change {
    pub(crate) version: u64,
    /// It has no line feed.
    pub(crate) id: String,
    /// An empty one removes the entry.
    pub(crate) value: Vec<u8>,
    /// There is none if it lasts for good.
    pub(crate) time_left: Option<Duration>,
}

pub(crate) struct Page {
    pub(crate) head: Head,
    pub(crate) changes: Vec<Change>,
    pub(crate) is_last: bool,
}

pub(crate) enum Written {
    Done { version: u64, was_in_force: bool },
    Full,
}

impl Head {
    /// Reads `VERSION CHECKSUM COUNT FIRST_END`.
    pub(super) fn parse(text: &[u8]) -> Self {
        let mut numbers = text.split(|byte| *byte == b' ').map_while(number);
        let mut next = || numbers.next().unwrap_or(0);
        let (version, checksum, _count, first_end) = (next(), next(), next(), next());
        Self {
            version,
            checksum: Checksum(checksum),
            first_end: (first_end > 0).then_some(first_end),
        }
    }

    pub(super) fn has_ended_entry(&self, now_millis: u64) -> bool {
        self.first_end.is_some_and(|end| end <= now_millis)
    }
}

impl Checksum {
    /// As in the script, whose numbers are exact only up to 2^53.
    const MODULUS: u64 = 1 << 48;

    pub(crate) fn add(&mut self, version: u64) {
        self.0 = self.0.wrapping_add(version) % Self::MODULUS;
    }

    pub(crate) fn remove(&mut self, version: u64) {
        self.0 = self.0.wrapping_sub(version) % Self::MODULUS;
    }
}

impl Change {
    /// Reads the version, the end, the id and the value, which are set off by line feeds.
    fn parse(text: &[u8], now_millis: u64) -> Option<Self> {
        let mut fields = text.splitn(4, |byte| *byte == b'\n');
        let (version, end) = (number(fields.next()?)?, number(fields.next()?)?);
        Some(Self {
            version,
            id: str::from_utf8(fields.next()?).ok()?.into(),
            value: fields.next()?.into(),
            time_left: (end > 0).then(|| Duration::from_millis(end.saturating_sub(now_millis))),
        })
    }
}

impl Redis {
    /// The first changes that are later than `version`.
    pub(crate) async fn read_overrides(&self, version: u64) -> Result<Page, ScriptError> {
        let arguments = vec![digits(version), digits(CHANGES_PER_PAGE)];
        let reply = self.call(&READ_OVERRIDES, Kind::Background, &KEYS[..2], arguments);
        let (now, head, texts): (u64, Vec<u8>, Vec<Vec<u8>>) = fields(reply.await?)?;
        let changes = texts.iter().map(|text| Change::parse(text, now));
        let changes: Option<Vec<_>> = changes.collect();
        let is_later = |changes: &Vec<Change>| changes.iter().all(|one| one.version > version);
        Ok(Page {
            head: Head::parse(&head),
            changes: changes.filter(is_later).ok_or(UNEXPECTED)?,
            is_last: texts.len() < CHANGES_PER_PAGE,
        })
    }

    /// Sets an entry, or removes it if `value` is empty.
    pub(crate) async fn write_override(
        &self,
        id: &str,
        value: &[u8],
        duration: Option<Duration>,
    ) -> Result<Written, ScriptError> {
        let arguments = vec![
            id.into(),
            value.into(),
            digits(duration.map_or(0, |duration| duration.as_millis().max(1))),
            digits(MAX_ENTRIES),
            digits(MAX_REMOVALS),
        ];
        let reply = self.call(&WRITE_OVERRIDE, Kind::Background, &KEYS, arguments);
        Ok(match fields::<(i8, u64)>(reply.await?)? {
            (..0, _) => Written::Full,
            (result, version) => Written::Done {
                version,
                was_in_force: result > 0,
            },
        })
    }

    /// Removes some of the entries that have ended, as each write does.
    pub(crate) async fn remove_ended_overrides(&self) -> Result<(), ScriptError> {
        self.write_override("", b"", None).await.map(drop)
    }
}

const UNEXPECTED: ScriptError = ScriptError::Refused(Error::UnexpectedReply);

fn fields<T: FromRedisValue>(reply: Value) -> Result<T, ScriptError> {
    T::from_redis_value(reply).or(Err(UNEXPECTED))
}

fn digits(number: impl ToString) -> Vec<u8> {
    number.to_string().into()
}

pub(super) fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
