//! The real number of tokens is known only at the end. So a request is charged an estimate first,
//! and is settled afterwards.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::Bytes,
    extract::State,
    response::{IntoResponse, Response, Result},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tower_ratelimit_redis::{Admission, Caller};

use crate::{
    error::ApiError,
    relay::Relay,
    upstream::{Upstream, estimate_tokens, read_json},
};

const DEFAULT_MAX_TOKENS: u64 = 1_000;

pub(crate) struct Gateway {
    pub(crate) models: Vec<String>,
    pub(crate) upstream: Upstream,
}

/// The upstream is sent this, and not the client's bytes, so it acts on the values that were counted.
#[derive(Deserialize, Serialize)]
struct Completion {
    #[serde(flatten)]
    rest: Map<String, Value>,
    model: String,
    #[serde(alias = "max_tokens")]
    max_completion_tokens: Option<u64>,
    n: Option<u64>,
    stream: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<Value>,
}

pub(crate) async fn create(
    State(gateway): State<Arc<Gateway>>,
    Extension(org): Extension<Caller>,
    admission: Admission,
    body: Bytes,
) -> Result<Response> {
    let mut request: Completion =
        serde_json::from_slice(&body).map_err(|error| ApiError::BadRequest(error.to_string()))?;
    // Otherwise each spelling or alias of a model would have a quota of its own.
    if !gateway.models.contains(&request.model) {
        return Err(ApiError::UnknownModel.into());
    }

    let prompt = estimate_tokens(&body);
    let longest = *request
        .max_completion_tokens
        .get_or_insert(DEFAULT_MAX_TOKENS);
    let answers = longest.saturating_mul(*request.n.get_or_insert(1));
    let uid = format!("{}/{}", org.id(), request.model);
    // Both are charged, or neither.
    let requests = admission.check("requests").uid(&uid);
    let both = requests.and("tokens").uid(&uid);
    both.cost(prompt.saturating_add(answers)).await?;

    // From here a failure is refunded by its status. A client that leaves before the upstream has
    // answered keeps paying the estimate, since the model may have done all the work.
    if *request.stream.get_or_insert(false) {
        let asked = request
            .stream_options
            .replace(json!({ "include_usage": true }));
        let shows_usage = asked.is_some_and(|options| options["include_usage"] == true);
        let events = gateway.upstream.send(json!(request)).await?;
        return Ok(Relay::new(events, admission, prompt, shows_usage).into_response());
    }
    let answer = read_json(gateway.upstream.send(json!(request)).await?).await?;
    if let Some(tokens) = answer["usage"]["total_tokens"].as_u64() {
        admission.settle("tokens", tokens);
    }
    Ok(Json(answer).into_response())
}
