use std::{fmt, ops::Deref};

use actix_web::{HttpRequest, HttpResponse, ResponseError, body::BoxBody, http::StatusCode};
use ratelimit_http::{
    Error, Refusal, RejectionInfo,
    internal::{is_grpc_call, status_number, write_grpc, write_problem, write_rejection_headers},
};

use crate::{headers::Headers, view::View};

pub(crate) type OnRejection = dyn Fn(&Rejection, &HttpRequest) -> HttpResponse + Send + Sync;

/// Why a request goes no further. It turns into the middleware's default response.
///
/// A handler's [check](crate::Admission::check) gives one, and so do a [`Refusal`] and an [`Error`]
/// through `?`.
#[derive(Debug, Clone)]
pub struct Rejection {
    info: RejectionInfo,
    is_handlers: bool,
}

/// In the response to a handler's rejection, for the middleware to find.
struct HandlersRejection(RejectionInfo);

impl Rejection {
    pub(crate) fn new(info: RejectionInfo) -> Self {
        Self {
            info,
            is_handlers: false,
        }
    }

    pub(crate) fn of_handler(info: RejectionInfo) -> Self {
        Self {
            info,
            is_handlers: true,
        }
    }

    /// The handler's rejection that `response` is the default answer to, if it is one.
    pub(crate) fn take_from<B>(response: &mut HttpResponse<B>) -> Option<Self> {
        let HandlersRejection(info) = response.extensions_mut().remove()?;
        Some(Self::new(info))
    }

    /// 429, 400, 403, 503 or 500, by its [kind](RejectionInfo::kind).
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(status_number(self)).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The middleware's answer to a request.
    pub(crate) fn answer(
        self,
        request: &HttpRequest,
        on_rejection: Option<&OnRejection>,
    ) -> HttpResponse {
        if is_grpc_call(&View::new(request, None)) {
            let mut response = HttpResponse::new(StatusCode::OK);
            write_grpc(&self, &mut Headers(response.headers_mut()));
            return response;
        }
        let Some(respond) = on_rejection else {
            return self.error_response();
        };
        let mut response = respond(&self, request);
        write_rejection_headers(&self, &mut Headers(response.headers_mut()));
        response
    }
}

impl ResponseError for Rejection {
    fn status_code(&self) -> StatusCode {
        self.status()
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::with_body(self.status(), ());
        let body = write_problem(self, &mut Headers(response.headers_mut()));
        if self.is_handlers {
            response
                .extensions_mut()
                .insert(HandlersRejection(self.info.clone()));
        }
        response.set_body(BoxBody::new(body))
    }
}

impl Deref for Rejection {
    type Target = RejectionInfo;

    fn deref(&self) -> &RejectionInfo {
        &self.info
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
        self.info.fmt(f)
    }
}

impl std::error::Error for Rejection {}
