//! Drives a node's session on the limiter's own thread.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::Fuse};
use tokio::{
    sync::mpsc,
    time::{interval_at, sleep, timeout},
};

use crate::{
    connection::{Connection, Replies},
    connector::MIN_CONNECT_TIMEOUT,
    error::Error,
    network::Network,
    node::Node,
    probe::Connected,
    protocol::Protocol,
    session::{Action, ConnectionId, Session},
};

/// Those that the session has left, and then the newest.
type Connections = Vec<(ConnectionId, Connection)>;

pub(crate) async fn run<P: Protocol>(network: Arc<Network<P>>, node: Arc<Node<P::Request>>) {
    let mut session = Session::new(network.clone(), node.clone(), Instant::now());
    let (network, node) = (&*network, &*node);
    let (mut connections, mut newest) = (Connections::new(), ConnectionId::default());
    let mut connecting = pin!(Fuse::terminated());
    let (aside_sender, mut asides) = mpsc::unbounded_channel();
    // It looks after the connection in use, and sends its own commands through `asides`.
    let mut monitor = pin!(Fuse::terminated());
    let mut alarm = pin!(sleep(Duration::ZERO));
    loop {
        let mut now = Instant::now();
        while let Some(action) = session.poll(now) {
            match action {
                Action::Connect(id) => {
                    newest = id;
                    connecting.set(connect(network, node).fuse());
                }
                Action::Send(commands) => {
                    if let Some((_, connection)) = connections.last_mut() {
                        connection.send(&commands, None);
                    }
                }
                Action::Disconnect(id) => connections.retain(|(own, _)| *own != id),
                Action::Exit => return node.pool.close(),
            }
            now = Instant::now();
        }
        let wake = session.poll_timeout(now);
        if let Some(wake) = wake {
            alarm.as_mut().reset(wake.into());
        }
        if !session.is_connected() {
            monitor.set(Fuse::terminated());
            node.pool.close();
        }

        tokio::select! {
            biased;
            (id, replies) = poll_fn(|cx| poll_each(&mut connections, cx)) => match replies {
                Ok(replies) => session.handle_replies(id, replies, Instant::now()),
                Err(_) => {
                    connections.retain(|(own, _)| *own != id);
                    session.handle_closed(id, Instant::now());
                }
            },
            () = &mut monitor => {
                node.pool.close();
                session.handle_replaced(Instant::now());
            }
            Some((commands, replies)) = asides.recv() => {
                if let Some((_, connection)) = connections.last_mut() {
                    connection.send(&commands, Some(replies));
                }
            }
            connected = &mut connecting => {
                let probed = connected.map(|Connected { connection, address, login, probed }| {
                    node.pool.open(address.clone());
                    monitor.set(network.monitor(node, address, &aside_sender, login).fuse());
                    connections.push((newest, connection));
                    probed
                });
                session.handle_connected(probed, Instant::now());
            }
            () = &mut alarm, if wake.is_some() => {}
            () = node.wake.notified() => {}
        }
    }
}

/// An attempt may take the whole timeout, which can be long. If its packets were lost, a later one
/// finds the node's return sooner.
async fn connect<P: Protocol>(
    network: &Network<P>,
    node: &Node<P::Request>,
) -> Result<Connected, Error> {
    let later = async {
        let start = Instant::now() + MIN_CONNECT_TIMEOUT;
        let mut attempts = interval_at(start.into(), MIN_CONNECT_TIMEOUT);
        loop {
            attempts.tick().await;
            if let Ok(Ok(connected)) = timeout(MIN_CONNECT_TIMEOUT, network.connect(node)).await {
                return connected;
            }
        }
    };
    tokio::select! {
        biased;
        first = network.connect(node) => first,
        connected = later => Ok(connected),
    }
}

fn poll_each(
    connections: &mut Connections,
    cx: &mut Context<'_>,
) -> Poll<(ConnectionId, Result<Replies, Error>)> {
    for (id, connection) in connections {
        if let Poll::Ready(replies) = connection.poll_replies(cx) {
            return Poll::Ready((*id, replies));
        }
    }
    Poll::Pending
}
