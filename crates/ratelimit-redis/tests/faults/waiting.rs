//! Limits that wait, on the real clock and with Redis 2 ms away.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ratelimit_redis::{Limit, Limiter, Quota};
use test_servers::{Proxy, Redis};
use tokio::time::{interval, sleep};

use crate::support::{block_on, connect, patient};

const SECOND: Duration = Duration::from_secs(1);

fn two_milliseconds_from(redis: &Redis) -> Proxy {
    let proxy = Proxy::to(redis.port());
    proxy.set_delay(Duration::from_millis(2));
    proxy
}

/// How many checks a second each limiter admits after the first second, from `tasks` tasks each.
fn rates(limiters: &[(Limiter, usize)], limit: &Limit) -> Vec<f64> {
    let start = Instant::now();
    let measured = start + SECOND..start + 4 * SECOND;
    let task = |limiter: &Limiter| {
        let (limiter, limit, measured) = (limiter.clone(), limit.clone(), measured.clone());
        tokio::spawn(async move {
            let mut admitted = 0.0;
            while Instant::now() < measured.end {
                let decision = limiter.check(&limit, "ada").await.unwrap();
                if !decision.is_allowed() {
                    sleep(Duration::from_millis(1)).await;
                } else if measured.contains(&Instant::now()) {
                    admitted += 1.0;
                }
            }
            admitted / 3.0
        })
    };
    let rate = async |(limiter, tasks): &(Limiter, usize)| {
        let rates = join_all((0..*tasks).map(|_| task(limiter))).await;
        rates.into_iter().map(Result::unwrap).sum()
    };
    block_on(join_all(limiters.iter().map(rate)))
}

/// Prints the figures in the page on waiting.
#[test]
#[ignore = "a measurement"]
fn measure_what_a_waiting_limit_admits() {
    let redis = Redis::start();
    let proxy = two_milliseconds_from(&redis);
    let process = |tasks| (connect(patient(), &proxy.url()), tasks);
    let mut ratios = Vec::new();
    for quota in [
        Quota::per_second(5_000),
        Quota::per_second(5_000).burst(50),
        Quota::per_second(5_000).burst(10),
        Quota::per_second(5_000).burst(5),
        Quota::fixed_window(5_000, SECOND),
        Quota::sliding_log(5_000, SECOND),
    ] {
        for fleet in [vec![process(200)], vec![process(300), process(50)]] {
            let limit = Limit::new("api", quota.clone());
            let [plain, waiting] = [limit.clone(), limit.max_wait(SECOND)].map(|limit| {
                redis.run("FLUSHALL");
                rates(&fleet, &limit)
            });
            let ratio = waiting.iter().sum::<f64>() / plain.iter().sum::<f64>();
            eprintln!(
                "{} of {}: {plain:.0?} a second without waiting, {waiting:.0?} with it: {:.0}%",
                quota.algorithm(),
                quota.capacity(),
                100.0 * ratio
            );
            ratios.push(waiting.iter().sum::<f64>() / 5_000.0);
        }
    }
    assert!(ratios.iter().all(|ratio| *ratio >= 0.9), "{ratios:?}");
}

#[test]
fn a_spike_drains_and_leaves_steady_traffic_served() {
    let redis = Redis::start();
    let proxy = two_milliseconds_from(&redis);
    let limiter = connect(patient(), &proxy.url());
    let limit = Limit::new("api", Quota::per_second(2_000).burst(50)).max_wait(SECOND);
    let check = || {
        let (limiter, limit) = (limiter.clone(), limit.clone());
        tokio::spawn(async move { limiter.check(&limit, "ada").await.unwrap().is_allowed() })
    };
    let passed = block_on(async {
        let spike: Vec<_> = (0..900).map(|_| check()).collect();
        let (mut steady, mut ticks) = (Vec::new(), interval(SECOND / 400));
        for _ in 0..1_200 {
            ticks.tick().await;
            steady.push(check());
        }
        join_all(spike).await;
        join_all(steady).await
    });
    // How soon the spike is gone depends on the machine, so only the last second is judged.
    let refused = passed[800..]
        .iter()
        .filter(|passed| !passed.as_ref().unwrap());
    assert_eq!(refused.count(), 0);
}
