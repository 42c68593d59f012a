//! Drives a node's session on the limiter's own thread.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use futures_util::{FutureExt, future::Fuse};
use tokio::{
    sync::mpsc,
    time::{interval_at, timeout},
};

use crate::{
    alarm::Alarm,
    connection::{Connection, Replies},
    error::Error,
    member::Member,
    monitor,
    network::{Connected, Network},
    protocol::Protocol,
    session::{Action, ConnectionId, MIN_CONNECT_TIMEOUT, Session},
};

/// Those that the session has left, and then the one in use.
#[derive(Default)]
struct Connections(Vec<(ConnectionId, Connection)>);

pub(crate) async fn run<P: Protocol>(network: Arc<Network<P>>, member: Arc<Member<P::Request>>) {
    let mut session = Session::new(network.clone(), member.clone(), Instant::now());
    let (network, member) = (&*network, &*member);
    let (mut connections, mut newest) = (Connections::default(), ConnectionId::default());
    let mut connecting = pin!(Fuse::terminated());
    let (aside_sender, mut asides) = mpsc::unbounded_channel();
    // It looks after the connection in use, and sends its own commands through `asides`.
    let mut monitor = pin!(Fuse::terminated());
    let mut alarm = Alarm::new();
    loop {
        let mut now = Instant::now();
        while let Some(action) = session.poll(now) {
            match action {
                Action::Connect(id) => {
                    newest = id;
                    connecting.set(connect(network, member).fuse());
                }
                Action::Send(commands) => {
                    if let Some(connection) = connections.get(newest) {
                        connection.send(&commands, None);
                    }
                }
                Action::Disconnect(id) => connections.0.retain(|(own, _)| *own != id),
                Action::Exit => return member.pool.close(),
            }
            now = Instant::now();
        }
        alarm.set(session.poll_timeout(now), now);
        if !session.is_connected() {
            monitor.set(Fuse::terminated());
            member.pool.close();
        }

        tokio::select! {
            biased;
            (id, replies) = poll_fn(|cx| connections.poll(cx)) => match replies {
                Ok(replies) => session.handle_replies(id, replies, Instant::now()),
                Err(_) => session.handle_closed(id, Instant::now()),
            },
            () = &mut monitor => {
                member.pool.close();
                session.handle_replaced(Instant::now());
            }
            Some((commands, replies)) = asides.recv() => {
                if let Some(connection) = connections.get(newest) {
                    connection.send(&commands, Some(replies));
                }
            }
            connected = &mut connecting => {
                let probed = connected.map(|Connected { connection, address, login, probed }| {
                    member.pool.open(address.clone());
                    monitor.set(monitor::run(network, member, address, &aside_sender, login).fuse());
                    connections.0.push((newest, connection));
                    probed
                });
                session.handle_connected(probed, Instant::now());
            }
            () = poll_fn(|cx| alarm.poll(cx)) => {}
            () = member.node.wake.notified() => {}
        }
    }
}

/// An attempt may take the whole timeout, which can be long. If its packets were lost, a later one
/// finds the node's return sooner.
async fn connect<P: Protocol>(
    network: &Network<P>,
    member: &Member<P::Request>,
) -> Result<Connected, Error> {
    let later = async {
        let start = Instant::now() + MIN_CONNECT_TIMEOUT;
        let mut attempts = interval_at(start.into(), MIN_CONNECT_TIMEOUT);
        loop {
            attempts.tick().await;
            if let Ok(Ok(connected)) = timeout(MIN_CONNECT_TIMEOUT, network.connect(member)).await {
                return connected;
            }
        }
    };
    tokio::select! {
        biased;
        first = network.connect(member) => first,
        connected = later => Ok(connected),
    }
}

impl Connections {
    fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let (_, connection) = self.0.iter_mut().find(|(own, _)| *own == id)?;
        Some(connection)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(ConnectionId, Result<Replies, Error>)> {
        for (index, (id, connection)) in self.0.iter_mut().enumerate() {
            if let Poll::Ready(replies) = connection.poll_replies(cx) {
                let id = *id;
                if replies.is_err() {
                    self.0.remove(index);
                }
                return Poll::Ready((id, replies));
            }
        }
        Poll::Pending
    }
}
