//! A protocol whose requests each add one to a key, and report all that they are told.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    time::{Duration, Instant},
};

use ratelimit_transport::{
    Added, By, Connection, Error, Failure, Fault, HashTag, Kind, Protocol, Request,
};
use redis::{Cmd, Script, Value};

const SOURCE: &str = "return redis.call('INCR', KEYS[1])";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Told {
    Overdue,
    Count(i64),
    Failed(Failure),
}

pub(crate) struct Increment {
    key: String,
    kind: Kind,
    told: Sender<Told>,
}

pub(crate) struct Caller(pub(crate) Receiver<Told>);

pub(crate) fn increment(key: &str, kind: Kind) -> (Increment, Caller) {
    let (key, (told, caller)) = (key.into(), mpsc::channel());
    (Increment { key, kind, told }, Caller(caller))
}

impl Caller {
    /// Waits for the next thing that the request is told. There is none once it has been dropped.
    #[track_caller]
    pub(crate) fn next(&self) -> Option<Told> {
        let told = self.0.recv_timeout(Duration::from_secs(20));
        assert_ne!(told, Err(mpsc::RecvTimeoutError::Timeout));
        told.ok()
    }

    pub(crate) fn so_far(&self) -> Vec<Told> {
        self.0.try_iter().collect()
    }
}

impl Request for Increment {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn size(&self) -> usize {
        1
    }

    fn hash_tag(&self) -> HashTag {
        self.key.as_bytes().into()
    }

    fn has_one_hash_tag(&self) -> bool {
        true
    }

    fn keys_id(&self) -> u64 {
        0
    }

    fn needs_memory(&self) -> bool {
        true
    }

    fn is_abandoned(&self) -> bool {
        false
    }

    fn overdue(&mut self) {
        _ = self.told.send(Told::Overdue);
    }

    fn fail(self, failure: Failure) {
        _ = self.told.send(Told::Failed(failure));
    }
}

pub(crate) struct Counter;

#[derive(Default)]
pub(crate) struct Call {
    key: Option<String>,
    count: i64,
}

impl Protocol for Counter {
    type Request = Increment;
    type Batch = Call;

    const MAX_WEIGHT: usize = 64;

    fn batch(&self, _: &Increment, _: usize) -> Call {
        Call::default()
    }

    fn add(&self, call: &mut Call, request: &Increment) -> Added {
        if call.key.is_some() {
            return Added::Conflict;
        }
        call.key = Some(request.key.clone());
        Added::Weight(1)
    }

    fn command(&self, call: &Call, by: By) -> Cmd {
        let mut command = Cmd::new();
        match by {
            By::Hash => command.arg("EVALSHA").arg(Script::new(SOURCE).get_hash()),
            By::Source => command.arg("EVAL").arg(SOURCE),
        };
        command.arg(1).arg(&call.key).take()
    }

    fn read(&self, call: &mut Call, reply: Value, _: Instant, _: Instant) -> Result<(), Fault> {
        match reply {
            Value::Int(count) => call.count = count,
            Value::ServerError(error) => return Err(error.into()),
            _ => return Err(Fault::Outage(Error::UnexpectedReply)),
        }
        Ok(())
    }

    fn complete(&self, call: &mut Call, _: usize, request: Increment) {
        _ = request.told.send(Told::Count(call.count));
    }

    async fn probe(&self, connection: &mut Connection, _: u32) -> Result<(), Error> {
        connection.exchange(redis::pipe().ping()).await.map(drop)
    }

    async fn is_sharded(&self, _: &mut Connection, _: u32) -> Result<bool, Error> {
        Ok(false)
    }
}
