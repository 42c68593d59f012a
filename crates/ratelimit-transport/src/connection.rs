//! One connection, which makes progress only while its owner polls it.

use std::{
    collections::VecDeque,
    fmt,
    future::poll_fn,
    io::{self, Read},
    mem,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use redis::{Cmd, Parser, Pipeline, Value};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    sync::oneshot,
};

use crate::error::Error;

const READ_SIZE: usize = 8 * 1024;

/// A buffer that one large call has grown is cut back to this.
const KEPT_CAPACITY: usize = 64 * 1024;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Socket for S {}

/// A connection to one server.
pub struct Connection {
    socket: Pin<Box<dyn Socket>>,
    output: Vec<u8>,
    /// How much of `output` the socket has taken.
    written: usize,
    input: Input,
    parser: Parser,
    /// One for each pipeline that has been sent and not answered.
    owed: VecDeque<Owed>,
    /// Those to the oldest pipeline, so far.
    replies: Vec<Value>,
}

struct Owed {
    count: usize,
    /// Who gets the replies, if the owner does not.
    aside: Option<oneshot::Sender<Vec<Value>>>,
}

/// Bytes from the socket, for the parser. When they run out, it keeps its place.
#[derive(Default)]
struct Input {
    bytes: Vec<u8>,
    taken: usize,
    /// The parser holds no whole reply, and has taken every byte.
    is_used_up: bool,
}

impl Connection {
    /// Wraps a socket, and sends nothing yet.
    pub(crate) fn over(socket: impl Socket + 'static) -> Self {
        Self {
            socket: Box::pin(socket),
            output: Vec::new(),
            written: 0,
            input: Input::default(),
            parser: Parser::new(),
            owed: VecDeque::new(),
            replies: Vec::new(),
        }
    }

    /// Queues `pipeline`, whose replies go to `aside`, or else come from `poll_replies`.
    pub(crate) fn send(&mut self, pipeline: &Pipeline, aside: Option<oneshot::Sender<Vec<Value>>>) {
        for command in pipeline.cmd_iter() {
            command.write_packed_command(&mut self.output);
        }
        let count = pipeline.len();
        self.owed.push_back(Owed { count, aside });
    }

    /// Writes what it can, and returns a reply for each command of the oldest pipeline. An error
    /// is the end of the connection.
    pub(crate) fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<Value>, Error>> {
        // Reading finds a broken socket too, after the replies that came before the break.
        if !self.output.is_empty() && self.poll_write(cx).is_ready() {
            self.output.clear();
            self.output.shrink_to(KEPT_CAPACITY);
            self.written = 0;
        }
        loop {
            let Some(owed) = self.owed.front() else {
                ready!(self.poll_read(cx))?;
                return Poll::Ready(Err(Error::UnexpectedReply));
            };
            if self.replies.len() < owed.count {
                let reply = ready!(self.poll_reply(cx))?;
                self.replies.push(reply);
                continue;
            }
            let replies = mem::take(&mut self.replies);
            match self.owed.pop_front().and_then(|owed| owed.aside) {
                Some(aside) => _ = aside.send(replies),
                None => return Poll::Ready(Ok(replies)),
            }
        }
    }

    /// Sends `pipeline`, and drives the connection until each command has its reply.
    pub async fn exchange(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        self.send(pipeline, None);
        let replies = poll_fn(|cx| self.poll_replies(cx)).await;
        // A server that turns a client away says why, once, and closes.
        replies.map_err(|error| match self.replies.pop() {
            Some(Value::ServerError(reason)) => Error::Server(reason),
            _ => error,
        })
    }

    pub(crate) async fn ask(&mut self, command: Cmd) -> Result<Value, Error> {
        let mut replies = self.exchange(Pipeline::new().add_command(command)).await?;
        match replies.pop() {
            Some(Value::ServerError(error)) => Err(Error::Server(error)),
            reply => reply.ok_or(Error::Closed),
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            let rest = &self.output[self.written..];
            match ready!(self.socket.as_mut().poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        self.socket.as_mut().poll_flush(cx)
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Value, Error>> {
        loop {
            if self.input.is_used_up {
                ready!(self.poll_read(cx))?;
            }
            let parsed = self.parser.parse_value(&mut self.input);
            if !self.input.is_used_up {
                // A server speaks only when asked, so nothing follows the last reply that it owes.
                let is_last = self.owed.len() == 1 && self.replies.len() + 1 == self.owed[0].count;
                self.input.is_used_up = is_last;
                return Poll::Ready(parsed.map_err(|_| Error::Closed));
            }
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let input = &mut self.input;
        input.bytes.clear();
        input.bytes.reserve(READ_SIZE);
        input.taken = 0;
        let read = ready!(pin!(self.socket.read_buf(&mut input.bytes)).poll(cx));
        input.is_used_up = false;
        Poll::Ready(match read {
            Ok(1..) => Ok(()),
            Ok(0) | Err(_) => Err(Error::Closed),
        })
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = Read::read(&mut &self.bytes[self.taken..], buffer)?;
        self.taken += count;
        self.is_used_up = count == 0;
        if self.is_used_up {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(count)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
