//! A flash sale that never oversells, and sells each buyer at most one item.
//!
//! ```sh
//! export REDIS_URL=redis://127.0.0.1
//! cargo run -p example-flash-sale              # a shop; start more with PORT=3001
//! cargo run -p example-flash-sale -- stock 3   # the producer, in another terminal
//!
//! for buyer in ann ann bob cat dan; do         # ann once, bob and cat
//!     curl -X POST -H "x-session: $buyer-session" localhost:3000/buy
//! done
//! curl localhost:3000/stock
//! ```
//!
//! Without `REDIS_URL` no other process can reach the stock, so the shop stocks 3 itself.

use std::{env, error::Error, time::Duration};

use axum::{
    Router,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
    routing::{get, post},
};
use tokio::net::TcpListener;
use tower_ratelimit_redis::{Check, ConfigError, Limit, Limiter, Quota, Rejection};

const ITEM: &str = "sneakers";
const WAREHOUSE_SIZE: u64 = 10_000;
const SALE_LENGTH: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone)]
struct Sale {
    limiter: Limiter,
    /// Counted for each item. It starts empty, and in an outage it sells nothing.
    stock: Limit,
    /// Counted for each buyer.
    one_each: Limit,
}

impl Sale {
    fn new(limiter: Limiter) -> Self {
        Self {
            limiter,
            stock: Limit::new("stock", Quota::stock(WAREHOUSE_SIZE)),
            one_each: Limit::new("one-each", Quota::fixed_window(1, SALE_LENGTH)),
        }
    }

    fn on_redis(url: &str) -> Result<Self, ConfigError> {
        // Stock has no fallback, and a buyer would rather wait than get a 503.
        let limiter = Limiter::builder().timeout(Duration::from_secs(5));
        Ok(Self::new(limiter.prefix("flash-sale").redis(url)?))
    }

    async fn add_stock(&self, count: u64) -> Result<(), Box<dyn Error>> {
        let usage = self.limiter.grant(&self.stock, ITEM, count).await?;
        println!("{} in stock", usage.remaining());
        Ok(())
    }
}

/// A buyer who has logged in. A name that the client chose would let one person buy everything.
struct Buyer(&'static str);

/// Stands in for your sessions.
impl<S: Sync> FromRequestParts<S> for Buyer {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let session = request.headers.get("x-session");
        match session.and_then(|session| session.to_str().ok()) {
            Some("ann-session") => Ok(Self("ann")),
            Some("bob-session") => Ok(Self("bob")),
            Some("cat-session") => Ok(Self("cat")),
            Some("dan-session") => Ok(Self("dan")),
            _ => Err(StatusCode::UNAUTHORIZED),
        }
    }
}

async fn buy(State(sale): State<Sale>, Buyer(buyer): Buyer) -> Result<&'static str, Rejection> {
    // Both or neither: a second try takes no item, and an empty shelf costs nobody their turn.
    let checks = [
        Check::new(&sale.one_each, &buyer),
        Check::new(&sale.stock, &ITEM),
    ];
    let _receipt = sale.limiter.check_all(checks).await?.into_result()?;
    // Take the payment here. If it fails, `_receipt.refund()` puts the item back.
    Ok("It is yours\n")
}

async fn show_stock(State(sale): State<Sale>) -> Result<String, Rejection> {
    let usage = sale.limiter.peek(&sale.stock, ITEM).await?;
    Ok(format!("{} in stock\n", usage.remaining()))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let arguments: Vec<String> = env::args().skip(1).collect();
    match (arguments.as_slice(), env::var("REDIS_URL")) {
        ([], Ok(url)) => run_shop(Sale::on_redis(&url)?).await,
        ([], Err(_)) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            let sale = Sale::new(Limiter::memory());
            sale.add_stock(3).await?;
            run_shop(sale).await
        }
        ([command, count], Ok(url)) if command == "stock" => {
            Sale::on_redis(&url)?.add_stock(count.parse()?).await
        }
        _ => Err("run it with no arguments, or with REDIS_URL set and `stock COUNT`".into()),
    }
}

async fn run_shop(sale: Sale) -> Result<(), Box<dyn Error>> {
    let app = Router::new()
        .route("/buy", post(buy))
        .route("/stock", get(show_stock))
        .with_state(sale);

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
