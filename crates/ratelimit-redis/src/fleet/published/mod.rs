//! What each process publishes of itself, for `status` and `top`.
//!
//! | Key | Holds |
//! |---|---|
//! | `process:ID` | A process's document. The sync's `processes` says which are alive |
//! | `policy:ID` | A policy's document, shared by the processes that have it |
//! | `top:ID` | One process's busiest and most refused uids in one period, as a hash by rule |
//! | `top` | The ids of those periods, by the millisecond at which each expires |
//!
//! All documents are JSON. A reader skips the fields that it does not know, and leaves out a document
//! or a rule that it cannot read.

mod direct_limits;
mod periods;
mod publisher;
mod recorder;
mod sketch;
mod status;
mod top;

use futures_util::future::try_join_all;
use redis::FromRedisValue;

pub(super) use self::publisher::{HOST_NAME, Publisher, RENEWAL};
pub use self::{
    publisher::Publication,
    status::{FleetStatus, ProcessStatus, RuleStatus},
    top::{RuleTop, TopEntry},
};
pub(crate) use self::{publisher::Published, recorder::Recording, top::read_top};
use crate::store::redis::{Redis, ScriptError};

/// It is not `traffic`, where version 0.1 publishes in another form.
const TRAFFIC: &str = "top";

/// Few enough that one round does not hold up the fleet's checks.
const KEYS_AT_ONCE: usize = 16;

/// Reads the key `KIND:ID` of each id with `command`. A key may have expired since it was listed.
async fn read_keys<T: FromRedisValue>(
    redis: &Redis,
    command: &str,
    kind: &str,
    ids: &[String],
    mut each: impl FnMut(T),
) -> Result<(), ScriptError> {
    for ids in ids.chunks(KEYS_AT_ONCE) {
        let read = |id| redis.command(command, &format!("{kind}:{id}"), &[]);
        let replies = Vec::from_iter(ids.iter().map(read));
        try_join_all(replies).await?.into_iter().for_each(&mut each);
    }
    Ok(())
}
