//! Who changed what, when and why.

use std::{
    env, fmt,
    time::{Duration, SystemTime},
};

use ratelimit_core::internal::lock;
use serde::{Deserialize, Serialize};

use super::{Overrides, failed};
use crate::{Error, fleet::published::HOST_NAME, store::redis::HISTORY_LENGTH};

/// Each process holds the reason of every override and block.
const MAX_CHARACTERS: usize = 500;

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

/// Who makes a change, and why.
#[derive(Debug, Clone, Default)]
pub struct Note {
    /// Without one, it is the name of this program. The host is added.
    pub author: Option<String>,
    /// It is listed with an override or a block too.
    pub reason: Option<String>,
}

impl Note {
    /// Refuses a text that is too long.
    pub fn check(&self) -> Result<(), Error> {
        for (name, text) in [("author", &self.author), ("reason", &self.reason)] {
            let length = text.as_ref().map_or(0, |text| text.chars().count());
            if length > MAX_CHARACTERS {
                return Err(Error::invalid(format_args!(
                    "the {name} has {length} characters; use at most {MAX_CHARACTERS}"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn on(&self, action: impl fmt::Display) -> Result<HistoryEntry, Error> {
        self.check()?;
        let program = || Some(env::current_exe().ok()?.file_name()?.display().to_string());
        let name = self.author.clone().or_else(program);
        Ok(HistoryEntry {
            millis: 0,
            author: Vec::from_iter(name.into_iter().chain(HOST_NAME.clone())).join("@"),
            action: action.to_string(),
            reason: self.reason.clone(),
        })
    }
}

impl Overrides {
    /// Adds a change that is neither an override nor a block.
    pub(crate) async fn record(&self, action: &str, note: &Note) -> Result<(), Error> {
        let entry = note.on(action)?;
        let Some(redis) = &self.redis else {
            self.record_in_memory(entry);
            return Ok(());
        };
        let added = redis.add_to_history(&entry.to_line()).await;
        added.map_err(|error| failed("changed", &error))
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
        let lines = redis.read_history().await;
        let parse = |(millis, line): (u64, String)| {
            let entry = serde_json::from_str(&line).ok()?;
            Some(HistoryEntry { millis, ..entry })
        };
        let lines = lines.map_err(|error| failed("read", &error))?;
        Ok(lines.into_iter().filter_map(parse).collect())
    }
}
