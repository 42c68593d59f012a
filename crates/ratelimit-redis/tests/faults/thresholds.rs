//! A threshold is reported once in a fleet, on every kind of server and through faults.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use ratelimit_redis::{Check, Limit, Limiter, LimiterBuilder};
use test_servers::{Cluster, Proxy, Redis, Sentinel, Twemproxy, wait_until};

use crate::support::*;

#[derive(Clone, Default)]
struct Events(Arc<Mutex<Vec<u16>>>);

impl Events {
    fn of(&self, builder: LimiterBuilder) -> LimiterBuilder {
        let events = self.0.clone();
        builder.on_threshold(move |event| events.lock().unwrap().push(event.percent()))
    }

    /// Takes the percents that were reported, once the limiters have no claim in progress.
    fn take(&self, limiters: &[Limiter]) -> Vec<u16> {
        limiters
            .iter()
            .for_each(|limiter| block_on(limiter.shutdown()));
        let mut percents = std::mem::take(&mut *self.0.lock().unwrap());
        percents.sort_unstable();
        percents
    }
}

fn plan(count: u64) -> Limit {
    hourly("plan", count).notify_at([50, 80, 100])
}

#[test]
fn four_processes_report_each_threshold_once_on_every_kind_of_server() {
    let redis = Redis::secured(&crate::acl::documented_user());
    let (plain, cluster, sharded) = (Redis::start(), Cluster::start(), Twemproxy::start());
    let sentinel = Sentinel::start();
    let distant = Proxy::to(plain.port());
    distant.set_delay(Duration::from_millis(2));
    for url in [
        redis.url(),
        distant.url(),
        sentinel.url(),
        cluster.url(),
        sharded.url(),
    ] {
        let events = Events::default();
        let limiters = [(); 4].map(|()| connect(events.of(patient()), &url));
        for uid in ["acme", "globex", "initech"] {
            assert_eq!(burst(&limiters, &plan(100), uid, 50).allowed, 100);
            assert_eq!(events.take(&limiters), [50, 80, 100], "{url}");
        }
    }
    assert!(redis.query::<Vec<redis::Value>>("ACL LOG").is_empty());
    for key in keys_of(&plain, &plan(100)) {
        assert!((1..=3_601).contains(&plain.query::<i64>(&format!("TTL {key}"))));
    }
}

#[test]
fn a_process_with_no_hook_leaves_the_threshold_to_one_that_has() {
    let (redis, events) = (Redis::start(), Events::default());
    let limiters = [patient(), events.of(patient())].map(|builder| connect(builder, &redis.url()));
    spend_in_turn(&limiters[..1], &plan(10), "acme", 5);
    assert_eq!(events.take(&limiters), [0_u16; 0]);
    spend_in_turn(&limiters[1..], &plan(10), "acme", 1);
    assert_eq!(events.take(&limiters), [50]);
}

#[test]
fn the_counts_of_an_outage_report_nothing() {
    let (redis, events) = (dead_redis(), Events::default());
    let limiters = [events.of(impatient()).redis(redis.url()).unwrap()];
    let first = block_on(limiters[0].check(&plan(10), "acme")).unwrap();
    assert_eq!(first.usages()[0].used(), None);
    block_on(first.into_result().unwrap().settle("plan", 9)).unwrap();
    assert_eq!(
        check(&limiters[0], &plan(10), "acme"),
        Outcome::AllowedDegraded
    );

    redis.restart();
    wait_for_recovery(&limiters, "acme");
    spend_in_turn(&limiters, &plan(10), "acme", 4);
    assert_eq!(events.take(&limiters), [0_u16; 0]);
    spend_in_turn(&limiters, &plan(10), "acme", 1);
    assert_eq!(events.take(&limiters), [50]);
}

#[test]
fn a_slow_hook_holds_up_no_check() {
    let redis = Redis::start();
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let builder = patient().on_threshold(move |_| {
        entered.send(()).unwrap();
        _ = released.lock().unwrap().recv();
    });
    let limiters = [connect(builder, &redis.url())];
    spend_in_turn(&limiters, &plan(10), "acme", 5);
    wait_until("the hook runs", || has_entered.try_recv().is_ok());
    assert_exact(&limiters, "globex");
    drop(release);
}

#[test]
fn another_programs_value_at_the_key_of_the_claims_is_left_alone() {
    let (redis, events) = (Redis::start(), Events::default());
    let limiters = [connect(events.of(patient()), &redis.url())];
    for (uid, write) in [("acme", "SET"), ("globex", "RPUSH")] {
        redis.run("FLUSHALL");
        spend_in_turn(&limiters, &plan(10), uid, 1);
        let counter = keys_of(&redis, &plan(10)).remove(0);
        let key = format!("{}t", counter.strip_suffix('w').unwrap());
        redis.run(&format!("{write} {key} theirs"));
        let before: Vec<u8> = redis.query(&format!("DUMP {key}"));

        spend_in_turn(&limiters, &plan(10), uid, 9);
        assert_eq!(events.take(&limiters), [0_u16; 0]);
        assert_eq!(redis.query::<Vec<u8>>(&format!("DUMP {key}")), before);
    }
}

#[test]
fn a_soft_limit_takes_back_its_overage_when_another_shard_refuses() {
    let cluster = Cluster::start();
    let limiter = connect(patient(), &cluster.url());
    let (plan, cap) = (hourly("plan", 2).soft(), hourly("cap", 5));
    for number in 1..=7 {
        let checks = [Check::new(&plan, "acme"), Check::new(&cap, "ada")];
        let decision = block_on(limiter.check_all(checks)).unwrap();
        assert_eq!(decision.is_allowed(), number <= 5);
        assert_eq!(decision.usages()[0].used(), Some(number.min(5)));
    }
    assert_eq!(
        block_on(limiter.peek(&plan, "acme")).unwrap().overage(),
        Some(3)
    );
}
