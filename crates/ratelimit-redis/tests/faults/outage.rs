//! What decides while Redis is away.

use std::slice::from_ref;

use ratelimit_redis::{Ban, Check, ErrorKind, Limit, Limiter, OnOutage, Quota, Verdict};
use test_servers::Redis;

use crate::support::*;

/// Of 10 checks against a quota of 3: those allowed, those refused and those that fail.
fn outcomes_of_ten(limiter: &Limiter, limit: &Limit) -> (u64, u64, u64) {
    let tally = burst(from_ref(limiter), limit, "uid", 10);
    (tally.allowed_degraded, tally.refused_degraded, tally.failed)
}

const MODES: [(OnOutage, (u64, u64, u64)); 3] = [
    (OnOutage::Local, (3, 7, 0)),
    (OnOutage::Allow, (10, 0, 0)),
    (OnOutage::Deny, (0, 0, 10)),
];

#[test]
fn the_limiter_sets_the_mode_and_a_limit_overrides_it() {
    let redis = dead_redis();
    let by_default = patient().redis(redis.url()).unwrap();
    assert_eq!(outcomes_of_ten(&by_default, &fresh(3)), (3, 7, 0));
    for (mode, expected) in MODES {
        let limiter = patient().on_outage(mode).redis(redis.url()).unwrap();
        assert_eq!(outcomes_of_ten(&limiter, &fresh(3)), expected, "{mode:?}");
        for (own, expected) in MODES {
            let outcomes = outcomes_of_ten(&limiter, &fresh(3).on_outage(own));
            assert_eq!(outcomes, expected, "{own:?} over {mode:?}");
        }
    }
}

#[test]
fn stock_is_denied_in_every_mode() {
    let redis = Redis::start();
    let stock = Limit::new("stock", Quota::stock(10));
    let limiters = MODES.map(|(mode, _)| connect(patient().on_outage(mode), &redis.url()));
    block_on(limiters[0].reset(&stock, "item")).unwrap();
    redis.kill();
    for limiter in &limiters {
        assert_eq!(check(limiter, &stock, "item"), UNAVAILABLE);
    }
}

#[test]
fn a_denied_limit_spends_nothing_of_the_others_on_its_request() {
    let redis = dead_redis();
    let limiter = patient().redis(redis.url()).unwrap();
    let (local, strict) = (fresh(3), fresh(3).on_outage(OnOutage::Deny));
    let both = limiter.check_all([Check::new(&local, "uid"), Check::new(&strict, "uid")]);
    assert_eq!(Outcome::from(block_on(both)), UNAVAILABLE);
    assert_eq!(outcomes_of_ten(&limiter, &local), (3, 7, 0));
}

#[test]
fn a_shadow_limit_never_turns_a_request_away() {
    let redis = dead_redis();
    for (mode, _) in MODES {
        let limiter = patient().on_outage(mode).redis(redis.url()).unwrap();
        assert_eq!(outcomes_of_ten(&limiter, &fresh(3).shadow()), (10, 0, 0));
    }
}

#[test]
fn four_instances_admit_a_quarter_each() {
    let redis = dead_redis();
    let quotas = [
        Quota::fixed_window(100, HOUR),
        Quota::sliding_log(100, HOUR),
        Quota::sliding_counter(100, 9_000 * HOUR),
        Quota::per_day(100),
        Quota::concurrency(100),
    ];
    for _ in 0..4 {
        let limiter = patient().instances(4).redis(redis.url()).unwrap();
        for quota in &quotas {
            let limit = Limit::new("api", quota.clone());
            let tally = burst(from_ref(&limiter), &limit, "uid", 100);
            let totals = (tally.allowed_degraded, tally.refused_degraded);
            assert_eq!(totals, (25, 75), "{quota:?}");
        }
    }
}

#[test]
fn a_share_is_rounded_down_but_is_at_least_one_unless_the_quota_is_zero() {
    let redis = dead_redis();
    let limiter = patient().instances(4).redis(redis.url()).unwrap();
    assert_eq!(outcomes_of_ten(&limiter, &fresh(11)), (2, 8, 0));
    assert_eq!(outcomes_of_ten(&limiter, &fresh(2)), (1, 9, 0));
    assert_eq!(outcomes_of_ten(&limiter, &fresh(0)).0, 0);
}

#[test]
fn never_fits_is_judged_against_the_full_quota() {
    let redis = dead_redis();
    let limiter = patient().instances(4).redis(redis.url()).unwrap();
    let verdict = |cost| {
        let limit = fresh(100);
        let decision = block_on(limiter.check_all([Check::new(&limit, "uid").cost(cost)]));
        decision.unwrap().verdict()
    };
    assert_eq!(verdict(25), Verdict::Allowed);
    assert!(matches!(verdict(26), Verdict::Later { .. }));
    assert!(matches!(verdict(100), Verdict::Later { .. }));
    assert_eq!(verdict(101), Verdict::NeverFits);
}

#[test]
fn a_new_number_of_instances_applies_at_once_and_keeps_the_usage() {
    let redis = dead_redis();
    let limiter = patient().instances(4).redis(redis.url()).unwrap();
    let limit = hourly("api", 100);
    let admitted = || burst(from_ref(&limiter), &limit, "uid", 100).allowed_degraded;
    assert_eq!(admitted(), 25);
    limiter.set_instances(2);
    assert_eq!(admitted(), 25);
    limiter.set_instances(10);
    assert_eq!(admitted(), 0);
}

#[test]
fn a_flapping_server_hands_out_the_local_share_once() {
    let redis = Redis::start();
    let fleet = fleet(patient().instances(2), &redis.url());
    let limit = hourly("api", 100);
    let mut admitted = 0;
    for _ in 0..4 {
        redis.kill();
        admitted += burst(&fleet, &limit, "uid", 20).allowed_degraded;
        redis.restart();
        assert_recovers_in_time(&fleet);
    }
    assert_eq!(admitted, 100);
}

#[test]
fn a_limiter_starts_while_redis_is_down_and_shares_its_counts_afterwards() {
    let redis = dead_redis();
    let fleet = [(); 2].map(|()| patient().redis(redis.url()).unwrap());
    let limit = hourly("api", 1000);
    assert_eq!(burst(&fleet, &limit, "uid", 50).allowed_degraded, 100);
    redis.restart();
    assert_recovers_in_time(&fleet);
    assert_eq!(charged(&fleet[0], &limit, "uid"), 0);
    assert_exact(&fleet, "uid");
}

#[test]
fn changes_by_hand_fail_in_an_outage_and_are_not_replayed() {
    let redis = dead_redis();
    let limiter = patient().redis(redis.url()).unwrap();
    let stock = Limit::new("stock", Quota::stock(10));
    let login = hourly("login", 5).ban(Ban::lasting(HOUR));
    let results = [
        block_on(limiter.reset(&stock, "uid")),
        block_on(limiter.grant(&stock, "uid", 1)),
        block_on(limiter.unban(&login, "uid")),
        block_on(limiter.ban(&login, "uid")),
    ];
    for result in results {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    redis.restart();
    assert_recovers_in_time(from_ref(&limiter));
    assert_eq!(check(&limiter, &stock, "uid"), Outcome::Refused);
    assert_eq!(check(&limiter, &login, "uid"), Outcome::Allowed);
}

#[test]
fn a_degraded_charge_is_refunded_locally_and_never_in_redis() {
    let redis = dead_redis();
    let limiter = patient().redis(redis.url()).unwrap();
    let limit = hourly("api", 1);
    let take = || block_on(limiter.check(&limit, "uid")).unwrap();
    block_on(take().into_result().unwrap().refund()).unwrap();
    let degraded = take().into_result().unwrap();

    redis.restart();
    assert_recovers_in_time(from_ref(&limiter));
    assert_eq!(check(&limiter, &limit, "uid"), Outcome::Allowed);
    block_on(degraded.refund()).unwrap();
    assert_eq!(check(&limiter, &limit, "uid"), Outcome::Refused);
}

#[test]
fn a_ban_earned_in_an_outage_holds_in_that_process_until_redis_returns() {
    let redis = Redis::start();
    let limiter = connect(patient(), &redis.url());
    redis.kill();
    let login = hourly("login", 1).ban(Ban::lasting(24 * HOUR).after(2, HOUR));
    let verdict = || block_on(limiter.check(&login, "uid")).unwrap().verdict();
    let verdicts = [(); 4].map(|()| verdict());
    assert!(
        matches!(verdicts[3], Verdict::Banned { .. }),
        "{verdicts:?}"
    );
    redis.restart();
    assert_recovers_in_time(from_ref(&limiter));
    assert_eq!(verdict(), Verdict::Allowed);
}
