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

use actix_ratelimit_redis::{
    Admission, Ban, Limiter, Policy, Quota, RateLimit, Rejection, Rule, Uid,
};
use actix_web::{App, HttpResponse, HttpServer, post, web::Form};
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
        .without_headers()
}

#[derive(Deserialize)]
struct Login {
    account: String,
    password: String,
}

/// The account is in the body, which the middleware does not read, so the handler checks it.
#[post("/login")]
async fn log_in(admission: Admission, login: Form<Login>) -> Result<HttpResponse, Rejection> {
    // The counter and the lookup get the same value, so no spelling reaches one without the other.
    let account = login.account.trim().to_lowercase();
    admission.check("account").uid(&account).await?;
    if !password_is_right(&account, &login.password) {
        return Ok(HttpResponse::Unauthorized().body("Wrong account or password\n"));
    }
    // Forgives the owner's typing mistakes. In an outage this fails, which must not fail the login.
    _ = admission.reset("account").await;
    Ok(HttpResponse::Ok().body("Welcome\n"))
}

/// Stands in for looking up the account and checking a password hash.
fn password_is_right(account: &str, password: &str) -> bool {
    account == "ann" && password == "sesame"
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
    // Clients connect directly. Behind a proxy this number changes: see docs/clients.md.
    let policy = Policy::new([per_address(), per_account()]).trusted_hops(0);
    let rate_limit = RateLimit::new(limiter, policy);

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let app = move || App::new().wrap(rate_limit.clone()).service(log_in);
    let server = HttpServer::new(app).bind(("127.0.0.1", port))?;
    println!("listening on http://{}", server.addrs()[0]);
    Ok(server.run().await?)
}
