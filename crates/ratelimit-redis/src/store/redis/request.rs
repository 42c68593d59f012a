//! The requests that the store hands to the transport.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use ratelimit_core::engine::Action;
use redis::Value;
use tokio::sync::oneshot;

use super::{call::FLEET, keys, script::Script};
use crate::{
    Usage,
    store::op::Failure,
    transport::{self, HashTag, Kind},
};

pub(crate) enum Request {
    Accounts {
        usages: Vec<Usage>,
        /// The request is refused already, so its takes are judged but spend nothing.
        is_dry: bool,
        recipient: Box<dyn Recipient>,
    },
    Script(Arc<ScriptCall>, Option<oneshot::Sender<ScriptResult>>),
}

/// Takes the end of a request. It is called on whichever thread that comes, and in an outage that is
/// the sender's, before the request's sending returns.
pub(crate) trait Recipient: Send + 'static {
    /// Whether a check that has not been sent need not be.
    fn is_gone(&self) -> bool {
        false
    }

    /// Says that the request was sent, and has no reply in time. It still ends later.
    fn overdue(&mut self, usages: &[Usage]);

    fn receive(self: Box<Self>, usages: Vec<Usage>);
}

/// One who has no use for a late reply.
impl Recipient for Option<oneshot::Sender<Vec<Usage>>> {
    fn is_gone(&self) -> bool {
        self.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    fn overdue(&mut self, usages: &[Usage]) {
        Box::new(self.take()).receive(in_doubt(usages));
    }

    fn receive(self: Box<Self>, usages: Vec<Usage>) {
        _ = self.map(|sender| sender.send(usages));
    }
}

/// Copies of `usages`, for a caller who goes on without the reply.
pub(crate) fn in_doubt(usages: &[Usage]) -> Vec<Usage> {
    let answer = Err(Failure::InDoubt);
    usages
        .iter()
        .map(|usage| Usage {
            answer,
            ..usage.clone()
        })
        .collect()
}

/// A call on the fleet's keys. An error of it begins no outage.
pub(crate) struct ScriptCall {
    /// The script and its number of keys, unless the words are a plain command.
    pub(super) script: Option<(&'static Script, usize)>,
    pub(super) words: Vec<Vec<u8>>,
}

pub(crate) type ScriptResult = Result<Value, ScriptError>;

#[derive(Debug)]
pub(crate) enum ScriptError {
    NoReply,
    Refused(transport::Error),
}

impl Request {
    #[inline]
    pub(crate) fn new(usages: Vec<Usage>, is_dry: bool, recipient: impl Recipient) -> Self {
        let recipient = Box::new(recipient);
        Self::Accounts {
            usages,
            is_dry,
            recipient,
        }
    }

    fn usages(&self) -> &[Usage] {
        match self {
            Self::Accounts { usages, .. } => usages,
            Self::Script(..) => &[],
        }
    }
}

impl transport::Request for Request {
    fn kind(&self) -> Kind {
        match self {
            Self::Script(..) => Kind::Background,
            _ if self.usages().iter().all(|usage| usage.op.is_take()) => Kind::Check,
            Self::Accounts { .. } => Kind::Change,
        }
    }

    fn size(&self) -> usize {
        self.usages().len().max(1)
    }

    fn hash_tag(&self) -> HashTag {
        match (self, self.usages().first()) {
            (Self::Script(..), _) => HashTag::from_slice(FLEET.as_bytes()),
            (_, first) => first.map_or_else(HashTag::new, |usage| keys::hash_tag(usage.op.uid)),
        }
    }

    fn has_one_hash_tag(&self) -> bool {
        has_one_uid(self.usages())
    }

    fn keys_id(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.usages()
            .iter()
            .for_each(|usage| usage.op.account().hash(&mut hasher));
        hasher.finish()
    }

    /// A script is left to try: it may only read, and its error harms nothing else.
    fn needs_memory(&self) -> bool {
        !self.usages().iter().all(|usage| {
            matches!(
                usage.op.action,
                Action::Take { is_free: true, .. }
                    | Action::Reset
                    | Action::Release { .. }
                    | Action::Ban { length: 0 }
            )
        })
    }

    fn is_abandoned(&self) -> bool {
        matches!(self, Self::Accounts { recipient, .. } if recipient.is_gone())
            && self.kind() == Kind::Check
    }

    fn overdue(&mut self) {
        match self {
            Self::Accounts {
                usages, recipient, ..
            } => recipient.overdue(usages),
            // Its caller takes a closed channel for no reply.
            Self::Script(_, reply) => *reply = None,
        }
    }

    fn fail(self, failure: transport::Failure) {
        let Self::Accounts {
            mut usages,
            recipient,
            ..
        } = self
        else {
            return;
        };
        let failure = match failure {
            transport::Failure::Unavailable => Failure::Unavailable,
            transport::Failure::InDoubt => Failure::InDoubt,
            transport::Failure::Overloaded => Failure::Overloaded,
            transport::Failure::CrossShard => Failure::CrossShard,
        };
        usages
            .iter_mut()
            .for_each(|usage| usage.answer = Err(failure));
        recipient.receive(usages);
    }
}

pub(super) fn has_one_uid(usages: &[Usage]) -> bool {
    usages
        .windows(2)
        .all(|pair| pair[0].op.uid == pair[1].op.uid)
}
