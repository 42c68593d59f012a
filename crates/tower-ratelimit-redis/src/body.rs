use std::{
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
    guard: ResponseGuard,
    /// The last frame and any that came after it, while they wait for the counters to change.
    held: [Option<FrameResult>; 2],
}

impl<B> ResponseBody<B> {
    pub(crate) fn inner(body: B, guard: Option<ResponseGuard>) -> Self {
        let source = Either::Left(body);
        let ending = guard.map(|guard| {
            let held = [None, None];
            Box::new(Ending { guard, held })
        });
        Self { source, ending }
    }

    pub(crate) fn own(body: OwnBody) -> Self {
        let (source, ending) = (Either::Right(body), None);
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
        let Some(Ending { guard, held }) = this.ending.as_deref_mut() else {
            return this.source.poll_frame(cx);
        };
        if !guard.has_ended() {
            let next = ready!(this.source.as_mut().poll_frame(cx));
            let frame = next.as_ref().and_then(|result| result.as_ref().ok());
            let mut is_spent = next.is_none() || this.source.is_end_stream();
            if !is_spent && let Some(data) = frame.and_then(Frame::data_ref) {
                if !guard.on_data(data.len()) {
                    return Poll::Ready(next);
                }
                // A stream may settle right after its last chunk, where the server stops polling.
                // It is not waited for, since a stream of a declared length need never end.
                if let Poll::Ready(extra) = this.source.as_mut().poll_frame(cx) {
                    (is_spent, held[1]) = (extra.is_none(), extra);
                }
            }
            if is_spent {
                // Drops the source, which may settle as it is dropped.
                this.source.set(Either::Right(empty()));
            }
            let trailers = frame.and_then(Frame::trailers_ref);
            let grpc_status = trailers.and_then(|trailers| trailers.get("grpc-status"));
            guard.on_end(grpc_status.map(|code| code.as_bytes()));
            held[0] = next;
        }
        ready!(guard.poll_settled(cx));
        let next = held.iter_mut().find_map(Option::take);
        if held[1].is_none() {
            *this.ending = None;
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        let is_holding = |ending: &Ending| ending.guard.has_ended();
        !self.ending.as_deref().is_some_and(is_holding) && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let Some(ending) = &self.ending else {
            return self.source.size_hint();
        };
        let held_data = ending
            .held
            .iter()
            .flatten()
            .flatten()
            .filter_map(Frame::data_ref);
        let held_length: u64 = held_data.map(|data| data.len() as u64).sum();
        self.source.size_hint() + SizeHint::with_exact(held_length)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
