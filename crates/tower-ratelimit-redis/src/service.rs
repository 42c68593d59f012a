use std::{
    mem,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use ratelimit_http::internal::{Admitting, admit};
use tower_service::Service;

use crate::{RateLimitLayer, ResponseBody, ResponseFuture, future::State, view::View};

/// The service that [`RateLimitLayer`] makes.
///
/// A rejection is a response, so the inner service's error type stays as it is.
///
/// A request keeps what `poll_ready` reserved in the inner service while Redis decides it. One that
/// a rule's [`max_wait`](crate::Rule::max_wait) may hold gives that back, and waits for the inner
/// service again once it is admitted.
#[derive(Debug, Clone)]
pub struct RateLimit<S> {
    pub(crate) inner: S,
    pub(crate) layer: RateLimitLayer,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for RateLimit<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    ResBody: Body,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, ReqBody>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let settings = &*self.layer.0;
        let (head, body) = request.into_parts();
        let view = View::new(&head, settings.find_caller.as_deref());
        let admitting = admit(&settings.gate, &view);
        let request = Request::from_parts(head, body);
        let state = match admitting {
            Admitting::Ready(answer) => {
                let on_rejection = settings.on_rejection.as_ref();
                State::decided(answer, &mut self.inner, request, on_rejection)
            }
            Admitting::Pending { deciding, may_wait } => {
                // A clone is not ready, so the future takes the instance that is.
                let clone = self.inner.clone();
                let mut inner = mem::replace(&mut self.inner, clone);
                if may_wait {
                    // Dropping the ready instance gives back what it reserved, such as a permit of
                    // tower's concurrency limit, so that waiters do not block other clients.
                    inner = self.inner.clone();
                }
                State::Deciding {
                    deciding,
                    call: Some((inner, request)),
                    inner_is_ready: !may_wait,
                    admitted: None,
                    on_rejection: settings.on_rejection.clone(),
                }
            }
        };
        ResponseFuture { state }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
