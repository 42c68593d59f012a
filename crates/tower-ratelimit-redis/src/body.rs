use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full, combinators::UnsyncBoxBody};
use pin_project_lite::pin_project;
use ratelimit_http::internal::ResponseGuard;

use crate::BoxError;

/// A rejection's body: the default one, or the application's.
pub(crate) type OwnBody = Either<Full<Bytes>, UnsyncBoxBody<Bytes, BoxError>>;

type FrameResult = Result<Frame<Bytes>, BoxError>;

pin_project! {
    /// The response body of [`RateLimit`](crate::RateLimit). It holds the request's slots until it
    /// ends or is dropped.
    pub struct ResponseBody<B> {
        #[pin]
        source: Either<B, OwnBody>,
                // Most responses have nothing to free or to wait for.
        ending: Option<Box<Ending>>,
    }
}

struct Ending {
    /// `None` once there is nothing left to free or to wait for.
    guard: Option<ResponseGuard>,
    /// Whether the last frame has been read, and waits for the counters to change.
    is_settling: bool,
    /// Frames that were read from the source and are not sent yet.
    held: VecDeque<FrameResult>,
}

impl<B> ResponseBody<B> {
    pub(crate) fn inner(body: B, guard: Option<ResponseGuard>) -> Self {
        Self::new(Either::Left(body), guard)
    }

    pub(crate) fn own(body: OwnBody) -> Self {
        Self::new(Either::Right(body), None)
    }

    fn new(source: Either<B, OwnBody>, guard: Option<ResponseGuard>) -> Self {
        let ending = guard.map(|guard| {
            Box::new(Ending {
                guard: Some(guard),
                is_settling: false,
                held: VecDeque::new(),
            })
        });
        Self { source, ending }
    }
}

fn empty() -> OwnBody {
    Either::Left(Full::default())
}

/// An empty body, for outer layers that answer by themselves, as CORS does.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::own(empty())
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<FrameResult>> {
        let mut this = self.project();
        let Some(ending) = this.ending.as_deref_mut() else {
            return this.source.poll_frame(cx);
        };
        let next = match ending.held.pop_front() {
            Some(frame) => Some(frame),
            None => ready!(this.source.as_mut().poll_frame(cx)),
        };
        let Some(guard) = &mut ending.guard else {
            return Poll::Ready(next);
        };
        if !ending.is_settling {
            let frame = next.as_ref().and_then(|result| result.as_ref().ok());
            let mut has_ended = next.is_none() || this.source.is_end_stream();
            if !has_ended && let Some(data) = frame.and_then(Frame::data_ref) {
                if !guard.on_data(data.len()) {
                    return Poll::Ready(next);
                }
                // A stream may settle right after its last chunk, where the server stops polling.
                // It is not waited for, since a stream of a declared length need never end.
                if let Poll::Ready(extra) = this.source.as_mut().poll_frame(cx) {
                    has_ended = extra.is_none();
                    ending.held.extend(extra);
                }
            }
            if has_ended {
                // Drops the source, which may settle as it is dropped.
                this.source.set(Either::Right(empty()));
            }
            let trailers = frame.and_then(Frame::trailers_ref);
            let grpc_status = trailers.and_then(|trailers| trailers.get("grpc-status"));
            guard.on_end(grpc_status.map(|code| code.as_bytes()));
        }
        ending.is_settling = guard.poll_settled(cx).is_pending();
        if ending.is_settling {
            if let Some(frame) = next {
                ending.held.push_front(frame);
            }
            return Poll::Pending;
        }
        ending.guard = None;
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        let is_holding = |ending: &Ending| ending.is_settling || !ending.held.is_empty();
        !self.ending.as_deref().is_some_and(is_holding) && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let Some(ending) = &self.ending else {
            return self.source.size_hint();
        };
        let held_data = ending.held.iter().flatten().filter_map(Frame::data_ref);
        let held_length: u64 = held_data.map(|data| data.len() as u64).sum();
        self.source.size_hint() + SizeHint::with_exact(held_length)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
