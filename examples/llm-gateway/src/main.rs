//! An LLM gateway on axum that meters requests, tokens and open streams for each API key.
//!
//! A request's tokens are known only when its stream ends. So it is charged an estimate first, and
//! the stream settles the real cost.
//!
//! ```sh
//! cargo run -p example-llm-gateway
//!
//! curl -iN --oauth2-bearer key --json '{"prompt": "one two three"}' localhost:3000/complete
//! curl --oauth2-bearer key localhost:3000/usage    # 6 tokens spent, not the 500 estimated
//! ```

use std::{convert::Infallible, env, error::Error, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    routing::{get, post},
};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use tokio::{net::TcpListener, signal::ctrl_c, time::sleep};
use tower_ratelimit_redis::{Admission, Limiter, Quota, RateLimitLayer, Rule, Uid};

const ESTIMATED_TOKENS: u64 = 500;

/// Put authentication in front of these: any string passes for a bearer token.
fn rules() -> [Rule; 3] {
    let per_key = |name, quota, cost| {
        Rule::new(name, quota)
            .per(Uid::bearer())
            .cost(cost)
            .cost_for("/usage", 0)
    };
    [
        per_key("requests", Quota::per_minute(60), 1),
        per_key("streams", Quota::concurrency(2), 1),
        // A request that fails never reaches the model.
        per_key("tokens", Quota::per_day(2_000), ESTIMATED_TOKENS).refund_status(400..=599),
    ]
}

#[derive(Deserialize)]
struct Completion {
    prompt: String,
}

/// Settles on drop, so that a client that disconnects pays for what it was sent.
struct Meter {
    admission: Admission,
    tokens: u64,
}

impl Meter {
    fn add(&mut self, text: &str) {
        self.tokens += text.split_whitespace().count() as u64;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        // A surplus is refunded. A shortfall is charged even past the limit, and becomes debt.
        self.admission.settle("tokens", self.tokens);
    }
}

async fn complete(admission: Admission, Json(request): Json<Completion>) -> Body {
    let mut meter = Meter {
        admission,
        tokens: 0,
    };
    meter.add(&request.prompt);
    let answer = model(&request.prompt).inspect(move |token| meter.add(token));
    Body::from_stream(answer.map(Ok::<_, Infallible>))
}

/// Stands in for the model: it says the prompt backwards, a word at a time.
fn model(prompt: &str) -> impl Stream<Item = String> + use<> {
    let words = prompt.split_whitespace().rev();
    let tokens: Vec<_> = words.map(|word| format!("{word}\n")).collect();
    stream::iter(tokens).then(|token| async {
        sleep(Duration::from_millis(50)).await;
        token
    })
}

async fn usage(admission: Admission) -> String {
    let lines = admission.usages().iter();
    lines
        .map(|usage| format!("{}: {} left\n", usage.limit().name(), usage.remaining()))
        .collect()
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
    let app = Router::new()
        .route("/complete", post(complete))
        .route("/usage", get(usage))
        .layer(RateLimitLayer::new(limiter.clone(), rules()));

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let stop = async { _ = ctrl_c().await };
    axum::serve(listener, app)
        .with_graceful_shutdown(stop)
        .await?;

    // Sends the last settlements before the process ends.
    limiter.shutdown().await;
    Ok(())
}
