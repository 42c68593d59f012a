//! A gateway in front of an OpenAI-compatible server. It limits requests and tokens for each
//! organisation and model, and answers with the headers and errors that OpenAI's clients read.
//!
//! ```sh
//! cargo run -p example-llm-gateway
//!
//! curl -iN --oauth2-bearer acme-key localhost:3000/v1/chat/completions --json \
//!     '{"model": "small", "stream": true, "messages": [{"role": "user", "content": "one two"}]}'
//! ```
//!
//! | Variable | Is | If unset |
//! |---|---|---|
//! | `UPSTREAM_URL` | The server, such as `http://models:8000/v1` | A stand-in |
//! | `UPSTREAM_KEY` | The gateway's own key for it | None is sent |
//! | `API_KEYS` | Your clients, as `KEY=ORGANISATION,...` | Two keys, for the stand-in only |
//! | `MODELS` | The models that they may ask for | `small,large` |
//! | `REQUESTS`, `TOKENS` | The quotas | `60/minute`, `10000/minute` |
//! | `REDIS_URL` | Where the processes share their counts | Memory |
//!
//! `ratelimit --prefix llm-gateway override tokens acme/large 50000/minute` raises one quota.

mod completions;
mod error;
mod keys;
mod relay;
mod stand_in;
mod upstream;

use std::{env, error::Error, sync::Arc};

use axum::{Router, middleware, routing::post};
use tokio::{net::TcpListener, signal};
use tower_ratelimit_redis::{
    ConfigError, HeaderStyle, Limiter, Policy, Quota, RateLimitLayer, Rule, Uid,
};

use self::{completions::Gateway, keys::Keys, upstream::Upstream};

fn policy() -> Result<Policy, ConfigError> {
    let rules = [
        // The model is in the body, so the handler checks these two. Their names end the headers,
        // as in x-ratelimit-remaining-tokens.
        Rule::new("requests", setting("REQUESTS", "60/minute").parse()?).per(Uid::app()),
        Rule::new("tokens", setting("TOKENS", "10000/minute").parse()?)
            .per(Uid::app())
            .refund_status(400..=599),
        Rule::new("concurrent-requests", Quota::concurrency(8))
            .per(Uid::caller())
            .without_headers(),
    ];
    Ok(Policy::new(rules).headers(HeaderStyle::OpenAi))
}

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or_else(|_| default.into())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => Limiter::redis(url, "llm-gateway")?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            Limiter::memory()
        }
    };
    let (url, default_keys) = match env::var("UPSTREAM_URL") {
        Ok(url) => (url, ""),
        Err(_) => (stand_in::start().await?, "acme-key=acme,globex-key=globex"),
    };
    let keys = Arc::new(Keys::parse(&setting("API_KEYS", default_keys))?);
    let models = setting("MODELS", "small,large");
    let gateway = Gateway {
        models: models.split(',').map(|name| name.trim().into()).collect(),
        upstream: Upstream::new(&url, env::var("UPSTREAM_KEY").ok())?,
    };
    let app = Router::new()
        .route("/v1/chat/completions", post(completions::create))
        .layer(RateLimitLayer::new(limiter, policy()?))
        // The last layer runs first, so the limiter sees only verified callers.
        .layer(middleware::from_fn_with_state(keys, keys::authenticate))
        .with_state(Arc::new(gateway));

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    // Open streams finish, and returning from `main` sends their settlements.
    let server = axum::serve(listener, app).with_graceful_shutdown(stop());
    Ok(server.await?)
}

/// Waits for Ctrl-C, or for a supervisor's SIGTERM.
async fn stop() {
    #[cfg(unix)]
    if let Ok(mut terminate) = signal::unix::signal(signal::unix::SignalKind::terminate()) {
        return tokio::select! {
            _ = terminate.recv() => {}
            _ = signal::ctrl_c() => {}
        };
    }
    _ = signal::ctrl_c().await;
}
