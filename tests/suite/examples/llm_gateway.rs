use std::future::pending;

use axum::{
    Json, Router,
    body::Body,
    http::{HeaderMap, StatusCode},
    routing::{MethodRouter, post},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use test_servers::Redis;
use tokio::sync::mpsc;

use super::varied_statuses;
use crate::harness::{App, Process, Reply, Request, serve_axum, until};

/// A gateway whose quotas refill too slowly for a test to see.
fn gateway(variables: &[(&str, &str)]) -> Process {
    let quotas = [("REQUESTS", "10000/300d"), ("TOKENS", "10000/300d")];
    Process::start(
        example!("llm-gateway")
            .envs(quotas)
            .envs(variables.iter().copied()),
    )
}

fn gateway_to(upstream: MethodRouter) -> (Process, App) {
    let upstream = serve_axum(Router::new().route("/v1/chat/completions", upstream));
    let url = format!("http://{}/v1", upstream.0);
    let variables = [
        ("UPSTREAM_URL", &*url),
        ("UPSTREAM_KEY", "own-key"),
        ("API_KEYS", "acme-key=acme"),
    ];
    (gateway(&variables), upstream)
}

/// A request for six tokens, with `changes` to its body.
fn complete_as(server: &Process, key: &str, changes: Value) -> Request {
    let messages = json!([{ "role": "user", "content": "one two three" }]);
    let mut body = json!({ "model": "small", "messages": messages });
    for (name, value) in changes.as_object().unwrap() {
        body[name] = value.clone();
    }
    let request = server.post("/v1/chat/completions").json(body);
    request.header("authorization", format!("Bearer {key}"))
}

fn complete(server: &Process, changes: Value) -> Request {
    complete_as(server, "acme-key", changes)
}

/// Reads it from a refusal, which spends nothing.
async fn tokens_spent(server: &Process) -> i64 {
    let refusal = complete(server, json!({ "max_tokens": 20_000 }))
        .send()
        .await;
    10_000 - refusal.number("x-ratelimit-remaining-tokens").unwrap()
}

fn body(reply: &Reply) -> Value {
    serde_json::from_str(&reply.body).unwrap()
}

#[tokio::test]
async fn a_completion_is_charged_its_real_tokens() {
    let server = gateway(&[]);
    let reply = complete(&server, json!({})).send().await;
    assert_eq!(
        body(&reply)["choices"][0]["message"]["content"],
        "three two one "
    );
    assert_eq!(reply.number("x-ratelimit-limit-tokens"), Some(10_000));
    assert_eq!(reply.number("x-ratelimit-remaining-tokens"), Some(9_994));
    assert_eq!(reply.number("x-ratelimit-remaining-requests"), Some(9_999));
}

#[tokio::test]
async fn a_stream_is_settled_before_it_ends_and_shows_its_usage_only_if_asked() {
    let redis = Redis::start();
    let [one, other] = [(); 2].map(|()| gateway(&[("REDIS_URL", &redis.url())]));
    let reply = complete(&one, json!({ "stream": true })).send().await;
    assert!(reply.number("x-ratelimit-remaining-tokens").unwrap() < 9_000);
    assert!(reply.body.ends_with("data: [DONE]\n\n"), "{reply:?}");
    assert!(!reply.body.contains("total_tokens"), "{reply:?}");
    assert_eq!(tokens_spent(&other).await, 6);

    let with_usage = json!({ "stream": true, "stream_options": { "include_usage": true } });
    let reply = complete(&one, with_usage).send().await;
    assert!(reply.body.contains(r#""total_tokens":6"#), "{reply:?}");
    assert_eq!(tokens_spent(&other).await, 12);
}

#[tokio::test]
async fn a_client_that_disconnects_pays_for_its_prompt_and_what_it_was_sent() {
    let (server, _upstream) = gateway_to(post(async || {
        let call = json!({ "function": { "arguments": "word".repeat(40) } });
        let delta = json!({ "content": "word".repeat(60), "tool_calls": [call] });
        let event = json!({ "choices": [{ "delta": delta }] });
        let event = format!("data: {event}\n\n");
        let (first, second) = event.split_at(200);
        let parts = [first, second].map(|part| Ok::<_, String>(part.to_owned()));
        Body::from_stream(stream::iter(parts).chain(stream::once(pending())))
    }));
    let request = complete(&server, json!({ "stream": true }));
    let mut open = request.open().await;
    open.read_chunk().await;
    let prompt = tokens_spent(&server).await - 1_000;
    assert!((10..40).contains(&prompt), "{prompt}");

    drop(open);
    until("the stream is settled", async || {
        tokens_spent(&server).await == prompt + 100
    })
    .await;
}

#[tokio::test]
async fn a_gateway_that_is_stopped_finishes_and_settles_its_streams() {
    let redis = Redis::start();
    let [mut one, other] = [(); 2].map(|()| gateway(&[("REDIS_URL", &redis.url())]));
    let open = complete(&one, json!({ "stream": true })).open().await;
    assert!(one.terminate().await.success());
    assert!(open.finish().await.body.ends_with("data: [DONE]\n\n"));
    assert_eq!(tokens_spent(&other).await, 6);
}

#[tokio::test]
async fn an_organisation_has_one_quota_for_a_model_whatever_it_sends() {
    let keys = "acme-key=acme,second-key=acme,globex-key=globex";
    let server = gateway(&[("REQUESTS", "2/day"), ("API_KEYS", keys)]);
    assert_eq!(
        varied_statuses(complete(&server, json!({})), 3).await,
        [200, 200, 429]
    );
    for (key, model, status, code) in [
        ("second-key", "small", 429, json!("rate_limit_exceeded")),
        ("made-up", "small", 401, json!("invalid_api_key")),
        ("ACME-KEY", "small", 401, json!("invalid_api_key")),
        ("acme-key", "Small", 404, json!("model_not_found")),
        ("acme-key", "small ", 404, json!("model_not_found")),
        ("acme-key", "large", 200, Value::Null),
        ("globex-key", "small", 200, Value::Null),
    ] {
        let reply = complete_as(&server, key, json!({ "model": model }))
            .send()
            .await;
        assert_eq!(
            (reply.status, &body(&reply)["error"]["code"]),
            (status, &code),
            "{key} {model}"
        );
    }
}

#[tokio::test]
async fn a_request_that_can_never_fit_spends_nothing_and_is_not_to_be_retried() {
    let server = gateway(&[]);
    for changes in [
        json!({ "max_tokens": 10_000 }),
        json!({ "max_completion_tokens": u64::MAX, "n": 2 }),
        json!({ "n": 10 }),
        json!({ "tools": "word".repeat(10_000) }),
    ] {
        let reply = complete(&server, changes).send().await;
        assert_eq!(
            (reply.status, reply.header("x-should-retry")),
            (429, Some("false"))
        );
        assert_eq!(body(&reply)["error"]["type"], "tokens");
    }
    let reply = complete(&server, json!({})).send().await;
    assert_eq!(reply.number("x-ratelimit-remaining-requests"), Some(9_999));
}

#[tokio::test]
async fn the_upstream_gets_the_gateways_key_and_the_bound_that_was_counted() {
    let (sender, mut received) = mpsc::unbounded_channel();
    let (server, _upstream) = gateway_to(post(
        async move |headers: HeaderMap, Json(body): Json<Value>| {
            sender.send((headers, body)).unwrap();
            Json(json!({}))
        },
    ));
    for (changes, bound) in [(json!({}), 1_000), (json!({ "max_tokens": 7 }), 7)] {
        assert_eq!(complete(&server, changes).status().await, 200);
        let (headers, body) = received.recv().await.unwrap();
        assert_eq!(headers["authorization"], "Bearer own-key");
        assert_eq!(body["max_completion_tokens"], bound);
        assert_eq!(body["messages"][0]["content"], "one two three");
    }
    let two_bounds = json!({ "max_tokens": 9_000, "max_completion_tokens": 1 });
    assert_eq!(complete(&server, two_bounds).status().await, 400);
}

#[tokio::test]
async fn a_failure_of_the_upstream_costs_no_tokens() {
    for (failure, status, message) in [
        (StatusCode::BAD_REQUEST, 400, "Its own words."),
        (StatusCode::UNAUTHORIZED, 502, "The model did not answer."),
    ] {
        let error = Json(json!({ "error": { "message": "Its own words." } }));
        let (server, _upstream) = gateway_to(post(async move || (failure, error)));
        for stream in [false, true] {
            let reply = complete(&server, json!({ "stream": stream })).send().await;
            assert_eq!(reply.status, status);
            assert_eq!(body(&reply)["error"]["message"], message);
        }
        assert_eq!(tokens_spent(&server).await, 0);
    }
}

#[tokio::test]
async fn an_organisation_has_eight_streams_at_a_time() {
    let (server, _upstream) = gateway_to(post(async || {
        Body::from_stream(stream::pending::<Result<String, String>>())
    }));
    let request = complete(&server, json!({ "stream": true }));
    let mut open = Vec::new();
    for _ in 0..8 {
        open.push(request.open().await);
    }
    assert_eq!(
        body(&request.send().await)["error"]["type"],
        "concurrent-requests"
    );
}

#[test]
fn the_published_keys_do_not_open_a_real_upstream() {
    let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", upstream.local_addr().unwrap());
    // The port is taken, so the gateway ends even if it accepts the settings.
    let output = example!("llm-gateway")
        .env("UPSTREAM_URL", url)
        .env("PORT", upstream.local_addr().unwrap().port().to_string())
        .output()
        .unwrap();
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("set API_KEYS")
    );
}
