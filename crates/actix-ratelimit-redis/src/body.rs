use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use actix_web::{
    body::{BodySize, MessageBody},
    web::Bytes,
};
use pin_project_lite::pin_project;
use ratelimit_http::internal::ResponseGuard;

type Chunk<B> = Result<Bytes, <B as MessageBody>::Error>;

pin_project! {
    /// The body of a response that [`RateLimit`](crate::RateLimit) let through. It holds the
    /// request's slots until it ends or is dropped.
    pub struct ResponseBody<B>
    where
        B: MessageBody,
    {
        // `None` once it has ended.
        #[pin]
        source: Option<B>,
        // `None` if there is nothing to free or to wait for.
        guard: Option<ResponseGuard>,
        // The last chunk and any that came after it, while they wait for the counters to change.
        held: [Option<Chunk<B>>; 2],
    }
}

impl<B: MessageBody> ResponseBody<B> {
    pub(crate) fn new(source: B, guard: Option<ResponseGuard>) -> Self {
        let (source, held) = (Some(source), [None, None]);
        Self {
            source,
            guard,
            held,
        }
    }
}

/// Drops the source as soon as it ends, since it may settle as it is dropped.
fn poll_source<B: MessageBody>(
    mut source: Pin<&mut Option<B>>,
    cx: &mut Context<'_>,
) -> Poll<Option<Chunk<B>>> {
    let Some(body) = source.as_mut().as_pin_mut() else {
        return Poll::Ready(None);
    };
    let next = ready!(body.poll_next(cx));
    if next.is_none() {
        source.set(None);
    }
    Poll::Ready(next)
}

impl<B: MessageBody> MessageBody for ResponseBody<B> {
    type Error = B::Error;

    fn size(&self) -> BodySize {
        self.source.as_ref().map_or(BodySize::Stream, B::size)
    }

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Chunk<B>>> {
        let mut this = self.project();
        if let Some(guard) = this.guard {
            if !guard.has_ended() {
                let next = ready!(poll_source(this.source.as_mut(), cx));
                if let Some(Ok(data)) = &next {
                    if !guard.on_data(data.len()) {
                        return Poll::Ready(next);
                    }
                    // A stream may settle right after its last chunk, which completes the response.
                    // It is not waited for, since a stream of a declared length need never end.
                    if let Poll::Ready(extra) = poll_source(this.source.as_mut(), cx) {
                        this.held[1] = extra;
                    }
                }
                guard.on_end(None);
                this.held[0] = next;
            }
            ready!(guard.poll_settled(cx));
        }
        match this.held.iter_mut().find_map(Option::take) {
            None => poll_source(this.source, cx),
            chunk => Poll::Ready(chunk),
        }
    }

    // A body that is already in memory settles nothing, so only slots need the guard.
    fn try_into_bytes(self) -> Result<Bytes, Self> {
        let holds_slots = self.guard.iter().any(ResponseGuard::may_hold_slots);
        match self.source {
            Some(source) if !holds_slots && self.held.iter().all(Option::is_none) => source
                .try_into_bytes()
                .map_err(|source| Self::new(source, self.guard)),
            _ => Err(self),
        }
    }
}

impl<B: MessageBody> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
