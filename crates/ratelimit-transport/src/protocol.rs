//! What the transport needs of the store above it.

use std::time::Instant;

use redis::{Cmd, Value};
use smallvec::SmallVec;

use crate::{connection::Connection, error::Error, fault::Fault};

/// The text between the braces of a key, by which Redis or a proxy picks the shard.
pub type HashTag = SmallVec<[u8; 24]>;

/// Something to run atomically in Redis, and a caller who waits for the result.
///
/// It ends exactly once, in [`Protocol::complete`] or [`fail`](Self::fail). Only one that is
/// abandoned before it is sent, or that outlives the limiter's thread, is simply dropped.
pub trait Request: Send + 'static {
    /// How it is queued and sent.
    fn kind(&self) -> Kind;

    /// How much room it takes in a queue.
    fn size(&self) -> usize;

    /// The hash tag of its first key.
    fn hash_tag(&self) -> HashTag;

    /// Whether all of its keys have that hash tag.
    fn has_one_hash_tag(&self) -> bool;

    /// Equal for requests on the same keys.
    fn keys_id(&self) -> u64;

    /// Whether it may store more, and so fails on a server that is out of memory.
    fn needs_memory(&self) -> bool;

    /// Whether it need not be sent, because nobody waits for it.
    fn is_abandoned(&self) -> bool;

    /// Says that it was sent, and that its caller should wait no longer: its deadline has passed, or
    /// its connection was left. It is said at most once, and the request still ends later. A late
    /// reply is waited for a minute.
    fn overdue(&mut self);

    /// Ends it without a result.
    fn fail(self, failure: Failure);
}

/// How a request is queued and sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A client of the application waits for it.
    Check,
    /// Gets further room in a full queue, since it may give quota back, and further calls in flight.
    Change,
    /// Never delays a check, and never begins an outage.
    Background,
}

/// Why a request has no reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// It did not run: its node is in an outage, no node serves it, or Redis refused it whole.
    Unavailable,
    /// It may have run, and no reply can say so any more. It is never sent again.
    InDoubt,
    /// It did not run: Redis answers, but the queue was full or too long.
    Overloaded,
    /// It did not run: it has several hash tags, and the endpoint is sharded.
    CrossShard,
}

/// How a call names its script.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum By {
    /// With `EVALSHA`.
    Hash,
    /// Also puts the script in the cache of the one server that runs it.
    Source,
}

/// What came of offering a request to a batch. An empty batch takes the request that it is made for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Added {
    /// The batch has taken it, and has grown by this weight.
    Weight(usize),
    /// The batch has no room for it.
    Full,
    /// The batch has room, but cannot hold this request beside the others.
    Conflict,
}

/// Turns requests into script calls, and their replies into results.
pub trait Protocol: Send + Sync + 'static {
    /// What the callers send.
    type Request: Request;
    /// The requests of one script call.
    type Batch: Send;

    /// No further call is added to a pipeline of this weight.
    const MAX_WEIGHT: usize;

    /// An empty batch for `first`, with room for about `expected` requests.
    fn batch(&self, first: &Self::Request, expected: usize) -> Self::Batch;

    /// Offers a request to a batch.
    fn add(&self, batch: &mut Self::Batch, request: &Self::Request) -> Added;

    /// The script call for a batch.
    fn command(&self, batch: &Self::Batch, by: By) -> Cmd;

    /// Decodes the reply to a call that left at `sent`.
    fn read(
        &self,
        batch: &mut Self::Batch,
        reply: Value,
        sent: Instant,
        now: Instant,
    ) -> Result<(), Fault>;

    /// Hands its result to the request that was added to `batch` as number `index`.
    fn complete(&self, batch: &mut Self::Batch, index: usize, request: Self::Request);

    /// Proves that requests work on a server, using keys under the hash tag `tag`.
    fn probe(
        &self,
        connection: &mut Connection,
        tag: u32,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Finds out whether one endpoint spreads its keys over several shards. The probe has passed
    /// under `tag`.
    fn is_sharded(
        &self,
        connection: &mut Connection,
        tag: u32,
    ) -> impl Future<Output = Result<bool, Error>> + Send;
}
