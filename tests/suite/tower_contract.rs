use std::{
    convert::Infallible,
    future::ready,
    time::{Duration, Instant},
};

use axum::body::Body;
use futures_util::FutureExt;
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, time::timeout};
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_ratelimit_redis::{Quota, RateLimitLayer, Rule, Uid};

use crate::harness::{Client, HOUR, PATIENCE, Stack};

on_stacks!(
    [memory: Axum Memory, redis: Axum Redis]
    only_the_instance_that_was_ready_is_called,
    waiters_hold_none_of_the_inner_services_permits,
    a_waiter_gets_a_permit_before_it_is_handled,
    the_inner_services_error_passes_through,
    bare_hyper_supplies_the_peer_as_an_extension,
);

fn two_a_day(stack: &Stack) -> RateLimitLayer {
    RateLimitLayer::new(
        stack.limiter(),
        [Rule::new("api", Quota::per_day(2)).per(Uid::global())],
    )
}

/// Tower's concurrency limit takes a permit in `poll_ready`, and panics if called without one.
async fn only_the_instance_that_was_ready_is_called(stack: Stack) {
    let handler = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let mut service = ServiceBuilder::new()
        .layer(two_a_day(&stack))
        .concurrency_limit(1)
        .service(handler);

    for status in [200, 200, 429, 429] {
        let mut rival = service.clone();
        ServiceExt::<Request<Body>>::ready(&mut service)
            .now_or_never()
            .expect("a free permit")
            .unwrap();
        assert!(
            ServiceExt::<Request<Body>>::ready(&mut rival)
                .now_or_never()
                .is_none()
        );
        drop(rival);
        let response = service.call(Request::new(Body::empty())).await.unwrap();
        assert_eq!(response.status(), status);
    }
}

/// One request each `period` for each `x-user`, with the others waiting.
fn paced(stack: &Stack, period: Duration) -> RateLimitLayer {
    let rule = Rule::new("api", Quota::token_bucket(1, period)).per(Uid::header("x-user"));
    RateLimitLayer::new(stack.limiter(), [rule.max_wait(200 * HOUR)])
}

fn from(user: &str) -> Request<Body> {
    let request = Request::builder().header("x-user", user);
    request.body(Body::empty()).unwrap()
}

async fn waiters_hold_none_of_the_inner_services_permits(stack: Stack) {
    let service = ServiceBuilder::new()
        .layer(paced(&stack, HOUR))
        .concurrency_limit(100)
        .service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let call = |user| service.clone().oneshot(from(user));
    assert_eq!(call("ann").await.unwrap().status(), 200);
    let mut waiters: Vec<_> = (0..100).map(|_| Box::pin(call("ann"))).collect();
    for waiter in &mut waiters {
        assert!(waiter.now_or_never().is_none());
    }

    let response = timeout(PATIENCE, call("bob")).await.expect("a free permit");
    assert_eq!(response.unwrap().status(), 200);
}

async fn a_waiter_gets_a_permit_before_it_is_handled(stack: Stack) {
    let period = Duration::from_millis(50);
    let mut service = ServiceBuilder::new()
        .layer(paced(&stack, period))
        .concurrency_limit(1)
        .service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let deadline = Instant::now() + PATIENCE;
    // In memory, a request waits only if it comes soon enough after the last one.
    let waiter = loop {
        assert!(Instant::now() < deadline, "no request gave its permit back");
        ServiceExt::<Request<Body>>::ready(&mut service)
            .await
            .unwrap();
        let mut response = Box::pin(service.call(from("ann")));
        let mut rival = service.clone();
        if ServiceExt::<Request<Body>>::ready(&mut rival)
            .now_or_never()
            .is_some()
        {
            // The rival now has the only permit.
            assert!(timeout(4 * period, &mut response).await.is_err());
            break response;
        }
        drop(rival);
        response.await.unwrap();
    };
    assert_eq!(waiter.await.unwrap().status(), 200);
}

async fn the_inner_services_error_passes_through(stack: Stack) {
    let handler = service_fn(|_| ready(Err::<Response<Body>, _>("broken")));
    let service = ServiceBuilder::new()
        .layer(two_a_day(&stack))
        .service(handler);
    let call = || service.clone().oneshot(Request::new(Body::empty()));
    assert_eq!(call().await.err(), Some("broken"));
    assert_eq!(call().await.err(), Some("broken"));
    assert_eq!(call().await.unwrap().status(), 429);
}

async fn bare_hyper_supplies_the_peer_as_an_extension(stack: Stack) {
    let layer = RateLimitLayer::from(stack.gate([Rule::new("api", Quota::per_day(1))]));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client(listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, peer)) = listener.accept().await {
            let service = ServiceBuilder::new()
                .map_request(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(peer);
                    request
                })
                .layer(layer.clone())
                .service_fn(|_| ready(Ok::<_, Infallible>(Response::new(String::new()))));
            let service = TowerToHyperService::new(service);
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    assert_eq!(client.get("/").statuses(2).await, [200, 429]);
}
