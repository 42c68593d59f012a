//! The limiter's life is its own, not that of a runtime.

use std::time::Duration;

use ratelimit_redis::{Limit, Limiter, Quota};
use test_servers::{Proxy, Redis, wait_until};
use tokio::runtime::Builder;

use crate::support::*;

#[test]
fn a_limiter_outlives_the_runtime_that_built_and_first_used_it() {
    let redis = Redis::start();
    let limit = hourly("api", 10);
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let limiter = runtime().block_on(async {
        let limiter = patient().redis(redis.url()).unwrap();
        assert!(limiter.check(&limit, "uid").await.unwrap().is_allowed());
        limiter
    });
    for _ in 0..3 {
        let outcome = Outcome::from(runtime().block_on(limiter.check(&limit, "uid")));
        assert_eq!(outcome, Outcome::Allowed);
    }
    assert_eq!(charged(&limiter, &limit, "uid"), 4);
}

#[test]
fn an_outage_ends_after_the_runtime_that_met_it_is_gone() {
    let redis = dead_redis();
    let limiter = patient().redis(redis.url()).unwrap();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let outcome = Outcome::from(runtime.block_on(limiter.check(&fresh(1), "uid")));
    assert_eq!(outcome, Outcome::AllowedDegraded);
    drop(runtime);
    redis.restart();
    assert_recovers_in_time(&[limiter]);
}

#[test]
fn dropping_the_last_handle_closes_the_connection() {
    let redis = Redis::start();
    let clients = || redis.info("connected_clients").unwrap();
    let limiter = connect(patient(), &redis.url());
    wait_until("the limiter and this test are connected", || {
        clients() == "2"
    });
    drop(limiter);
    wait_until("only this test is connected", || clients() == "1");
}

#[test]
fn shutdown_returns_though_redis_is_frozen() {
    let redis = Redis::start();
    let limiter = connect(impatient(), &redis.url());
    let slots = Limit::new("slots", Quota::concurrency(1));
    let held = block_on(limiter.check(&slots, "uid")).unwrap();
    redis.freeze();
    drop(held);
    let shutdown = async { tokio::time::timeout(10 * SHORT, limiter.shutdown()).await };
    assert!(block_on(shutdown).is_ok());
}

#[test]
fn dropping_the_last_handle_delivers_refunds_and_releases_first() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    proxy.set_delay(Duration::from_millis(50));
    let (limiter, other) = (
        connect(patient(), &proxy.url()),
        connect(patient(), &redis.url()),
    );
    let limits = [
        hourly("api", 10),
        Limit::new("slots", Quota::concurrency(1)),
    ];
    for limit in &limits {
        drop(
            block_on(limiter.check(limit, "uid"))
                .unwrap()
                .into_result()
                .unwrap()
                .refund(),
        );
    }
    drop(limiter);
    assert_eq!(limits.map(|limit| charged(&other, &limit, "uid")), [0, 0]);
}

#[test]
fn a_limiter_on_redis_needs_a_prefix_and_a_way_to_know_the_number_of_processes() {
    let url = "redis+unix:///no/such/redis.sock";
    let error =
        |builder: ratelimit_redis::LimiterBuilder| builder.redis(url).unwrap_err().to_string();
    assert!(error(Limiter::builder()).contains("prefix = \"shop\""));
    assert!(error(patient().sync_interval(None)).contains("instances = 4"));
    assert!(Limiter::builder().sync_interval(None).memory().is_ok());
}
