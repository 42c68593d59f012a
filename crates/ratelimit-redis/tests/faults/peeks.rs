//! Reading many counters at once, on each kind of server.

use ratelimit_redis::{Check, Limiter, Usage, Verdict};
use test_servers::{Cluster, Redis, Twemproxy};

use crate::support::*;

/// Uid number `n` has used `n` of 19.
fn spend(limiter: &Limiter) {
    for cost in 0..20 {
        let (limit, uid) = (hourly("api", 19), cost.to_string());
        let check = Check::new(&limit, &uid).cost(cost);
        assert!(block_on(limiter.check_all([check])).unwrap().is_allowed());
    }
}

fn assert_reads_all(limiter: &Limiter) {
    let limit = hourly("api", 19);
    let uids: Vec<_> = (0..20).map(|uid| uid.to_string()).collect();
    let checks = uids.iter().map(|uid| Check::new(&limit, uid).cost(5));
    let usages = block_on(limiter.peek_all(checks)).unwrap();
    assert!(usages.iter().map(Usage::used).eq((0..20).map(Some)));
    assert_eq!(usages[18].verdict(), Verdict::Allowed);
    assert!(usages[19].verdict().retry_after().is_some());
}

#[test]
fn peeks_at_many_uids_take_one_call() {
    let redis = Redis::start();
    let limiter = connect(patient().sync_interval(None).instances(1), &redis.url());
    spend(&limiter);
    redis.run("CONFIG RESETSTAT");
    assert!(block_on(limiter.peek_all([])).unwrap().is_empty());
    assert_reads_all(&limiter);
    let calls = redis.info("cmdstat_evalsha").unwrap();
    assert!(calls.starts_with("calls=1,"), "{calls}");
    assert_eq!(redis.info("cmdstat_set"), None);
}

#[test]
fn peeks_span_the_shards_of_a_cluster_and_of_a_proxy() {
    let (cluster, proxy) = (Cluster::start(), Twemproxy::start());
    for url in [cluster.url(), proxy.url()] {
        spend(&connect(patient(), &url));
        // This one has yet to find out that the server is sharded.
        assert_reads_all(&patient().redis(&url).unwrap());
    }
}

#[test]
fn peeks_see_what_was_admitted_under_a_tolerance() {
    let redis = Redis::start();
    let limiters = [connect(patient(), &redis.url())];
    let limit = hourly("api", 10_000).tolerance(10.0);
    for uid in ["ada", "grace"] {
        spend_in_turn(&limiters, &limit, uid, 7);
    }
    let checks = ["ada", "grace"].map(|uid| Check::new(&limit, uid));
    let usages = block_on(limiters[0].peek_all(checks)).unwrap();
    assert!(usages.iter().map(Usage::used).eq([Some(7); 2]));
}
