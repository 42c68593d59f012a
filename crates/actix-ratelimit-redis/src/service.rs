use std::{
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    Error,
    body::{EitherBody, MessageBody},
    dev::{Service, ServiceRequest, ServiceResponse},
};
use ratelimit_http::internal::{Admitting, admit};

use crate::{
    RateLimit, ResponseBody, ResponseFuture,
    future::{Shared, State},
    view::View,
};

/// The service that [`RateLimit`] makes on each worker.
#[derive(Debug)]
pub struct RateLimitService<S>(Rc<Shared<S>>);

impl<S> RateLimitService<S> {
    pub(crate) fn new(inner: S, settings: RateLimit) -> Self {
        Self(Rc::new(Shared { inner, settings }))
    }
}

impl<S, B> Service<ServiceRequest> for RateLimitService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
    B: MessageBody,
{
    type Response = ServiceResponse<EitherBody<ResponseBody<B>>>;
    type Error = Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.inner.poll_ready(cx)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let settings = &self.0.settings;
        let find_caller = settings.find_caller.as_deref();
        let admitting = admit(&settings.gate, &View::new(request.request(), find_caller));
        let state = match admitting {
            Admitting::Ready(answer) => State::decided(answer, &self.0, request),
            Admitting::Pending { deciding, .. } => State::Deciding {
                deciding,
                service: self.0.clone(),
                request: Some(request),
            },
        };
        ResponseFuture { state }
    }
}
