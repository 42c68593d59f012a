use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{Method, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use ratelimit_http::{
    RejectionInfo,
    internal::{Deciding, ResponseGuard},
};
use tower_service::Service;

use crate::{
    Admission, Rejection, ResponseBody, body::OwnBody, headers::Headers, rejection::OnRejection,
};

const POLLED_AGAIN: &str = "polled after completion";

pin_project! {
    /// The future of [`RateLimit`](crate::RateLimit).
    pub struct ResponseFuture<S, ReqBody>
    where
        S: Service<Request<ReqBody>>,
    {
        #[pin]
        pub(crate) state: State<S, ReqBody>,
    }
}

pin_project! {
    #[project = Projected]
    pub(crate) enum State<S, ReqBody>
    where
        S: Service<Request<ReqBody>>,
    {
        Deciding {
            deciding: Deciding,
            call: Option<(S, Request<ReqBody>)>,
            // Whether the service in `call` is the instance that `poll_ready` made ready.
            inner_is_ready: bool,
            // The answer, while the request waits for a service that is not.
            admitted: Option<ResponseGuard>,
            on_rejection: Option<Arc<OnRejection>>,
        },
        Rejected { response: Option<Response<OwnBody>> },
        Handling { #[pin] future: S::Future, guard: Option<ResponseGuard>, is_connect: bool },
        Settling { held: Option<(S::Response, ResponseGuard)> },
    }
}

impl<S: Service<Request<ReqBody>>, ReqBody> State<S, ReqBody> {
    /// Calls `inner`, which must be ready, or rejects the request.
    #[inline]
    pub(crate) fn decided(
        answer: Result<ResponseGuard, RejectionInfo>,
        inner: &mut S,
        mut request: Request<ReqBody>,
        on_rejection: Option<&Arc<OnRejection>>,
    ) -> Self {
        match answer {
            Ok(guard) => {
                Admission::insert(&guard, request.extensions_mut(), on_rejection);
                Self::Handling {
                    is_connect: request.method() == Method::CONNECT,
                    future: inner.call(request),
                    guard: Some(guard),
                }
            }
            Err(info) => {
                let (head, _) = request.into_parts();
                let response = Some(Rejection::new(info).answer(&head, on_rejection));
                Self::Rejected { response }
            }
        }
    }
}

impl<S, ReqBody, ResBody> Future for ResponseFuture<S, ReqBody>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    ResBody: Body,
{
    type Output = Result<Response<ResponseBody<ResBody>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            let next = match state.as_mut().project() {
                Projected::Deciding {
                    deciding,
                    call,
                    inner_is_ready,
                    admitted,
                    on_rejection,
                } => {
                    let answer = match admitted.take() {
                        Some(guard) => Ok(guard),
                        None => ready!(deciding.as_mut().poll(cx)),
                    };
                    let (mut inner, request) = call.take().expect(POLLED_AGAIN);
                    if answer.is_ok() && !*inner_is_ready && inner.poll_ready(cx)?.is_pending() {
                        (*admitted, *call) = (answer.ok(), Some((inner, request)));
                        return Poll::Pending;
                    }
                    State::decided(answer, &mut inner, request, on_rejection.as_ref())
                }
                Projected::Rejected { response } => {
                    let response = response.take().expect(POLLED_AGAIN);
                    return Poll::Ready(Ok(response.map(ResponseBody::own)));
                }
                Projected::Handling {
                    future,
                    guard,
                    is_connect,
                } => {
                    let result = ready!(future.poll(cx));
                    let mut guard = guard.take().expect(POLLED_AGAIN);
                    let mut response = result?;
                    let (status, body) = (response.status().as_u16(), response.body());
                    let length = if body.is_end_stream() {
                        Some(0)
                    } else {
                        body.size_hint().exact()
                    };
                    guard.check_upgrade(*is_connect, status);
                    guard.on_head(status, &Headers(response.headers_mut()), length);
                    if guard.poll_settled(cx).is_ready() {
                        return Poll::Ready(Ok(with_guard(response, guard)));
                    }
                    State::Settling {
                        held: Some((response, guard)),
                    }
                }
                Projected::Settling { held } => {
                    ready!(held.as_ref().expect(POLLED_AGAIN).1.poll_settled(cx));
                    let (response, guard) = held.take().expect(POLLED_AGAIN);
                    return Poll::Ready(Ok(with_guard(response, guard)));
                }
            };
            state.set(next);
        }
    }
}

#[inline]
fn with_guard<B>(mut response: Response<B>, guard: ResponseGuard) -> Response<ResponseBody<B>> {
    guard.write_headers(&mut Headers(response.headers_mut()));
    response.map(|body| ResponseBody::inner(body, guard.into_body_guard()))
}

impl<S: Service<Request<ReqBody>>, ReqBody> fmt::Debug for ResponseFuture<S, ReqBody> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
