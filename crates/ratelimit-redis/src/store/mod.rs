//! Where counters are kept: in this process, or in Redis.

pub(crate) mod memory;
pub(crate) mod op;
pub(crate) mod redis;
pub(crate) mod turn;

use futures_util::{
    TryFutureExt,
    future::{Either, ready},
};
use tokio::sync::oneshot;

use self::{
    memory::{Memory, Run},
    redis::Redis,
};
use crate::{Error, Usage, support::clock::Clock};

pub(crate) enum Store {
    Memory(Memory, Clock),
    Redis(Redis),
}

impl Store {
    /// Carries out `usages` in order, after all that this process has sent for their uids. They must
    /// make one call. It begins at once, and resolves by the deadline.
    pub(crate) fn apply(
        &self,
        mut usages: Vec<Usage>,
    ) -> impl Future<Output = Result<Vec<Usage>, Error>> + use<> {
        match self {
            Self::Memory(memory, clock) => {
                for usage in usages.chunks_mut(1) {
                    memory.apply(usage, Run::whole_quota(clock.now()));
                }
                Either::Left(ready(Ok(usages)))
            }
            Self::Redis(redis) => {
                let (sender, reply) = oneshot::channel();
                redis.enqueue(redis::Request::new(usages, false, Some(sender)));
                Either::Right(reply.map_err(|_| Error::stopped()))
            }
        }
    }

    #[inline]
    pub(crate) fn redis(&self) -> Option<&Redis> {
        match self {
            Self::Memory(..) => None,
            Self::Redis(redis) => Some(redis),
        }
    }
}
