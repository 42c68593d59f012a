//! Limits an actix-web app by client address, and one handler by a value from its request.
//!
//! ```sh
//! cargo run -p example-actix-web
//!
//! curl -i -X POST 'localhost:3000/codes/555?n=[1-3]' # two codes for a phone, then 429
//! curl -i localhost:3000/usage                       # one request is left
//! curl -i 'localhost:3000/?n=[1-2]'                  # the second gets 429
//! ```
//!
//! Set `REDIS_URL` and start a second one with `PORT=3001`: they share the counts.

use std::{env, error::Error, time::Duration};

use actix_ratelimit_redis::{Admission, Limiter, Policy, Quota, RateLimit, Rejection, Rule, Uid};
use actix_web::{App, HttpServer, get, post, web::Path};

fn policy() -> Policy {
    let per_client = Rule::new("api", Quota::per_minute(5));
    let per_phone =
        Rule::new("codes", Quota::sliding_log(2, Duration::from_secs(900))).per(Uid::app());
    // Clients connect directly. Behind a proxy this number changes: see docs/clients.md.
    Policy::new([per_client, per_phone]).trusted_hops(0)
}

#[get("/")]
async fn hello() -> &'static str {
    "Hello\n"
}

/// A handler can read what the middleware decided.
#[get("/usage")]
async fn show_usage(admission: Admission) -> String {
    let lines = admission.usages().iter();
    lines
        .map(|usage| format!("{}: {} left\n", usage.limit().name(), usage.remaining()))
        .collect()
}

/// A handler can check a rule itself. A refusal becomes the usual 429.
///
/// The phone is parsed first, so that every spelling of a number reaches one counter.
#[post("/codes/{phone}")]
async fn send_code(admission: Admission, phone: Path<u64>) -> Result<String, Rejection> {
    admission.check("codes").uid(phone.to_string()).await?;
    Ok(format!("Code sent to +{phone}\n"))
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    // Made outside the closure below, which runs once for each worker.
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => Limiter::redis(url, "actix-web")?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            Limiter::memory()
        }
    };
    let rate_limit = RateLimit::new(limiter, policy());

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let server = HttpServer::new(move || {
        App::new()
            .wrap(rate_limit.clone())
            .service((hello, show_usage, send_code))
    })
    .bind(("127.0.0.1", port))?;
    println!("listening on http://{}", server.addrs()[0]);
    Ok(server.run().await?)
}
