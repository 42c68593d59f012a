//! The command takes every kind of URL that a limiter does.

use test_servers::{Cluster, Redis, Security, Sentinel};

use crate::api;

fn secured() -> Security {
    Security::none().mutual_tls().password("hunter2")
}

/// Uses each kind of call through `url`, behind which `primary` holds some of the counters.
#[track_caller]
fn assert_operable(url: &str, primary: &Redis) {
    let operator =
        api("quota = 100\nalgorithm = 'stock'\nuid = 'caller'\n[store]\nprefix = 'shop'")
            .with("REDIS_URL", url);
    operator.run("check").assert(0, &["Redis is ready"]);
    for (uid, count) in [("a", 1), ("b", 2), ("c", 3), ("d", 4)] {
        operator.json(&format!("grant api {uid} {count}"));
        let standing = operator.json(&format!("inspect api {uid}"));
        assert_eq!(standing["remaining"], count);
    }

    primary.run("CONFIG SET maxmemory 100mb");
    primary.run("CONFIG SET maxmemory-policy allkeys-lru");
    operator.run("check").assert(4, &["allkeys-lru"]);
}

#[test]
fn it_works_over_a_unix_socket() {
    let redis = Redis::start();
    assert_operable(&redis.unix_url(), &redis);
}

#[test]
fn it_works_over_tls() {
    let redis = Redis::secured(&secured());
    assert_operable(&redis.url(), &redis);
}

#[test]
fn it_works_through_sentinel() {
    let group = Sentinel::secured(&secured(), |own| own.password("other"));
    assert_operable(&group.url(), group.primary());
}

#[test]
fn it_works_on_a_cluster() {
    let cluster = Cluster::secured(&secured(), 0);
    assert_operable(&cluster.url(), &cluster.nodes()[2]);
}
