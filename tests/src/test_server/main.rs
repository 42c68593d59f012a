//! The same routes on axum or actix-web, behind a policy file, for tests to drive over HTTP.
//!
//! It prints the address that it listens on to stdout, and logs and thresholds to stderr.

mod actix_app;
mod axum_app;
mod listener;
mod shared;

use std::{error::Error, path::PathBuf, process::ExitCode};

use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tower_ratelimit_redis::{ConfigError, Gate, Limiter, Policy};

use crate::listener::Address;

const WORKERS: usize = 2;

/// Serves test routes behind the rate limiter.
#[derive(Parser)]
#[command(name = "test-server")]
struct Options {
    /// The framework to serve with
    #[arg(long)]
    framework: Framework,
    /// The address to listen on, or unix:PATH; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    /// The policy to enforce and watch; without one there is no middleware
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The Redis to count in; without one it counts in memory
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Framework {
    Axum,
    Actix,
}

fn main() -> ExitCode {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(serve(options)));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(options: Options) -> Result<(), Box<dyn Error>> {
    let metrics = shared::record_metrics()?;
    let gate = open_gate(&options)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move { _ = terminate.recv().await };

    let (listener, bound) = options
        .listen
        .listen()
        .map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;
    println!("{bound}");
    match options.framework {
        Framework::Axum => axum_app::serve(listener, gate.clone(), metrics, stop).await?,
        Framework::Actix => actix_app::serve(listener, gate.clone(), metrics, stop).await?,
    }
    if let Some(gate) = gate {
        gate.limiter().shutdown().await;
    }
    Ok(())
}

fn open_gate(options: &Options) -> Result<Option<Gate>, ConfigError> {
    let policy = options.policy.as_ref().map(Policy::from_file).transpose()?;
    let store = policy
        .as_ref()
        .map_or_else(|| Limiter::builder().prefix("test-server"), Policy::store);
    let store = store.on_threshold(|event| {
        let (rule, uid) = (event.limit().name(), event.uid().escape_ascii());
        eprintln!("threshold: {uid} reached {}% of {rule}", event.percent());
    });
    // Built even with no policy, so that a bad URL is always reported.
    let limiter = match &options.redis {
        Some(url) => store.redis(url)?,
        None => store.memory()?,
    };
    let Some((policy, path)) = policy.zip(options.policy.as_ref()) else {
        return Ok(None);
    };
    let gate = Gate::new(limiter, policy)?;
    gate.watch(path)?;
    Ok(Some(gate))
}
