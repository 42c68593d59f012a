use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

/// The gateway's own errors, in the form that the limiter gives its refusals.
pub(crate) enum ApiError {
    UnknownKey,
    UnknownModel,
    BadRequest(String),
    Upstream,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, code, message) = match &self {
            Self::UnknownKey => (
                StatusCode::UNAUTHORIZED,
                "invalid_api_key",
                "The API key is missing or unknown.",
            ),
            Self::UnknownModel => (
                StatusCode::NOT_FOUND,
                "model_not_found",
                "There is no such model.",
            ),
            Self::BadRequest(reason) => (StatusCode::BAD_REQUEST, "invalid_request", &**reason),
            Self::Upstream => (
                StatusCode::BAD_GATEWAY,
                "upstream_failed",
                "The model did not answer.",
            ),
        };
        let kind = match self {
            Self::Upstream => "server_error",
            _ => "invalid_request_error",
        };
        let error = json!({ "message": message, "type": kind, "param": null, "code": code });
        (status, Json(json!({ "error": error }))).into_response()
    }
}

impl From<reqwest::Error> for ApiError {
    fn from(error: reqwest::Error) -> Self {
        // The cause may name an internal host, so it goes to the log and not to the client.
        eprintln!("the upstream failed: {error:?}");
        Self::Upstream
    }
}
