//! Drives a session for one check on the caller's own task.
//!
//! Handing a check to the limiter's thread and back costs two wake-ups, which on a quiet service is
//! a large part of the round trip. A direct connection is used only while the node is idle, so no
//! check overtakes a queued refund, and load is always batched.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Waker},
    time::Instant,
};

use tokio::{runtime::Handle, time::timeout};

use crate::{
    connection::Connection,
    job::Job,
    member::Member,
    network::Network,
    pool::Place,
    protocol::Protocol,
    session::{Action, Session},
};

pub(crate) struct Direct<P: Protocol> {
    network: Arc<Network<P>>,
    member: Arc<Member<P::Request>>,
    place: Place,
    connection: Connection,
}

impl<P: Protocol> Direct<P> {
    /// The current runtime's connection, if the node is idle. If it has none, one is begun.
    pub(crate) fn take(
        network: &Arc<Network<P>>,
        member: &Arc<Member<P::Request>>,
        now: Instant,
    ) -> Option<Self> {
        if !member.node.is_idle() || member.node.is_down() {
            return None;
        }
        let runtime = Handle::try_current().ok()?;
        let (place, connection) = member.pool.take(runtime.id(), now)?;
        let (network, member) = (network.clone(), member.clone());
        let Some(connection) = connection else {
            runtime.spawn(connect(network, member, place));
            return None;
        };
        Some(Self {
            network,
            member,
            place,
            connection,
        })
    }

    /// Finishes `job`, or hands it to the router. If this is dropped midway, so is the connection.
    pub(crate) async fn send(mut self, job: Job<P::Request>) {
        let (router, member) = (&self.network.router, &*self.member);
        let is_here = Handle::try_current().is_ok_and(|runtime| runtime.id() == self.place.runtime);
        if !is_here
            || self
                .connection
                .poll_closed(&mut Context::from_waker(Waker::noop()))
        {
            return router.push(job);
        }
        let mut session = Session::direct(self.network.clone(), self.member.clone(), job);
        let mut now = Instant::now();
        if let Some(Action::Send(commands)) = session.poll(now) {
            let mut exchange = pin!(self.connection.exchange(&commands));
            while !session.is_drained() {
                // A span, as a test may have paused the runtime's clock, which then runs ahead.
                let wait = session.poll_timeout(now).unwrap_or(now) - now;
                let replies = timeout(wait, &mut exchange).await;
                now = Instant::now();
                match replies {
                    Ok(Ok(replies)) => session.handle_replies(replies, now),
                    Ok(Err(_)) => session.handle_closed(now),
                    Err(_) => {}
                }
                if session.poll(now).is_some() {
                    // Whatever dropped this connection has probably dropped the others.
                    return member.pool.clear();
                }
            }
        }
        member.pool.put(&self.place, self.connection);
    }
}

async fn connect<P: Protocol>(
    network: Arc<Network<P>>,
    member: Arc<Member<P::Request>>,
    place: Place,
) {
    let own = network.clone();
    if let Ok(Ok(login)) = network
        .runtime
        .run(async move { own.connector.login().await })
        .await
        && let Ok(connection) = network.connector.to_node(&place.address, &login).await
    {
        member.pool.put(&place, connection);
    }
}
