//! A login form on actix-web that limits failed guesses, by account and by client address.
//!
//! ```sh
//! cargo run -p example-login
//!
//! curl -i -d 'account=ann&password=sesame' localhost:3000/login             # successes are free
//! curl -i -d 'account=Ann&password=guess' 'localhost:3000/login?n=[1-4]'    # the fourth gets 429
//! curl -i -d 'account=bob&password=guess' 'localhost:3000/login?n=[1-12]'   # ends in a day's ban
//! ```

use std::{env, error::Error, time::Duration};

use actix_ratelimit_redis::{Ban, Gate, Limiter, Quota, RateLimit, Rejection, Rule, Uid};
use actix_web::{
    App, HttpResponse, HttpServer, post,
    web::{Data, Form},
};
use serde::Deserialize;

const QUARTER_HOUR: Duration = Duration::from_secs(900);
const HOUR: Duration = Duration::from_secs(3_600);
const DAY: Duration = Duration::from_secs(86_400);

/// Stops one address from trying many accounts.
fn per_address() -> Rule {
    Rule::new("login", Quota::sliding_log(10, QUARTER_HOUR))
        .routes(["POST /login"])
        // Every try is charged first, so parallel guesses cannot overshoot. Any other status is
        // then refunded.
        .count_status([401, 429])
        .ban(Ban::lasting(DAY).after(3, HOUR))
        .without_headers()
}

/// Stops many addresses from trying one account. It has no ban, since anybody can fill it and so
/// keep the owner out.
fn per_account() -> Rule {
    Rule::new("account", Quota::sliding_log(3, QUARTER_HOUR))
        .per(Uid::app())
        // Every spelling that reaches an account must reach its counter.
        .ignore_case()
}

#[derive(Deserialize)]
struct Login {
    account: String,
    password: String,
}

/// The account is in the body, which the middleware does not read, so the handler checks it.
#[post("/login")]
async fn log_in(gate: Data<Gate>, login: Form<Login>) -> Result<HttpResponse, Rejection> {
    gate.check("account", &login.account).await?.into_result()?;
    if !password_is_right(&login.account, &login.password) {
        return Ok(HttpResponse::Unauthorized().body("Wrong account or password\n"));
    }
    // Forgives the owner's typing mistakes. In an outage this fails, which must not fail the login.
    if let Some(limit) = gate.limit("account") {
        let uid = gate.uid("account", &login.account)?;
        _ = gate.limiter().reset(&limit, uid).await;
    }
    Ok(HttpResponse::Ok().body("Welcome\n"))
}

/// Stands in for looking up the account and checking a password hash.
fn password_is_right(account: &str, password: &str) -> bool {
    account.trim().eq_ignore_ascii_case("ann") && password == "sesame"
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => Limiter::redis(url, "login")?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            Limiter::memory()
        }
    };
    let gate = Gate::new(limiter, [per_address(), per_account()])?;

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let server = HttpServer::new(move || {
        App::new()
            .wrap(RateLimit::from(gate.clone()))
            .app_data(Data::new(gate.clone()))
            .service(log_in)
    })
    .bind(("127.0.0.1", port))?;
    println!("listening on http://{}", server.addrs()[0]);
    Ok(server.run().await?)
}
