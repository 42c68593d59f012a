use axum::{Router, body::Body, routing::post};
use futures_util::stream;
use tokio::net::TcpListener;
use tonic::{
    Code, Request, Response, Status,
    server::Grpc,
    transport::{Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tower_ratelimit_redis::{OnOutage, Quota, RateLimitLayer, Rule, Uid};

use crate::harness::{GrpcClient, HOUR, Stack};

on_stacks!(
    [memory: Axum Memory, redis: Axum Redis]
    a_refusal_is_resource_exhausted_with_pushback,
    what_never_fits_tells_the_client_not_to_retry,
    health_checks_pass_by_default,
    a_missing_uid_is_an_invalid_argument,
    refunds_follow_the_grpc_status_in_headers_or_trailers,
    a_slot_comes_back_when_the_call_ends,
);
on_stacks!([redis: Axum Redis] an_outage_is_unavailable);

const ECHO: &str = "/test.Echo/Echo";

/// Echoes, or fails as the text asks: before the response's headers, or in its trailers.
async fn echo(
    request: Request<String>,
) -> Result<Response<stream::Iter<std::vec::IntoIter<Result<String, Status>>>>, Status> {
    let messages = match request.into_inner() {
        text if text == "deny early" => return Err(Status::unauthenticated(text)),
        text if text == "deny late" => vec![Err(Status::unauthenticated(text))],
        text if text == "fail late" => vec![Err(Status::internal(text))],
        text => vec![Ok(text)],
    };
    Ok(Response::new(stream::iter(messages)))
}

async fn serve(stack: &Stack, rule: Rule) -> GrpcClient {
    let method = |request: http::Request<Body>| async {
        Grpc::new(ProstCodec::default())
            .server_streaming(service_fn(echo), request)
            .await
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::builder()
        .layer(RateLimitLayer::from(stack.gate([rule])))
        .add_routes(Router::new().route(ECHO, post(method)).into())
        .add_service(tonic_health::server::health_reporter().1)
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    tokio::spawn(server);
    GrpcClient::connect(address).await
}

fn pushback(status: &Status) -> Option<i32> {
    let value = status.metadata().get("grpc-retry-pushback-ms")?;
    Some(value.to_str().unwrap().parse().unwrap())
}

async fn a_refusal_is_resource_exhausted_with_pushback(stack: Stack) {
    let client = serve(&stack, Rule::new("api", Quota::per_hour(1))).await;
    let reply = client.call(ECHO, "hello").await.unwrap();
    assert_eq!(reply.get_ref(), "hello");
    assert!(reply.metadata().contains_key("ratelimit"));

    let status = client.call(ECHO, "hello").await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert!(status.message().contains("quota"), "{status}");
    assert!((3_500_000..=3_600_000).contains(&pushback(&status).unwrap()));
}

async fn what_never_fits_tells_the_client_not_to_retry(stack: Stack) {
    let client = serve(
        &stack,
        Rule::new("api", Quota::per_hour(1)).cost_with(|_| 2),
    )
    .await;
    let status = client.call(ECHO, "hello").await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert!(pushback(&status).unwrap() < 0);
}

async fn health_checks_pass_by_default(stack: Stack) {
    let client = serve(&stack, Rule::new("api", Quota::per_hour(0))).await;
    assert_eq!(client.code(ECHO, "hello").await, Code::ResourceExhausted);
    assert!(client.is_healthy().await);
}

async fn a_missing_uid_is_an_invalid_argument(stack: Stack) {
    let rule = Rule::new("api", Quota::per_hour(1)).per(Uid::header("x-api-key"));
    let status = serve(&stack, rule)
        .await
        .call(ECHO, "hello")
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().contains("x-api-key"), "{status}");
}

async fn refunds_follow_the_grpc_status_in_headers_or_trailers(stack: Stack) {
    let client = serve(
        &stack,
        Rule::new("api", Quota::per_day(2)).count_status([401]),
    )
    .await;
    let calls = [
        ("deny early", Code::Unauthenticated),
        ("hello", Code::Ok),
        ("fail late", Code::Internal),
        ("hello", Code::Ok),
        ("deny late", Code::Unauthenticated),
        ("hello", Code::ResourceExhausted),
    ];
    for (text, code) in calls {
        assert_eq!(client.code(ECHO, text).await, code, "{text}");
    }
}

async fn a_slot_comes_back_when_the_call_ends(stack: Stack) {
    let client = serve(&stack, Rule::new("api", Quota::concurrency(1).lease(HOUR))).await;
    for text in ["hello", "deny early", "fail late", "hello"] {
        assert_ne!(
            client.code(ECHO, text).await,
            Code::ResourceExhausted,
            "{text}"
        );
    }
}

async fn an_outage_is_unavailable(stack: Stack) {
    stack.redis().kill();
    let client = serve(
        &stack,
        Rule::new("api", Quota::per_day(9)).on_outage(OnOutage::Deny),
    )
    .await;
    assert_eq!(client.code(ECHO, "hello").await, Code::Unavailable);
}
