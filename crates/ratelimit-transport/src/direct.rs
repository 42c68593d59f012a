//! Drives a session for one check on the caller's own task.
//!
//! Handing a check to the limiter's thread and back costs two wake-ups, which on a quiet service is
//! a large part of the round trip. A direct connection is used only while the node is idle, so no
//! check overtakes a queued refund, and load is always batched.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use tokio::runtime::Handle;

use crate::{
    alarm::Alarm,
    job::Job,
    member::Member,
    network::Network,
    pool::{Place, Pooled},
    protocol::Protocol,
    session::{Action, ConnectionId, Session},
};

/// A connection that has been taken out of the pool.
pub(crate) struct Direct<P: Protocol> {
    network: Arc<Network<P>>,
    member: Arc<Member<P::Request>>,
    place: Place,
    pooled: Box<Pooled>,
}

/// A job on its way.
struct Call<P: Protocol> {
    session: Session<P>,
    /// There is none once the session has left the connection.
    place: Option<Place>,
    pooled: Box<Pooled>,
    is_over: bool,
}

/// Ends a call when its caller stops driving it. The limiter's thread reads any reply that is owed.
struct Guard<P: Protocol>(Option<Call<P>>);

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
        let (place, pooled) = member.pool.take(runtime.id(), now)?;
        let (network, member) = (network.clone(), member.clone());
        let Some(pooled) = pooled else {
            runtime.spawn(connect(network, member, place));
            return None;
        };
        Some(Self {
            network,
            member,
            place,
            pooled,
        })
    }

    /// Sends `job`, and returns once it has ended, is overdue or has gone to the router.
    pub(crate) async fn send(mut self, job: Job<P::Request>) {
        let is_here = Handle::try_current().is_ok_and(|runtime| runtime.id() == self.place.runtime);
        // It owes no reply, so it is ready only if it has closed.
        let is_closed = self
            .pooled
            .connection
            .poll_replies(&mut Context::from_waker(Waker::noop()))
            .is_ready();
        if !is_here || is_closed {
            return self.network.router.push(job);
        }
        let mut guard = Guard(None);
        let call = guard.0.insert(Call {
            session: Session::direct(self.network, self.member, job),
            place: Some(self.place),
            pooled: self.pooled,
            is_over: false,
        });
        call.act(Instant::now());
        while !call.is_over && call.place.is_some() {
            poll_fn(|cx| call.poll_event(cx)).await;
        }
    }
}

impl<P: Protocol> Call<P> {
    /// Waits for a reply or for the alarm, and acts on it.
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let replies = self.pooled.connection.poll_replies(cx);
        if replies.is_pending() {
            ready!(self.pooled.alarm.poll(cx));
        }
        let (id, now) = (ConnectionId::default(), Instant::now());
        match replies {
            Poll::Ready(Ok(replies)) => self.session.handle_replies(id, replies, now),
            Poll::Ready(Err(_)) => self.session.handle_closed(id, now),
            Poll::Pending => {}
        }
        self.act(now);
        Poll::Ready(())
    }

    fn act(&mut self, now: Instant) {
        match self.session.poll(now) {
            Some(Action::Send(commands)) => self.pooled.connection.send(&commands, None),
            Some(_) => self.is_over = true,
            None => self.is_over = self.session.is_drained(),
        }
        if !self.session.is_connected() && self.place.take().is_some() {
            // Whatever ended this connection has probably ended the others.
            self.session.member.pool.clear();
        }
        if !self.is_over {
            self.pooled.alarm.set(self.session.poll_timeout(now), now);
        }
    }

    /// Runs the rest on another runtime than the connection's own.
    async fn finish_elsewhere(mut self) {
        // A timer panics once its runtime has shut down, where a socket only fails.
        let own_alarm = std::mem::replace(&mut self.pooled.alarm, Alarm::new());
        self.act(Instant::now());
        while !self.is_over {
            poll_fn(|cx| self.poll_event(cx)).await;
        }
        self.pooled.alarm = own_alarm;
        self.put_back();
    }

    fn put_back(self) {
        if let Some(place) = &self.place {
            self.session.member.pool.put(place, self.pooled);
        }
    }
}

impl<P: Protocol> Drop for Guard<P> {
    fn drop(&mut self) {
        match self.0.take() {
            Some(call) if call.is_over => call.put_back(),
            Some(call) => {
                let runtime = call.session.network.runtime.clone();
                runtime.spawn(Box::pin(call.finish_elsewhere()));
            }
            None => {}
        }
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
        let alarm = Alarm::new();
        member
            .pool
            .put(&place, Box::new(Pooled { connection, alarm }));
    }
}
