//! Overrides and blocks, and how they reach every process.

use std::slice::from_ref;
use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream};
use ratelimit_redis::{
    Ban, Check, ErrorKind, Limit, Limiter, LimiterBuilder, ManualClock, OverrideQuota, Quota,
    Verdict,
};
use test_servers::{Cluster, Proxy, Redis, Sentinel, Twemproxy, wait_until};
use tokio::time::timeout;

use crate::support::*;

pub(crate) const KEYS: &str = "ratelimit:1:{fleet}:overrides";
pub(crate) const MOST: usize = 100_000;

pub(crate) fn quick() -> LimiterBuilder {
    patient().sync_interval(Duration::from_millis(20))
}

/// It syncs once, and then only catches up when it lists the overrides.
pub(crate) fn slow() -> LimiterBuilder {
    patient().sync_interval(HOUR)
}

pub(crate) fn per_hour(count: u64) -> Quota {
    Quota::fixed_window(count, HOUR)
}

#[track_caller]
pub(crate) fn set(limiter: &Limiter, limit: &Limit, uid: &str, quota: impl Into<OverrideQuota>) {
    block_on(limiter.set_override(limit, uid, quota, None)).unwrap();
}

/// The count of the quota that applies to `uid`.
pub(crate) fn count(limiter: &Limiter, limit: &Limit, uid: &str) -> u64 {
    let usage = block_on(limiter.peek(limit, uid)).unwrap();
    usage.limit().quota().count()
}

pub(crate) fn is_blocked(limiter: &Limiter, ip: &str) -> bool {
    limiter.is_blocked(ip.parse().unwrap())
}

fn allowed(limiter: &Limiter, limit: &Limit, uid: &str) -> u64 {
    let tally = burst(from_ref(limiter), limit, uid, 50);
    tally.allowed + tally.allowed_degraded
}

pub(crate) fn address(number: usize) -> String {
    format!(
        "10.{}.{}.{}",
        number >> 16,
        (number >> 8) & 255,
        number & 255
    )
}

/// Runs `change` for each number, many at once.
pub(crate) fn in_bulk(numbers: std::ops::Range<usize>, change: impl AsyncFn(usize)) {
    block_on(stream::iter(numbers).for_each_concurrent(200, |number| change(number)));
}

fn on_both_stores(test: impl Fn(&Limiter)) {
    test(&Limiter::memory());
    let redis = Redis::start();
    test(&connect(slow(), &redis.url()));
}

#[test]
fn an_override_changes_one_uids_quota_under_one_limit_and_keeps_the_usage() {
    on_both_stores(|limiter| {
        let (api, other) = (hourly("api", 5), hourly("other", 5));
        assert_eq!(allowed(limiter, &api, "ada"), 5);
        // The refusals that are remembered now must not outlast the change.
        set(limiter, &api, "ada", per_hour(12));
        assert_eq!(allowed(limiter, &api, "ada"), 7);
        assert_eq!(allowed(limiter, &api, "bob"), 5);
        assert_eq!(allowed(limiter, &other, "ada"), 5);

        // A tier is the same name with another quota.
        let usage = block_on(limiter.peek(&hourly("api", 1_000), "ada")).unwrap();
        assert!(usage.is_overridden() && !usage.is_unlimited());
        assert_eq!((usage.used(), usage.remaining()), (Some(12), 0));
        assert_eq!(
            block_on(limiter.reset(&api, "ada")).unwrap().remaining(),
            12
        );

        assert!(block_on(limiter.clear_override(&api, "ada")).unwrap());
        assert!(!block_on(limiter.clear_override(&api, "ada")).unwrap());
        assert_eq!(allowed(limiter, &api, "ada"), 5);
    });
}

#[test]
fn an_override_of_zero_refuses_under_every_algorithm() {
    on_both_stores(|limiter| {
        for rest in [
            "/1h",
            "/1h, fixed-window",
            "/1h, sliding-log",
            "/1h, sliding-counter",
            "/month, UTC",
            ", concurrency",
            ", stock",
        ] {
            let quota = |count| format!("{count}{rest}").parse::<Quota>().unwrap();
            let limit = Limit::new(rest, quota(5));
            block_on(limiter.reset(&limit, "ada")).unwrap();
            set(limiter, &limit, "ada", quota(0));
            let decision = block_on(limiter.check(&limit, "ada")).unwrap();
            assert_eq!(decision.verdict(), Verdict::NeverFits, "{rest}");
            set(limiter, &limit, "ada", quota(7));
            assert_eq!(check(limiter, &limit, "ada"), Outcome::Allowed, "{rest}");
        }
    });
}

#[test]
fn an_unlimited_uid_is_neither_refused_nor_counted_but_keeps_its_other_limits() {
    on_both_stores(|limiter| {
        let (api, team) = (hourly("api", 5), hourly("team", 2));
        spend_in_turn(from_ref(limiter), &api, "ada", 3);
        set(limiter, &api, "ada", OverrideQuota::Unlimited);
        assert_eq!(allowed(limiter, &api, "ada"), 50);
        let usage = block_on(limiter.peek(&api, "ada")).unwrap();
        assert!(usage.is_unlimited() && usage.used().is_none());

        let peeks = block_on(limiter.peek_all([Check::new(&api, "ada"), Check::new(&api, "bob")]));
        let used: Vec<_> = peeks.unwrap().iter().map(|usage| usage.used()).collect();
        assert_eq!(used, [None, Some(0)]);

        let both = [Check::new(&api, "ada").cost(9), Check::new(&team, "acme")];
        let decision = block_on(limiter.check_all(both)).unwrap();
        let names: Vec<_> = decision.usages().iter().map(|u| u.limit().name()).collect();
        assert_eq!(
            (names, decision.remaining()),
            (vec!["api", "team"], Some(1))
        );
        let receipt = decision.into_result().unwrap();
        for name in ["api", "team"] {
            block_on(receipt.settle(name, 20)).unwrap();
        }
        assert!(!block_on(limiter.check_all(both)).unwrap().is_allowed());

        block_on(limiter.clear_override(&api, "ada")).unwrap();
        assert_eq!(allowed(limiter, &api, "ada"), 2);
    });
}

#[test]
fn an_override_keeps_the_limits_options() {
    on_both_stores(|limiter| {
        let api = hourly("api", 5).ban(Ban::lasting(HOUR));
        set(limiter, &api, "ada", per_hour(12));
        block_on(limiter.ban(&api, "ada")).unwrap();
        assert_eq!(allowed(limiter, &api, "ada"), 0);
        assert_eq!(allowed(limiter, &api.shadow(), "ada"), 50);

        let plan = hourly("plan", 5).soft();
        set(limiter, &plan, "ada", per_hour(12));
        assert_eq!(allowed(limiter, &plan, "ada"), 50);
        let usage = block_on(limiter.peek(&plan, "ada")).unwrap();
        assert_eq!((usage.used(), count(limiter, &plan, "ada")), (Some(50), 12));
    });
}

#[test]
fn checks_wait_for_their_turn_at_the_overrides_rate() {
    on_both_stores(|limiter| {
        let api = hourly("api", 1).max_wait(HOUR / 60);
        let quota = Quota::fixed_window(10, Duration::from_millis(20));
        set(limiter, &api, "ada", quota);
        assert_eq!(allowed(limiter, &api, "ada"), 50);
        assert_eq!(allowed(limiter, &api, "bob"), 1);
    });
}

#[test]
fn a_raise_admits_at_once_though_others_wait_under_the_old_quota() {
    on_both_stores(|limiter| {
        let api = hourly("api", 1).max_wait(2 * HOUR);
        assert_eq!(check(limiter, &api, "ada"), Outcome::Allowed);
        block_on(async {
            let mut waiter = std::pin::pin!(limiter.check(&api, "ada"));
            assert!(timeout(SHORT / 4, &mut waiter).await.is_err());
            limiter
                .set_override(&api, "ada", per_hour(9), None)
                .await
                .unwrap();
            let raised = timeout(10 * SHORT, limiter.check(&api, "ada")).await;
            assert!(raised.expect("no wait").unwrap().is_allowed());
        });
    });
}

#[test]
fn an_override_works_with_a_tolerance() {
    let redis = Redis::start();
    let builder = patient().sync_interval(None).instances(2);
    let (limiter, api) = (
        connect(builder, &redis.url()),
        hourly("api", 1_000).tolerance(10.0),
    );
    block_on(limiter.overrides()).unwrap();
    let passed = |times| {
        (0..times)
            .filter(|_| check(&limiter, &api, "ada") == Outcome::Allowed)
            .count()
    };
    assert_eq!(passed(30), 30);

    // The credit of the old quota is not spent under the new one.
    set(&limiter, &api, "ada", per_hour(0));
    assert_eq!(passed(30), 0);
    set(&limiter, &api, "ada", per_hour(200));
    assert!((170..=190).contains(&passed(400)));

    // It is admitted ahead of Redis, which does not answer.
    set(&limiter, &api, "bob", per_hour(200));
    redis.freeze();
    assert_eq!(check(&limiter, &api, "bob"), Outcome::Allowed);
    redis.thaw();
}

#[test]
fn a_block_holds_its_range_in_every_spelling_of_an_address() {
    on_both_stores(|limiter| {
        for range in ["203.0.113.9/24", "203.0.113.7", "2001:db8:1::/48"] {
            block_on(limiter.block(range, None)).unwrap();
        }
        for ip in [
            "203.0.113.255",
            "::ffff:203.0.113.1",
            "64:ff9b::cb00:7101",
            "2001:db8:1:f::1",
        ] {
            assert!(is_blocked(limiter, ip), "{ip}");
        }
        for ip in ["203.0.114.0", "2001:db8:2::1", "cb00:7100::"] {
            assert!(!is_blocked(limiter, ip), "{ip}");
        }
        let blocks = block_on(limiter.blocks()).unwrap();
        let ranges: Vec<_> = blocks.iter().map(|block| block.range()).collect();
        assert_eq!(
            ranges,
            ["203.0.113.0/24", "203.0.113.7/32", "2001:db8:1::/48"]
        );

        assert!(!block_on(limiter.unblock("203.0.113.8")).unwrap());
        assert!(block_on(limiter.unblock("203.0.113.0/24")).unwrap());
        assert!(is_blocked(limiter, "203.0.113.7") && !is_blocked(limiter, "203.0.113.8"));
    });
}

#[test]
fn a_change_that_cannot_work_is_refused_with_its_remedy() {
    let (limiter, api) = (Limiter::memory(), hourly("api", 5));
    let set = |uid, quota, lasts| block_on(limiter.set_override(&api, uid, quota, lasts));
    let soft = Limit::new("plan", Quota::per_day(5)).soft();
    let lending = limiter.set_override(&soft, "ada", Quota::per_day(9).floor(1), None);
    for (result, remedy) in [
        (block_on(lending), "remove the floor"),
        (set("ada", Quota::per_hour(9), None), "use fixed-window"),
        (
            set("ada", per_hour(9), Some(Duration::ZERO)),
            "use from 1 ms to 400 days",
        ),
        (set("", per_hour(9), None), "is empty"),
        (
            block_on(limiter.block("example.com", None)),
            "not an address range",
        ),
        (
            block_on(limiter.block("0.0.0.0/0", None)),
            "give a narrower range",
        ),
        (
            block_on(limiter.block("::1", Duration::MAX)),
            "use from 1 ms to 400 days",
        ),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(remedy), "{error}");
    }
}

#[test]
fn a_uid_reaches_redis_as_text_only_if_its_limit_reveals_uids() {
    let redis = Redis::start();
    let [writer, reader] = fleet(slow(), &redis.url());
    set(&writer, &hourly("keys", 5), "s3cret", per_hour(9));
    set(
        &writer,
        &hourly("users", 5).reveal_uids(),
        "a\nda",
        per_hour(9),
    );
    let all = block_on(reader.overrides()).unwrap();
    let listed: Vec<_> = all
        .iter()
        .map(|one| (one.limit_name(), one.uid()))
        .collect();
    assert_eq!(listed, [("keys", None), ("users", Some(&b"a\nda"[..]))]);
    let stored = [
        format!("HGETALL {KEYS}:entries"),
        "LRANGE ratelimit:1:{fleet}:history 0 -1".into(),
    ];
    for stored in stored.map(|command| redis.query::<Vec<String>>(&command).concat()) {
        assert!(
            stored.contains("users") && !stored.contains("s3cret"),
            "{stored}"
        );
    }
    assert!(block_on(reader.clear_override(&hourly("keys", 5), all[0].handle())).unwrap());
}

#[test]
fn in_memory_they_end_by_the_limiters_clock_and_then_make_room() {
    let clock = ManualClock::new();
    let limiter = Limiter::builder().clock(clock.clone()).memory().unwrap();
    let api = hourly("api", 5);
    block_on(limiter.set_override(&api, "ada", per_hour(9), HOUR)).unwrap();
    in_bulk(1..MOST, async |n| {
        limiter.block(address(n), 2 * HOUR).await.unwrap()
    });
    assert!(block_on(limiter.block("::1", None)).is_err());

    clock.advance(HOUR / 4);
    let left = block_on(limiter.overrides()).unwrap()[0].time_left();
    assert_eq!(
        (count(&limiter, &api, "ada"), left),
        (9, Some(3 * HOUR / 4))
    );
    clock.advance(3 * HOUR / 4);
    assert_eq!(count(&limiter, &api, "ada"), 5);
    block_on(limiter.block("::1", None)).unwrap();
    assert!(is_blocked(&limiter, "10.0.0.1"));
    clock.advance(HOUR);
    assert!(!is_blocked(&limiter, "10.0.0.1") && is_blocked(&limiter, "::1"));
}

#[test]
fn changes_reach_the_other_processes_on_every_topology() {
    let (single, cluster) = (Redis::start(), Cluster::start());
    let (group, proxy) = (Sentinel::start(), Twemproxy::start());
    for url in [single.url(), cluster.url(), group.url(), proxy.url()] {
        let ([operator, server], api) = (fleet(quick(), &url), hourly("api", 5));
        set(&operator, &api, "ada", per_hour(9));
        block_on(operator.block("192.0.2.0/24", HOUR)).unwrap();
        wait_until("the block arrives", || is_blocked(&server, "192.0.2.1"));
        assert_eq!(allowed(&server, &api, "ada"), 9, "{url}");
        assert_eq!(count(&slow().redis(&url).unwrap(), &api, "ada"), 9, "{url}");

        block_on(operator.clear_override(&api, "ada")).unwrap();
        wait_until("the override goes", || count(&server, &api, "ada") == 5);
        block_on(operator.unblock("192.0.2.0/24")).unwrap();
        wait_until("the block goes", || !is_blocked(&server, "192.0.2.1"));
    }
}

#[test]
fn they_end_on_time_in_every_process_and_their_keys_have_no_expiry() {
    let redis = Redis::start();
    let [operator, server] = fleet(quick(), &redis.url());
    block_on(operator.block("192.0.2.1", None)).unwrap();
    wait_until("the block arrives", || is_blocked(&server, "192.0.2.1"));
    block_on(operator.block("192.0.2.2", None)).unwrap();
    // This replaces a block that was for good.
    block_on(operator.block("192.0.2.1", Duration::from_millis(50))).unwrap();
    wait_until("it has ended", || !is_blocked(&server, "192.0.2.1"));
    assert!(is_blocked(&server, "192.0.2.2"));
    let _late = connect(quick(), &redis.url());
    for key in ["entries", "index"] {
        assert_eq!(redis.query::<i64>(&format!("PTTL {KEYS}:{key}")), -1);
    }
}

#[test]
fn a_new_process_first_check_waits_for_them() {
    let redis = Redis::start();
    let api = hourly("api", 5);
    set(&connect(slow(), &redis.url()), &api, "ada", per_hour(0));
    let proxy = Proxy::to(redis.port());
    proxy.set_delay(Duration::from_millis(10));
    let new = || slow().redis(proxy.url()).unwrap();
    assert_eq!(check(&new(), &api, "ada"), Outcome::Refused);
    assert_eq!(count(&new(), &api, "ada"), 0);
}

#[test]
fn a_process_that_shuts_down_before_its_first_sync_still_answers_under_them() {
    let redis = Redis::start();
    let api = hourly("api", 5);
    set(&connect(slow(), &redis.url()), &api, "ada", per_hour(0));
    let proxy = Proxy::to(redis.port());
    proxy.set_delay(Duration::from_millis(10));
    let limiter = slow().redis(proxy.url()).unwrap();
    block_on(async {
        limiter.shutdown().await;
        let decision = timeout(10 * SHORT, limiter.check(&api, "ada")).await;
        assert!(!decision.expect("no endless wait").unwrap().is_allowed());
    });
}

#[test]
fn a_process_that_starts_in_an_outage_goes_without_until_redis_is_back() {
    let redis = Redis::start();
    let api = hourly("api", 5);
    set(&connect(slow(), &redis.url()), &api, "ada", per_hour(0));
    redis.freeze();
    let limiter = impatient().redis(redis.url()).unwrap();
    assert_eq!(check(&limiter, &api, "ada"), Outcome::AllowedDegraded);
    redis.thaw();
    wait_until("it applies", || {
        check(&limiter, &api, "ada") == Outcome::Refused
    });
}

#[test]
fn they_hold_in_an_outage_and_through_a_restart_of_redis_from_its_snapshot() {
    let redis = Redis::start();
    let (limiter, api) = (connect(quick(), &redis.url()), hourly("api", 5));
    set(&limiter, &api, "ada", per_hour(9));
    set(&limiter, &api, "bob", OverrideQuota::Unlimited);
    block_on(limiter.block("192.0.2.1", None)).unwrap();
    redis.run("SAVE");
    redis.kill();
    assert_eq!(allowed(&limiter, &api, "ada"), 9);
    assert_eq!(allowed(&limiter, &api, "bob"), 50);
    assert!(is_blocked(&limiter, "192.0.2.1"));
    let error = block_on(limiter.unblock("192.0.2.1")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);

    redis.restart();
    assert!(is_blocked(&connect(quick(), &redis.url()), "192.0.2.1"));
}

#[test]
fn they_can_be_changed_while_redis_is_out_of_memory() {
    let redis = Redis::start();
    let [operator, server] = fleet(quick(), &redis.url());
    block_on(operator.block("192.0.2.1", None)).unwrap();
    redis.run("CONFIG SET maxmemory 1");
    block_on(operator.block("192.0.2.2", None)).unwrap();
    block_on(operator.unblock("192.0.2.1")).unwrap();
    wait_until("both arrive", || {
        is_blocked(&server, "192.0.2.2") && !is_blocked(&server, "192.0.2.1")
    });
}

#[test]
fn operators_who_act_at_once_lose_nothing() {
    let redis = Redis::start();
    let (operators, api) = (fleet(quick(), &redis.url()), hourly("api", 5));
    let server = connect(quick(), &redis.url());
    block_on(join_all((0..200).map(async |number: usize| {
        let (operator, quota) = (&operators[number % 2], per_hour(number as u64));
        operator
            .set_override(&api, address(number), quota.clone(), None)
            .await
            .unwrap();
        operator
            .set_override(&api, "shared", quota, None)
            .await
            .unwrap();
    })));
    block_on(operators[0].block("::1", None)).unwrap();
    wait_until("the last change arrives", || is_blocked(&server, "::1"));
    for number in 0..200 {
        assert_eq!(count(&server, &api, &address(number)), number as u64);
    }
    assert_eq!(
        count(&server, &api, "shared"),
        count(&operators[0], &api, "shared")
    );
    assert_eq!(block_on(server.overrides()).unwrap().len(), 201);
}

#[test]
fn a_hundred_thousand_fit_and_a_change_does_not_reload_them() {
    let redis = Redis::start();
    let operator = connect(patient().sync_interval(None).instances(1), &redis.url());
    let api = hourly("api", 5);
    in_bulk(0..MOST / 2, async |n| {
        operator.block(address(n), None).await.unwrap();
        operator
            .set_override(&api, address(n), per_hour(9), HOUR)
            .await
            .unwrap();
    });
    let error = block_on(operator.block("::1", None)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("100000 overrides and blocks"));

    let server = connect(slow(), &redis.url());
    assert!((0..MOST / 2).all(|n| is_blocked(&server, &address(n))));
    assert_eq!(block_on(server.overrides()).unwrap().len(), MOST / 2);

    let sent = || {
        redis
            .info("total_net_output_bytes")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = sent();
    set(&operator, &api, &address(1), per_hour(7));
    block_on(operator.unblock(address(1))).unwrap();
    block_on(operator.block("::1", None)).unwrap();
    block_on(server.blocks()).unwrap();
    assert!(sent() - before < 20_000);
    assert!(is_blocked(&server, "::1") && !is_blocked(&server, &address(1)));
    assert_eq!(count(&server, &api, &address(1)), 7);

    // The log keeps fewer changes than the server misses here.
    in_bulk(0..11_000, async |n| {
        _ = operator.unblock(address(n)).await.unwrap()
    });
    assert_eq!(
        block_on(server.blocks()).unwrap().len(),
        MOST / 2 - 11_000 + 1
    );
}

#[test]
fn a_process_with_no_sync_applies_its_own_changes_and_can_load_the_rest() {
    let redis = Redis::start();
    let [own, other] =
        [(); 2].map(|()| connect(patient().sync_interval(None).instances(1), &redis.url()));
    block_on(other.block("192.0.2.1", None)).unwrap();
    block_on(own.block("192.0.2.2", None)).unwrap();
    assert!(is_blocked(&own, "192.0.2.2") && !is_blocked(&own, "192.0.2.1"));
    assert_eq!(block_on(own.blocks()).unwrap().len(), 2);
    block_on(own.unblock("192.0.2.2")).unwrap();
    assert!(!is_blocked(&own, "192.0.2.2") && is_blocked(&own, "192.0.2.1"));
}

#[test]
fn an_override_that_outlives_its_limits_algorithm_is_logged_once() {
    with_log(tracing::Level::WARN, || {
        let (limiter, window) = (Limiter::memory(), hourly("api", 5));
        set(&limiter, &window, "ada", per_hour(9));
        assert_eq!((count(&limiter, &window, "ada"), log()), (9, String::new()));
        for _ in 0..2 {
            let bucket = Limit::new("api", Quota::per_hour(5));
            assert_eq!(count(&limiter, &bucket, "ada"), 9);
        }
        assert_eq!(log().matches("has another algorithm").count(), 1);
    });
}

#[test]
fn an_override_that_cannot_be_read_is_logged_once() {
    with_log(tracing::Level::WARN, || {
        let (redis, api) = (Redis::start(), hourly("api", 5));
        let writer = slow().redis(redis.url()).unwrap();
        for (uid, value) in [("ada", "9/1h"), ("bob", "{}"), ("cy", r#"{"quota":"?"}"#)] {
            set(&writer, &api, uid, per_hour(9));
            let (key, id) = (
                format!("{KEYS}:entries"),
                format!("={} api", writer.handle(uid)),
            );
            let mut damage = redis::cmd("HSET");
            // With an earlier stamp, the writer would put its own entry back.
            damage
                .arg(key)
                .arg(id)
                .arg(format!("{}\n0\n{value}", 1_u64 << 52));
            assert_eq!(damage.query(&mut redis.connection()), Ok(0));
        }
        let reader = slow().redis(redis.url()).unwrap();
        for uid in ["ada", "bob", "cy"] {
            assert_eq!(count(&reader, &api, uid), 5);
            assert_eq!(log().matches("cannot read").count(), 1);
        }
    });
}
