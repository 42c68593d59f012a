//! Turns requests into calls of the Lua scripts, and their replies into answers.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use ratelimit_core::internal::OnceAMinute;
use redis::{Cmd, Value};

use super::{
    batch::{Batch, MAX_WEIGHT},
    clock::RedisClock,
    keys::Keys,
    probe,
    request::{Request, ScriptCall, ScriptError, ScriptResult},
};
use crate::{
    Usage,
    store::op::Failure,
    transport::{Added, By, Connection, Error, Fault, Protocol},
};

pub(crate) struct Scripts {
    pub(super) keys: Keys,
    pub(super) clock: RedisClock,
    /// Some node has passed the probe.
    pub(super) has_answered: AtomicBool,
    foreign_warning: OnceAMinute,
}

#[allow(clippy::large_enum_variant, reason = "nearly every call decides")]
pub(crate) enum Call {
    Decide(Batch),
    /// It holds one request.
    Other(Arc<ScriptCall>, ScriptResult),
}

impl Scripts {
    pub(crate) fn new(prefix: &str) -> Self {
        Self {
            keys: Keys::new(prefix),
            clock: RedisClock::default(),
            has_answered: false.into(),
            foreign_warning: OnceAMinute::default(),
        }
    }
}

impl Protocol for Scripts {
    type Request = Request;
    type Batch = Call;

    const MAX_WEIGHT: usize = MAX_WEIGHT;

    fn batch(&self, first: &Request, expected: usize) -> Call {
        match first {
            Request::Accounts { .. } => Call::Decide(Batch::with_capacity(expected)),
            Request::Script(call, _) => Call::Other(call.clone(), Err(ScriptError::NoReply)),
        }
    }

    fn add(&self, call: &mut Call, request: &Request) -> Added {
        match (call, request) {
            (Call::Decide(batch), Request::Accounts { usages, is_dry, .. }) => {
                batch.add(usages, *is_dry, &self.keys)
            }
            (Call::Other(own, _), Request::Script(call, _)) if Arc::ptr_eq(own, call) => {
                Added::Weight(1)
            }
            _ => Added::Conflict,
        }
    }

    fn command(&self, call: &Call, by: By) -> Cmd {
        match call {
            Call::Decide(batch) => batch.command(by, || self.clock.estimate()),
            Call::Other(call, _) => {
                let start = call.script.map(|(script, keys)| script.call(by, keys, 0));
                start.unwrap_or_default().arg(&call.words).take()
            }
        }
    }

    fn read(
        &self,
        call: &mut Call,
        reply: Value,
        #[cfg_attr(not(feature = "metrics"), expect(unused_variables))] sent: Instant,
        now: Instant,
    ) -> Result<(), Fault> {
        match (call, reply) {
            (Call::Decide(batch), Value::BulkString(reply)) => {
                let time = batch
                    .read(&reply)
                    .ok_or(Fault::Outage(Error::UnexpectedReply))?;
                self.clock.observe(time, now);
                #[cfg(feature = "metrics")]
                {
                    use ratelimit_core::metrics::record;
                    record(
                        "ratelimit_redis_latency_seconds",
                        (now - sent).as_secs_f64(),
                    );
                    record("ratelimit_redis_batch_size", batch.len() as f64);
                }
            }
            // The script did nothing, because the calendar edges that it got do not hold its time.
            (Call::Decide(_), Value::ServerError(error)) if error.code() == "CLOCK" => {
                let time = error
                    .details()
                    .and_then(|text| text.rsplit(' ').next()?.parse().ok());
                self.clock
                    .observe(time.ok_or_else(|| Fault::from(error))?, now);
                return Err(Fault::Resend);
            }
            (Call::Decide(_), Value::ServerError(error)) => return Err(error.into()),
            (Call::Decide(_), _) => return Err(Fault::Outage(Error::UnexpectedReply)),
            (Call::Other(_, result), Value::ServerError(error)) => match error.into() {
                Fault::Outage(cause) => *result = Err(ScriptError::Refused(cause)),
                fault => return Err(fault),
            },
            (Call::Other(_, result), value) => *result = Ok(value),
        }
        Ok(())
    }

    fn complete(&self, call: &mut Call, index: usize, request: Request) {
        match (call, request) {
            (
                Call::Decide(batch),
                Request::Accounts {
                    mut usages,
                    recipient,
                    ..
                },
            ) => {
                batch.answer(index, &mut usages);
                let is_foreign = |usage: &&Usage| {
                    usage.answer == Err(Failure::Foreign)
                        || (batch.has_foreign_marks && usage.has_reached_a_threshold())
                };
                if let Some(foreign) = usages.iter().find(is_foreign)
                    && self.foreign_warning.allows(Instant::now())
                {
                    let key = self.keys.pattern(&foreign.op);
                    tracing::warn!(target: "ratelimit_redis", key, "a key holds another program's value; delete it, or choose another prefix");
                }
                recipient.receive(usages);
            }
            (Call::Other(_, result), Request::Script(_, Some(reply))) => {
                _ = reply.send(mem::replace(result, Err(ScriptError::NoReply)));
            }
            _ => {}
        }
    }

    async fn probe(&self, connection: &mut Connection, tag: u32) -> Result<(), Error> {
        probe::commands(connection, &self.keys, tag).await?;
        self.has_answered.store(true, Relaxed);
        Ok(())
    }

    async fn is_sharded(&self, connection: &mut Connection, tag: u32) -> Result<bool, Error> {
        probe::is_sharded(connection, &self.keys, tag).await
    }
}
