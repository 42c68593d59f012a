//! The record that a process exchanges with Redis, and its keys under the hash tag `{fleet}`.

use std::time::Duration;

use ratelimit_core::engine::Micros;
use redis::Value;
use tokio::sync::oneshot;

use super::{
    Redis,
    overrides::{HEAD, Head, number},
    request::{Request, ScriptCall, ScriptError, ScriptResult},
    script::{SYNC, Script},
};
use crate::transport::{Error, HashTag, Kind};

/// No uid's hash tag is this short.
const FLEET: &str = "fleet";

/// What a process tells the fleet.
pub(crate) struct Record {
    pub(crate) process: u64,
    /// How long it is to be counted. With zero, it leaves.
    pub(crate) lifetime: Duration,
}

/// What a process learns of the fleet.
pub(crate) struct Synced {
    pub(crate) processes: u32,
    /// On Redis's clock.
    pub(crate) time: Micros,
    pub(crate) overrides: Head,
    /// Redis holds an override or a block that has ended.
    pub(crate) has_ended_override: bool,
    /// Redis was not counting this process, so it may have lost what the process has published.
    pub(crate) is_new: bool,
}

impl Redis {
    pub(crate) async fn sync(&self, record: &Record) -> Result<Synced, ScriptError> {
        let arguments = vec![
            format!("{:016x}", record.process).into(),
            record.lifetime.as_millis().to_string().into(),
        ];
        let reply = self
            .call(&SYNC, Kind::Background, &["processes", HEAD], arguments)
            .await?;
        // A list, so that a later release can add to it.
        let fields = reply.into_sequence().unwrap_or_default();
        let (processes, overrides, now) = match &fields[..] {
            [
                Value::Int(count),
                Value::BulkString(head),
                Value::BulkString(now),
                ..,
            ] => (*count, Head::parse(head), number(now).unwrap_or(0)),
            _ => return Err(ScriptError::Refused(Error::UnexpectedReply)),
        };
        Ok(Synced {
            processes: processes.try_into().unwrap_or(0),
            time: now.saturating_mul(1_000),
            overrides,
            has_ended_override: overrides.has_ended_entry(now),
            is_new: fields.get(3) == Some(&Value::Int(1)),
        })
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
            Request::Script(Box::new(call), sender),
            self.runtime().now(),
        );
        reply.await.unwrap_or(Err(ScriptError::NoReply))
    }
}
