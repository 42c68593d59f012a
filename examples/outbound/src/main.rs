//! Workers that pace their calls to another service, and all hold back when it answers 429.
//!
//! ```sh
//! cargo run -p example-outbound                               # 40 calls, with a pause of 1 s
//! REDIS_URL=redis://127.0.0.1 cargo run -p example-outbound   # run two, and they share the pace
//! ```

mod upstream;

use std::{
    env,
    time::{Duration, Instant},
};

use ratelimit_redis::{Limit, Limiter, Quota};
use reqwest::{Client, Response, StatusCode, header::RETRY_AFTER};
use tokio::{task::JoinSet, time::sleep};

type Error = Box<dyn std::error::Error + Send + Sync>;

const WORKERS: u32 = 8;
const CALLS_EACH: u32 = 5;

/// The upstream's limit is for the whole account, so every worker has the same uid.
const ACCOUNT: &str = "global";

#[derive(Clone)]
struct Geocoder {
    client: Client,
    url: String,
    limiter: Limiter,
    limit: Limit,
}

impl Geocoder {
    async fn call(&self) -> Result<String, Error> {
        loop {
            let decision = self.limiter.check(&self.limit, ACCOUNT).await?;
            // Its turn is further off than `max_wait`, as in a long pause.
            if let Some(wait) = decision.retry_after() {
                sleep(wait).await;
                continue;
            }
            let _receipt = decision.into_result()?;

            let response = self.client.get(&self.url).send().await?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response.error_for_status()?.text().await?);
            }
            let pause = retry_after(&response).unwrap_or(Duration::from_secs(1));
            println!("the upstream answered 429: pausing every worker for {pause:?}");
            // If Redis cannot be told, this process still pauses.
            _ = self.limiter.pause(&self.limit, ACCOUNT, pause).await;
        }
    }
}

/// The header can also hold a date, which this does not read.
fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    Some(Duration::from_secs(seconds.parse().ok()?))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => Limiter::redis(url, "outbound")?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            Limiter::memory()
        }
    };
    // The upstream allows 20 a second. A burst of 1 spaces the calls evenly, and the lower rate
    // leaves room for some of them to take longer on the way than others.
    let quota = Quota::per_second(19).burst(1);
    let geocoder = Geocoder {
        client: Client::builder().no_proxy().build()?,
        url: upstream::start().await?,
        limiter,
        limit: Limit::new("geocoder", quota).max_wait(Duration::from_secs(5)),
    };

    let (start, mut workers) = (Instant::now(), JoinSet::new());
    for _ in 0..WORKERS {
        let geocoder = geocoder.clone();
        workers.spawn(async move {
            for _ in 0..CALLS_EACH {
                geocoder.call().await?;
            }
            Ok::<_, Error>(CALLS_EACH)
        });
    }
    let calls: u32 = workers.join_all().await.into_iter().sum::<Result<_, _>>()?;
    println!("{calls} calls succeeded in {:.1?}", start.elapsed());
    Ok(())
}
