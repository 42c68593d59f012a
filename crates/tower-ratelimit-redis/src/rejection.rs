use std::{fmt, ops::Deref, sync::Arc};

use bytes::Bytes;
use http::{Response, StatusCode, request::Parts};
use http_body_util::{Either, Full, combinators::UnsyncBoxBody};
use ratelimit_http::{
    Error, Refusal, RejectionInfo,
    internal::{is_grpc_call, status_number, write_grpc, write_problem, write_rejection_headers},
};

use crate::{BoxError, body::OwnBody, headers::Headers, view::View};

pub(crate) type OnRejection =
    dyn Fn(&Rejection, &Parts) -> Response<UnsyncBoxBody<Bytes, BoxError>> + Send + Sync;

/// Why a request goes no further. It turns into the middleware's default response.
///
/// A handler's [check](crate::Admission::check) gives one, and so do a [`Refusal`] and an [`Error`]
/// through `?`.
#[derive(Clone)]
pub struct Rejection(
    pub(crate) RejectionInfo,
    #[cfg_attr(not(feature = "axum"), expect(dead_code))] pub(crate) Option<Arc<Responder>>,
);

/// The application's answer to the rejections of one request.
pub(crate) type Responder = dyn Fn(Rejection) -> Response<OwnBody> + Send + Sync;

impl Rejection {
    pub(crate) fn new(info: RejectionInfo) -> Self {
        Self(info, None)
    }

    /// 429, 400, 403, 503 or 500, by its [kind](RejectionInfo::kind).
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(status_number(self)).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The default response, with any body type that can be made from text.
    pub fn into_http<B: From<String>>(self) -> Response<B> {
        let mut response = Response::new(());
        *response.status_mut() = self.status();
        let body = write_problem(&self, &mut Headers(response.headers_mut()));
        response.map(|()| body.into())
    }

    /// The middleware's answer to a request.
    pub(crate) fn answer(
        self,
        request: &Parts,
        on_rejection: Option<&Arc<OnRejection>>,
    ) -> Response<OwnBody> {
        if is_grpc_call(&View::new(request, None)) {
            let mut response = Response::new(Either::Left(Full::default()));
            write_grpc(&self, &mut Headers(response.headers_mut()));
            return response;
        }
        let Some(respond) = on_rejection else {
            return self.into_http::<Full<Bytes>>().map(Either::Left);
        };
        let mut response = respond(&self, request);
        write_rejection_headers(&self, &mut Headers(response.headers_mut()));
        response.map(Either::Right)
    }
}

impl Deref for Rejection {
    type Target = RejectionInfo;

    fn deref(&self) -> &RejectionInfo {
        &self.0
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.into())
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::new(error.into())
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rejection").field(&self.0).finish()
    }
}

impl std::error::Error for Rejection {}

#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Rejection {
    fn into_response(mut self) -> axum::response::Response {
        match self.1.take() {
            Some(respond) => respond(self).map(axum::body::Body::new),
            None => self.into_http(),
        }
    }
}

#[cfg(feature = "tonic")]
impl From<Rejection> for tonic::Status {
    fn from(rejection: Rejection) -> Self {
        let mut headers = http::HeaderMap::new();
        write_grpc(&rejection, &mut Headers(&mut headers));
        Self::from_header_map(&headers).unwrap_or_else(|| Self::internal(rejection.detail()))
    }
}
