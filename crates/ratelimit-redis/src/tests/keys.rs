//! What is left in Redis, and for how long. These run on its real clock.

use std::time::Instant;

use futures_util::future::join_all;
use test_servers::Redis;

use super::rig::*;
use crate::{Ban, Limit, Limiter, Quota};

fn connect() -> (Redis, Limiter) {
    let server = Redis::start();
    let limiter = settings().redis(server.url()).unwrap();
    (server, limiter)
}

fn keys(server: &Redis) -> Vec<String> {
    server.query("KEYS *")
}

async fn until_empty(server: &Redis) {
    let deadline = Instant::now() + secs(20);
    while !keys(server).is_empty() {
        assert!(Instant::now() < deadline, "{:?}", keys(server));
        tokio::time::sleep(millis(20)).await;
    }
}

#[tokio::test]
async fn no_key_outlives_its_information() {
    let (server, limiter) = connect();
    let period = millis(100);
    let quotas = [
        Quota::token_bucket(1, period),
        Quota::fixed_window(1, period),
        Quota::sliding_log(1, period),
        Quota::sliding_counter(1, period),
        Quota::concurrency(1),
    ];
    let limits = quotas.map(|quota| limit(quota).ban(Ban::lasting(period).after(2, period)));
    let uids = (0..20_000_usize).map(|check| check / 2);
    let checks = uids.map(|uid| limiter.check(&limits[uid % 5], uid.to_string()));
    let decisions = join_all(checks).await.into_iter().map(Result::unwrap);
    assert!(decisions.filter(|decision| decision.is_allowed()).count() >= 10_000);
    until_empty(&server).await;
}

#[tokio::test]
async fn a_key_expires_when_its_quota_is_whole_and_no_sooner() {
    let (server, limiter) = connect();
    let rows = [
        // A bucket within its quota has a margin of a millisecond.
        (Quota::per_hour(4), 900_001),
        (Quota::fixed_window(4, secs(500)), 500_000),
        (Quota::sliding_log(4, secs(700)), 700_000),
        (Quota::concurrency(4).lease(secs(300)), 300_000),
    ];
    for (quota, lifetime) in rows {
        server.run("FLUSHALL");
        let start = Instant::now();
        let _held = limiter.check(&limit(quota), UID).await.unwrap();
        let left: u128 = server.query(&format!("PTTL {}", keys(&server)[0]));
        let at_least = lifetime - start.elapsed().as_millis() - 1;
        assert!(
            (at_least..=lifetime + 1).contains(&left),
            "{left} of {lifetime}"
        );
    }
}

#[tokio::test]
async fn a_key_found_without_expiry_gets_one() {
    let (server, limiter) = connect();
    let exports = Limit::new("exports", Quota::concurrency(2));
    let rates = [
        Quota::per_hour(2),
        Quota::fixed_window(2, secs(600)),
        Quota::sliding_log(2, secs(600)),
    ];
    for limit in rates.map(limit).into_iter().chain([exports]) {
        server.run("FLUSHALL");
        let mut held = vec![limiter.check(&limit, UID).await.unwrap()];
        let key = keys(&server).remove(0);
        for is_allowed in [true, false] {
            server.run(&format!("PERSIST {key}"));
            held.push(limiter.check(&limit, UID).await.unwrap());
            assert_eq!(held.last().unwrap().is_allowed(), is_allowed);
            assert!(server.query::<i64>(&format!("PTTL {key}")) > 0, "{limit:?}");
        }
    }
}

#[tokio::test]
async fn a_used_up_window_that_lost_its_expiry_still_ends() {
    let (rig, window) = (Rig::redis(), limit(Quota::fixed_window(1, secs(60))));
    assert_eq!(rig.admitted(&window, 2).await, 1);
    rig.server().run("DEL test:expiry");
    assert!(rig.at(60.0).check(&window).await.is_allowed());
    assert_eq!(rig.server().query::<u64>("HLEN test:expiry"), 1);
}

#[tokio::test]
async fn a_peek_writes_nothing() {
    let (server, limiter) = connect();
    let others = [Quota::concurrency(2), Quota::stock(2)].map(limit);
    for limit in each_rate(2).iter().chain(&others) {
        let _held = limiter.check(limit, UID).await.unwrap();
        let changes = server.info("rdb_changes_since_last_save");
        for uid in [UID, "unseen"] {
            limiter.peek(limit, uid).await.unwrap();
        }
        assert_eq!(server.info("rdb_changes_since_last_save"), changes);
        drop(_held);
        limiter.shutdown().await;
    }
}

#[tokio::test]
async fn a_flushed_script_charges_each_check_once() {
    let ((server, limiter), api) = (connect(), limit(Quota::per_day(10)));
    for remaining in (5..10).rev() {
        let decision = limiter.check(&api, UID).await.unwrap();
        assert_eq!(decision.remaining(), Some(remaining));
        server.run("SCRIPT FLUSH");
    }
}

#[tokio::test]
async fn a_prefix_or_a_secret_keeps_counters_apart() {
    let (server, api) = (Redis::start(), limit(Quota::per_day(1)));
    let variants = [
        settings(),
        settings().prefix("shop"),
        settings().secret("a"),
        settings().secret("b"),
    ];
    for is_allowed in [true, false] {
        for settings in &variants {
            let limiter = settings.clone().redis(server.url()).unwrap();
            assert_eq!(
                limiter.check(&api, UID).await.unwrap().is_allowed(),
                is_allowed
            );
        }
    }
    assert!(keys(&server).iter().all(|key| !key.contains(UID)));
}

#[test]
fn a_bad_setting_names_its_remedy() {
    let rows = [
        (settings().prefix("a{b}"), "without spaces or braces"),
        (settings().prefix(""), "1 to 64"),
        (settings().timeout(secs(0)), "from 1 ms"),
        (settings().instances(0), "at least 1"),
        (settings().secret(""), "set none"),
        (
            settings().clock(crate::ManualClock::new()),
            "memory limiter",
        ),
    ];
    for (settings, remedy) in rows {
        let error = settings.redis("redis://127.0.0.1:1").unwrap_err();
        assert!(error.to_string().contains(remedy), "{error}");
    }
    for name in ["", "a\"b", "naïve", "line\n", &"x".repeat(65)] {
        let error = Limit::try_new(name, Quota::per_day(1)).unwrap_err();
        assert!(error.to_string().contains("printable ASCII"), "{error}");
    }
}
