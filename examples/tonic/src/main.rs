//! Limits a gRPC service on tonic. A refused call gets `RESOURCE_EXHAUSTED` and a retry pushback,
//! and health checks always pass.
//!
//! ```sh
//! cargo run -p example-tonic
//!
//! # Greets Ann. The fourth call in a minute gets grpc-status 8.
//! printf '\0\0\0\0\5\n\3Ann' | curl -i --http2-prior-knowledge --data-binary @- --output - \
//!     -H 'content-type: application/grpc' localhost:3000/demo.Greeter/Greet
//! ```

use std::{env, error::Error};

use axum::{Router, body::Body, http, routing::post};
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    server::Grpc,
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower_ratelimit_redis::{Limiter, Policy, Quota, RateLimitLayer, Rule};

async fn greet(request: Request<String>) -> Result<Response<String>, Status> {
    match request.get_ref().as_str() {
        "" => Err(Status::invalid_argument("the name is empty")),
        name => Ok(Response::new(format!("Hello, {name}"))),
    }
}

/// Written by hand so that the example needs no `protoc`. Your generated services go in
/// `add_service` as usual.
///
/// ```proto
/// service Greeter {
///   rpc Greet(google.protobuf.StringValue) returns (google.protobuf.StringValue);
/// }
/// ```
fn greeter() -> Routes {
    let method = |request: http::Request<Body>| async {
        Grpc::new(ProstCodec::default())
            .unary(tower::service_fn(greet), request)
            .await
    };
    Router::new()
        .route("/demo.Greeter/Greet", post(method))
        .into()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => Limiter::redis(url, "tonic")?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            Limiter::memory()
        }
    };
    let rule = Rule::new("greeter", Quota::per_minute(3))
        // A route is /package.Service/Method.
        .routes(["/demo.Greeter/{method}"])
        // A gRPC error counts as the HTTP status that it maps to: INVALID_ARGUMENT is 400.
        .refund_status([400]);
    // Clients connect directly. Behind a proxy this number changes: see docs/clients.md.
    let policy = Policy::new([rule]).trusted_hops(0);
    let (_reporter, health) = tonic_health::server::health_reporter();

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Server::builder()
        .layer(RateLimitLayer::new(limiter, policy))
        .add_routes(greeter())
        .add_service(health)
        .serve_with_incoming(TcpIncoming::from(listener))
        .await?;
    Ok(())
}
