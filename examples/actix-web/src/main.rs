//! Limits an actix-web app by client address, and one handler by a value from its request.
//!
//! ```sh
//! cargo run -p example-actix-web
//!
//! curl -i 'localhost:3000/?n=[1-6]'                  # the sixth gets 429
//! curl -i localhost:3000/usage                       # 429 too: it is the same rule
//! curl -i -X POST 'localhost:3000/codes/555?n=[1-3]' # two codes for a phone, then 429
//! ```
//!
//! Set `REDIS_URL` and start a second one with `PORT=3001`: they share the counts.

use std::{env, error::Error, time::Duration};

use actix_ratelimit_redis::{Admission, Limit, Limiter, Quota, RateLimit, Rejection, Rule};
use actix_web::{
    App, HttpServer, get, post,
    web::{Data, Path},
};

struct AppState {
    limiter: Limiter,
    codes: Limit,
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

/// A handler can make a check of its own. A refusal becomes the usual 429.
#[post("/codes/{phone}")]
async fn send_code(state: Data<AppState>, phone: Path<String>) -> Result<&'static str, Rejection> {
    state
        .limiter
        .check(&state.codes, phone.as_str())
        .await?
        .into_result()?;
    Ok("Code sent\n")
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
    let per_client = Rule::new("api", Quota::per_minute(5)).except(["/codes/{phone}"]);
    let rate_limit = RateLimit::new(limiter.clone(), [per_client]);
    let codes = Limit::new("codes", Quota::sliding_log(2, Duration::from_secs(900)));
    let state = Data::new(AppState { limiter, codes });

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let server = HttpServer::new(move || {
        App::new()
            .wrap(rate_limit.clone())
            .app_data(state.clone())
            .service((hello, show_usage, send_code))
    })
    .bind(("127.0.0.1", port))?;
    println!("listening on http://{}", server.addrs()[0]);
    Ok(server.run().await?)
}
