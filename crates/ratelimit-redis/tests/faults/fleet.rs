//! Processes count each other through Redis.

use std::collections::BTreeMap;
use std::slice::from_ref;
use std::thread;
use std::time::{Duration, Instant};

use ratelimit_redis::{Check, Limiter, LimiterBuilder};
use test_servers::{Cluster, Redis, Sentinel, Twemproxy, wait_until};

use crate::support::*;

const KEY: &str = "ratelimit:1:{fleet}:processes";

fn counting() -> LimiterBuilder {
    patient()
}

/// How many processes the server counts, if any.
fn counted(redis: &Redis) -> Option<i64> {
    let (seconds, micros): (u64, u64) = redis.query("TIME");
    let now = seconds * 1_000 + micros / 1_000;
    let mut count = redis::cmd("ZCOUNT");
    let count = count.arg((KEY, now, "+inf")).query(&mut redis.connection());
    count.ok().filter(|count| *count > 0)
}

/// Blocks until each of `processes` has heard the reply to a sync that began after this call.
fn wait_for_syncs(redis: &Redis, processes: usize) {
    // Every second sync moves its process's score, and the next begins only after its reply.
    let scores = || redis.query::<Vec<(String, String)>>(&format!("ZRANGE {KEY} 0 -1 WITHSCORES"));
    for _ in 0..2 {
        let before = scores();
        wait_until("every process has synced", || {
            let now = scores();
            now.len() == processes && now.iter().all(|score| !before.contains(score))
        });
    }
}

#[test]
fn the_counted_number_divides_the_quota_in_an_outage() {
    let redis = Redis::start();
    let fleet = [(); 4].map(|()| connect(counting(), &redis.url()));
    let _other_prefix = connect(counting().prefix("other"), &redis.url());
    let _uncounted = connect(patient().sync_interval(None).instances(1), &redis.url());
    wait_for_syncs(&redis, 4);
    redis.kill();
    for limiter in &fleet {
        assert_eq!(
            burst(from_ref(limiter), &fresh(100), "uid", 100).allowed_degraded,
            25
        );
    }
}

#[test]
fn a_process_is_counted_until_it_leaves_or_falls_silent_and_then_its_keys_expire() {
    let redis = Redis::start();
    let [first, second, third] = [(); 3].map(|()| connect(counting(), &redis.url()));
    assert_eq!(counted(&redis), Some(3));
    block_on(first.shutdown());
    assert_eq!(counted(&redis), Some(2));
    drop(second);
    wait_until("the silent one is dropped", || counted(&redis) == Some(1));
    drop(third);
    wait_until("none is left", || counted(&redis).is_none());
    for key in redis.query::<Vec<String>>("KEYS *") {
        let left = redis.query::<i64>(&format!("TTL {key}"));
        assert!((0..=90).contains(&left), "{key}: {left}");
    }
}

#[test]
fn processes_are_counted_on_every_topology() {
    let (cluster, group, proxy) = (Cluster::start(), Sentinel::start(), Twemproxy::start());
    for (url, servers) in [
        (cluster.url(), cluster.nodes()),
        (group.url(), from_ref(group.primary())),
        (proxy.url(), proxy.servers()),
    ] {
        let _fleet = fleet(counting(), &url);
        assert_eq!(servers.iter().find_map(counted), Some(2), "{url}");
    }
}

#[test]
fn a_sync_that_fails_is_logged_once_and_fails_no_check() {
    with_log(tracing::Level::INFO, || {
        let redis = Redis::start();
        redis.run(&format!("SET {KEY} theirs"));
        let builder = counting().sync_interval(Duration::from_millis(10));
        Load::start(&[connect(builder, &redis.url())], "uid").audit_undisturbed();
        let log = log();
        assert!(
            log.lines().count() == 1 && log.contains("the fleet sync fails"),
            "{log}"
        );
        assert_eq!(redis.query::<String>(&format!("GET {KEY}")), "theirs");
    });
}

/// How many commands the server has run, those inside scripts included, by name.
fn commands(redis: &Redis) -> BTreeMap<String, u64> {
    let stats: String = redis.query("INFO commandstats");
    let count = |line: &str| {
        let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
        Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
    };
    let is_the_tests = |name: &str| {
        ["info", "auth", "hello", "client", "config"]
            .iter()
            .any(|own| name.starts_with(own))
    };
    stats
        .lines()
        .filter_map(count)
        .filter(|(name, _)| !is_the_tests(name))
        .collect()
}

#[test]
fn an_idle_process_sends_two_plain_commands_a_sync() {
    let redis = Redis::start();
    let _fleet = fleet(counting(), &redis.url());
    wait_for_syncs(&redis, 2);
    redis.run("CONFIG RESETSTAT");
    wait_until("each has synced four times", || {
        commands(&redis).get("hmget") >= Some(&8)
    });
    let commands = commands(&redis);
    assert!(
        commands.keys().eq(["hmget", "zadd", "zcount"]),
        "{commands:?}"
    );
    assert!(
        commands["zadd"] + commands["zcount"] <= commands["hmget"] + 2,
        "{commands:?}"
    );
}

#[test]
#[ignore = "a measurement, which takes a minute"]
fn measure_the_commands_of_an_idle_process() {
    let redis = Redis::start();
    let _fleet = fleet(counting(), &redis.url());
    wait_for_syncs(&redis, 2);
    for _ in 0..2 {
        redis.run("CONFIG RESETSTAT");
        thread::sleep(Duration::from_secs(30));
        let commands = commands(&redis);
        let each = commands.values().sum::<u64>() / 2;
        eprintln!("each of two idle processes sends {each} commands in 30 s: {commands:?}");
    }
}

#[test]
#[ignore = "a measurement, which takes half a minute"]
fn measure_the_cost_of_a_hundred_processes_syncing() {
    let redis = Redis::start();
    let _fleet = a_hundred(&patient(), &redis);
    wait_until("all are counted", || counted(&redis) == Some(100));
    eprintln!("100 idle processes take {}", load(&redis));
    assert_eq!(counted(&redis), Some(100));
}

/// The cost is the difference of the two figures. They hold if there were 9,000 and 3,000 calls.
#[test]
#[ignore = "a measurement, which takes a minute"]
fn measure_the_cost_of_a_hundred_busy_processes_publishing() {
    for interval in [Some(Duration::from_secs(1)), None] {
        let redis = Redis::start();
        let fleet = a_hundred(&patient().sync_interval(interval).instances(100), &redis);
        let load = load_with_checks(&redis, &fleet);
        eprintln!("with a sync of {interval:?}, 100 busy processes take {load}");
    }
}

fn a_hundred(builder: &LimiterBuilder, redis: &Redis) -> Vec<Limiter> {
    let join = |_| {
        // Real processes do not start in step.
        thread::sleep(Duration::from_millis(10));
        builder.clone().redis(redis.url()).unwrap()
    };
    (0..100).map(join).collect()
}

/// Each process checks four of 128 uids a second, so it has a longer list to publish at each sync.
fn load_with_checks(redis: &Redis, fleet: &[Limiter]) -> String {
    let (limit, uids) = (fresh(1_000_000), Vec::from_iter(0..128));
    let mut rounds = uids.chunks(4).cycle();
    thread::scope(|scope| {
        let load = scope.spawn(|| load(redis));
        while !load.is_finished() {
            let (start, uids) = (Instant::now(), rounds.next().unwrap());
            for limiter in fleet {
                let checks = uids.iter().map(|uid| Check::new(&limit, from_ref(uid)));
                _ = block_on(limiter.check_all(checks)).unwrap();
            }
            thread::sleep(Duration::from_secs(1).saturating_sub(start.elapsed()));
        }
        load.join().unwrap()
    })
}

/// It takes long enough for each process to renew its rules.
fn load(redis: &Redis) -> String {
    let cpu = |field| redis.info(field).unwrap().parse::<f64>().unwrap();
    let busy = || cpu("used_cpu_sys") + cpu("used_cpu_user");
    redis.run("CONFIG RESETSTAT");
    let (start, before) = (Instant::now(), busy());
    thread::sleep(Duration::from_secs(30));
    let percent = 100.0 * (busy() - before) / start.elapsed().as_secs_f64();
    let calls = redis.info("cmdstat_evalsha").unwrap();
    format!("{percent:.1}% of a core; {calls}")
}
