//! Calls on the fleet's keys, which are named `PREFIX:1:{fleet}:NAME`. Each is queued at once, and
//! none delays a check.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::future::BoxFuture;
use redis::{FromRedisValue, ToRedisArgs};
use tokio::sync::oneshot;

use super::{
    Redis,
    request::{Request, ScriptCall, ScriptError},
    script::Script,
};
use crate::{Error, transport};

/// The hash tag of the fleet's keys. No uid's is this short.
pub(super) const FLEET: &str = "fleet";

pub(crate) const UNEXPECTED: ScriptError = ScriptError::Refused(transport::Error::UnexpectedReply);

type Reply<T> = BoxFuture<'static, Result<T, ScriptError>>;

impl Redis {
    /// Runs a script on the keys of these names.
    pub(crate) fn eval<T: FromRedisValue>(
        &self,
        script: &'static Script,
        names: &[&str],
        arguments: impl ToRedisArgs,
    ) -> Reply<T> {
        let keys = Vec::from_iter(names.iter().map(|name| self.fleet_key(name)));
        self.call(Some((script, keys.len())), (keys, arguments))
    }

    /// Runs a plain command, which some providers bill as one where a script counts as several.
    pub(crate) fn command<T: FromRedisValue>(
        &self,
        command: &str,
        name: &str,
        arguments: &[&str],
    ) -> Reply<T> {
        self.call(None, (command, self.fleet_key(name), arguments))
    }

    /// Whether Redis has ever been reached.
    pub(crate) fn has_answered(&self) -> bool {
        self.0.protocol().has_answered.load(Relaxed)
    }

    fn fleet_key(&self, name: &str) -> String {
        self.0.protocol().keys.other(FLEET, name)
    }

    fn call<T: FromRedisValue>(
        &self,
        script: Option<(&'static Script, usize)>,
        words: impl ToRedisArgs,
    ) -> Reply<T> {
        let (words, (sender, reply)) = (words.to_redis_args(), oneshot::channel());
        let call = Arc::new(ScriptCall { script, words });
        self.enqueue(Request::Script(call, Some(sender)));
        Box::pin(async {
            let reply = reply.await.unwrap_or(Err(ScriptError::NoReply))?;
            T::from_redis_value(reply).or(Err(UNEXPECTED))
        })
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

impl From<ScriptError> for Error {
    fn from(error: ScriptError) -> Self {
        Self::unavailable(error.to_string())
    }
}
