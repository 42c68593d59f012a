//! A real server that stalls, and then answers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use ratelimit_transport::{Failure, Kind, Network, Thread};
use test_servers::{Redis, wait_until};
use tokio::runtime::Runtime;

use crate::counter::{Caller, Counter, Told, increment};

struct Client {
    network: Arc<Network<Counter>>,
    runtime: Runtime,
    _thread: Thread,
}

impl Client {
    fn of(redis: &Redis) -> Self {
        let timeout = Duration::from_secs(1);
        let (_thread, network) = Thread::start(&redis.url(), timeout, None, Counter).unwrap();
        let runtime = Runtime::new().unwrap();
        runtime.block_on(network.ready()).unwrap();
        Self {
            network,
            runtime,
            _thread,
        }
    }

    fn enqueue(&self, key: &str, kind: Kind) -> Caller {
        let (request, caller) = increment(key, kind);
        self.network.enqueue(request, Instant::now());
        caller
    }

    /// A check that has a direct connection, and is yet to be sent.
    fn direct(&self, key: &str) -> (BoxFuture<'static, ()>, Caller) {
        let (_context, mut direct) = (self.runtime.enter(), None);
        wait_until("a check gets a direct connection", || {
            let (request, caller) = increment(key, Kind::Check);
            let sending = self.network.send(request);
            if sending.is_none() {
                assert!(matches!(caller.next(), Some(Told::Count(_))));
            }
            direct = sending.zip(Some(caller));
            direct.is_some()
        });
        direct.unwrap()
    }
}

fn count(redis: &Redis, key: &str) -> i64 {
    redis
        .query::<Option<i64>>(&format!("GET {key}"))
        .unwrap_or(0)
}

#[test]
fn a_request_that_a_stall_made_overdue_gets_its_reply_afterwards() {
    for kind in [Kind::Check, Kind::Change, Kind::Background] {
        let redis = Redis::start();
        let client = Client::of(&redis);
        redis.freeze();
        let caller = client.enqueue("a", kind);
        assert_eq!(caller.next(), Some(Told::Overdue));
        redis.thaw();
        assert_eq!((caller.next(), caller.next()), (Some(Told::Count(1)), None));
        client.runtime.block_on(client.network.ready()).unwrap();
        assert_eq!(client.enqueue("a", kind).next(), Some(Told::Count(2)));
        wait_until("the old connection is closed", || {
            redis.info("connected_clients").unwrap() == "2"
        });
    }
}

#[test]
fn an_overdue_request_that_did_not_run_is_not_sent_again() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    client.enqueue("loads the script", Kind::Check).next();
    redis.run("SCRIPT FLUSH");
    redis.freeze();
    let caller = client.enqueue("a", Kind::Check);
    assert_eq!(caller.next(), Some(Told::Overdue));
    redis.thaw();
    assert_eq!(caller.next(), Some(Told::Failed(Failure::Unavailable)));
    assert_eq!(count(&redis, "a"), 0);
}

#[test]
fn an_overdue_request_is_in_doubt_once_the_server_dies() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    redis.freeze();
    let caller = client.enqueue("a", Kind::Check);
    assert_eq!(caller.next(), Some(Told::Overdue));
    redis.kill();
    assert_eq!(caller.next(), Some(Told::Failed(Failure::InDoubt)));
}

#[test]
fn a_direct_check_returns_at_its_deadline_and_gets_its_reply_afterwards() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    let (sending, caller) = client.direct("a");
    let before = count(&redis, "a");
    redis.freeze();
    client.runtime.block_on(sending);
    assert_eq!(caller.so_far(), [Told::Overdue]);
    redis.thaw();
    assert_eq!(caller.next(), Some(Told::Count(before + 1)));
}

#[test]
fn a_direct_check_whose_caller_stops_waiting_gets_its_reply_and_keeps_the_connection() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    let (sending, caller) = client.direct("a");
    let before = count(&redis, "a");
    let connections = || {
        redis
            .info("total_connections_received")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let connections_before = connections();
    redis.freeze();
    client
        .runtime
        .block_on(async { assert!(sending.now_or_never().is_none()) });
    redis.thaw();
    assert_eq!(caller.next(), Some(Told::Count(before + 1)));
    client.runtime.block_on(client.direct("b").0);
    assert_eq!(
        connections(),
        connections_before + 1,
        "only this question's"
    );
}

#[test]
fn a_direct_check_whose_caller_has_gone_is_still_overdue_at_its_deadline() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    let (sending, caller) = client.direct("a");
    let before = count(&redis, "a");
    redis.freeze();
    client
        .runtime
        .block_on(async { assert!(sending.now_or_never().is_none()) });
    assert_eq!(caller.next(), Some(Told::Overdue));
    redis.thaw();
    assert_eq!(caller.next(), Some(Told::Count(before + 1)));
}

#[test]
fn a_pause_of_a_direct_check_s_own_task_is_not_held_against_redis() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    let (mut sending, caller) = client.direct("a");
    let before = count(&redis, "a");
    redis.freeze();
    client.runtime.block_on(async {
        assert!((&mut sending).now_or_never().is_none());
        std::thread::sleep(client.network.timeout() * 3 / 2);
        assert!((&mut sending).now_or_never().is_none());
        redis.thaw();
        sending.await;
    });
    assert_eq!(caller.so_far(), [Told::Count(before + 1)]);
}

#[test]
fn a_direct_check_that_misses_its_script_runs_once() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    let (sending, caller) = client.direct("a");
    let before = count(&redis, "a");
    redis.run("SCRIPT FLUSH");
    client.runtime.block_on(sending);
    assert_eq!(caller.next(), Some(Told::Count(before + 1)));
}

#[test]
fn a_direct_check_is_in_doubt_if_its_runtime_shuts_down() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    let (sending, caller) = client.direct("a");
    redis.freeze();
    client
        .runtime
        .block_on(async { assert!(sending.now_or_never().is_none()) });
    drop(client.runtime);
    assert_eq!(caller.next(), Some(Told::Failed(Failure::InDoubt)));
}

#[test]
fn a_request_that_a_full_server_refuses_did_not_run() {
    let redis = Redis::start();
    let client = Client::of(&redis);
    redis.run("CONFIG SET maxmemory 1");
    let told = client.enqueue("a", Kind::Change).next();
    assert_eq!(told, Some(Told::Failed(Failure::Unavailable)));
    assert_eq!(count(&redis, "a"), 0);

    // That is certain because a full server never stops a script that has written.
    let script = "redis.call('DEL', 'b') return redis.call('INCR', 'b')";
    let mut eval = redis::cmd("EVAL");
    assert_eq!(
        eval.arg(script).arg(0).query(&mut redis.connection()),
        Ok(1)
    );
}
