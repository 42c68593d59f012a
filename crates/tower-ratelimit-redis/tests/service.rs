//! What is particular to tower and axum. The suite in `tests/` covers what the frameworks share.
#![cfg(feature = "axum")]

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::{Request, connect_info::MockConnectInfo},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::FutureExt;
use http_body::Body as _;
use http_body_util::BodyExt;
use test_servers::Redis;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ratelimit_redis::{Admission, Limiter, ManualClock, Quota, RateLimitLayer, Rule, Uid};

fn global(quota: Quota) -> Rule {
    Rule::new("api", quota).per(Uid::global())
}

fn layer(rule: Rule) -> RateLimitLayer {
    RateLimitLayer::new(
        Limiter::memory(),
        tower_ratelimit_redis::Policy::new([rule]).trusted_hops(0),
    )
}

fn request(path: &str) -> Request {
    Request::get(path).body(Body::empty()).unwrap()
}

async fn uid(admission: Admission) -> Vec<u8> {
    admission.uid("api").unwrap_or_default().into()
}

async fn text(app: &Router, request: Request) -> String {
    let body = app.clone().oneshot(request).await.unwrap().into_body();
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

/// Answers 200 only if this very instance was polled ready.
struct NeedsReady(bool);

impl Clone for NeedsReady {
    fn clone(&self) -> Self {
        Self(false)
    }
}

impl Service<Request> for NeedsReady {
    type Response = Response;
    type Error = &'static str;
    type Future = std::future::Ready<Result<Response, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0 = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request) -> Self::Future {
        let was_ready = std::mem::take(&mut self.0);
        std::future::ready(was_ready.then(Response::default).ok_or("not ready"))
    }
}

#[tokio::test]
async fn the_inner_service_is_ready_when_it_is_called_after_a_wait() {
    let paced = Quota::token_bucket(1, Duration::from_millis(100));
    let rule = global(paced).max_wait(Duration::from_secs(60));
    let mut service = layer(rule).layer(NeedsReady(false));
    for _ in 0..3 {
        let response = service.ready().await.unwrap().call(request("/")).await;
        assert_eq!(response.unwrap().status(), 200);
    }
}

/// Is ready once, between it and its clones.
#[derive(Clone, Default)]
struct Breaks(Arc<AtomicBool>);

impl Service<Request> for Breaks {
    type Response = Response;
    type Error = &'static str;
    type Future = std::future::Ready<Result<Response, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let is_broken = self.0.swap(true, Ordering::Relaxed);
        Poll::Ready(if is_broken { Err("broken") } else { Ok(()) })
    }

    fn call(&mut self, _: Request) -> Self::Future {
        std::future::ready(Ok(Response::default()))
    }
}

#[tokio::test]
async fn a_waiter_gets_the_error_of_a_service_that_broke_meanwhile() {
    let (clock, second) = (ManualClock::new(), Duration::from_secs(1));
    let limiter = Limiter::builder().clock(clock.clone()).memory().unwrap();
    let layer = RateLimitLayer::new(limiter, [global(Quota::per_second(1)).max_wait(5 * second)]);
    let call = || layer.layer(Breaks::default()).oneshot(request("/"));
    assert_eq!(call().await.unwrap().status(), 200);

    let mut waiter = Box::pin(call());
    assert!((&mut waiter).now_or_never().is_none());
    clock.advance(second);
    assert_eq!(waiter.await.unwrap_err(), "broken");
}

#[tokio::test]
async fn the_peer_comes_from_a_mock_or_a_bare_address_and_is_otherwise_a_500() {
    let peer = SocketAddr::from(([192, 0, 2, 1], 80));
    let app = Router::new().route("/", get(uid));
    let app = app.layer(layer(Rule::new("api", Quota::per_hour(9))));
    let mocked = app.clone().layer(MockConnectInfo(peer));
    assert_eq!(text(&mocked, request("/")).await, "192.0.2.1");

    let mut bare = request("/");
    bare.extensions_mut().insert(peer);
    assert_eq!(text(&app, bare).await, "192.0.2.1");
    assert_eq!(app.oneshot(request("/")).await.unwrap().status(), 500);
}

#[tokio::test]
async fn a_nested_router_is_matched_on_its_whole_path_wherever_the_layer_sits() {
    let rule = Rule::new("api", Quota::per_hour(9)).per(Uid::route());
    let layer = layer(rule.routes(["/v1/{*rest}"]));
    let items = Router::new().route("/items/{id}", get(uid));
    let nest = |router| Router::new().nest("/v1", router);
    let around = Router::new().fallback_service(layer.layer(nest(items.clone())));
    let rows = [
        (nest(items.clone().layer(layer.clone())), "/v1/items/{id}"),
        (nest(items).route_layer(layer), "/v1/items/{id}"),
        (around, "/v1/{*rest}"),
    ];
    for (app, template) in rows {
        assert_eq!(text(&app, request("/v1/items/7")).await, template);
    }
}

#[tokio::test]
async fn a_slot_rides_in_the_body_which_keeps_its_length() {
    let service = layer(global(Quota::concurrency(1))).layer(service_fn(async |_: Request| {
        Ok::<_, Infallible>("report".into_response())
    }));
    let call = async || service.clone().oneshot(request("/")).await.unwrap();
    let mut body = call().await.into_body();
    assert_eq!(body.size_hint().exact(), Some(6));
    assert_eq!(call().await.status(), 429);

    let frame = body.frame().await.unwrap().unwrap();
    assert_eq!(frame.into_data().unwrap(), "report");
    assert!(body.is_end_stream());
    // Each of these drops its body unread.
    assert_eq!(call().await.status(), 200);
    assert_eq!(call().await.status(), 200);
}

#[tokio::test]
async fn the_last_frame_waits_until_redis_has_freed_the_slot() {
    let redis = Redis::start();
    let limiter = Limiter::builder()
        .prefix("ratelimit")
        .timeout(Duration::from_secs(60));
    let limiter = limiter.redis(redis.url()).unwrap();
    let layer = RateLimitLayer::new(limiter, [global(Quota::concurrency(1))]);
    let app = Router::new().route("/", get(uid)).layer(layer);
    let mut body = app.oneshot(request("/")).await.unwrap().into_body();

    redis.freeze();
    assert!(body.frame().now_or_never().is_none());
    assert!(!body.is_end_stream());
    assert_eq!(body.size_hint().exact(), Some(6));
    redis.thaw();
    assert_eq!(body.collect().await.unwrap().to_bytes(), "global");
}

#[tokio::test]
async fn responses_on_one_thread_each_state_their_own_policy() {
    for count in [1, 1, 2, 1] {
        let app = Router::new().route("/", get(uid));
        let app = app.layer(layer(global(Quota::per_minute(count))));
        let response = app.oneshot(request("/")).await.unwrap();
        let policy = format!(r#""api";q={count};w=60"#);
        assert_eq!(response.headers()["ratelimit-policy"], policy);
    }
}

#[tokio::test]
async fn a_hook_that_keeps_the_default_response_doubles_no_header() {
    let layer = layer(global(Quota::per_hour(1)));
    let layer = layer.on_rejection(|rejection, _| rejection.clone().into_response());
    let app = Router::new().route("/", get(uid)).layer(layer);
    text(&app, request("/")).await;
    let response = app.oneshot(request("/")).await.unwrap();
    for name in ["retry-after", "ratelimit", "ratelimit-policy"] {
        assert_eq!(response.headers().get_all(name).iter().count(), 1, "{name}");
    }
}

#[tokio::test]
async fn a_grpc_refusal_is_trailers_only_whatever_the_hook() {
    let layer = layer(global(Quota::stock(1))).on_rejection(|_, _| "replaced".into_response());
    let call = Request::post("/a.B/C").header("content-type", "application/grpc");
    let call = call
        .version(axum::http::Version::HTTP_2)
        .body(Body::empty())
        .unwrap();
    let response = layer.layer(NeedsReady(false)).oneshot(call).await.unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["grpc-status"], "8");
    assert!(response.body().is_end_stream());
}

#[tokio::test]
async fn the_extractor_is_a_500_outside_the_middleware_only() {
    let app = Router::new().route("/", get(uid));
    let unmatched = layer(global(Quota::per_hour(1)).routes(["/other"]));
    for (app, status) in [(app.clone().layer(unmatched), 200), (app, 500)] {
        assert_eq!(app.oneshot(request("/")).await.unwrap().status(), status);
    }
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn a_handlers_refusal_becomes_a_status_with_pushback() {
    use tower_ratelimit_redis::{Limit, Rejection};

    let limiter = Limiter::builder()
        .clock(ManualClock::new())
        .memory()
        .unwrap();
    let limit = Limit::new("sms", Quota::per_second(1));
    let check = async || limiter.check(&limit, "ada").await.unwrap().into_result();
    assert!(check().await.is_ok());
    let status = tonic::Status::from(Rejection::from(check().await.unwrap_err()));
    assert_eq!(status.code(), tonic::Code::ResourceExhausted);
    assert_eq!(status.message(), "The quota is used up for now.");
    assert_eq!(
        status.metadata().get("grpc-retry-pushback-ms").unwrap(),
        "1000"
    );
}
