//! Failures between the limiter and a healthy server.

use std::time::Duration;

use ratelimit_redis::{Check, ErrorKind, Limit, LimiterBuilder, Quota};
use test_servers::{Proxy, Redis, wait_until};

use crate::support::*;

/// The reply that is dropped must be a check's.
fn without_sync() -> LimiterBuilder {
    patient().sync_interval(None).instances(1)
}

#[test]
fn a_check_whose_reply_is_lost_is_not_sent_again() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let limiter = connect(without_sync(), &proxy.url());
    let limit = hourly("api", 10);
    assert_eq!(check(&limiter, &limit, "uid"), Outcome::Allowed);
    proxy.drop_next_reply();
    assert_eq!(check(&limiter, &limit, "uid"), Outcome::AllowedDegraded);
    wait_for_recovery(std::slice::from_ref(&limiter), "uid");
    assert_eq!(charged(&limiter, &limit, "uid"), 2);
}

#[test]
fn a_grant_whose_reply_is_lost_is_applied_once() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let limiter = connect(without_sync(), &proxy.url());
    let stock = Limit::new("stock", Quota::stock(100));
    block_on(limiter.grant(&stock, "item", 1)).unwrap();
    proxy.drop_next_reply();
    let error = block_on(limiter.grant(&stock, "item", 10)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    wait_for_recovery(std::slice::from_ref(&limiter), "item");
    assert_eq!(burst(&[limiter], &stock, "item", 50).allowed, 11);
}

#[test]
fn a_refund_whose_reply_is_lost_is_applied_once() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let limiter = connect(without_sync(), &proxy.url());
    let limit = hourly("api", 100);
    let take = |cost| block_on(limiter.check_all([Check::new(&limit, "uid").cost(cost)])).unwrap();
    assert!(take(30).is_allowed());
    let receipt = take(10).into_result().unwrap();
    proxy.drop_next_reply();
    assert!(block_on(receipt.refund()).is_err());
    wait_for_recovery(std::slice::from_ref(&limiter), "uid");
    block_on(limiter.shutdown());
    assert_eq!(
        charged(&connect(patient(), &redis.url()), &limit, "uid"),
        30
    );
}

#[test]
fn a_connection_that_went_silent_is_replaced() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let fleet = fleet(impatient(), &proxy.url());
    let load = Load::start(&fleet, "uid");
    proxy.black_hole();
    load.wait_for(Tally::degraded);
    proxy.restore();
    assert_recovers_in_time(&fleet);
    let tally = load.audit(TASKS);
    assert!(tally.slowest < SHORT + SLACK, "{tally:?}");
    assert_exact(&fleet, "uid");
}

#[test]
fn a_long_timeout_does_not_slow_the_recovery_from_silence() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    proxy.black_hole();
    let limiter = impatient().timeout(4 * SHORT).redis(proxy.url()).unwrap();
    assert_eq!(check(&limiter, &fresh(1), "uid"), Outcome::AllowedDegraded);
    std::thread::sleep(SHORT);
    proxy.restore();
    assert_recovers_in_time(&[limiter]);
}

#[test]
fn a_network_slower_than_the_deadline_is_an_outage_until_it_is_quick_again() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let fleet = fleet(impatient(), &proxy.url());
    let load = Load::start(&fleet, "uid");
    // Quick enough for a new connection to be made, which must not end the outage.
    proxy.set_delay(SHORT + SHORT / 10);
    load.wait_for(Tally::degraded);
    std::thread::sleep(5 * SHORT);
    proxy.set_delay(Duration::ZERO);
    let tally = load.audit(TASKS);
    assert!(tally.slowest < SHORT + SLACK, "{tally:?}");
}

/// Managed services fail over by pointing one name at another server.
#[test]
fn a_demoted_primary_that_keeps_its_socket_is_left_for_the_new_one() {
    let (old, new) = (Redis::start(), Redis::start());
    new.run(&format!("REPLICAOF 127.0.0.1 {}", old.port()));
    let proxy = Proxy::to(old.port());
    let fleet = fleet(patient(), &proxy.url());
    let load = Load::start(&fleet, "uid");
    new.catch_up_with(&old);

    proxy.redirect(new.port());
    old.run("FAILOVER");
    wait_until("the roles are swapped", || {
        new.info("role").unwrap() == "master"
    });
    assert_recovers_in_time(&fleet);
    load.audit(0);
    assert_exact(&fleet, "uid");
}
