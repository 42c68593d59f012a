//! The ACL in the manual is enough, and reaches no other prefix's keys.

use std::slice::from_ref;

use ratelimit_redis::{Ban, CalendarUnit, Limit, Limiter, Quota};
use test_servers::{Cluster, Redis, Security, Sentinel};

use crate::support::*;

const GUIDE: &str = include_str!("../../../../docs/deploying.md");

/// The rules of the guide's `ACL SETUSER` line.
fn rules() -> Vec<&'static str> {
    let mut lines = GUIDE.lines().filter(|line| line.starts_with("ACL SETUSER"));
    let words = lines.next().unwrap().split(' ');
    assert_eq!(lines.next(), None);
    words
        .filter(|word| word.starts_with(['+', '-', '~']))
        .collect()
}

pub(crate) fn documented_user() -> Security {
    Security::none().user("app", "password", &rules().join(" "))
}

/// Runs every operation on every algorithm.
fn exercise(limiter: &Limiter, uid: &str) {
    let quotas = [
        Quota::fixed_window(3, HOUR),
        Quota::sliding_log(3, HOUR),
        Quota::sliding_counter(3, 9_000 * HOUR),
        Quota::calendar(3, CalendarUnit::Month),
        Quota::per_day(3),
        Quota::per_day(3).floor(1),
        Quota::stock(3),
        Quota::concurrency(3),
    ];
    for (number, quota) in quotas.into_iter().enumerate() {
        let limit = Limit::new(format!("limit-{number}"), quota);
        let limit = limit.ban(Ban::lasting(HOUR).after(100, HOUR));
        let take = || block_on(limiter.check(&limit, uid)).unwrap().into_result();
        block_on(limiter.reset(&limit, uid)).unwrap();
        let (first, second) = (take().unwrap(), take().unwrap());
        block_on(first.refund()).unwrap();
        block_on(second.settle(limit.name(), 2)).unwrap();
        block_on(limiter.ban(&limit, uid)).unwrap();
        assert_eq!(check(limiter, &limit, uid), Outcome::Refused);
        block_on(limiter.unban(&limit, uid)).unwrap();
        block_on(limiter.reset(&limit, uid)).unwrap();
        let tally = burst(from_ref(limiter), &limit, uid, 5);
        assert_eq!((tally.allowed, tally.refused), (3, 2), "{limit:?}");
    }
    let paced = fresh(3).max_wait(SHORT);
    block_on(limiter.pause(&paced, uid, HOUR)).unwrap();
    assert_eq!(check(limiter, &paced, uid), Outcome::Refused);
    for range in ["192.0.2.1", "192.0.2.1", "192.0.2.2"] {
        block_on(limiter.block(range, HOUR)).unwrap();
    }
    assert!(block_on(limiter.unblock("192.0.2.1")).unwrap());
    assert_eq!(block_on(limiter.blocks()).unwrap().len(), 1);
}

#[track_caller]
fn assert_nothing_denied(redis: &Redis) {
    let denials: Vec<redis::Value> = redis.query("ACL LOG");
    assert!(denials.is_empty(), "{denials:?}");
}

#[test]
fn the_documented_acl_covers_every_operation() {
    let redis = Redis::secured(&documented_user());
    let limiter = connect(patient(), &redis.url());
    exercise(&limiter, "uid");
    redis.run("SCRIPT FLUSH");
    exercise(&limiter, "uid");
    assert_nothing_denied(&redis);
}

#[test]
fn the_documented_acl_covers_status_and_top() {
    let redis = Redis::secured(&documented_user());
    crate::monitoring::assert_fleet_is_seen(&redis.url());
    assert_nothing_denied(&redis);
}

#[test]
fn the_documented_acl_covers_another_database() {
    let redis = Redis::secured(&documented_user());
    exercise(&connect(patient(), &format!("{}/2", redis.url())), "uid");
    assert!(redis.info("db2").is_some());
    assert_nothing_denied(&redis);
}

#[test]
fn the_documented_acl_covers_a_cluster_and_its_resharding() {
    let cluster = Cluster::secured(&documented_user(), 0);
    let fleet = fleet(patient(), &cluster.url());
    let load = Load::start(&fleet, "uid");
    let keys = cluster.nodes().iter().map(|n| keys_of(n, load.limit()));
    let (shard, keys) = keys.enumerate().find(|(_, keys)| keys.len() == 1).unwrap();
    let target = &cluster.nodes()[(shard + 1) % 3];
    let migration = cluster.begin_migration(cluster.slot_of(&keys[0]), target);
    assert!(migration.move_key());
    load.wait_for(|tally| tally.allowed);
    migration.finish();
    load.audit_undisturbed();
    exercise(&fleet[0], "uid");
    cluster.nodes().iter().for_each(assert_nothing_denied);
}

#[test]
fn the_documented_acl_covers_sentinel() {
    let own = "+sentinel|get-master-addr-by-name";
    assert!(GUIDE.contains(own));
    let login = |open: Security| open.user("watcher", "password", own);
    let group = Sentinel::secured(&documented_user(), login);
    exercise(&connect(patient(), &group.url()), "uid");
    assert_nothing_denied(group.primary());
    group.sentinels().iter().for_each(assert_nothing_denied);
}

/// Takes each of `rules` away in turn, and asserts that `ready` then names it.
fn assert_ready_needs(rules: &[&str], servers: &[Redis], url: &str) {
    for missing in rules {
        let (take, name) = match missing.strip_prefix('+') {
            Some(command) => (format!("-{command}"), command.split('|').next().unwrap()),
            None => ("resetkeys".to_owned(), "key"),
        };
        // Redis 6.2 cannot take a subcommand away by itself.
        let take = take.split('|').next().unwrap();
        let change = |rule| {
            servers
                .iter()
                .for_each(|s| s.run(&format!("ACL SETUSER app {rule}")))
        };
        change(take);
        let error = block_on(patient().redis(url).unwrap().ready()).expect_err(missing);
        let message = error.to_string().to_lowercase();
        assert!(
            message.contains("acl") && message.contains(name),
            "{missing}: {error}"
        );
        change(missing);
    }
    connect(patient(), url);
}

#[test]
fn ready_names_each_missing_permission() {
    let redis = Redis::secured(&documented_user());
    let probed = include_str!("../../src/store/redis/lua/probe.lua")
        .split("{ '")
        .skip(1);
    let commands = probed.map(|rest| format!("+{}", rest.split('\'').next().unwrap()));
    let commands: Vec<_> = commands.map(|rule| rule.to_lowercase()).collect();
    let mut rules = vec!["~ratelimit:*", "+eval", "+evalsha"];
    rules.extend(commands.iter().map(String::as_str));
    assert_ready_needs(&rules, from_ref(&redis), &redis.url());
}

#[test]
fn every_command_of_the_documented_categories_names_its_keys() {
    let redis = Redis::start();
    let commands = |category| redis.query::<Vec<String>>(&format!("ACL CAT {category}"));
    let categories = rules()
        .into_iter()
        .filter_map(|rule| rule.strip_prefix("+@"));
    let dangerous = commands("dangerous");
    let allowed: Vec<_> = categories.flat_map(commands).collect();
    assert!(rules().contains(&"-@dangerous") && allowed.contains(&"hscan".into()));
    for command in allowed.iter().filter(|one| !dangerous.contains(one)) {
        let [info]: [Vec<redis::Value>; 1] = redis.query(&format!("COMMAND INFO {command}"));
        let has_keys =
            info[3] != redis::Value::Int(0) || format!("{:?}", info[2]).contains("movablekeys");
        assert!(has_keys, "{command}");
    }
}

#[test]
fn ready_names_each_missing_permission_of_a_cluster() {
    let cluster = Cluster::secured(&documented_user(), 0);
    assert_ready_needs(&["+cluster|slots"], cluster.nodes(), &cluster.url());
}
