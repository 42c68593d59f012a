//! The requests that the store hands to the transport.

use std::hash::{DefaultHasher, Hash, Hasher};

use ratelimit_core::engine::Action;
use redis::Value;
use tokio::sync::oneshot;

use super::{keys, script::Script};
use crate::{
    store::{
        Reply,
        op::{Failure, Queries, Query},
    },
    transport::{self, HashTag, Kind},
};

pub(crate) enum Request {
    Accounts {
        queries: Queries,
        /// The request is refused already, so its takes are judged but spend nothing.
        is_dry: bool,
        reply: oneshot::Sender<Queries>,
    },
    Script(Box<ScriptCall>, oneshot::Sender<ScriptResult>),
}

/// A call of a script other than the one that decides. An error of it begins no outage.
#[derive(Clone)]
pub(crate) struct ScriptCall {
    pub(super) script: &'static Script,
    pub(super) kind: Kind,
    pub(super) hash_tag: HashTag,
    pub(super) keys: Vec<String>,
    pub(super) arguments: Vec<Vec<u8>>,
}

pub(crate) type ScriptResult = Result<Value, ScriptError>;

#[derive(Debug)]
pub(crate) enum ScriptError {
    NoReply,
    Refused(transport::Error),
}

impl Request {
    pub(super) fn new(queries: Queries, is_dry: bool) -> (Self, Reply) {
        let (reply, receiver) = Reply::channel();
        let request = Self::Accounts {
            queries,
            is_dry,
            reply,
        };
        (request, receiver)
    }

    fn queries(&self) -> &[Query] {
        match self {
            Self::Accounts { queries, .. } => queries,
            Self::Script(..) => &[],
        }
    }
}

impl transport::Request for Request {
    fn kind(&self) -> Kind {
        match self {
            Self::Script(call, _) => call.kind,
            _ if self.queries().iter().all(|query| query.op.is_take()) => Kind::Check,
            Self::Accounts { .. } => Kind::Change,
        }
    }

    fn size(&self) -> usize {
        self.queries().len().max(1)
    }

    fn hash_tag(&self) -> HashTag {
        match (self, self.queries().first()) {
            (Self::Script(call, _), _) => call.hash_tag.clone(),
            (_, first) => first.map_or_else(HashTag::new, |query| keys::hash_tag(query.op.uid)),
        }
    }

    fn has_one_hash_tag(&self) -> bool {
        has_one_uid(self.queries())
    }

    fn keys_id(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.queries()
            .iter()
            .for_each(|query| query.op.account().hash(&mut hasher));
        hasher.finish()
    }

    /// A script is left to try: it may only read, and its error harms nothing else.
    fn needs_memory(&self) -> bool {
        !self.queries().iter().all(|query| {
            matches!(
                query.op.action,
                Action::Take { cost: 0, .. }
                    | Action::Reset
                    | Action::Release { .. }
                    | Action::Ban { length: 0 }
            )
        })
    }

    fn is_abandoned(&self) -> bool {
        matches!(self, Self::Accounts { reply, .. } if reply.is_closed())
            && self.kind() == Kind::Check
    }

    /// The caller gets its answer now, so the late reply goes nowhere.
    fn overdue(&mut self) {
        match self {
            Self::Accounts { queries, reply, .. } => {
                let mut queries = queries.clone();
                queries
                    .iter_mut()
                    .for_each(|query| query.answer = Err(Failure::InDoubt));
                _ = take_sender(reply).send(queries);
            }
            Self::Script(_, reply) => _ = take_sender(reply).send(Err(ScriptError::NoReply)),
        }
    }

    fn fail(self, failure: transport::Failure) {
        match self {
            Self::Accounts {
                mut queries, reply, ..
            } => {
                let failure = match failure {
                    transport::Failure::Unavailable => Failure::Unavailable,
                    transport::Failure::InDoubt => Failure::InDoubt,
                    transport::Failure::Overloaded => Failure::Overloaded,
                    transport::Failure::CrossShard => Failure::CrossShard,
                };
                queries
                    .iter_mut()
                    .for_each(|query| query.answer = Err(failure));
                _ = reply.send(queries);
            }
            Self::Script(_, reply) => _ = reply.send(Err(ScriptError::NoReply)),
        }
    }
}

fn take_sender<T>(sender: &mut oneshot::Sender<T>) -> oneshot::Sender<T> {
    std::mem::replace(sender, oneshot::channel().0)
}

pub(super) fn has_one_uid(queries: &[Query]) -> bool {
    queries
        .windows(2)
        .all(|pair| pair[0].op.uid == pair[1].op.uid)
}
