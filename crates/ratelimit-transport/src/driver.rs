//! Drives a node's session on the limiter's own thread.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse},
    stream::FuturesOrdered,
};
use redis::Value;
use tokio::time::{interval_at, sleep_until, timeout};

use crate::{
    connection::Connection,
    error::Error,
    member::Member,
    monitor,
    network::{Connected, Network},
    protocol::Protocol,
    session::{Action, MIN_CONNECT_TIMEOUT, Session},
};

struct Open<'a> {
    connection: Connection,
    replies: FuturesOrdered<BoxFuture<'static, Option<Vec<Value>>>>,
    /// Resolves when the connection is to be left for a new one.
    monitor: Fuse<BoxFuture<'a, ()>>,
}

enum Event {
    Replies(Vec<Value>),
    /// With the replies that came before the end.
    Closed(Vec<Vec<Value>>),
    Replaced,
}

pub(crate) async fn run<P: Protocol>(network: Arc<Network<P>>, member: Arc<Member<P::Request>>) {
    let mut session = Session::new(network.clone(), member.clone(), Instant::now());
    let (network, member) = (&*network, &*member);
    let mut connecting = pin!(Fuse::terminated());
    let mut open: Option<Open<'_>> = None;
    let (mut timer, mut armed_for) = (pin!(sleep_until(Instant::now().into())), None);
    loop {
        let mut now = Instant::now();
        while let Some(action) = session.poll(now) {
            match action {
                Action::Connect => connecting.set(connect(network, member).fuse()),
                Action::Send(commands) => {
                    if let Some(open) = &mut open {
                        open.replies
                            .push_back(open.connection.sender().send(commands).boxed());
                    }
                }
                Action::Disconnect => {
                    open = None;
                    member.pool.close();
                }
                Action::Exit => return member.pool.close(),
            }
            now = Instant::now();
        }
        // The time mostly moves later, so the timer is left to fire early and be set again.
        let wake = session.poll_timeout(now);
        if let Some(wake) = wake.filter(|wake| armed_for.is_none_or(|armed| *wake < armed)) {
            timer.as_mut().reset(wake.into());
            armed_for = Some(wake);
        }

        let event = poll_fn(|cx| open.as_mut().map_or(Poll::Pending, |open| open.poll(cx)));
        tokio::select! {
            biased;
            event = event => match event {
                Event::Replies(replies) => session.handle_replies(replies, Instant::now()),
                Event::Closed(last) => {
                    let now = Instant::now();
                    last.into_iter().for_each(|replies| session.handle_replies(replies, now));
                    session.handle_closed(now);
                }
                Event::Replaced => {
                    member.pool.close();
                    session.handle_replaced(Instant::now());
                }
            },
            connected = &mut connecting => {
                let probed = connected.map(|Connected { connection, address, login, probed }| {
                    member.pool.open(address.clone());
                    let monitor = monitor::run(network, member, address, connection.sender(), login);
                    let (replies, monitor) = (FuturesOrdered::new(), monitor.boxed().fuse());
                    open = Some(Open { connection, replies, monitor });
                    probed
                });
                session.handle_connected(probed, Instant::now());
            }
            () = &mut timer, if armed_for.is_some() => armed_for = None,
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

impl Open<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        if self.connection.poll_closed(cx) {
            let last = std::iter::from_fn(|| self.replies.next().now_or_never()??);
            return Poll::Ready(Event::Closed(last.collect()));
        }
        match self.replies.poll_next_unpin(cx) {
            Poll::Ready(Some(Some(replies))) => Poll::Ready(Event::Replies(replies)),
            Poll::Ready(Some(None)) => Poll::Ready(Event::Closed(Vec::new())),
            _ => self.monitor.poll_unpin(cx).map(|()| Event::Replaced),
        }
    }
}
