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
        state: State<S, ReqBody>,
    }
}

pin_project! {
    #[project = Projected]
    pub(crate) enum State<S, ReqBody>
    where
        S: Service<Request<ReqBody>>,
    {
        Deciding {
            admitting: Deciding,
            call: Option<(S, Request<ReqBody>)>,
            // Whether the service in `call` is the instance that `poll_ready` made ready.
            inner_is_ready: bool,
            on_rejection: Option<Arc<OnRejection>>,
        },
        WaitingForInner { call: Option<(S, Request<ReqBody>, ResponseGuard)>, on_rejection: Option<Arc<OnRejection>> },
        Rejected { response: Option<Response<OwnBody>> },
        Handling { #[pin] future: S::Future, guard: Option<ResponseGuard>, is_connect: bool },
        Settling { held: Option<(S::Response, ResponseGuard)> },
    }
}

impl<S: Service<Request<ReqBody>>, ReqBody> ResponseFuture<S, ReqBody> {
    pub(crate) fn new(state: State<S, ReqBody>) -> Self {
        Self { state }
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
            Ok(mut guard) => {
                Admission::insert(&mut guard, request.extensions_mut(), on_rejection);
                Self::Handling {
                    is_connect: request.method() == Method::CONNECT,
                    future: inner.call(request),
                    guard: Some(guard),
                }
            }
            Err(info) => Self::Rejected {
                response: Some(Rejection::new(info).answer(
                    &request.into_parts().0,
                    on_rejection.map(|respond| &**respond),
                )),
            },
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
                    admitting,
                    call,
                    inner_is_ready,
                    on_rejection,
                } => match ready!(Pin::new(admitting).poll(cx)) {
                    Ok(guard) if !*inner_is_ready => {
                        let call = call.take().map(|(inner, request)| (inner, request, guard));
                        State::WaitingForInner {
                            call,
                            on_rejection: on_rejection.take(),
                        }
                    }
                    answer => {
                        let (mut inner, request) = call.take().expect(POLLED_AGAIN);
                        State::decided(answer, &mut inner, request, on_rejection.as_ref())
                    }
                },
                Projected::WaitingForInner { call, on_rejection } => {
                    let (inner, ..) = call.as_mut().expect(POLLED_AGAIN);
                    let readiness = ready!(inner.poll_ready(cx));
                    let (mut inner, request, guard) = call.take().expect(POLLED_AGAIN);
                    readiness?;
                    State::decided(Ok(guard), &mut inner, request, on_rejection.as_ref())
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
