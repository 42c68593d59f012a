//! An operator's change: whom it is about, what they get, who makes it and why.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use ratelimit_core::internal::{checked_span, describe_span};

use super::{
    Overrides,
    entry::{Entry, Id, Value},
    history::{HISTORY_LENGTH, HistoryEntry},
    replication::{act, failed},
};
use crate::{
    Error, ErrorKind, Limit, Limiter, OverrideQuota,
    limit::LimitOptions,
    store::redis::UNEXPECTED,
    uid::{address::parse_range, digest::Digest, handle::UidRef},
};

/// The most overrides and blocks in force together.
const MAX_ENTRIES: usize = 100_000;

/// A longer uid is listed by its handle, so that each process's copy stays small.
const MAX_SHOWN_UID: usize = 256;

/// How the gate and the command make changes.
#[derive(Debug, Clone, Copy)]
pub struct Operator<'a>(pub &'a Limiter);

/// A change to the overrides or blocks, which is made when it is awaited. It then tells whether there
/// was such an override or block before. One that fails is safe to repeat.
#[derive(Debug)]
#[must_use = "a change is made only when it is awaited"]
pub struct Change {
    limiter: Limiter,
    subject: Result<Subject, Error>,
    setting: Setting,
    author: Option<String>,
    reason: Option<String>,
}

/// Whom an override or a block is about.
#[derive(Debug)]
pub struct Subject {
    id: Id,
    /// That whose quota is replaced. A block has none.
    limit: Option<Limit>,
    /// The uid itself, if it may reach Redis.
    uid: Option<Vec<u8>>,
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

impl Operator<'_> {
    /// One uid, under every limit with this one's name.
    pub fn uid(self, limit: &Limit, uid: UidRef<'_>) -> Result<Subject, Error> {
        let (digest, uid) = self.identify(uid, LimitOptions::of(limit).reveal_uids)?;
        let (id, limit) = (Id::Uid(limit.name().into(), digest), Some(limit.clone()));
        Ok(Subject { id, limit, uid })
    }

    /// One caller, whose id reaches Redis as text only if it `is_revealed`.
    pub fn caller(self, id: UidRef<'_>, is_revealed: bool) -> Result<Subject, Error> {
        let (digest, uid) = self.identify(id, is_revealed)?;
        let (id, limit) = (Id::Caller(digest), None);
        Ok(Subject { id, limit, uid })
    }

    /// If `subject` is an error, the change fails with it.
    pub fn change(self, subject: Result<Subject, Error>, setting: Setting) -> Change {
        Change {
            limiter: self.0.clone(),
            subject,
            setting,
            author: None,
            reason: None,
        }
    }

    /// Adds a change to a counter to the history.
    pub async fn record(
        self,
        action: String,
        author: Option<String>,
        reason: Option<String>,
    ) -> Result<(), Error> {
        let entry = HistoryEntry::new(action, author, reason)?;
        self.0.0.fleet.overrides().record(entry).await
    }

    /// A uid's digest, and the uid itself if it may be shown.
    fn identify(self, uid: UidRef<'_>, is_shown: bool) -> Result<(Digest, Option<Vec<u8>>), Error> {
        match uid {
            UidRef::Bytes([]) => Err(Error::new(
                ErrorKind::EmptyUid,
                "the uid is empty; give the one that is counted",
            )),
            UidRef::Bytes(uid) => {
                let shown = (is_shown && uid.len() <= MAX_SHOWN_UID).then(|| uid.into());
                Ok((self.0.handle(uid).0, shown))
            }
            UidRef::Handle(handle) => Ok((handle.0, None)),
        }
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
        let (id, limit, uid) = (Id::Range(range), None, None);
        Ok(Self { id, limit, uid })
    }

    /// Everybody in a tier, or with `None` on the rule's own quota. `limit` has that quota.
    pub fn all(limit: &Limit, tier: Option<&str>) -> Self {
        Self {
            id: Id::All(limit.name().into(), tier.map(Into::into)),
            limit: Some(limit.clone()),
            uid: None,
        }
    }

    /// As the command would name it, for the history.
    pub fn words(&self) -> String {
        let uid = |digest: &Digest| match &self.uid {
            Some(uid) => String::from_utf8_lossy(uid).into(),
            None => crate::UidHandle(*digest).to_string(),
        };
        match &self.id {
            Id::Uid(name, digest) => format!("{name} {}", uid(digest)),
            Id::All(name, None) => format!("{name} --all"),
            Id::All(name, Some(tier)) => format!("{name} --tier {tier} --all"),
            Id::Range(range) => range.to_string(),
            Id::Caller(digest) => format!("--caller {}", uid(digest)),
        }
    }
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

impl Change {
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
        let subject = self.subject?;
        let quota = subject
            .limit
            .as_ref()
            .map(|limit| self.setting.quota(limit));
        let quota = quota.transpose()?.flatten().map(|quota| quota.to_string());
        let (is_set, given, duration) = match self.setting {
            Setting::Nothing => (false, None, None),
            Setting::Block(duration) | Setting::Quota(_, duration) => (true, None, duration),
            Setting::Text(text, duration) => (true, Some(text.trim().to_owned()), duration),
        };
        let words = subject.words();
        let mut action = match given.as_ref().or(quota.as_ref()) {
            Some(quota) => format!("override {words} {quota}"),
            None if is_set => format!("block {words}"),
            None if subject.limit.is_some() => format!("override {words} --clear"),
            None => format!("unblock {words}"),
        };
        if let Some(duration) = duration {
            checked_span("duration", duration).map_err(Error::invalid)?;
            action = format!("{action} --for {}", describe_span(duration));
        }
        let line = HistoryEntry::new(action, self.author, self.reason.clone())?;
        let value = is_set.then_some(Value {
            quota,
            given,
            reason: self.reason,
            uid: subject.uid,
        });
        let value = value.map(Value::into_bytes).unwrap_or_default();
        let millis = duration.map_or(0, |duration| duration.as_millis().max(1));
        let overrides = self.limiter.0.fleet.overrides();
        let was_in_force = overrides.write(subject.id, value, millis, line).await?;
        was_in_force.ok_or_else(|| Error::invalid(format_args!(
            "there are {MAX_ENTRIES} overrides and blocks already, which is the most; remove some, or give these uids a tier"
        )))
    }
}

impl IntoFuture for Change {
    type Output = Result<bool, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.make())
    }
}

impl Overrides {
    /// Sets an entry for `millis` or with 0 for good, or removes it if `value` is empty. Returns whether
    /// it was in force before, or `None` if there is no room.
    async fn write(
        self: &Arc<Self>,
        id: Id,
        value: Vec<u8>,
        millis: u128,
        line: HistoryEntry,
    ) -> Result<Option<bool>, Error> {
        let Some(redis) = &self.redis else {
            let text = [format!("0\n{millis}\n").into(), value].concat();
            let entry = Entry::parse(id, &text, 0, self.clock.ticks());
            return Ok(entry.and_then(|entry| self.write_in_memory(entry, line)));
        };
        let entry = (id.to_string(), value, millis, MAX_ENTRIES);
        let reply = act(redis, ("write", entry, line.to_line(), HISTORY_LENGTH)).await;
        let reply: Option<(bool, u64, Vec<u8>)> =
            reply.map_err(|error| failed("changed", &error))?;
        let Some((was_in_force, now, text)) = reply else {
            return Ok(None);
        };
        let entry = Entry::parse(id, &text, now, self.clock.ticks()).ok_or(UNEXPECTED)?;
        _ = self.refresh(Some(entry)).await;
        Ok(Some(was_in_force))
    }

    /// With no Redis to bring an older entry back, one that has ended need not be kept.
    fn write_in_memory(&self, entry: Entry, line: HistoryEntry) -> Option<bool> {
        self.change(|table| {
            while let Some(key) = table.newly_ended(self.clock.ticks()) {
                table.remove(key);
            }
            let (was_in_force, is_set) = (table.delete(&entry.id, 0), entry.until > 0);
            if is_set {
                (table.entries.len() < MAX_ENTRIES).then(|| table.merge(entry))?;
            }
            if was_in_force || is_set {
                self.record_in_memory(line);
            }
            Some(was_in_force)
        })
    }
}
