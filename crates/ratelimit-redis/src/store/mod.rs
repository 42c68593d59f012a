//! Where counters are kept: in this process, or in Redis.

pub(crate) mod memory;
pub(crate) mod op;
pub(crate) mod redis;
mod reply;
pub(crate) mod turn;

pub(crate) use self::reply::Reply;
use self::{
    memory::{Memory, Run},
    redis::Redis,
};
use crate::{
    store::op::{Queries, Query},
    support::clock::Clock,
};

pub(crate) enum Store {
    Memory(Memory, Clock),
    Redis(Redis),
}

impl Store {
    /// Decides a check if that takes no I/O, and else returns the Redis to send it to. In an outage
    /// the check keeps the failure that it starts with.
    #[inline]
    pub(crate) fn try_check(&self, queries: &mut [Query]) -> Option<&Redis> {
        match self {
            Self::Memory(memory, clock) => {
                memory.apply(queries, Run::whole_quota(clock.now()));
                None
            }
            Self::Redis(redis) => {
                let is_up = |query: &Query| !redis.is_down_for(&query.op);
                queries.iter().any(is_up).then_some(redis)
            }
        }
    }

    /// Carries out `queries`, which have one uid, after all that this process has sent for it.
    pub(crate) fn apply(&self, mut queries: Queries) -> Reply {
        match self {
            Self::Memory(memory, clock) => {
                for query in queries.chunks_mut(1) {
                    memory.apply(query, Run::whole_quota(clock.now()));
                }
                Reply::ready(queries)
            }
            Self::Redis(redis) => redis.enqueue(queries),
        }
    }

    pub(crate) fn redis(&self) -> Option<&Redis> {
        match self {
            Self::Memory(..) => None,
            Self::Redis(redis) => Some(redis),
        }
    }
}
