//! An axum server that takes its rules from a file, reloads them when it changes, and serves
//! Prometheus metrics.
//!
//! ```sh
//! cargo run -p example-policy-file    # reads the policy.toml beside Cargo.toml, or `-- FILE`
//!
//! curl -i 'localhost:3000/search?n=[1-3]'     # the third gets 429, until you raise the quota
//! curl -i -X POST localhost:3000/codes/555
//! curl localhost:3000/metrics
//! ```

use std::{env, error::Error, net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::Path,
    routing::{get, post},
};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use tokio::{net::TcpListener, time::sleep};
use tower_ratelimit_redis::{Admission, Gate, Policy, RateLimitLayer, Rejection};

const DEFAULT_POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/policy.toml");

/// Checks the file's `uid = "app"` rule by name, so a reload changes this quota too.
///
/// The phone is parsed first, so that every spelling of a number reaches one counter.
async fn send_code(admission: Admission, Path(phone): Path<u64>) -> Result<String, Rejection> {
    admission.check("codes").uid(phone.to_string()).await?;
    Ok(format!("Code sent to +{phone}\n"))
}

fn record_metrics() -> Result<PrometheusHandle, BuildError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    // The exporter keeps every latency sample until this runs.
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    // Before the limiter is made, so that it finds the recorder.
    let metrics = record_metrics()?;

    let path = env::args().nth(1).unwrap_or(DEFAULT_POLICY.to_owned());
    let policy = Policy::from_file(&path)?;
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => policy.store().redis(url)?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            policy.store().memory()?
        }
    };
    let gate = Gate::new(limiter, policy)?;
    gate.watch(&path)?;

    let app = Router::new()
        .route("/", get(|| async { "Hello\n" }))
        .route("/search", get(|| async { "Nothing found\n" }))
        .route("/codes/{phone}", post(send_code))
        .route("/metrics", get(move || async move { metrics.render() }))
        .layer(RateLimitLayer::from(gate))
        .into_make_service_with_connect_info::<SocketAddr>();

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
