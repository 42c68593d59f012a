//! A Redis that stalls, is slow or is full frees no offender and turns no good client away.

use std::{slice::from_ref, time::Duration};

use futures_util::future::join_all;
use ratelimit_redis::{Ban, CalendarUnit, Check, Limit, Limiter, OnOutage, Quota, Verdict};
use test_servers::{Proxy, Redis, wait_until};
use tracing::Level;

use crate::support::*;

fn verdict(limiter: &Limiter, limit: &Limit, uid: &str) -> Verdict {
    block_on(limiter.check(limit, uid)).unwrap().verdict()
}

#[test]
fn a_stall_frees_neither_a_banned_nor_a_used_up_uid() {
    let redis = Redis::start();
    let fleet = [(); 4].map(|()| connect(impatient().instances(4), &redis.url()));
    let limit = Limit::new("api", Quota::per_day(100)).ban(Ban::lasting(HOUR));
    block_on(fleet[0].ban(&limit, "banned")).unwrap();
    assert_eq!(burst(&fleet, &limit, "used-up", 25).allowed, 100);
    for uid in ["banned", "used-up"] {
        assert_eq!(burst(&fleet, &limit, uid, 1).refused, 4);
    }

    redis.freeze();
    assert_eq!(burst(&fleet, &limit, "new", 100).allowed_degraded, 100);
    for uid in ["banned", "used-up"] {
        assert_eq!(burst(&fleet, &limit, uid, 100).refused_degraded, 400);
    }
    assert!(matches!(
        verdict(&fleet[1], &limit, "banned"),
        Verdict::Banned { .. }
    ));
}

#[test]
fn a_refusal_by_the_share_alone_asks_for_a_retry_in_seconds() {
    let redis = dead_redis();
    let limiter = patient().instances(4).redis(redis.url()).unwrap();
    let limit = Limit::new("plan", Quota::calendar(20, CalendarUnit::Month));
    assert_eq!(
        burst(from_ref(&limiter), &limit, "uid", 5).allowed_degraded,
        5
    );
    let sixth = block_on(limiter.check(&limit, "uid")).unwrap();
    assert!(
        sixth
            .retry_after()
            .is_some_and(|wait| wait <= Duration::from_secs(2))
    );
    assert!(sixth.usages()[0].reset_after() <= sixth.retry_after());
}

#[test]
fn a_refusal_by_the_share_alone_leads_to_no_ban() {
    let redis = dead_redis();
    let limiter = patient().instances(4).redis(redis.url()).unwrap();
    let limit = hourly("login", 100).ban(Ban::lasting(HOUR).after(1, HOUR));
    assert_eq!(
        burst(from_ref(&limiter), &limit, "uid", 50).allowed_degraded,
        25
    );
    assert!(matches!(
        verdict(&limiter, &limit, "uid"),
        Verdict::Later { .. }
    ));
}

#[test]
fn a_check_that_is_answered_too_late_gets_the_outage_answer_and_a_log_line() {
    with_log(Level::INFO, || {
        let redis = Redis::start();
        let proxy = Proxy::to(redis.port());
        let builder = Limiter::builder()
            .prefix("ratelimit")
            .timeout(4 * SHORT)
            .on_outage(OnOutage::Allow);
        let fleet = [connect(builder, &proxy.url())];
        let mut load = Load::start(&fleet, "uid");
        // Within the timeout, but not for a check that has first waited behind another call.
        proxy.set_delay(Duration::from_millis(3_700));
        wait_until("the log says so", || log().contains("Redis is slow"));
        proxy.set_delay(Duration::ZERO);
        let tally = load.stop();
        assert!(tally.allowed_degraded > 0 && tally.failed == 0, "{tally:?}");
    });
}

#[test]
fn slots_that_are_released_in_a_stall_are_free_when_redis_returns() {
    let redis = Redis::start();
    let limiter = connect(impatient(), &redis.url());
    let limit = Limit::new("exports", Quota::concurrency(10).lease(HOUR));
    let held = [(); 6].map(|()| block_on(limiter.check(&limit, "uid")).unwrap());
    redis.freeze();
    wait_until("the outage has begun", || {
        check(&limiter, &fresh(1), "uid") == Outcome::AllowedDegraded && {
            let start = std::time::Instant::now();
            check(&limiter, &fresh(1), "uid");
            start.elapsed() < SHORT / 2
        }
    });
    drop(held);
    redis.thaw();
    wait_for_recovery(from_ref(&limiter), "uid");
    wait_until("all ten are free", || charged(&limiter, &limit, "uid") == 0);
}

#[test]
fn a_direct_connection_that_goes_silent_is_dropped_without_an_outage() {
    with_log(Level::DEBUG, || {
        let redis = Redis::start();
        let proxy = Proxy::to(redis.port());
        let limiter = connect(impatient(), &proxy.url());
        let evaluating = || {
            redis
                .query::<String>("CLIENT LIST")
                .matches("cmd=eval")
                .count()
        };
        wait_until("a check has gone over a second connection", || {
            check(&limiter, &fresh(1), "uid");
            redis.info("connected_clients").unwrap() == "3" && evaluating() == 2
        });
        proxy.silence_newest();
        wait_until("a check meets the silence", || {
            check(&limiter, &fresh(1), "uid") == Outcome::AllowedDegraded
        });
        assert_exact(from_ref(&limiter), "uid");
        let log = log();
        assert!(
            log.contains("dropped a direct connection") && !log.contains("outage"),
            "{log}"
        );
    });
}

#[test]
fn a_full_server_can_be_read_and_can_pardon_and_known_bans_hold() {
    let redis = Redis::start();
    let server = connect(patient(), &redis.url());
    let limit = hourly("api", 2).ban(Ban::lasting(HOUR));
    assert_eq!(burst(from_ref(&server), &limit, "ada", 3).allowed, 2);
    for uid in ["bo", "cy"] {
        block_on(server.ban(&limit, uid)).unwrap();
    }
    redis.run("CONFIG SET maxmemory 1");
    // Several at once, since an error on a lone check's own connection begins no outage.
    let new = burst(from_ref(&server), &limit, "new", 3);
    assert_eq!(new.allowed_degraded, 2);
    assert_eq!(check(&server, &limit, "cy"), Outcome::RefusedDegraded);

    let operator = patient().redis(redis.url()).unwrap();
    for limiter in [&operator, &server] {
        assert_eq!(charged(limiter, &limit, "ada"), 2);
    }
    assert_eq!(
        block_on(operator.reset(&limit, "ada")).unwrap().remaining(),
        2
    );
    assert!(
        block_on(server.unban(&limit, "bo"))
            .unwrap()
            .verdict()
            .is_allowed()
    );
    assert!(block_on(operator.ban(&limit, "di")).is_err());
    assert_eq!(keys_of(&redis, &limit).len(), 1);
}

#[test]
fn buyers_who_are_turned_away_in_a_stall_spend_nothing() {
    let redis = Redis::start();
    let limiter = connect(impatient(), &redis.url());
    let (stock, each) = (Limit::new("stock", Quota::stock(100)), hourly("each", 1));
    block_on(limiter.reset(&stock, "item")).unwrap();
    let buy = |buyers: std::ops::Range<u32>| -> Tally {
        let buy = async |buyer: u32| {
            let buyer = buyer.to_string();
            let checks = [Check::new(&stock, "item"), Check::new(&each, &buyer)];
            Outcome::from(limiter.check_all(checks).await)
        };
        block_on(join_all(buyers.map(buy))).into_iter().collect()
    };
    assert_eq!(buy(0..10).allowed, 10);

    redis.freeze();
    let stalled = buy(10..50);
    assert_eq!(stalled.allowed + stalled.allowed_degraded, 0);
    redis.thaw();

    wait_for_recovery(std::slice::from_ref(&limiter), "uid");
    test_servers::wait_until("the stock is back", || {
        charged(&limiter, &stock, "item") == 10
    });
    block_on(limiter.shutdown());
    assert_eq!(buy(10..50).allowed, 40);
    assert_eq!(buy(50..150).allowed, 50);
}
