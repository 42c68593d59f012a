//! One connection, which makes progress only while its owner polls it.

use std::{
    collections::VecDeque,
    fmt,
    future::poll_fn,
    io, mem,
    pin::{Pin, pin},
    task::{Context, Poll, Waker, ready},
};

use combine::{
    parser::combinator::AnySendSyncPartialState,
    stream::{Decoder, PointerOffset},
};
use redis::{Cmd, Pipeline, Value, parse_redis_value_async};
use smallvec::SmallVec;
use tokio::{
    io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader},
    sync::oneshot,
};

use crate::error::Error;

/// A buffer that one large call has grown is cut back to this.
const KEPT_CAPACITY: usize = 64 * 1024;

/// One for each command of a pipeline.
pub(crate) type Replies = SmallVec<[Value; 1]>;

trait Socket: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Socket for S {}

/// A connection to one server.
pub struct Connection {
    socket: BufReader<Pin<Box<dyn Socket>>>,
    /// What the socket has yet to take.
    output: Vec<u8>,
    is_flushed: bool,
    /// Keeps its place in a reply that has come in part.
    decoder: Decoder<AnySendSyncPartialState, PointerOffset<[u8]>>,
    /// One for each pipeline that has been sent and not answered.
    owed: VecDeque<Owed>,
    /// Those to the oldest pipeline, so far.
    replies: Replies,
}

struct Owed {
    count: usize,
    /// Who gets the replies, if the owner does not.
    aside: Option<oneshot::Sender<Vec<Value>>>,
}

impl Connection {
    /// Wraps a socket, and sends nothing yet.
    pub(crate) fn over(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self {
            socket: BufReader::new(Box::pin(socket)),
            output: Vec::new(),
            is_flushed: true,
            decoder: Decoder::new(),
            owed: VecDeque::new(),
            replies: Replies::new(),
        }
    }

    /// Queues `pipeline`, whose replies go to `aside`, or else come from `poll_replies`.
    pub(crate) fn send(&mut self, pipeline: &Pipeline, aside: Option<oneshot::Sender<Vec<Value>>>) {
        for command in pipeline.cmd_iter() {
            command.write_packed_command(&mut self.output);
        }
        self.is_flushed = false;
        let count = pipeline.len();
        self.owed.push_back(Owed { count, aside });
    }

    /// Writes what it can, and returns a reply for each command of the oldest pipeline. An error
    /// is the end of the connection.
    pub(crate) fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<Result<Replies, Error>> {
        // Reading finds a broken socket too, after the replies that came before the break.
        if !self.is_flushed && self.poll_write(cx).is_ready() {
            self.output.clear();
            self.output.shrink_to(KEPT_CAPACITY);
            self.is_flushed = true;
        }
        loop {
            let Some(owed) = self.owed.front() else {
                ready!(self.poll_reply(cx))?;
                return Poll::Ready(Err(Error::UnexpectedReply));
            };
            if self.replies.len() < owed.count {
                let reply = ready!(self.poll_reply(cx))?;
                self.replies.push(reply);
                continue;
            }
            let replies = mem::take(&mut self.replies);
            match self.owed.pop_front().and_then(|owed| owed.aside) {
                Some(aside) => _ = aside.send(replies.into_vec()),
                None => return Poll::Ready(Ok(replies)),
            }
        }
    }

    pub(crate) fn replies(&mut self) -> impl Future<Output = Result<Replies, Error>> {
        poll_fn(|cx| self.poll_replies(cx))
    }

    /// For one that owes no reply, and that nobody is polling.
    pub(crate) fn has_closed(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        self.poll_reply(&mut context).is_ready()
    }

    /// Sends `pipeline`, and drives the connection until each command has its reply.
    pub async fn exchange(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        self.send(pipeline, None);
        match (self.replies().await, self.replies.pop()) {
            // A server that turns a client away says why, once, and closes.
            (Err(_), Some(Value::ServerError(reason))) => Err(Error::Server(reason)),
            (replies, _) => replies.map(Replies::into_vec),
        }
    }

    pub(crate) async fn ask(&mut self, command: Cmd) -> Result<Value, Error> {
        let mut replies = self.exchange(Pipeline::new().add_command(command)).await?;
        match replies.pop() {
            Some(Value::ServerError(error)) => Err(Error::Server(error)),
            reply => reply.ok_or(Error::Closed),
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(self.output.drain(..count)),
            }
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Value, Error>> {
        // The parser costs more to start than the socket does to ask.
        if self.decoder.buffer().is_empty() {
            ready!(Pin::new(&mut self.socket).poll_fill_buf(cx)).map_err(|_| Error::Closed)?;
        }
        let parsing = pin!(parse_redis_value_async(&mut self.decoder, &mut self.socket));
        parsing.poll(cx).map_err(|_| Error::Closed)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    fn pings(count: usize) -> Pipeline {
        let mut pipeline = Pipeline::new();
        (0..count).for_each(|_| _ = pipeline.ping());
        pipeline
    }

    #[tokio::test]
    async fn replies_reach_their_pipelines_however_the_socket_cuts_them() {
        const REPLIES: &[u8] = b"$5\r\nfirst\r\n*2\r\n:1\r\n$-1\r\n+OK\r\n:4\r\n";
        for size in 1..=REPLIES.len() {
            let (client, mut server) = duplex(size);
            let (mut connection, (sender, aside)) = (Connection::over(client), oneshot::channel());
            connection.send(&pings(2), None);
            connection.send(&pings(1), Some(sender));
            connection.send(&pings(1), None);
            let serving = tokio::spawn(async move {
                let expected = pings(4).get_packed_pipeline();
                let mut commands = vec![0; expected.len()];
                server.read_exact(&mut commands).await.unwrap();
                assert_eq!(commands, expected);
                server.write_all(REPLIES).await.unwrap();
            });
            let mut next = async || connection.replies().await;
            let array = Value::Array(vec![Value::Int(1), Value::Nil]);
            assert_eq!(
                next().await.unwrap()[..],
                [Value::BulkString("first".into()), array]
            );
            assert_eq!(next().await.unwrap()[..], [Value::Int(4)]);
            assert!(matches!(next().await, Err(Error::Closed)));
            assert_eq!(aside.await.unwrap(), [Value::Okay]);
            serving.await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_server_that_turns_a_client_away_is_quoted() {
        let (client, mut server) = duplex(64);
        server
            .write_all(b"-ERR max number of clients reached\r\n")
            .await
            .unwrap();
        drop(server);
        let error = Connection::over(client)
            .exchange(&pings(2))
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("max number of clients"),
            "{error}"
        );
    }
}
