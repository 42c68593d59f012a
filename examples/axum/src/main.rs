//! Limits an axum router by client address, and one handler by a value from its request.
//!
//! ```sh
//! cargo run -p example-axum
//!
//! curl -i 'localhost:3000/?n=[1-6]'                  # the sixth gets 429
//! curl -i localhost:3000/usage                       # 429 too: it is the same rule
//! curl -i -X POST 'localhost:3000/codes/555?n=[1-3]' # two codes for a phone, then 429
//! ```
//!
//! Set `REDIS_URL` and start a second one with `PORT=3001`: they share the counts.

use std::{env, error::Error, net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    routing::{get, post},
};
use tokio::net::TcpListener;
use tower_ratelimit_redis::{Admission, Limit, Limiter, Quota, RateLimitLayer, Rejection, Rule};

#[derive(Clone)]
struct AppState {
    limiter: Limiter,
    codes: Limit,
}

fn app(limiter: Limiter) -> Router {
    let per_client = Rule::new("api", Quota::per_minute(5));
    let codes = Limit::new("codes", Quota::sliding_log(2, Duration::from_secs(900)));

    Router::new()
        .route("/", get(|| async { "Hello\n" }))
        .route("/usage", get(usage))
        .layer(RateLimitLayer::new(limiter.clone(), [per_client]))
        // A layer covers only the routes above it.
        .route("/codes/{phone}", post(send_code))
        .with_state(AppState { limiter, codes })
}

/// A handler can read what the middleware decided.
async fn usage(admission: Admission) -> String {
    let lines = admission.usages().iter();
    lines
        .map(|usage| format!("{}: {} left\n", usage.limit().name(), usage.remaining()))
        .collect()
}

/// A handler can make a check of its own. A refusal becomes the usual 429.
async fn send_code(
    State(state): State<AppState>,
    Path(phone): Path<String>,
) -> Result<&'static str, Rejection> {
    state
        .limiter
        .check(&state.codes, &phone)
        .await?
        .into_result()?;
    Ok("Code sent\n")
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
