//! Failures of a lone server, under load.

use std::thread;

use futures_util::FutureExt;
use ratelimit_redis::{Limit, Limiter, Quota};
use test_servers::{Redis, wait_until};

use crate::support::*;

#[test]
fn a_restart_that_loses_the_data_adds_one_quota_for_the_loss_and_none_for_the_outage() {
    let redis = Redis::start();
    let fleet = fleet(patient().instances(2), &redis.url());
    let mut load = Load::on(&fleet, &[hourly("api", 100)], "uid");
    load.wait_for(|tally| tally.refused);

    redis.kill();
    load.wait_for(|tally| tally.refused_degraded);

    redis.restart();
    assert_recovers_in_time(&fleet);
    load.wait_for(|tally| tally.refused);
    let tally = load.stop();
    let totals = (tally.allowed, tally.allowed_degraded, tally.failed);
    assert_eq!(totals, (200, 0, 0));
}

#[test]
fn a_restart_that_keeps_the_data_keeps_the_count() {
    let redis = Redis::with_args(&["--appendonly", "yes", "--appendfsync", "no"]);
    let fleet = fleet(patient(), &redis.url());
    let load = Load::start(&fleet, "uid");
    redis.kill();
    load.wait_for(Tally::degraded);
    redis.restart();
    assert_recovers_in_time(&fleet);
    load.audit(TASKS);
    assert_exact(&fleet, "uid");
}

#[test]
fn a_frozen_server_delays_no_check_past_its_deadline() {
    let redis = Redis::start();
    let fleet = fleet(impatient(), &redis.url());
    let load = Load::start(&fleet, "uid");
    redis.freeze();
    load.wait_for(Tally::degraded);
    redis.thaw();
    assert_recovers_in_time(&fleet);
    let tally = load.audit(TASKS);
    assert!(tally.slowest < SHORT + SLACK, "{tally:?}");
    assert_exact(&fleet, "uid");
}

#[test]
fn once_a_freeze_is_recognised_checks_are_answered_at_once_and_never_charged() {
    let redis = Redis::start();
    let limiter = connect(impatient(), &redis.url());
    redis.freeze();
    assert_eq!(check(&limiter, &fresh(1), "uid"), Outcome::AllowedDegraded);

    let limit = hourly("api", 1000);
    for _ in 0..100 {
        let answer = block_on(async { limiter.check(&limit, "uid").now_or_never() });
        assert_eq!(answer.map(Outcome::from), Some(Outcome::AllowedDegraded));
    }
    redis.thaw();
    assert_recovers_in_time(std::slice::from_ref(&limiter));
    assert_eq!(charged(&limiter, &limit, "uid"), 0);
}

#[test]
fn script_flush_goes_unnoticed() {
    let redis = Redis::start();
    let fleet = fleet(patient(), &redis.url());
    let load = Load::start(&fleet, "uid");
    for _ in 0..10 {
        redis.run("SCRIPT FLUSH");
        load.wait_for(|tally| tally.allowed);
    }
    load.audit_undisturbed();
}

#[test]
fn client_kill_costs_only_the_checks_in_flight() {
    let redis = Redis::start();
    let fleet = fleet(patient(), &redis.url());
    let load = Load::start(&fleet, "uid");
    for _ in 0..5 {
        assert!(redis.query::<u32>("CLIENT KILL TYPE normal") >= 2);
        load.wait_for(|tally| tally.allowed);
    }
    let tally = load.audit(5 * TASKS);
    assert!(tally.degraded() <= 5 * TASKS, "{tally:?}");
    assert_exact(&fleet, "uid");
}

#[test]
fn a_connection_closed_while_idle_degrades_nothing() {
    let redis = Redis::with_args(&["--timeout", "1"]);
    let fleet = fleet(patient(), &redis.url());
    thread::sleep(3 * SHORT);
    assert_exact(&fleet, "uid");
}

/// Runs a load through a spell in which Redis answers, but with errors. Nothing is then in doubt.
fn refuses_writes_for_a_spell(redis: &Redis, begin: &str, end: &str) {
    let fleet = fleet(patient().instances(2), &redis.url());
    let load = Load::start(&fleet, "uid");
    redis.run(begin);
    load.wait_for(Tally::degraded);
    assert_stays_in_outage(&fleet, &load);
    redis.run(end);
    assert_recovers_in_time(&fleet);
    load.audit(0);
    assert_exact(&fleet, "uid");
}

/// Such a server still answers PING and reads, which must not pass for its return.
fn assert_stays_in_outage(fleet: &[Limiter], load: &Load) {
    let allowed = load.tally().allowed;
    for limiter in fleet {
        assert!(block_on(limiter.ready()).is_err());
        let tally = burst(std::slice::from_ref(limiter), &fresh(10), "uid", 50);
        assert_eq!((tally.allowed_degraded, tally.refused_degraded), (5, 45));
    }
    assert_eq!(load.tally().allowed, allowed);
}

#[test]
fn a_full_server_is_an_outage() {
    let (fill, free) = ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0");
    refuses_writes_for_a_spell(&Redis::start(), fill, free);
}

#[test]
fn a_read_only_replica_is_an_outage() {
    let primary = dead_redis();
    let demote = format!("REPLICAOF 127.0.0.1 {}", primary.port());
    refuses_writes_for_a_spell(&Redis::start(), &demote, "REPLICAOF NO ONE");
}

#[test]
fn a_permission_taken_away_is_an_outage() {
    let (take, give) = ("ACL SETUSER default -time", "ACL SETUSER default +time");
    refuses_writes_for_a_spell(&Redis::start(), take, give);
}

#[test]
fn a_server_busy_with_a_script_is_an_outage() {
    let redis = Redis::with_args(&["--lua-time-limit", "500"]);
    let fleet = fleet(patient(), &redis.url());
    let load = Load::start(&fleet, "uid");
    let mut killer = redis.connection();
    let endless = redis::cmd("EVAL").arg("while true do end").arg(0).clone();
    let mut hog = redis.connection();
    hog.send_packed_command(&endless.get_packed_command())
        .unwrap();
    load.wait_for(Tally::degraded);
    redis::cmd("SCRIPT").arg("KILL").exec(&mut killer).unwrap();
    assert_recovers_in_time(&fleet);
    load.audit(0);
}

#[test]
fn a_loading_server_is_an_outage() {
    // Replaying this log takes some ten seconds.
    let slow = ["--appendonly", "yes", "--key-load-delay", "250"];
    // A sync that is under way would hold writes back from the log, and the restart lose them.
    let redis = Redis::with_args(&[&slow[..], &["--appendfsync", "no"]].concat());
    let script = "for _ = 1, 30000 do redis.call('INCR', 'filler') end";
    let fill = redis::cmd("EVAL").arg(script).arg(0).take();
    fill.exec(&mut redis.connection()).unwrap();
    let fleet = fleet(patient().instances(2), &redis.url());
    let limit = hourly("api", 100);
    assert_eq!(burst(&fleet, &limit, "uid", 20).allowed, 40);

    redis.restart();
    let mut load = Load::on(&fleet, &[limit], "uid");
    load.wait_for(|tally| tally.refused_degraded);
    assert_stays_in_outage(&fleet, &load);
    assert_eq!(redis.info("loading").unwrap(), "1");

    wait_until("loading ends", || redis.info("loading").unwrap() == "0");
    assert_recovers_in_time(&fleet);
    load.wait_for(|tally| tally.refused);
    let tally = load.stop();
    assert_eq!((tally.allowed, tally.failed), (60, 0));
}

#[test]
fn a_foreign_value_degrades_only_its_own_key_and_is_left_alone() {
    let redis = Redis::start();
    let fleet = fleet(patient(), &redis.url());
    let bystander = Load::start(&fleet, "bystander");
    let quotas = [
        Quota::fixed_window(5, HOUR),
        Quota::per_day(5),
        Quota::sliding_log(5, HOUR),
        Quota::sliding_counter(5, 9_000 * HOUR),
    ];
    let writes = [
        "SET KEY text",
        "SET KEY 7",
        "RPUSH KEY text",
        "HSET KEY a b",
    ];
    let cases = quotas.iter().flat_map(|q| writes.map(|write| (q, write)));
    for (number, (quota, write)) in cases.enumerate() {
        let limit = Limit::new(format!("case-{number}"), quota.clone());
        assert_eq!(check(&fleet[0], &limit, "victim"), Outcome::Allowed);
        let key = keys_of(&redis, &limit).remove(0);
        redis.run(&format!("DEL {key}"));
        redis.run(&write.replace("KEY", &key));
        let dump = || redis.query::<Vec<u8>>(&format!("DUMP {key}"));
        let foreign = dump();

        let tally = burst(&fleet[..1], &limit, "victim", 20);
        let totals = (tally.allowed_degraded, tally.refused_degraded);
        // Redis had counted one.
        assert_eq!(totals, (4, 16), "{write} under {quota:?}: {tally:?}");
        assert_eq!(check(&fleet[0], &limit, "other"), Outcome::Allowed);
        assert!(block_on(fleet[0].reset(&limit, "victim")).is_err());
        assert_eq!(dump(), foreign, "{write} under {quota:?}");

        redis.run(&format!("DEL {key}"));
        assert_eq!(check(&fleet[0], &limit, "victim"), Outcome::Allowed);
    }
    bystander.audit_undisturbed();
}
