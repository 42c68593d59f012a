//! Who changed what, when and why.

use std::{
    env,
    time::{Duration, SystemTime},
};

use ratelimit_core::internal::lock;
use serde::{Deserialize, Serialize};

use super::{
    Overrides,
    replication::{HISTORY, act},
};
use crate::{Error, fleet::published::HOST_NAME};

/// How many changes the history keeps.
pub(super) const HISTORY_LENGTH: usize = 1_000;

/// The most characters in a reason or an author. Each process holds every reason.
pub const MAX_NOTE: usize = 500;

/// A change that an operator has made, from [`Limiter::history`](crate::Limiter::history).
///
/// All of it is users' text, so escape it before you show it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// Redis gives it.
    #[serde(skip)]
    millis: u64,
    author: String,
    action: String,
    reason: Option<String>,
}

impl HistoryEntry {
    pub(super) fn new(
        action: String,
        author: Option<String>,
        reason: Option<String>,
    ) -> Result<Self, Error> {
        for (name, text) in [("author", &author), ("reason", &reason)] {
            let length = text.as_ref().map_or(0, |text| text.chars().count());
            if length > MAX_NOTE {
                return Err(Error::invalid(format_args!(
                    "the {name} has {length} characters; use at most {MAX_NOTE}"
                )));
            }
        }
        let program = || Some(env::current_exe().ok()?.file_name()?.display().to_string());
        let author = author.or_else(program).into_iter().chain(HOST_NAME.clone());
        Ok(Self {
            millis: 0,
            author: Vec::from_iter(author).join("@"),
            action,
            reason,
        })
    }

    /// When it was made, by Redis's clock.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.millis)
    }

    /// Who made it, by their own word: a user or a program, and its host, as in `ada@web-1`.
    pub fn author(&self) -> &str {
        &self.author
    }

    /// What was done, in the command's words, as in `block 192.0.2.0/24 --for 1h`. A uid is its
    /// handle, unless its rule [reveals uids](crate::Limit::reveal_uids).
    pub fn action(&self) -> &str {
        &self.action
    }

    /// Why, if a reason was given.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    pub(super) fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Overrides {
    /// Adds a change that is neither an override nor a block.
    pub(super) async fn record(&self, entry: HistoryEntry) -> Result<(), Error> {
        let Some(redis) = &self.redis else {
            self.record_in_memory(entry);
            return Ok(());
        };
        Ok(act(redis, ("record", entry.to_line(), HISTORY_LENGTH)).await?)
    }

    pub(super) fn record_in_memory(&self, entry: HistoryEntry) {
        let mut history = lock(&self.history);
        if history.len() == HISTORY_LENGTH {
            history.pop_front();
        }
        let millis = self.clock.now() / 1_000;
        history.push_back(HistoryEntry { millis, ..entry });
    }

    pub(crate) async fn history(&self) -> Result<Vec<HistoryEntry>, Error> {
        let Some(redis) = &self.redis else {
            return Ok(lock(&self.history).clone().into());
        };
        let lines: Vec<String> = redis.command("LRANGE", HISTORY, &["0", "-1"]).await?;
        let parse = |line: &String| {
            let (millis, entry) = line.split_once('\n')?;
            let (millis, entry) = (millis.parse().ok()?, serde_json::from_str(entry).ok()?);
            Some(HistoryEntry { millis, ..entry })
        };
        Ok(lines.iter().filter_map(parse).collect())
    }
}
