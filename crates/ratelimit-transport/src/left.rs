//! The connections that a session has left. Redis may still run what they carried, as when a stall
//! ends, so they stay open for its replies.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::{pipeline::Pipeline, protocol::Protocol, session::ConnectionId};

/// How long a late reply is waited for.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(60);

/// The oldest is closed to make room for a further one.
const MAX_CONNECTIONS: usize = 8;

/// The oldest is first.
pub(crate) struct Left<P: Protocol>(Vec<Connection<P>>);

struct Connection<P: Protocol> {
    id: ConnectionId,
    until: Instant,
    in_flight: VecDeque<Pipeline<P>>,
}

impl<P: Protocol> Left<P> {
    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Tells every job in flight that it is overdue, and keeps it for its reply.
    pub(crate) fn add(
        &mut self,
        id: ConnectionId,
        mut in_flight: VecDeque<Pipeline<P>>,
        now: Instant,
    ) {
        in_flight.iter_mut().for_each(Pipeline::expire_all);
        let until = now + MAX_WAIT;
        self.0.push(Connection {
            id,
            until,
            in_flight,
        });
    }

    /// The pipelines that a connection has yet to answer.
    pub(crate) fn in_flight(&mut self, id: ConnectionId) -> Option<&mut VecDeque<Pipeline<P>>> {
        let connection = self.0.iter_mut().find(|connection| connection.id == id)?;
        Some(&mut connection.in_flight)
    }

    /// Removes a connection that is to be closed, and fails what it has not answered.
    pub(crate) fn pop_finished(&mut self, now: Instant) -> Option<ConnectionId> {
        let is_finished = |left: &Connection<P>| left.in_flight.is_empty() || left.until <= now;
        let oldest = (self.0.len() > MAX_CONNECTIONS).then_some(0);
        let index = self.0.iter().position(is_finished).or(oldest)?;
        let Connection { id, in_flight, .. } = self.0.remove(index);
        in_flight.into_iter().for_each(Pipeline::abandon);
        Some(id)
    }

    /// When the wait for the oldest ends.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.0.first().map(|connection| connection.until)
    }
}
