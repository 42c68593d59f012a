//! Limits an axum router by client address, and one handler by a value from its request.
//!
//! ```sh
//! cargo run -p example-axum
//!
//! curl -i -X POST 'localhost:3000/codes/555?n=[1-3]' # two codes for a phone, then 429
//! curl -i localhost:3000/usage                       # one request is left
//! curl -i 'localhost:3000/?n=[1-2]'                  # the second gets 429
//! ```
//!
//! Set `REDIS_URL` and start a second one with `PORT=3001`: they share the counts.

use std::{env, error::Error, net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::Path,
    routing::{get, post},
};
use tokio::net::TcpListener;
use tower_ratelimit_redis::{
    Admission, Limiter, Policy, Quota, RateLimitLayer, Rejection, Rule, Uid,
};

fn policy() -> Policy {
    let per_client = Rule::new("api", Quota::per_minute(5));
    let per_phone =
        Rule::new("codes", Quota::sliding_log(2, Duration::from_secs(900))).per(Uid::app());
    // Clients connect directly. Behind a proxy this number changes: see docs/clients.md.
    Policy::new([per_client, per_phone]).trusted_hops(0)
}

fn app(limiter: Limiter) -> Router {
    Router::new()
        .route("/", get(|| async { "Hello\n" }))
        .route("/usage", get(usage))
        .route("/codes/{phone}", post(send_code))
        // A layer covers only the routes above it.
        .layer(RateLimitLayer::new(limiter, policy()))
}

/// A handler can read what the middleware decided.
async fn usage(admission: Admission) -> String {
    let lines = admission.usages().iter();
    lines
        .map(|usage| format!("{}: {} left\n", usage.limit().name(), usage.remaining()))
        .collect()
}

/// A handler can check a rule itself. A refusal becomes the usual 429.
///
/// The phone is parsed first, so that every spelling of a number reaches one counter.
async fn send_code(admission: Admission, Path(phone): Path<u64>) -> Result<String, Rejection> {
    admission.check("codes").uid(phone.to_string()).await?;
    Ok(format!("Code sent to +{phone}\n"))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => Limiter::redis(url, "axum")?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            Limiter::memory()
        }
    };

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    // The connect info is how the layer learns the client's address.
    let app = app(limiter).into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, app).await?)
}
