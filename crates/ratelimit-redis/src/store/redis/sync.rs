//! The record that a process exchanges with Redis, and its keys under the hash tag `{fleet}`.

use std::{
    fmt,
    sync::{LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::try_join;
use redis::{FromRedisValue, Value};
use tokio::sync::oneshot;

use super::{
    Redis,
    overrides::{ENTRIES, Head, INDEX, OLD_HEAD},
    request::{Request, ScriptCall, ScriptError, ScriptResult},
    script::{SYNC, Script},
};
use crate::transport::{Error, HashTag, Kind};

static HMGET: LazyLock<Script> = LazyLock::new(|| Script::plain("HMGET"));
static ZADD: LazyLock<Script> = LazyLock::new(|| Script::plain("ZADD"));
static ZCOUNT: LazyLock<Script> = LazyLock::new(|| Script::plain("ZCOUNT"));

pub(super) const PROCESSES: &str = "processes";

/// No uid's hash tag is this short.
const FLEET: &str = "fleet";

/// What a process tells the fleet.
pub(crate) struct Record {
    pub(crate) process: u64,
    /// How long it is to be counted. With zero, it leaves.
    pub(crate) lifetime: Duration,
    /// How long the keys are to last if no process syncs again.
    pub(crate) keys_lifetime: Duration,
}

/// What a process learns of the fleet.
pub(crate) struct Synced {
    pub(crate) processes: u32,
    /// The millisecond on Redis's clock.
    pub(crate) time: u64,
    /// Redis was not counting this process, so it may have lost what the process has published.
    pub(crate) is_new: bool,
    /// It changes when a process joins or leaves.
    roster: String,
    /// That of the overrides and blocks.
    pub(crate) head: Head,
    /// They must be read though their head has not moved, to import or restore them.
    pub(crate) must_read: bool,
}

/// What a [poll](Redis::poll) does besides looking for changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Errand {
    Nothing,
    /// Has this process counted for longer.
    Renew,
    /// Looks whether a process has fallen silent.
    Count,
}

impl Redis {
    pub(crate) async fn sync(&self, record: &Record) -> Result<Synced, ScriptError> {
        let lifetimes =
            [record.lifetime, record.keys_lifetime].map(|span| argument(span.as_millis()));
        let arguments = [record.id()].into_iter().chain(lifetimes).collect();
        let keys = [PROCESSES, ENTRIES, INDEX, OLD_HEAD];
        let reply = self.call(&SYNC, Kind::Background, &keys, arguments).await?;
        let (processes, time, is_new, roster, head, must_read) = fields(reply)?;
        Ok(Synced {
            processes,
            time,
            is_new,
            roster,
            head,
            must_read,
        })
    }

    /// Whether all is as `last` found it, in at most two plain commands. `now` is the millisecond on
    /// Redis's clock.
    pub(crate) async fn poll(
        &self,
        record: &Record,
        last: &Synced,
        errand: Errand,
        now: u64,
    ) -> Result<bool, ScriptError> {
        let call = |command, key, arguments| async move {
            self.call(command, Kind::Background, &[key], arguments)
                .await
        };
        let state = call(&HMGET, ENTRIES, vec!["head".into(), "roster".into()]);
        let errand = async {
            let (command, arguments, expected) = match errand {
                Errand::Nothing => return Ok(true),
                Errand::Renew => {
                    let until = argument(u128::from(now) + record.lifetime.as_millis());
                    (&ZADD, vec!["XX".into(), "CH".into(), until, record.id()], 1)
                }
                Errand::Count => (
                    &ZCOUNT,
                    vec![format!("({now}").into(), "+inf".into()],
                    last.processes,
                ),
            };
            Ok(call(command, PROCESSES, arguments).await? == Value::Int(expected.into()))
        };
        let (state, is_as_expected) = try_join(state, errand).await?;
        let (head, roster): (Option<Head>, Option<String>) = fields(state)?;
        // Where there are no overrides, the roster expires.
        let has_same_roster = roster.is_none_or(|roster| roster == last.roster);
        Ok(is_as_expected && has_same_roster && head.unwrap_or_default() == last.head)
    }

    /// Whether Redis has ever been reached.
    pub(crate) fn has_answered(&self) -> bool {
        self.0.protocol().has_answered.load(Relaxed)
    }

    /// Calls a script on the fleet's keys of these names.
    pub(super) async fn call(
        &self,
        script: &'static Script,
        kind: Kind,
        names: &[&str],
        arguments: Vec<Vec<u8>>,
    ) -> ScriptResult {
        let keys = names
            .iter()
            .map(|name| self.0.protocol().keys.other(FLEET, name));
        let call = ScriptCall {
            script,
            kind,
            hash_tag: HashTag::from_slice(FLEET.as_bytes()),
            keys: keys.collect(),
            arguments,
        };
        let (sender, reply) = oneshot::channel();
        self.0.enqueue(
            Request::Script(Box::new(call), Some(sender)),
            self.runtime().now(),
        );
        reply.await.unwrap_or(Err(ScriptError::NoReply))
    }
}

impl Record {
    fn id(&self) -> Vec<u8> {
        format!("{:016x}", self.process).into()
    }
}

impl fmt::Display for ScriptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoReply => f.write_str("Redis is not answering"),
            Self::Refused(cause) => cause.fmt(f),
        }
    }
}

pub(super) const UNEXPECTED: ScriptError = ScriptError::Refused(Error::UnexpectedReply);

pub(super) fn fields<T: FromRedisValue>(reply: Value) -> Result<T, ScriptError> {
    T::from_redis_value(reply).or(Err(UNEXPECTED))
}

pub(super) fn argument(value: impl ToString) -> Vec<u8> {
    value.to_string().into()
}
