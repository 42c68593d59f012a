//! A SaaS API on actix-web: a rate for each plan, a monthly allowance for each organisation, and
//! one export at a time. Customers see their usage, may go past the allowance, and are warned first.
//!
//! ```sh
//! cargo run -p example-saas-tiers
//!
//! curl -i 'localhost:3000/projects?n=[1-3]'                     # anonymous: the third gets 429
//! curl -i -H 'x-api-key: free-key' localhost:3000/projects      # or pro-key, custom-key, staff-key
//! curl -i -H 'x-api-key: pro-key' localhost:3000/search         # costs 5
//! curl -Z --parallel-immediate -H 'x-api-key: pro-key' -X POST 'localhost:3000/exports?n=[1-2]'
//!
//! curl -H 'x-api-key: staff-key' -X PUT localhost:3000/support/acme/allowance/5   # an override
//! curl -H 'x-api-key: free-key' 'localhost:3000/projects?n=[1-6]'                 # prints two alerts
//! curl -H 'x-api-key: free-key' localhost:3000/rate_limit                         # shows the overage
//! ```
//!
//! Redis is not a ledger, so bill from your own records: see docs/plans.md.

use std::{env, error::Error, time::Duration};

use actix_ratelimit_redis::{
    CalendarUnit, Caller, Gate, IfMissing, Limiter, Policy, Quota, RateLimit, Rejection, Rule,
    ThresholdEvent, Uid, Usage,
};
use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer, get, post, put,
    rt::time::sleep,
    web::{Data, Json, Path},
};

fn policy() -> Policy {
    let rate = Rule::new("rate", Quota::per_minute(10))
        // A made-up key gives no caller, so it counts against its address.
        .per(Uid::caller().or(Uid::ip()))
        .cost_for("GET /search", 5)
        .tier("anonymous", Quota::per_minute(2))
        .tier("pro", Quota::per_minute(100))
        .unlimited_tier("staff");

    let monthly = Rule::new("monthly", Quota::calendar(1_000, CalendarUnit::Month))
        .per(Uid::caller_attribute("org"))
        .if_missing(IfMissing::Skip)
        .tier("pro", Quota::calendar(1_000_000, CalendarUnit::Month))
        // Customers do not pay for our failures.
        .refund_status(500..=599)
        .soft()
        .notify_at([80, 100]);

    let exports = Rule::new("exports", Quota::concurrency(1))
        .per(Uid::caller_attribute("org"))
        .routes(["POST /exports"]);

    Policy::new([rate, monthly, exports])
        // Clients connect directly. Behind a proxy this number changes: see docs/clients.md.
        .trusted_hops(0)
        .except(["/healthz", "/rate_limit"])
}

/// Stands in for authentication. If yours is a middleware, have it put the `Caller` in the
/// request's extensions instead.
fn caller(request: &HttpRequest) -> Option<Caller> {
    Some(match request.headers().get("x-api-key")?.as_bytes() {
        b"free-key" => Caller::new("ann").attribute("org", "acme"),
        b"pro-key" => Caller::new("bob").attribute("org", "globex").tier("pro"),
        b"staff-key" => Caller::new("support").tier("staff"),
        // A negotiated rate, as it would come from the customer's record.
        b"custom-key" => Caller::new("cat")
            .attribute("org", "initech")
            .quota("rate", Quota::per_minute(750)),
        _ => return None,
    })
}

/// One process of the fleet gets each alert. A real service would queue an email here.
fn alert(event: &ThresholdEvent<'_>) {
    let (org, percent) = (event.uid().escape_ascii(), event.percent());
    eprintln!("alert: {org} has used {percent}% of its allowance");
}

#[get("/rate_limit")]
async fn usage(
    limits: Data<RateLimit>,
    request: HttpRequest,
) -> actix_web::Result<Json<Vec<Usage>>> {
    Ok(Json(limits.usages(&request).await?))
}

/// Lets support give an organisation another allowance for a week, on every process.
#[put("/support/{org}/allowance/{count}")]
async fn set_allowance(
    gate: Data<Gate>,
    path: Path<(String, u32)>,
    request: HttpRequest,
) -> Result<HttpResponse, Rejection> {
    if caller(&request).is_none_or(|caller| caller.id() != "support") {
        return Ok(HttpResponse::Forbidden().finish());
    }
    let (org, count) = path.into_inner();
    let week = Duration::from_secs(7 * 86_400);
    gate.set_override("monthly", &org, &format!("{count}/month"), week)
        .await?;
    Ok(HttpResponse::NoContent().finish())
}

#[get("/projects")]
async fn projects() -> &'static str {
    "No projects yet\n"
}

#[get("/search")]
async fn search() -> &'static str {
    "Nothing found\n"
}

#[post("/exports")]
async fn export() -> &'static str {
    sleep(Duration::from_secs(2)).await;
    "Exported\n"
}

#[get("/healthz")]
async fn health() -> &'static str {
    "ok\n"
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let builder = Limiter::builder().on_threshold(alert);
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => builder.prefix("saas-tiers").redis(url)?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            builder.memory()?
        }
    };
    let gate = Gate::new(limiter.clone(), policy())?;
    let rate_limit = RateLimit::from(gate.clone()).caller(caller);

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let server = HttpServer::new(move || {
        App::new()
            .wrap(rate_limit.clone())
            .app_data(Data::new(rate_limit.clone()))
            .app_data(Data::new(gate.clone()))
            .service((usage, set_allowance, projects, search, export, health))
    })
    // Frees an export's slot as soon as its client disconnects.
    .h1_allow_half_closed(false)
    .bind(("127.0.0.1", port))?;
    println!("listening on http://{}", server.addrs()[0]);
    server.run().await?;

    // Returns the slots of the last exports, and sends the last alerts, before the process ends.
    limiter.shutdown().await;
    Ok(())
}
