//! Carries requests to the Redis node that owns their hash tag, within a deadline.
//!
//! This crate is a part of `ratelimit-redis`, and may change in any release. Depend on that one.
//!
//! It knows no limit, key layout or uid. A [`Protocol`] batches, encodes and decodes for it.
//! [`Thread::start`] makes a [`Network`], which takes each [`Request`] and ends it exactly once.
//!
//! The logic has no I/O and takes the time as an argument. A `Router` picks a request's `Node`,
//! which holds the queue and the outage state. A `Session` takes requests from there, and decides
//! what to send, what is overdue and when to connect. `driver` does its I/O on the limiter's own
//! thread, and [`simulation`] lets a test do that. A lone check goes by `direct` instead.

#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod connector;
mod credentials;
mod dial;
mod direct;
mod driver;
mod error;
mod fault;
mod job;
mod left;
mod monitor;
mod network;
mod node;
mod pipeline;
mod pool;
mod probe;
mod protocol;
mod readiness;
mod retry;
mod router;
mod runtime;
#[cfg(feature = "sentinel")]
mod sentinel;
mod session;
mod settings;
pub mod simulation;
#[cfg(test)]
mod tests {
    mod url;
}
mod thread;
mod timer;
#[cfg(feature = "tls")]
mod tls;
mod url;

pub use self::{
    connection::Connection,
    credentials::{BoxError, CredentialSource, Credentials},
    error::Error,
    fault::{Fault, Redirect},
    network::Network,
    protocol::{Added, By, Failure, HashTag, Kind, Protocol, Request},
    readiness::Findings,
    runtime::{Runtime, Stopped},
    thread::Thread,
    url::Address,
};
