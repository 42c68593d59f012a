//! Checks that are admitted ahead of Redis.

use std::slice::from_ref;
use std::time::Duration;

use futures_util::FutureExt;
use ratelimit_redis::{Check, Limit, Limiter, LimiterBuilder, Quota, Receipt};
use test_servers::{Cluster, Redis, Sentinel, Twemproxy, wait_until};

use crate::support::*;

/// Has its credit at once, since it is told the fleet's size.
fn one_of_two() -> LimiterBuilder {
    patient().sync_interval(None).instances(2)
}

fn tolerant() -> Limit {
    hourly("api", 1_000).tolerance(5.0)
}

/// The receipt of a check that must be admitted with no wait.
#[track_caller]
fn on_credit(limiter: &Limiter, check: Check<'_>) -> Receipt {
    let decision = limiter.check_all([check]).now_or_never().unwrap().unwrap();
    assert!(!decision.is_degraded());
    decision.into_result().unwrap()
}

#[test]
fn the_bound_holds_on_every_topology() {
    let (cluster, group, proxy) = (Cluster::start(), Sentinel::start(), Twemproxy::start());
    for url in [cluster.url(), group.url(), proxy.url()] {
        let (fleet, limit) = (fleet(one_of_two(), &url), tolerant());
        for uid in ["ada", "bo", "cy"] {
            _ = on_credit(&fleet[0], Check::new(&limit, uid));
            let rounds = (0..30).map(|_| burst(&fleet, &limit, uid, 20).allowed);
            let allowed = 1 + rounds.sum::<u64>();
            assert!((1_000..=1_050).contains(&allowed), "{allowed} on {url}");
        }
    }
}

#[test]
fn a_peek_and_a_reset_come_behind_what_is_owed() {
    let (redis, limit) = (Redis::start(), tolerant());
    let limiter = connect(one_of_two(), &redis.url());
    _ = on_credit(&limiter, Check::new(&limit, "ada").cost(3));
    assert_eq!(charged(&limiter, &limit, "ada"), 3);
    _ = on_credit(&limiter, Check::new(&limit, "ada").cost(3));
    block_on(limiter.reset(&limit, "ada")).unwrap();
    block_on(limiter.shutdown());
    assert_eq!(charged(&limiter, &limit, "ada"), 0);
}

#[test]
fn settling_works_before_and_after_the_charge() {
    let redis = Redis::start();
    let limiter = connect(one_of_two(), &redis.url());
    let bucket = Limit::new("api", Quota::token_bucket(1_000, 9_000 * HOUR)).tolerance(5.0);
    for limit in [tolerant(), bucket] {
        let take = || on_credit(&limiter, Check::new(&limit, "ada").cost(5));
        let (early, late, dear) = (take(), take(), || take().settle("api", 100));
        block_on(early.settle("api", 1)).unwrap();
        assert_eq!(charged(&limiter, &limit, "ada"), 6);
        block_on(late.refund()).unwrap();
        block_on(dear()).unwrap();
        assert_eq!(charged(&limiter, &limit, "ada"), 101);
    }
}

#[test]
fn what_is_owed_arrives_by_itself_at_shutdown_or_when_the_limiter_is_dropped() {
    let (redis, limit) = (Redis::start(), tolerant());
    let observer = connect(patient(), &redis.url());
    let owing = |uid| {
        let limiter = connect(one_of_two(), &redis.url());
        _ = on_credit(&limiter, Check::new(&limit, uid));
        limiter
    };
    block_on(owing("shut down").shutdown());
    assert_eq!(charged(&observer, &limit, "shut down"), 1);
    drop(owing("dropped"));
    let _running = owing("running");
    for uid in ["dropped", "running"] {
        wait_until(uid, || charged(&observer, &limit, uid) == 1);
    }
}

#[test]
fn an_outage_starts_from_what_the_charges_have_found() {
    let (redis, limit) = (Redis::start(), tolerant());
    let fleet = fleet(one_of_two(), &redis.url());
    block_on(fleet[1].check_all([Check::new(&limit, "ada").cost(1_000)]))
        .map(drop)
        .unwrap();
    _ = on_credit(&fleet[0], Check::new(&limit, "ada").cost(20));
    wait_until("the charge is answered", || {
        check(&fleet[0], &limit, "ada") == Outcome::Refused
    });
    redis.kill();
    wait_until("the outage begins", || {
        check(&fleet[0], &limit, "other") == Outcome::AllowedDegraded
    });
    assert_eq!(burst(&fleet[..1], &limit, "ada", 50).allowed_degraded, 0);
    let new = burst(&fleet[..1], &limit, "new", 600);
    assert_eq!((new.allowed, new.allowed_degraded), (0, 500));
}

#[test]
fn a_limiter_in_memory_stays_exact() {
    let tally = burst(from_ref(&Limiter::memory()), &tolerant(), "ada", 1_100);
    assert_eq!(tally.allowed, 1_000);
}

#[test]
#[should_panic = "only Redis knows whose turn it is; remove max_wait, or remove the tolerance"]
fn a_tolerance_cannot_wait() {
    _ = tolerant().max_wait(Duration::from_secs(1));
}

#[test]
fn a_settled_shortfall_stops_further_credit_as_it_would_stop_exact_checks() {
    let redis = Redis::start();
    let (limiter, limit) = (connect(one_of_two(), &redis.url()), tolerant());
    for (uid, is_awaited) in [("awaited", true), ("dropped", false)] {
        let mut admitted = 0;
        while let Ok(receipt) = block_on(limiter.check(&limit, uid)).unwrap().into_result() {
            admitted += 1;
            let settlement = receipt.settle("api", 200);
            if is_awaited {
                block_on(settlement).unwrap();
            }
        }
        assert!((5..=6).contains(&admitted), "{admitted} when {uid}");
    }
}

#[test]
fn a_quota_that_is_raised_to_less_than_the_usage_gives_no_credit() {
    let redis = Redis::start();
    let limiter = connect(one_of_two(), &redis.url());
    let of = |count| hourly("api", count).tolerance(5.0);
    assert_eq!(
        burst(from_ref(&limiter), &of(1_000), "ada", 1_000).allowed,
        1_000
    );
    for count in [800, 900] {
        assert_eq!(check(&limiter, &of(count), "ada"), Outcome::Refused);
    }
}
