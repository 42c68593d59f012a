//! `status` and `top` report on the whole fleet.

use std::{
    slice::from_ref,
    thread,
    time::{Duration, Instant},
};

use ratelimit_redis::{
    Ban, CalendarUnit, Check, ErrorKind, Limit, Limiter, LimiterBuilder, OnOutage, Quota, RuleTop,
    TopEntry,
    internal::{LimitOptions, Operator, Setting, Subject},
};
use test_servers::{Cluster, Redis, Sentinel, Twemproxy, wait_until};

use crate::support::*;

fn syncing() -> LimiterBuilder {
    patient().sync_interval(Duration::from_millis(200))
}

/// Blocks until `top` has `checks` checks and `refusals` refusals of a limit.
#[track_caller]
fn top_with(reader: &Limiter, limit: &Limit, checks: u64, refusals: u64) -> RuleTop {
    let mut found = None;
    wait_until("top has the checks", || {
        let rules = block_on(reader.top()).unwrap_or_default();
        found = rules
            .into_iter()
            .find(|rule| rule.limit_name() == limit.name());
        let has_all = |top: &RuleTop| top.checks() >= checks && top.refusals() >= refusals;
        found.as_ref().is_some_and(has_all)
    });
    let top = found.unwrap();
    assert_eq!((top.checks(), top.refusals()), (checks, refusals));
    top
}

fn named(entries: &[TopEntry]) -> Vec<(&str, u64)> {
    let entries = entries.iter();
    entries
        .map(|one| (str::from_utf8(one.uid().unwrap()).unwrap(), one.count()))
        .collect()
}

/// Asserts that a limiter outside the fleet sees two processes, their limit and whom they refuse.
#[track_caller]
pub(crate) fn assert_fleet_is_seen(url: &str) {
    let (fleet, limit) = (fleet(syncing(), url), fresh(5));
    burst(&fleet, &limit, "ada", 10);
    burst(&fleet, &limit, "bob", 2);

    let reader = connect(patient().sync_interval(None).instances(1), url);
    let top = top_with(&reader, &limit, 24, 15);
    let counts = |entries: &[TopEntry]| -> Vec<_> {
        assert!(
            entries
                .iter()
                .all(|one| one.is_exact() && one.uid().is_none())
        );
        entries
            .iter()
            .map(|one| (one.handle(), one.count()))
            .collect()
    };
    let (ada, bob) = (reader.handle("ada"), reader.handle("bob"));
    assert_eq!(counts(top.most_refused()), [(ada, 15)]);
    assert_eq!(counts(top.busiest()), [(ada, 20), (bob, 4)]);

    wait_until("status has both processes' limit", || {
        let status = block_on(reader.status()).unwrap();
        status
            .rule(limit.name())
            .is_some_and(|rule| rule.processes() == 2)
    });
    let status = block_on(reader.status()).unwrap();
    assert_eq!(status.processes()[0].version(), env!("CARGO_PKG_VERSION"));
    let published = status.rule(limit.name()).unwrap().limit();
    assert_eq!(
        block_on(reader.peek(published, ada)).unwrap().used(),
        Some(5)
    );
}

#[test]
fn the_fleet_is_seen_on_every_topology() {
    assert_fleet_is_seen(&Redis::start().url());
    assert_fleet_is_seen(&Cluster::start().url());
    assert_fleet_is_seen(&Sentinel::start().url());
    assert_fleet_is_seen(&Twemproxy::start().url());
}

#[test]
fn a_check_is_published_by_the_next_sync() {
    let redis = Redis::start();
    let (limiter, limit) = (connect(patient(), &redis.url()), fresh(1));
    check(&limiter, &limit, "ada");
    // The first that shows may have begun before the check.
    for _ in 0..2 {
        let score =
            || redis.query::<Vec<String>>("ZRANGE ratelimit:1:{fleet}:processes 0 0 WITHSCORES");
        let before = score();
        wait_until("the process has synced", || score() != before);
    }
    assert_eq!(block_on(limiter.top()).unwrap()[0].checks(), 1);
    assert_eq!(block_on(limiter.status()).unwrap().rules().len(), 1);
}

#[test]
fn decisions_that_redis_never_saw_are_counted() {
    let redis = Redis::start();
    let limiter = connect(syncing(), &redis.url());
    let calls = || {
        redis.info("cmdstat_evalsha").map_or(0, |stats| {
            let calls = stats.trim_start_matches("calls=").split(',').next();
            calls.unwrap().parse::<u64>().unwrap()
        })
    };
    let check_in_turn = |limit: &Limit| {
        let before = calls();
        (0..1_000).for_each(|_| _ = check(&limiter, limit, "ada"));
        calls() - before
    };

    let strict = fresh(1).reveal_uids();
    assert!(check_in_turn(&strict) < 500, "refusals were not remembered");
    let top = top_with(&limiter, &strict, 1_000, 999);
    assert_eq!(named(top.most_refused()), [("ada", 999)]);

    let tolerant = fresh(1_000_000).tolerance(5.0).reveal_uids();
    let mut checks = 0;
    wait_until("checks are admitted locally", || {
        checks += 1_000;
        check_in_turn(&tolerant) < 500
    });
    let top = top_with(&limiter, &tolerant, checks, 0);
    assert_eq!(named(top.busiest()), [("ada", checks)]);
}

#[test]
fn each_limit_of_a_request_counts_its_own_refusals_and_so_does_a_shadow() {
    let redis = Redis::start();
    let limiter = connect(syncing(), &redis.url());
    let (wide, shadow, narrow) = (
        fresh(9),
        fresh(1).shadow().reveal_uids(),
        fresh(3).reveal_uids(),
    );
    for _ in 0..5 {
        let checks = [
            Check::new(&wide, "secret"),
            Check::new(&shadow, "acme"),
            Check::new(&narrow, "ada"),
        ];
        _ = block_on(limiter.check_all(checks)).unwrap();
    }
    assert_eq!(top_with(&limiter, &wide, 5, 0).busiest()[0].uid(), None);
    let top = top_with(&limiter, &shadow, 5, 4);
    assert!(top.is_shadow());
    assert_eq!(named(top.most_refused()), [("acme", 4)]);
    let top = top_with(&limiter, &narrow, 5, 2);
    assert_eq!(named(top.most_refused()), [("ada", 2)]);
}

#[test]
fn a_uid_reaches_redis_as_text_only_if_it_is_revealed_and_every_key_expires() {
    let redis = Redis::start();
    let limiter = connect(syncing(), &redis.url());
    for (limit, uid) in [(fresh(1), "hunter2"), (fresh(1).reveal_uids(), "lovelace")] {
        burst(from_ref(&limiter), &limit, uid, 2);
        top_with(&limiter, &limit, 2, 1);
    }
    let mut stored = String::new();
    for key in redis.query::<Vec<String>>("KEYS *{fleet}*") {
        let left = redis.query::<i64>(&format!("TTL {key}"));
        assert!((0..=330).contains(&left), "{key}: {left}");
        let read = match &*redis.query::<String>(&format!("TYPE {key}")) {
            "string" => format!("MGET {key}"),
            "hash" => format!("HGETALL {key}"),
            _ => format!("ZRANGE {key} 0 -1"),
        };
        stored.extend(redis.query::<Vec<String>>(&read));
    }
    assert!(
        stored.contains("lovelace") && !stored.contains("hunter2"),
        "{stored}"
    );
}

#[test]
fn what_redis_loses_is_published_again_with_the_outages_checks() {
    let redis = Redis::start();
    let (limiter, limit) = (connect(syncing().timeout(SHORT), &redis.url()), fresh(100));
    burst(from_ref(&limiter), &limit, "ada", 3);
    top_with(&limiter, &limit, 3, 0);

    redis.run("FLUSHALL");
    top_with(&limiter, &limit, 3, 0);

    redis.kill();
    assert_eq!(check(&limiter, &limit, "ada"), Outcome::AllowedDegraded);
    assert_eq!(
        block_on(limiter.top()).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    redis.restart();
    top_with(&limiter, &limit, 4, 0);
    wait_until("the rules are back", || {
        block_on(limiter.status())
            .unwrap()
            .rule(limit.name())
            .is_some()
    });
}

#[test]
fn a_process_that_shuts_down_leaves_status_and_its_last_checks_stay_in_top() {
    let redis = Redis::start();
    let (limiter, limit) = (
        connect(patient().sync_interval(HOUR), &redis.url()),
        fresh(1),
    );
    burst(from_ref(&limiter), &limit, "ada", 3);
    block_on(limiter.shutdown());

    let reader = connect(patient().sync_interval(None).instances(1), &redis.url());
    assert_eq!(block_on(reader.top()).unwrap()[0].refusals(), 2);
    assert!(block_on(reader.status()).unwrap().processes().is_empty());
    let other = connect(
        patient().sync_interval(None).instances(1).prefix("other"),
        &redis.url(),
    );
    assert!(block_on(other.top()).unwrap().is_empty());
}

#[test]
fn a_published_limit_reads_back_with_the_same_terms() {
    let redis = Redis::start();
    let limiter = connect(syncing(), &redis.url());
    let month = Quota::calendar(9, CalendarUnit::Month);
    let quotas = [
        Quota::per_minute(100).burst(20).floor(2).lease(HOUR),
        Quota::sliding_counter(0, Duration::from_micros(1_500)),
        month.time_zone("Europe/Berlin").month_starts(31),
        Quota::concurrency(3),
        Quota::stock(7),
    ];
    let ban = Ban::lasting(HOUR).after(3, HOUR / 7);
    let limit = |(number, quota)| {
        Limit::new(format!("a&b=c {number}"), quota)
            .ban(ban)
            .on_outage(OnOutage::Deny)
    };
    let mut limits = Vec::from_iter(quotas.into_iter().enumerate().map(limit));
    limits.extend([
        fresh(5).soft().notify_at([80, 120]),
        fresh(500).tolerance(2.5).reveal_uids(),
    ]);
    limits
        .iter()
        .for_each(|limit| _ = check(&limiter, limit, "ada"));

    let status = || block_on(limiter.status()).unwrap();
    wait_until("all are published", || {
        status().rules().len() == limits.len()
    });
    let terms = |limit: &Limit| format!("{limit:?} {:?}", LimitOptions::of(limit));
    for limit in &limits {
        assert_eq!(
            terms(status().rule(limit.name()).unwrap().limit()),
            terms(limit)
        );
    }
}

#[test]
fn what_another_version_has_published_is_counted_and_left_out() {
    let redis = Redis::start();
    let (limiter, limit) = (connect(syncing(), &redis.url()), fresh(1));
    check(&limiter, &limit, "ada");
    // As version 0.1 writes them.
    for command in [
        "ZADD KEY:processes 9000000000000 cfc59fd1546cac65",
        "SET KEY:process:cfc59fd1546cac65 version=0.1.0&host=vm&pid=6363&started=1798678169545653&policy=340e",
        "SET KEY:policy:340e trusted_hops=0",
        "ZADD KEY:traffic 9000000000000 cfc59fd1546cac65:0",
        "SET KEY:traffic:cfc59fd1546cac65:0 rule",
    ] {
        redis.run(&command.replace("KEY", "ratelimit:1:{fleet}"));
    }
    top_with(&limiter, &limit, 1, 0);
    let status = block_on(limiter.status()).unwrap();
    assert_eq!(
        (
            status.processes().len(),
            status.rules().len(),
            status.unreadable()
        ),
        (1, 1, 1)
    );
}

#[test]
#[ignore = "a measurement, which needs a release build"]
fn measure_what_a_thousand_busy_rules_publish() {
    let redis = Redis::start();
    let limiter = connect(patient(), &redis.url());
    // No check of an unlimited rule reaches Redis, so all that is sent is what is published.
    let limits = Vec::from_iter((0..1_000).map(|_| fresh(1)));
    for limit in &limits {
        let unlimited = Setting::Text("unlimited".into(), None);
        let change = Operator(&limiter).change(Ok(Subject::all(limit, None)), unlimited);
        block_on(change.into_future()).unwrap();
    }
    let round = |second: u64| {
        for (request, limit) in
            (0..200).flat_map(|request| limits.iter().map(move |limit| (request, limit)))
        {
            let uid = if request % 5 == 0 {
                0
            } else {
                (second * 200 + request) % 150
            };
            _ = block_on(limiter.check(limit, uid.to_string()));
        }
    };
    let sent = || {
        redis
            .info("total_net_input_bytes")
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    (0..3).for_each(round);
    let (start, before) = (Instant::now(), sent());
    for second in 0..20 {
        round(second);
        thread::sleep((start + Duration::from_secs(second + 1)) - Instant::now());
    }
    let rate = (sent() - before) / start.elapsed().as_secs_f64();
    let top = block_on(limiter.top()).unwrap();
    let found = top
        .iter()
        .filter(|rule| rule.busiest().first().map(TopEntry::handle) == Some(limiter.handle("0")));
    eprintln!(
        "{rate:.0} bytes a second; {} rules name their busiest uid",
        found.count()
    );
}

#[test]
fn a_memory_limiter_says_that_it_has_no_fleet() {
    let limiter = Limiter::memory();
    _ = block_on(limiter.check(&Limit::new("api", Quota::per_day(1)), "ada")).unwrap();
    assert_eq!(
        block_on(limiter.top()).unwrap_err().kind(),
        ErrorKind::Invalid
    );
    assert_eq!(
        block_on(limiter.status()).unwrap_err().kind(),
        ErrorKind::Invalid
    );
}
