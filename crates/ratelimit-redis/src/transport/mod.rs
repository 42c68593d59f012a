//! Carries requests to the Redis node that owns their hash tag. It knows no limit, key layout or
//! uid: a [`Protocol`] batches, encodes and decodes for it.
//!
//! The logic has no I/O and takes the time as an argument. A `Router` picks a request's `Node`,
//! which holds the queue and the outage state. A `Session` takes requests from there, and decides
//! what to send, what is overdue and when to connect. Two drivers do a session's I/O: `driver` on
//! the limiter's own thread, and `direct` on the caller's task.

#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod connector;
pub(crate) mod credentials;
mod direct;
mod driver;
mod error;
mod fault;
mod health;
mod job;
pub(crate) mod member;
mod monitor;
pub(crate) mod network;
mod node;
mod pipeline;
mod pool;
mod protocol;
mod readiness;
pub(crate) mod router;
pub(crate) mod runtime;
mod send;
#[cfg(feature = "sentinel")]
mod sentinel;
pub(crate) mod session;
#[cfg(feature = "cluster")]
pub(crate) mod slot_map;
mod thread;
mod timer;
#[cfg(feature = "tls")]
mod tls;
pub(crate) mod url;

pub use self::readiness::Findings;
pub(crate) use self::{
    connection::Connection,
    error::Error,
    fault::Fault,
    network::Network,
    protocol::{Added, By, Failure, HashTag, Kind, Protocol, Request},
    thread::Thread,
};
