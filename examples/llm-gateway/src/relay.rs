use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use serde_json::Value;
use tower_ratelimit_redis::Admission;

use crate::upstream::estimate_tokens;

/// Passes a stream of events on and counts its tokens. It settles them when it is dropped: at the
/// end of the stream, or when the client disconnects.
pub(crate) struct Relay {
    events: reqwest::Response,
    unread: Vec<u8>,
    admission: Admission,
    /// An estimate, until the upstream reports the real number in its last event.
    tokens: u64,
    /// Clients that did not ask for that event fail on it, as it has no choices.
    shows_usage: bool,
}

impl Relay {
    pub(crate) fn new(
        events: reqwest::Response,
        admission: Admission,
        prompt_tokens: u64,
        shows_usage: bool,
    ) -> Self {
        Self {
            events,
            unread: Vec::new(),
            admission,
            tokens: prompt_tokens,
            shows_usage,
        }
    }

    async fn next_line(&mut self) -> reqwest::Result<Option<Vec<u8>>> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if self.count(&line) {
                    return Ok(Some(line));
                }
            } else if let Some(bytes) = self.events.chunk().await? {
                self.unread.extend(bytes);
            } else {
                return Ok(None);
            }
        }
    }

    /// Counts a line's tokens, and returns whether the client is to get it.
    fn count(&mut self, line: &[u8]) -> bool {
        let data = line.strip_prefix(b"data:").unwrap_or_default();
        let event: Value = serde_json::from_slice(data).unwrap_or_default();
        let choices = event["choices"].as_array().map_or(&[][..], Vec::as_slice);
        if let Some(tokens) = event["usage"]["total_tokens"].as_u64() {
            self.tokens = tokens;
            return self.shows_usage || !choices.is_empty();
        }
        for choice in choices {
            self.tokens += tokens_in(&choice["delta"]);
        }
        true
    }
}

/// Estimates all the text in a piece of an answer, that of tool calls included.
fn tokens_in(value: &Value) -> u64 {
    match value {
        Value::String(text) => estimate_tokens(text.as_bytes()),
        Value::Array(items) => items.iter().map(tokens_in).sum(),
        Value::Object(fields) => fields.values().map(tokens_in).sum(),
        _ => 0,
    }
}

impl IntoResponse for Relay {
    fn into_response(self) -> Response {
        let lines = stream::try_unfold(self, |mut relay| async move {
            let line = relay.next_line().await;
            line.map(|line| Some((line?, relay)))
        });
        let headers = [(CONTENT_TYPE, "text/event-stream")];
        (headers, Body::from_stream(lines)).into_response()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // A surplus is refunded. A shortfall is charged even past the limit, and becomes debt.
        self.admission.settle("tokens", self.tokens);
    }
}
