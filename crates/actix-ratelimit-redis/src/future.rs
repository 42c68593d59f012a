use std::{
    cell::Cell,
    fmt,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, ready},
};

use actix_web::{
    Error, HttpMessage, HttpResponse,
    body::{BodySize, EitherBody, MessageBody},
    dev::{ResponseHead, Service, ServiceRequest, ServiceResponse},
    http::Method,
};
use pin_project_lite::pin_project;
use ratelimit_http::{
    RejectionInfo,
    internal::{Deciding, ResponseGuard},
};

use crate::{
    Admission, RateLimit, Rejection, ResponseBody, headers::Headers, rejection::OnRejection,
};

const POLLED_AGAIN: &str = "polled after completion";

type Output<B> = Result<ServiceResponse<EitherBody<ResponseBody<B>>>, Error>;

/// What a service shares with the futures that call `inner` later.
#[derive(Debug)]
pub(crate) struct Shared<S> {
    pub(crate) inner: S,
    pub(crate) settings: RateLimit,
}

pin_project! {
    /// The future of [`RateLimitService`](crate::RateLimitService).
    pub struct ResponseFuture<S, B>
    where
        S: Service<ServiceRequest>,
    {
        #[pin]
        pub(crate) state: State<S, B>,
    }
}

pin_project! {
    #[project = Projected]
    pub(crate) enum State<S, B>
    where
        S: Service<ServiceRequest>,
    {
        Deciding {
            deciding: Deciding,
            service: Rc<Shared<S>>,
            request: Option<ServiceRequest>,
        },
        Rejected { response: Option<ServiceResponse> },
        Handling { #[pin] future: S::Future, guard: Option<ResponseGuard>, on_rejection: Option<Arc<OnRejection>> },
        Settling { held: Option<(Handled<B>, ResponseGuard)> },
    }
}

/// What the inner service has answered.
pub(crate) enum Handled<B> {
    Response(ServiceResponse<B>),
    /// What `on_rejection` has made of a handler's rejection.
    Rejection(ServiceResponse),
    /// An error's true status is that of its response, which some errors can make only once. So the
    /// response is made here, and the error hands it on.
    Error(Error, HttpResponse),
}

impl<S: Service<ServiceRequest>, B> State<S, B> {
    #[inline]
    pub(crate) fn decided(
        answer: Result<ResponseGuard, RejectionInfo>,
        service: &Shared<S>,
        request: ServiceRequest,
    ) -> Self {
        match answer {
            Ok(guard) => {
                request
                    .extensions_mut()
                    .insert(Admission(guard.admission()));
                let future = service.inner.call(request);
                let on_rejection = service.settings.on_rejection.clone();
                Self::Handling {
                    future,
                    guard: Some(guard),
                    on_rejection,
                }
            }
            Err(info) => {
                let on_rejection = service.settings.on_rejection.as_deref();
                let response = Rejection::new(info).answer(request.request(), on_rejection);
                let response = Some(request.into_response(response));
                Self::Rejected { response }
            }
        }
    }
}

impl<S, B> Future for ResponseFuture<S, B>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
    B: MessageBody,
{
    type Output = Output<B>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            let next = match state.as_mut().project() {
                Projected::Deciding {
                    deciding,
                    service,
                    request,
                } => {
                    let answer = ready!(deciding.as_mut().poll(cx));
                    State::decided(answer, service, request.take().expect(POLLED_AGAIN))
                }
                Projected::Rejected { response } => {
                    let response = response.take().expect(POLLED_AGAIN);
                    return Poll::Ready(Ok(response.map_into_right_body()));
                }
                Projected::Handling {
                    future,
                    guard,
                    on_rejection,
                } => {
                    let mut handled =
                        Handled::new(ready!(future.poll(cx)), on_rejection.as_deref());
                    let mut guard = guard.take().expect(POLLED_AGAIN);
                    handled.report_head(&mut guard);
                    if guard.poll_settled(cx).is_ready() {
                        return Poll::Ready(handled.finish(guard));
                    }
                    State::Settling {
                        held: Some((handled, guard)),
                    }
                }
                Projected::Settling { held } => {
                    ready!(held.as_ref().expect(POLLED_AGAIN).1.poll_settled(cx));
                    let (handled, guard) = held.take().expect(POLLED_AGAIN);
                    return Poll::Ready(handled.finish(guard));
                }
            };
            state.set(next);
        }
    }
}

impl<B: MessageBody> Handled<B> {
    #[inline]
    fn new(result: Result<ServiceResponse<B>, Error>, on_rejection: Option<&OnRejection>) -> Self {
        match result {
            Ok(mut response) => {
                match on_rejection.and_then(|_| Rejection::take_from(response.response_mut())) {
                    Some(rejection) => {
                        let answer = rejection.answer(response.request(), on_rejection);
                        Self::Rejection(response.into_response(answer))
                    }
                    None => Self::Response(response),
                }
            }
            Err(error) => {
                let response = error.error_response();
                Self::Error(error, response)
            }
        }
    }

    #[inline]
    fn head(&mut self) -> &mut ResponseHead {
        match self {
            Self::Response(response) => response.response_mut().head_mut(),
            Self::Rejection(response) => response.response_mut().head_mut(),
            Self::Error(_, response) => response.head_mut(),
        }
    }

    #[inline]
    fn report_head(&mut self, guard: &mut ResponseGuard) {
        let (status, mut length) = (self.head().status.as_u16(), Some(0));
        if let Self::Response(response) = self {
            length = match response.response().body().size() {
                BodySize::None => Some(0),
                BodySize::Sized(length) => Some(length),
                BodySize::Stream => None,
            };
            // actix-web writes to an upgraded socket through a streaming body, which keeps the slots.
            if length.is_some() {
                guard.check_upgrade(response.request().method() == Method::CONNECT, status);
            }
        }
        guard.on_head(status, &Headers(&mut self.head().headers), length);
    }

    #[inline]
    fn finish(mut self, guard: ResponseGuard) -> Output<B> {
        guard.write_headers(&mut Headers(&mut self.head().headers));
        match self {
            Self::Response(response) => Ok(response.map_body(|_, body| {
                EitherBody::left(ResponseBody::new(body, guard.into_body_guard()))
            })),
            Self::Rejection(response) => Ok(response.map_into_right_body()),
            Self::Error(mut error, response) => {
                let response = Cell::new(Some(response));
                error.add_response_mapper(move |fresh| response.take().unwrap_or(fresh));
                Err(error)
            }
        }
    }
}

impl<S: Service<ServiceRequest>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
