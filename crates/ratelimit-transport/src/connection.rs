//! One connection, which makes progress only while its owner polls it.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, Value, aio::MultiplexedConnection,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::unconstrained,
};

use crate::error::Error;

/// A connection to one server.
pub struct Connection {
    sender: Sender,
    /// Does the reading and writing, and ends when the socket closes.
    io: Fuse<BoxFuture<'static, ()>>,
}

/// Writes to a connection that its owner is polling.
#[derive(Clone)]
pub(crate) struct Sender(MultiplexedConnection);

impl Connection {
    /// Wraps a stream, and sends nothing yet.
    pub(crate) async fn over<S>(stream: S) -> Result<Self, Error>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let made = MultiplexedConnection::new_with_config(&info, stream, config).await;
        let (connection, io) = made.map_err(Error::Handshake)?;
        let (sender, io) = (Sender(connection), io.boxed().fuse());
        Ok(Self { sender, io })
    }

    pub(crate) fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Reads and writes what it can, and returns whether the socket has closed.
    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> bool {
        self.io.is_terminated() || self.io.poll_unpin(cx).is_ready()
    }

    /// Sends `pipeline`, and drives the connection until each command has its reply.
    pub async fn exchange(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        let replies = self
            .sender
            .0
            .send_packed_commands(pipeline, 0, pipeline.len());
        // Only the I/O gets the task's waker. A task that wakes itself is queued again, and on a
        // runtime with several threads that wakes another thread too.
        let mut replies = pin!(unconstrained(replies));
        let io = &mut self.io;
        let replies = poll_fn(|cx| {
            if let Some(replies) = replies.as_mut().now_or_never() {
                return Poll::Ready(replies.ok());
            }
            let is_closed = io.is_terminated() || io.poll_unpin(cx).is_ready();
            match replies.as_mut().now_or_never() {
                Some(replies) => Poll::Ready(replies.ok()),
                None if is_closed => Poll::Ready(None),
                None => Poll::Pending,
            }
        });
        replies.await.ok_or(Error::Closed)
    }

    pub(crate) async fn ask(&mut self, command: Cmd) -> Result<Value, Error> {
        match self
            .exchange(Pipeline::new().add_command(command))
            .await?
            .pop()
        {
            Some(Value::ServerError(error)) => Err(Error::Server(error)),
            reply => reply.ok_or(Error::Closed),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

impl Sender {
    /// Resolves to a reply for each command, or to nothing if the connection is lost.
    pub(crate) async fn send(mut self, pipeline: Pipeline) -> Option<Vec<Value>> {
        let replies = self.0.send_packed_commands(&pipeline, 0, pipeline.len());
        replies.await.ok()
    }
}
