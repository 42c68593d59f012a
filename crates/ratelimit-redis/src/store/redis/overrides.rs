//! The overrides and blocks in Redis, under the hash tag `{fleet}`. Each is an [`Entry`].
//!
//! | Key | Holds |
//! |---|---|
//! | `overrides:entries` | A hash of all that a process reads, so that Redis loses all of it or none |
//! | `overrides:index` | Each entry's id, by the millisecond at which it ends |
//! | `history` | The last changes, oldest first |
//!
//! | Field of the hash | Holds |
//! |---|---|
//! | `=ID` | An entry's stamp, end and value, set off by line feeds |
//! | `#POSITION` | The log of the last changes: when each was stored, and its id |
//! | `head` | The position and time of the last of them |
//! | `horizon` | The latest stamp of an entry that has ended and been deleted |
//! | `restoring` | Until when a process is writing lost entries back, and which |
//! | `roster` | The last process that joined or left. It is here so that one command reads it with `head` |

use std::{sync::LazyLock, time::Duration};

use redis::Value;

use super::{
    Redis, ScriptError,
    script::{PREAMBLE, Script},
    sync::{UNEXPECTED, argument, fields},
};
use crate::transport::Kind;

static OVERRIDES: LazyLock<Script> = LazyLock::new(|| {
    let parts = [
        PREAMBLE,
        include_str!("lua/overrides/prelude.lua"),
        include_str!("lua/overrides/import.lua"),
        include_str!("lua/overrides/actions.lua"),
    ];
    Script::new(parts.concat())
});

pub(super) const ENTRIES: &str = "overrides:entries";
pub(super) const INDEX: &str = "overrides:index";
pub(super) const OLD_HEAD: &str = "overrides";

/// The last six are for `import.lua`.
const KEYS: [&str; 9] = [
    ENTRIES,
    INDEX,
    "history",
    OLD_HEAD,
    "overrides:log",
    "overrides:versions",
    "overrides:ends",
    "overrides:removals",
    "overrides:taken",
];

/// The most overrides and blocks in force together.
pub(crate) const MAX_ENTRIES: usize = 100_000;

/// How many changes the history keeps.
pub(crate) const HISTORY_LENGTH: usize = 1_000;

/// Few enough that one call does not hold up the fleet's checks.
const RESTORED_PER_CALL: usize = 1_000;

/// Names a state of the entries. It is empty while Redis holds none.
pub(crate) type Head = String;

/// An override or a block, or the removal of one. Of two with the same id, the later stamp wins.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) id: Box<str>,
    /// The microsecond of the change, on Redis's clock.
    pub(crate) stamp: u64,
    /// The millisecond at which it ends, on Redis's clock. There is none if it lasts for good.
    pub(crate) end: Option<u64>,
    /// That of a removal is empty.
    pub(crate) value: Box<[u8]>,
}

pub(crate) struct Page {
    /// The millisecond on Redis's clock.
    pub(crate) now: u64,
    pub(crate) head: Head,
    pub(crate) horizon: u64,
    /// Whether Redis could tell what has changed. If not, this is the first page of a scan.
    pub(crate) is_continued: bool,
    /// Redis has lost entries, and they are on their way back.
    pub(crate) is_restoring: bool,
    pub(crate) entries: Vec<Entry>,
    /// The ids of the entries that have been deleted, long after their end.
    pub(crate) deleted: Vec<Box<str>>,
    /// Where the scan goes on, unless it is over.
    pub(crate) scan: Option<String>,
}

pub(crate) struct Written {
    pub(crate) entry: Entry,
    /// The millisecond on Redis's clock.
    pub(crate) now: u64,
    pub(crate) was_in_force: bool,
}

impl Entry {
    fn parse(id: &str, text: &[u8]) -> Option<Self> {
        let mut parts = text.splitn(3, |byte| *byte == b'\n');
        let mut number = || str::from_utf8(parts.next()?).ok()?.parse::<u64>().ok();
        Some(Self {
            id: id.into(),
            stamp: number()?,
            end: Some(number()?).filter(|end| *end > 0),
            value: parts.next()?.into(),
        })
    }
}

impl Redis {
    /// What has changed after `since`, and the page of all entries at `scan`.
    pub(crate) async fn read_overrides(
        &self,
        since: &str,
        scan: Option<&str>,
    ) -> Result<Page, ScriptError> {
        type Pairs = Vec<(String, Vec<u8>)>;
        let arguments = vec![since.into(), scan.unwrap_or_default().into()];
        let reply = self.act("read", arguments).await?;
        let (state, changed, scan, scanned): (Value, Pairs, String, Pairs) = fields(reply)?;
        let (now, head, horizon, is_continued, is_restoring) = fields(state)?;
        let (mut entries, mut deleted) = (Vec::new(), Vec::new());
        for (field, text) in changed.into_iter().chain(scanned) {
            let id = field.strip_prefix('=').ok_or(UNEXPECTED)?;
            if text.is_empty() {
                deleted.push(id.into());
            } else {
                entries.push(Entry::parse(id, &text).ok_or(UNEXPECTED)?);
            }
        }
        Ok(Page {
            now,
            head,
            horizon,
            is_continued,
            is_restoring,
            entries,
            deleted,
            scan: Some(scan).filter(|scan| scan != "0"),
        })
    }

    /// Sets an entry, or removes it if `value` is empty, and adds `line` to the history. It gives
    /// `None` if there is no room.
    pub(crate) async fn write_override(
        &self,
        id: &str,
        value: &[u8],
        duration: Option<Duration>,
        line: &str,
    ) -> Result<Option<Written>, ScriptError> {
        let arguments = vec![
            id.into(),
            value.into(),
            argument(duration.map_or(0, |duration| duration.as_millis().max(1))),
            argument(MAX_ENTRIES),
            line.into(),
            argument(HISTORY_LENGTH),
        ];
        let reply = self.act("write", arguments).await?;
        let (result, now, stamp, end): (i8, u64, u64, u64) = fields(reply)?;
        let entry = Entry {
            id: id.into(),
            stamp,
            end: Some(end).filter(|end| *end > 0),
            value: value.into(),
        };
        Ok((result >= 0).then_some(Written {
            entry,
            now,
            was_in_force: result > 0,
        }))
    }

    /// Writes back what Redis has lost. It gives `false` if another process is doing so.
    pub(crate) async fn restore_overrides(
        &self,
        mut entries: &[Entry],
        horizon: u64,
    ) -> Result<bool, ScriptError> {
        let process = fastrand::u64(..);
        loop {
            let page;
            (page, entries) = entries.split_at(entries.len().min(RESTORED_PER_CALL));
            let horizon = entries.is_empty().then(|| argument(horizon));
            let mut arguments = vec![argument(process), horizon.unwrap_or_default()];
            for entry in page {
                let (stamp, end) = (argument(entry.stamp), argument(entry.end.unwrap_or(0)));
                arguments.extend([argument(&entry.id), stamp, end, entry.value.to_vec()]);
            }
            let is_accepted: bool = fields(self.act("restore", arguments).await?)?;
            if !is_accepted || entries.is_empty() {
                return Ok(is_accepted);
            }
        }
    }

    pub(crate) async fn add_to_history(&self, line: &str) -> Result<(), ScriptError> {
        let arguments = vec![line.into(), argument(HISTORY_LENGTH)];
        self.act("record", arguments).await.map(drop)
    }

    /// Each line, oldest first, and the millisecond at which it was added.
    pub(crate) async fn read_history(&self) -> Result<Vec<(u64, String)>, ScriptError> {
        let items: Vec<String> = fields(self.act("history", Vec::new()).await?)?;
        let parse = |item: &String| {
            let (time, line) = item.split_once('\n')?;
            Some((time.parse().ok()?, line.into()))
        };
        Ok(items.iter().filter_map(parse).collect())
    }

    /// The script does nothing else until it has imported all that version 0.1 stored.
    async fn act(&self, action: &str, mut arguments: Vec<Vec<u8>>) -> Result<Value, ScriptError> {
        arguments.insert(0, action.into());
        loop {
            let call = self.call(&OVERRIDES, Kind::Background, &KEYS, arguments.clone());
            match call.await? {
                Value::BulkString(reply) if reply == b"again" => {}
                reply => return Ok(reply),
            }
        }
    }
}
