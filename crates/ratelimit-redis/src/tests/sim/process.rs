//! A simulated process: a real limiter, and a driver for each of its sessions.

use std::{
    collections::VecDeque,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use ratelimit_core::engine::Micros;
use redis::{Pipeline, Value};

use super::{
    MILLI,
    executor::{Executor, Time},
};
use crate::{
    Limiter, LimiterBuilder, ManualClock,
    store::{
        Store,
        redis::{Redis, Scripts},
    },
    support::clock::{Clock, micros},
    transport::{
        Address, Error, Runtime,
        simulation::{Action, ConnectionId, Probed, Session, Simulation},
    },
};

/// Far more than the work of one instant needs.
const MAX_TURNS: usize = 100_000;

const CONNECT_TIMEOUT: Micros = 1_200 * MILLI;

pub(super) struct Process {
    pub(super) limiter: Limiter,
    pub(super) executor: Arc<Executor>,
    pub(super) simulation: Simulation<Scripts>,
    pub(super) drivers: Vec<Driver>,
    start: Instant,
    /// It runs nothing before this time.
    pub(super) paused_until: Micros,
    /// How long it has been paused in all.
    pub(super) paused_for: Micros,
    /// The time that a reply takes to come back.
    pub(super) delay: Micros,
    /// Connections that begin before this time get no answer.
    pub(super) cut_off_until: Micros,
    pub(super) loses_next_reply: bool,
    pub(super) loses_next_write: bool,
}

pub(super) struct Driver {
    session: Session<Scripts>,
    pub(super) shard: usize,
    /// Those that the session has left, and then the newest.
    pub(super) connections: Vec<Connection>,
    wake: Option<Micros>,
}

pub(super) struct Connection {
    id: ConnectionId,
    /// No other in the world has it. It is 0 once the other end has closed.
    pub(super) number: u64,
    /// It carries nothing either way, and does not close.
    pub(super) is_silent: bool,
    /// In the order of their times.
    events: VecDeque<(Micros, Event)>,
}

pub(super) enum Event {
    Connected(Result<Probed, Error>),
    Replies(Vec<Value>),
    Closed,
}

/// A write on its way to a shard.
pub(super) struct Write {
    pub(super) shard: usize,
    pub(super) connection: u64,
    pub(super) commands: Pipeline,
}

/// Until when a shard does not listen, and until when it does not run.
#[derive(Clone, Copy, Default)]
pub(super) struct ShardState {
    pub(super) down_until: Micros,
    pub(super) stalled_until: Micros,
}

impl Process {
    pub(super) fn start(
        settings: LimiterBuilder,
        is_cluster: bool,
        delay: Micros,
        time: &Arc<Time>,
        clock: &ManualClock,
    ) -> Self {
        let executor = Arc::new(Executor::new(time.clone()));
        let url = if is_cluster {
            "redis+cluster://redis:1"
        } else {
            "redis://redis:1"
        };
        let (scripts, timeout) = (Scripts::new("ratelimit"), settings.settings.timeout);
        let simulation = Simulation::new(url, timeout, scripts, executor.clone()).unwrap();
        let store = Store::Redis(Redis(simulation.network.clone()));
        Self {
            limiter: Limiter::new(settings, Clock::Manual(clock.clone()), store, None),
            executor,
            simulation,
            drivers: Vec::new(),
            start: time.start,
            paused_until: 0,
            paused_for: 0,
            delay,
            cut_off_until: 0,
            loses_next_reply: false,
            loses_next_write: false,
        }
    }

    /// When it next has something to do.
    pub(super) fn next_time(&self) -> Option<Micros> {
        let events = self.drivers.iter().filter_map(Driver::next_event);
        let wakes = self.drivers.iter().filter_map(|driver| driver.wake);
        let next = events.chain(wakes).chain(self.executor.next_timer()).min();
        next.map(|next| next.max(self.paused_until))
    }

    /// Does all that is due, and returns what it has written. A session is polled only when its
    /// real driver would be, so a wake-up that is missed shows as a late answer.
    pub(super) fn run(&mut self, now: Micros, shards: &[ShardState], ids: &mut u64) -> Vec<Write> {
        let mut writes = Vec::new();
        for _ in 0..MAX_TURNS {
            while let Some(session) = self.simulation.next_session() {
                self.add_driver(session, now);
            }
            let mut has_run = self.executor.turn();
            for index in (0..self.drivers.len()).rev() {
                let driver = &self.drivers[index];
                let is_woken = driver.session.take_wake_up();
                let event = driver.next_event();
                if is_woken || event.into_iter().chain(driver.wake).any(|time| time <= now) {
                    self.drive(index, now, shards, ids, &mut writes);
                    has_run = true;
                }
            }
            if !has_run {
                return writes;
            }
        }
        panic!("a process spins at {now} without waiting for anything");
    }

    fn add_driver(&mut self, session: Session<Scripts>, now: Micros) {
        let shard = match session.shard() {
            Some(Address::Tcp { port, .. }) => usize::from(*port) - 1,
            _ => 0,
        };
        self.drivers.push(Driver {
            session,
            shard,
            connections: Vec::new(),
            wake: Some(now),
        });
    }

    fn drive(
        &mut self,
        index: usize,
        now: Micros,
        shards: &[ShardState],
        ids: &mut u64,
        writes: &mut Vec<Write>,
    ) {
        let (driver, instant) = (&mut self.drivers[index], self.executor.now());
        // After a pause, a timer may fire before the socket is found readable.
        let is_timer_first = driver.wake.is_some_and(|wake| wake < now);
        let is_due =
            |connection: &&mut Connection| connection.next_event().is_some_and(|time| time <= now);
        if !is_timer_first && let Some(connection) = driver.connections.iter_mut().find(is_due) {
            let (session, id) = (&mut driver.session, connection.id);
            match connection.events.pop_front().unwrap().1 {
                Event::Connected(probed) => session.handle_connected(probed, instant),
                Event::Replies(replies) => session.handle_replies(id, replies, instant),
                Event::Closed => session.handle_closed(id, instant),
            }
        }
        while let Some(action) = driver.session.poll(instant) {
            match action {
                // What holds a Cluster's first checks never connects.
                Action::Connect(_) if shards.len() > 1 && driver.session.shard().is_none() => {}
                Action::Connect(id) => {
                    *ids += 1;
                    let is_cut_off = now < self.cut_off_until;
                    let (time, probed) = connect(shards[driver.shard], self.delay, is_cut_off, now);
                    driver.connections.push(Connection {
                        id,
                        number: *ids,
                        is_silent: false,
                        events: [(time, Event::Connected(probed))].into(),
                    });
                }
                Action::Send(commands) => match driver.connections.last_mut().unwrap() {
                    connection if connection.is_silent => {}
                    connection if self.loses_next_write => {
                        self.loses_next_write = false;
                        connection.reset(now);
                    }
                    connection => writes.push(Write {
                        shard: driver.shard,
                        connection: connection.number,
                        commands,
                    }),
                },
                Action::Disconnect(id) => driver.connections.retain(|own| own.id != id),
                Action::Exit => return drop(self.drivers.remove(index)),
            }
        }
        let wake = driver.session.poll_timeout(instant);
        driver.wake = wake.map(|wake| micros(wake - self.start));
    }
}

impl Driver {
    fn next_event(&self) -> Option<Micros> {
        self.connections
            .iter()
            .filter_map(Connection::next_event)
            .min()
    }

    /// Closes its connections from the other end.
    pub(super) fn reset(&mut self, now: Micros) {
        self.connections
            .iter_mut()
            .for_each(|connection| connection.reset(now));
    }
}

impl Connection {
    fn next_event(&self) -> Option<Micros> {
        self.events.front().map(|(time, _)| *time)
    }

    pub(super) fn deliver(&mut self, time: Micros, event: Event) {
        let after_the_rest = self.events.back().map_or(time, |(last, _)| time.max(*last));
        self.events.push_back((after_the_rest, event));
    }

    /// Closes the connection from the other end. Replies that are still on their way are lost.
    pub(super) fn reset(&mut self, now: Micros) {
        if !self.is_silent {
            self.events
                .retain(|(time, event)| *time <= now || !matches!(event, Event::Replies(_)));
            let will_fail = |(_, event): &_| matches!(event, Event::Connected(Err(_)));
            if !self.events.iter().any(will_fail) {
                self.deliver(now, Event::Closed);
            }
            (self.number, self.is_silent) = (0, true);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.executor.stop();
    }
}

fn connect(
    shard: ShardState,
    delay: Micros,
    is_cut_off: bool,
    now: Micros,
) -> (Micros, Result<Probed, Error>) {
    let done = shard.stalled_until.max(now) + 2 * delay;
    if is_cut_off || done > now + CONNECT_TIMEOUT {
        let timeout = Duration::from_micros(CONNECT_TIMEOUT);
        (now + CONNECT_TIMEOUT, Err(Error::NoAnswer(timeout)))
    } else if now < shard.down_until {
        (
            now + delay,
            Err(Error::Connect(io::ErrorKind::ConnectionRefused.into())),
        )
    } else {
        let probed = Probed {
            round_trip: Duration::from_micros(done - now - delay),
            out_of_memory: None,
        };
        (done, Ok(probed))
    }
}
