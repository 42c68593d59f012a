//! An operator's change: whom it is about, what they get, who makes it and why.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use ratelimit_core::internal::{checked_span, describe_span};

use super::{
    Overrides,
    format::{Details, Id, Value},
    history::HistoryEntry,
};
use crate::{
    Error, ErrorKind, Limit, OverrideQuota, UidHandle,
    limit::limit_options,
    uid::{address::parse_range, digest::Digester, handle::UidRef},
};

/// A longer uid is listed by its handle, so that each process's copy stays small.
const MAX_SHOWN_UID: usize = 256;

/// A change to the overrides or blocks, which is made when it is awaited. It then tells whether there
/// was such an override or block before. One that fails is safe to repeat.
#[must_use = "a change is made only when it is awaited"]
pub struct Change {
    overrides: Arc<Overrides>,
    subject: Result<Subject, Error>,
    setting: Setting,
    author: Option<String>,
    reason: Option<String>,
}

/// Whom an override or a block is about.
#[derive(Debug)]
pub struct Subject {
    id: String,
    /// As the command would name it.
    words: String,
    /// That whose quota is replaced. A block has none.
    limit: Option<Limit>,
    /// The uid itself, if it may reach Redis.
    shown: Option<Vec<u8>>,
}

/// What a [`Subject`] gets, and for how long unless that is for good.
#[derive(Debug, Clone)]
pub enum Setting {
    /// Its override or block ends.
    Nothing,
    /// A 403.
    Block(Option<Duration>),
    /// Exactly this quota.
    Quota(OverrideQuota, Option<Duration>),
    /// A quota as the command spells it, which keeps what it does not name of the one it replaces.
    Text(String, Option<Duration>),
}

impl Change {
    pub(crate) fn of(
        overrides: Arc<Overrides>,
        subject: Result<Subject, Error>,
        setting: Setting,
    ) -> Self {
        Self {
            overrides,
            subject,
            setting,
            author: None,
            reason: None,
        }
    }

    /// Says why, in at most 500 characters. It goes into the [history](crate::Limiter::history), and
    /// is listed with the override or block.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = Some(reason.into());
        self
    }

    /// Says who makes it, for the history. The default is the name of this program.
    pub fn by(mut self, author: impl Into<String>) -> Self {
        self.author = Some(author.into());
        self
    }

    async fn make(self) -> Result<bool, Error> {
        let Subject {
            id,
            words,
            limit,
            shown,
        } = self.subject?;
        let quota = limit
            .as_ref()
            .map(|limit| self.setting.quota(limit))
            .transpose()?;
        let quota = quota
            .flatten()
            .map_or("block".into(), |quota| quota.to_string());
        let (given, duration) = match &self.setting {
            Setting::Nothing => (None, None),
            Setting::Block(duration) | Setting::Quota(_, duration) => (None, *duration),
            Setting::Text(text, duration) => (Some(text.trim()), *duration),
        };
        let is_removal = matches!(self.setting, Setting::Nothing);
        let mut action = match (limit, is_removal) {
            (Some(_), false) => format!("override {words} {}", given.unwrap_or(&quota)),
            (Some(_), true) => format!("override {words} --clear"),
            (None, false) => format!("block {words}"),
            (None, true) => format!("unblock {words}"),
        };
        if let Some(duration) = duration {
            checked_span("duration", duration).map_err(Error::invalid)?;
            action = format!("{action} --for {}", describe_span(duration));
        }
        let line = HistoryEntry::new(action, self.author, self.reason.clone())?;
        let details = Details {
            given: given.map(Into::into),
            reason: self.reason,
        };
        let value = Value {
            details,
            quota: &quota,
            uid: shown.as_deref(),
        };
        let value = if is_removal {
            Vec::new()
        } else {
            value.to_bytes()
        };
        self.overrides.write(&id, &value, duration, line).await
    }
}

impl IntoFuture for Change {
    type Output = Result<bool, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.make())
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change").finish_non_exhaustive()
    }
}

impl Subject {
    /// An address or a range.
    pub fn range(text: &str) -> Result<Self, Error> {
        let range = parse_range(text).map_err(Error::invalid)?;
        if range.prefix_len() == 0 {
            return Err(Error::invalid(format_args!(
                "{range} would block every client; give a narrower range"
            )));
        }
        Ok(Self {
            id: Id::Range(range).to_string(),
            words: range.to_string(),
            limit: None,
            shown: None,
        })
    }

    pub(crate) fn of_uid(
        limit: &Limit,
        uid: UidRef<'_>,
        digester: &Digester,
    ) -> Result<Self, Error> {
        let (handle, shown, name) = identify(uid, limit_options(limit).reveal_uids, digester)?;
        Ok(Self {
            id: Id::Uid(limit.name(), handle).to_string(),
            words: format!("{} {name}", limit.name()),
            limit: Some(limit.clone()),
            shown,
        })
    }

    /// Everybody in a tier, or with `None` on the rule's own quota. `limit` has that quota.
    pub fn all(limit: &Limit, tier: Option<&str>) -> Self {
        let option = tier.map(|tier| format!(" --tier {tier}"));
        Self {
            id: Id::All(limit.name(), tier).to_string(),
            words: format!("{}{} --all", limit.name(), option.unwrap_or_default()),
            limit: Some(limit.clone()),
            shown: None,
        }
    }

    pub(crate) fn of_caller(
        id: UidRef<'_>,
        is_revealed: bool,
        digester: &Digester,
    ) -> Result<Self, Error> {
        let (handle, shown, name) = identify(id, is_revealed, digester)?;
        Ok(Self {
            id: Id::Caller(handle).to_string(),
            words: format!("--caller {name}"),
            limit: None,
            shown,
        })
    }

    /// The rule and the uid as the history shows them.
    pub fn words(&self) -> &str {
        &self.words
    }
}

/// A uid's handle, the uid itself if it may be shown, and the better of the two as text.
fn identify(
    uid: UidRef<'_>,
    is_revealed: bool,
    digester: &Digester,
) -> Result<(UidHandle, Option<Vec<u8>>, String), Error> {
    let handle = match uid {
        UidRef::Bytes([]) => {
            return Err(Error::new(
                ErrorKind::EmptyUid,
                "the uid is empty; give the one that is counted",
            ));
        }
        UidRef::Bytes(uid) => UidHandle(digester.digest(uid)),
        UidRef::Handle(handle) => handle,
    };
    Ok(match uid {
        UidRef::Bytes(uid) if is_revealed && uid.len() <= MAX_SHOWN_UID => (
            handle,
            Some(uid.into()),
            String::from_utf8_lossy(uid).into(),
        ),
        _ => (handle, None, handle.to_string()),
    })
}

impl Setting {
    /// The quota that it gives in place of `limit`'s.
    pub fn quota(&self, limit: &Limit) -> Result<Option<OverrideQuota>, Error> {
        let quota = match self {
            Self::Text(text, _) if !text.trim().eq_ignore_ascii_case("unlimited") => limit
                .quota()
                .parse_replacement(text)
                .map_err(Error::invalid)?,
            Self::Quota(OverrideQuota::Limited(quota), _) => quota.clone(),
            Self::Text(..) | Self::Quota(..) => return Ok(Some(OverrideQuota::Unlimited)),
            Self::Nothing | Self::Block(_) => return Ok(None),
        };
        let (name, expected) = (limit.name(), limit.quota().algorithm());
        if quota.algorithm() != expected {
            return Err(Error::invalid(format_args!(
                "the override is {}, so it would lose the usage; use {expected}, as {name:?} does",
                quota.algorithm()
            )));
        }
        limit.under(&quota).map_err(Error::invalid)?;
        Ok(Some(quota.into()))
    }
}
