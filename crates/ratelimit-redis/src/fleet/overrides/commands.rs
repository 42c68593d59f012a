//! Sets and removes overrides and blocks.

use std::{fmt::Write, sync::Arc, time::Duration};

use ratelimit_core::{
    Quota,
    internal::{checked_span, describe_span},
};

use super::{
    Overrides, failed,
    format::{Details, Id, Value},
    history::{HistoryEntry, Note},
    replacement::Quotas,
    table::Row,
};
use crate::{
    Error, ErrorKind, Limit, OverrideQuota, UidHandle,
    limit::limit_options,
    store::redis::{Entry, MAX_ENTRIES},
    uid::{address::parse_range, digest::Digester, handle::UidRef},
};

/// A longer uid is listed by its handle, so that each process's copy stays small.
const MAX_SHOWN_UID: usize = 256;

/// One change to the overrides and blocks.
#[derive(Debug)]
pub struct Edit<'a> {
    /// Whom it is about.
    pub subject: Subject<'a>,
    /// What they get.
    pub setting: Setting<'a>,
    /// With none, it lasts for good.
    pub duration: Option<Duration>,
}

/// Whom an override or a block is about.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    /// One uid, under every limit with this one's name.
    Uid(&'a Limit, UidRef<'a>),
    /// An address or a range.
    Range(&'a str),
}

/// What a [`Subject`] gets.
#[derive(Debug)]
pub enum Setting<'a> {
    /// Its override or block ends.
    Nothing,
    /// A 403.
    Block,
    /// Exactly this quota.
    Quota(OverrideQuota),
    /// A quota as the command spells it, which keeps what it does not name of the one it replaces.
    Text(&'a str),
}

impl Setting<'_> {
    /// The quota that it gives in place of `limit`'s.
    pub fn quota(&self, limit: &Limit) -> Result<Option<OverrideQuota>, Error> {
        let quota = match self {
            Self::Nothing | Self::Block => return Ok(None),
            Self::Quota(quota) => quota.clone(),
            Self::Text(text) if text.trim().eq_ignore_ascii_case("unlimited") => {
                OverrideQuota::Unlimited
            }
            Self::Text(text) => (limit.quota().parse_replacement(text))
                .map_err(Error::invalid)?
                .into(),
        };
        if let OverrideQuota::Limited(quota) = &quota {
            check_quota(limit, quota)?;
        }
        Ok(Some(quota))
    }
}

impl Overrides {
    /// Returns whether the subject had an override or a block before.
    pub(crate) async fn edit(
        self: &Arc<Self>,
        edit: Edit<'_>,
        note: &Note,
        digester: &Digester,
    ) -> Result<bool, Error> {
        let Edit {
            subject,
            setting,
            duration,
        } = edit;
        if let Some(duration) = duration {
            checked_span("duration", duration).map_err(Error::invalid)?;
        }
        let is_removal = matches!(setting, Setting::Nothing);
        let (id, quota, uid) = match subject {
            Subject::Uid(limit, uid) => {
                let shown = shown(uid, limit_options(limit).reveal_uids);
                (
                    Id::Uid(limit.name(), handle(uid, digester)?),
                    setting.quota(limit)?,
                    shown,
                )
            }
            Subject::Range(text) => match parse_range(text).map_err(Error::invalid)? {
                range if range.prefix_len() == 0 && !is_removal => {
                    return Err(Error::invalid(format_args!(
                        "{range} would block every client; give a narrower range"
                    )));
                }
                range => (Id::Range(range), None, None),
            },
        };
        let given = match setting {
            Setting::Text(text) => Some(text.trim().into()),
            _ => None,
        };
        let text = quota.as_ref().map_or("block".into(), ToString::to_string);
        let reason = note.reason.clone();
        let value = Value {
            details: Details { given, reason },
            quota: &text,
            uid,
        };

        let mut action = describe(id, &value, is_removal);
        if let Some(duration) = duration {
            _ = write!(action, " --for {}", describe_span(duration));
        }
        let value = if is_removal {
            Vec::new()
        } else {
            value.to_bytes()
        };
        self.write(&id.to_string(), &value, duration, note.on(action)?)
            .await
    }

    /// Sets an entry, or removes it if `value` is empty.
    async fn write(
        self: &Arc<Self>,
        id: &str,
        value: &[u8],
        duration: Option<Duration>,
        line: HistoryEntry,
    ) -> Result<bool, Error> {
        let Some(redis) = &self.redis else {
            return self.write_in_memory(id, value, duration, line);
        };
        let written = redis
            .write_override(id, value, duration, &line.to_line())
            .await;
        let written = written
            .map_err(|error| failed("changed", &error))?
            .ok_or_else(full)?;
        let was_in_force = written.was_in_force;
        self.adopt(written).await;
        Ok(was_in_force)
    }

    fn write_in_memory(
        &self,
        id: &str,
        value: &[u8],
        duration: Option<Duration>,
        line: HistoryEntry,
    ) -> Result<bool, Error> {
        let entry = Entry {
            id: id.into(),
            stamp: 0,
            end: duration.map(|duration| duration.as_millis() as u64),
            value: value.into(),
        };
        let now = self.clock.ticks();
        let row = Row::read(entry, 0, now, &mut Quotas::default());
        self.change(|table| {
            table.expire(now, false);
            let was_in_force = table.delete(id, 0);
            if !value.is_empty() {
                if table.count_active() >= MAX_ENTRIES {
                    return Err(full());
                }
                table.merge(row);
            }
            if was_in_force || !value.is_empty() {
                self.record_in_memory(line);
            }
            Ok(was_in_force)
        })
    }
}

fn handle(uid: UidRef<'_>, digester: &Digester) -> Result<UidHandle, Error> {
    match uid {
        UidRef::Bytes([]) => Err(Error::new(
            ErrorKind::EmptyUid,
            "the uid is empty; give the one that is counted",
        )),
        UidRef::Bytes(uid) => Ok(UidHandle(digester.digest(uid))),
        UidRef::Handle(handle) => Ok(handle),
    }
}

/// The uid itself, if it may reach Redis.
fn shown(uid: UidRef<'_>, is_revealed: bool) -> Option<&[u8]> {
    match uid {
        UidRef::Bytes(uid) if is_revealed && uid.len() <= MAX_SHOWN_UID => Some(uid),
        _ => None,
    }
}

/// A change in the command's words.
fn describe(id: Id<'_>, value: &Value<'_>, is_removal: bool) -> String {
    let name = |handle: UidHandle| {
        (value.uid).map_or(handle.to_string(), |uid| {
            String::from_utf8_lossy(uid).into()
        })
    };
    let quota = value.details.given.as_deref().unwrap_or(value.quota);
    let (quota, block) = if is_removal {
        ("--clear", "unblock")
    } else {
        (quota, "block")
    };
    match id {
        Id::Uid(rule, handle) => format!("override {rule} {} {quota}", name(handle)),
        Id::Range(range) => format!("{block} {range}"),
    }
}

fn check_quota(limit: &Limit, quota: &Quota) -> Result<(), Error> {
    let (name, expected) = (limit.name(), limit.quota().algorithm());
    if quota.algorithm() != expected {
        return Err(Error::invalid(format_args!(
            "the override is {}, so it would lose the usage; use {expected}, as {name:?} does",
            quota.algorithm()
        )));
    }
    limit.under(quota).map(drop).map_err(Error::invalid)
}

fn full() -> Error {
    Error::invalid(format_args!(
        "there are {MAX_ENTRIES} overrides and blocks already, which is the most; remove some, or give these uids a tier"
    ))
}
