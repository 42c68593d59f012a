//! Overrides and blocks outlive Redis's data, and a new process goes by none but the right quota.

use std::time::{Duration, Instant};

use ratelimit_redis::{Ban, Limit, Limiter, OverrideQuota};
use test_servers::{Proxy, Redis, Sentinel, wait_until};

use crate::{overrides::*, support::*};

fn api() -> Limit {
    hourly("api", 5)
}

/// An override that [`make_changes`] clears, and one that stays.
fn set_up(operator: &Limiter) {
    set(operator, &api(), "ada", per_hour(9));
    set(operator, &api(), "eve", OverrideQuota::Unlimited);
}

fn make_changes(operator: &Limiter) {
    block_on(operator.clear_override(&api(), "eve")).unwrap();
    block_on(operator.block("192.0.2.1", HOUR)).unwrap();
}

fn has_changes(limiter: &Limiter) -> bool {
    let is_unlimited = |uid| block_on(limiter.peek(&api(), uid)).unwrap().is_unlimited();
    is_blocked(limiter, "192.0.2.1") && count(limiter, &api(), "ada") == 9 && !is_unlimited("eve")
}

/// Asserts that `server` keeps the changes, and that a new process learns them from Redis.
#[track_caller]
fn assert_restored(server: &Limiter, url: &str) {
    wait_until("a new process learns them", || {
        assert!(has_changes(server));
        let new = slow().redis(url).unwrap();
        block_on(new.ready()).is_ok() && has_changes(&new)
    });
    let blocks = block_on(connect(slow(), url).blocks()).unwrap();
    assert!(
        blocks[0]
            .time_left()
            .is_some_and(|left| HOUR / 2 < left && left < HOUR)
    );
}

/// A process that has heard of the changes from one that has since gone.
fn server_with_changes(url: &str, before_changes: impl FnOnce()) -> Limiter {
    let [operator, server] = fleet(quick(), url);
    set_up(&operator);
    before_changes();
    make_changes(&operator);
    wait_until("they arrive", || has_changes(&server));
    block_on(operator.shutdown());
    server
}

#[test]
fn they_outlive_an_empty_restart_and_that_is_logged() {
    with_log(tracing::Level::WARN, || {
        let redis = Redis::start();
        let server = server_with_changes(&redis.url(), || {});
        assert_eq!(log(), "");
        redis.restart();
        assert_restored(&server, &redis.url());
        wait_until("it is logged", || log().contains("has written them back"));
    });
}

#[test]
fn the_latest_changes_outlive_a_restart_from_an_older_snapshot() {
    let redis = Redis::start();
    let server = server_with_changes(&redis.url(), || redis.run("SAVE"));
    redis.restart();
    assert_restored(&server, &redis.url());
}

#[test]
fn they_outlive_a_failover_to_a_replica_that_is_behind() {
    let group = Sentinel::start();
    let (primary, replica) = (group.primary(), group.replica());
    let server = server_with_changes(&group.url(), || {
        replica.catch_up_with(primary);
        replica.run("CONFIG SET masterauth wrong");
        replica.run("CLIENT KILL TYPE master");
    });
    assert!(!replica.query::<bool>(&format!("HEXISTS {KEYS}:entries =192.0.2.1/32")));
    primary.kill();
    group.wait_for_promotion(replica);
    wait_for_recovery(std::slice::from_ref(&server), "anyone");
    assert_restored(&server, &group.url());
}

#[test]
fn a_process_that_starts_just_after_an_eviction_waits_for_them() {
    for key in ["entries", "index"] {
        let redis = Redis::start();
        let server = connect(patient(), &redis.url());
        set_up(&server);
        make_changes(&server);
        redis.run(&format!("DEL {KEYS}:{key}"));
        assert_eq!(count(&slow().redis(redis.url()).unwrap(), &api(), "ada"), 9);
        assert_restored(&server, &redis.url());

        block_on(server.block("192.0.2.2", None)).unwrap();
        assert_eq!(redis.query::<u64>(&format!("ZCARD {KEYS}:index")), 4);
    }
}

#[test]
fn a_process_that_was_frozen_adds_what_only_it_knows_and_undoes_nothing() {
    let redis = Redis::start();
    let frozen = connect(slow(), &redis.url());
    set_up(&frozen);
    let server = connect(slow(), &redis.url());
    make_changes(&server);
    block_on(frozen.unblock("192.0.2.9")).unwrap();
    block_on(frozen.block("192.0.2.9", None)).unwrap();
    block_on(server.block("192.0.2.8", None)).unwrap();
    block_on(frozen.blocks()).unwrap();
    block_on(server.unblock("192.0.2.8")).unwrap();
    redis.run("FLUSHALL");

    // Each catches up only when it is asked for the list, and the frozen one is first.
    for limiter in [&frozen, &server, &frozen] {
        block_on(limiter.blocks()).unwrap();
    }
    for limiter in [&frozen, &server, &connect(slow(), &redis.url())] {
        assert!(has_changes(limiter));
        assert!(is_blocked(limiter, "192.0.2.9") && !is_blocked(limiter, "192.0.2.8"));
    }
}

/// A Redis in which the first `entries` addresses are blocked or have an override, and so has `acme`.
fn filled(entries: usize) -> (Redis, Limit) {
    let redis = Redis::start();
    let operator = connect(patient().sync_interval(None).instances(1), &redis.url());
    let strict = hourly("api", 2).ban(Ban::lasting(24 * HOUR).after(1, HOUR));
    in_bulk(1..entries, async |n| match n % 2 {
        0 => operator.block(address(n), None).await.unwrap(),
        _ => operator
            .set_override(&strict, address(n), per_hour(9), HOUR)
            .await
            .unwrap(),
    });
    set(&operator, &strict, "acme", per_hour(1_000));
    (redis, strict)
}

#[test]
fn a_new_process_waits_past_its_timeout_while_they_are_arriving() {
    let (redis, strict) = filled(20_000);
    let proxy = Proxy::to(redis.port());
    proxy.set_delay(SHORT / 10);
    let (start, new) = (Instant::now(), impatient().redis(proxy.url()).unwrap());
    let tally = burst(std::slice::from_ref(&new), &strict, "acme", 50);
    assert_eq!(tally.allowed, 50, "{tally:?}");
    assert!(
        (2..20_000)
            .step_by(2)
            .all(|n| is_blocked(&new, &address(n)))
    );
    assert!(start.elapsed() > SHORT, "the test needs a longer load");
}

#[test]
fn a_process_that_has_to_go_without_them_bans_nobody() {
    let (redis, strict) = filled(1);
    redis.freeze();
    let new = impatient().redis(redis.url()).unwrap();
    let outcomes = [(); 5].map(|()| block_on(new.check(&strict, "acme")).unwrap().verdict());
    assert!(
        matches!(outcomes[4], ratelimit_redis::Verdict::Later { .. }),
        "{outcomes:?}"
    );
    redis.thaw();
    wait_until("the override applies", || {
        check(&new, &strict, "acme") == Outcome::Allowed
    });
}

#[test]
#[ignore = "a measurement, which needs a release build"]
fn measure_the_spread_of_a_hundred_thousand() {
    let (redis, strict) = filled(MOST);
    eprintln!(
        "they take {} in Redis",
        redis.info("used_memory_human").unwrap()
    );
    let proxy = Proxy::to(redis.port());
    proxy.set_delay(Duration::from_millis(1));
    let (start, new) = (
        Instant::now(),
        Limiter::builder()
            .prefix("ratelimit")
            .redis(proxy.url())
            .unwrap(),
    );
    assert_eq!(count(&new, &strict, "acme"), 1_000);
    eprintln!("a new process loads them in {:?}", start.elapsed());

    redis.run("FLUSHALL");
    let start = Instant::now();
    wait_until("all are back", || {
        redis.query::<usize>(&format!("ZCARD {KEYS}:index")) == MOST
    });
    eprintln!("it writes them back in {:?}", start.elapsed());
}
