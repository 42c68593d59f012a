//! A session whose link and clock are the test's.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use ratelimit_transport::{
    Failure, Kind, Runtime,
    simulation::{Action, ConnectionId, Probed, Session, Simulation},
};
use redis::Value;

use crate::counter::{Caller, Counter, Told, increment};

const TIMEOUT: Duration = Duration::from_millis(250);
const IN_DOUBT: Told = Told::Failed(Failure::InDoubt);

struct Clock(Mutex<Instant>);

impl Runtime for Clock {
    fn now(&self) -> Instant {
        *self.0.lock().unwrap()
    }

    fn sleep(&self, _: Duration) -> BoxFuture<'static, ()> {
        unreachable!("a session does not sleep")
    }

    fn spawn(&self, _: BoxFuture<'static, ()>) {
        unreachable!("a session has no tasks")
    }

    fn spawn_blocking(&self, _: Box<dyn FnOnce() + Send>) {
        unreachable!("a session has no tasks")
    }
}

/// Its server takes every connection, and answers only what the test does.
struct Driver {
    simulation: Simulation<Counter>,
    session: Session<Counter>,
    clock: Arc<Clock>,
    open: Vec<ConnectionId>,
    commands_sent: usize,
}

impl Driver {
    fn new() -> Self {
        let clock = Arc::new(Clock(Instant::now().into()));
        let mut simulation =
            Simulation::new("redis://redis", TIMEOUT, Counter, clock.clone()).unwrap();
        let session = simulation.next_session().unwrap();
        Self {
            simulation,
            session,
            clock,
            open: Vec::new(),
            commands_sent: 0,
        }
    }

    fn enqueue(&self, kind: Kind) -> Caller {
        let (request, caller) = increment("a", kind);
        self.simulation.network.enqueue(request, self.clock.now());
        caller
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.clock.now() + span;
        loop {
            let now = self.clock.now();
            while let Some(action) = self.session.poll(now) {
                match action {
                    Action::Connect(id) => {
                        self.open.push(id);
                        let probed = Probed {
                            round_trip: Duration::ZERO,
                            out_of_memory: None,
                        };
                        self.session.handle_connected(Ok(probed), now);
                    }
                    Action::Send(commands) => self.commands_sent += commands.len(),
                    Action::Disconnect(id) => self.open.retain(|open| *open != id),
                    Action::Exit => unreachable!("a lone server never retires"),
                }
            }
            let wake = self.session.poll_timeout(now).filter(|wake| *wake <= end);
            *self.clock.0.lock().unwrap() = wake.unwrap_or(end);
            if wake.is_none() {
                return;
            }
        }
    }

    fn reply(&mut self, connection: usize, reply: &str) {
        let reply: Value = redis::parse_redis_value(format!("{reply}\r\n").as_bytes()).unwrap();
        self.session
            .handle_replies(self.open[connection], vec![reply], self.clock.now());
        self.run_for(Duration::ZERO);
    }
}

#[test]
fn a_late_reply_is_waited_for_a_minute_beside_a_new_connection() {
    let mut driver = Driver::new();
    let late = driver.enqueue(Kind::Check);
    driver.run_for(Duration::from_secs(60));
    assert_eq!((late.so_far(), driver.open.len()), (vec![Told::Overdue], 2));

    let next = driver.enqueue(Kind::Check);
    driver.run_for(Duration::ZERO);
    driver.reply(1, ":7");
    assert_eq!(next.so_far(), [Told::Count(7)]);

    driver.run_for(TIMEOUT);
    assert_eq!((late.so_far(), driver.open.len()), (vec![IN_DOUBT], 1));
}

#[test]
fn a_late_error_ends_its_request_and_begins_no_outage() {
    let unavailable = Told::Failed(Failure::Unavailable);
    for (reply, end) in [
        ("-NOSCRIPT No matching script", unavailable),
        ("-MOVED 1 other:6379", unavailable),
        ("-TRYAGAIN later", unavailable),
        (
            "-LOADING Redis is loading the dataset in memory",
            unavailable,
        ),
        ("-ERR Error running script", IN_DOUBT),
    ] {
        let mut driver = Driver::new();
        let caller = driver.enqueue(Kind::Check);
        driver.run_for(4 * TIMEOUT);
        driver.reply(0, reply);
        assert!(!driver.simulation.network.is_down(Default::default));
        driver.run_for(TIMEOUT);
        assert_eq!(caller.so_far(), [Told::Overdue, end], "{reply}");
        assert_eq!((driver.commands_sent, driver.open.len()), (1, 1));
    }
}

#[test]
fn only_eight_connections_wait_for_late_replies() {
    let mut driver = Driver::new();
    let callers = [(); 10].map(|()| {
        let caller = driver.enqueue(Kind::Check);
        driver.run_for(4 * TIMEOUT);
        caller
    });
    assert_eq!(driver.open.len(), 8 + 1);
    assert_eq!(callers[1].so_far(), [Told::Overdue, IN_DOUBT]);
    assert_eq!(callers[2].so_far(), [Told::Overdue]);
}

#[test]
fn changes_have_more_calls_in_flight_than_checks_and_leave_the_checks_theirs() {
    let mut driver = Driver::new();
    let mut sent_of = |count, kind| {
        (0..count).for_each(|_| drop(driver.enqueue(kind)));
        driver.run_for(Duration::ZERO);
        std::mem::take(&mut driver.commands_sent)
    };
    assert_eq!(sent_of(4_096, Kind::Change), 4_096);
    assert_eq!(sent_of(4_096, Kind::Check), 8 * 64);

    let mut driver = Driver::new();
    (0..20_000).for_each(|_| drop(driver.enqueue(Kind::Change)));
    driver.run_for(Duration::ZERO);
    assert_eq!(driver.commands_sent, 128 * 64);
}

#[test]
fn a_sharded_endpoint_keeps_its_connection_for_as_long_as_some_calls_work() {
    const REFUSED: &str = "-ERR Connection refused";
    let mut driver = Driver::new();
    let call = |driver: &mut Driver, reply| {
        let caller = driver.enqueue(Kind::Check);
        driver.run_for(TIMEOUT / 2);
        driver.reply(0, reply);
        caller.so_far()
    };
    call(&mut driver, "-CROSSSLOT Keys don't hash to the same slot");
    driver.reply(0, ":1");
    let first = driver.open.clone();
    for _ in 0..100 {
        assert_eq!(
            call(&mut driver, REFUSED),
            [Told::Failed(Failure::Unavailable)]
        );
        assert_eq!(call(&mut driver, ":1"), [Told::Count(1)]);
    }
    assert_eq!(driver.open, first);
    (0..9).for_each(|_| _ = call(&mut driver, REFUSED));
    assert_ne!(driver.open, first);
}
