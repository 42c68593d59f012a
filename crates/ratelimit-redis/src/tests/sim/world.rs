//! The processes, the link and the server, on one clock that jumps to the next event.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use fastrand::Rng;
use ratelimit_core::{engine::Micros, internal::lock};

use super::{
    MILLI,
    executor::Time,
    process::{Event, Process, ShardState, Write},
    server::Server,
};
use crate::{
    Check, Decision, ErrorKind, Limit, LimiterBuilder, ManualClock, support::clock::since_epoch,
    transport::Runtime,
};

/// A write takes this long to reach a shard. The rest of a round trip is on the way back.
const UPSTREAM: Micros = 100;

pub(super) struct World {
    pub(super) now: Micros,
    /// One that has been killed is `None`.
    pub(super) processes: Vec<Option<Process>>,
    pub(super) server: Server,
    pub(super) rng: Rng,
    shards: Vec<ShardState>,
    writes: VecDeque<(Micros, Write)>,
    time: Arc<Time>,
    clock: ManualClock,
    connections: u64,
    answers: Arc<Mutex<Vec<Answered>>>,
    /// For each check: its process, its start, and how long that process had been paused by then.
    started: Vec<(usize, Micros, Micros)>,
}

/// What became of a check.
#[derive(Debug, Clone, Copy)]
pub(super) struct Answered {
    /// Checks are numbered in the order of their start.
    pub(super) number: usize,
    pub(super) at: Micros,
    pub(super) is_allowed: bool,
    pub(super) is_degraded: bool,
    pub(super) error: Option<ErrorKind>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    /// A shard runs nothing for a time, and then all that it was sent.
    Stall(usize, Micros),
    /// A shard closes its connections and refuses new ones for a time. It keeps its data.
    Down(usize, Micros),
    FlushScripts,
    BeginMove,
    FinishMove,
    /// Every process reads the Cluster's map.
    ReadMap,
    /// The rest are of one process.
    Reset(usize),
    LoseReply(usize),
    /// Its next write never arrives, and the connection closes.
    LoseWrite(usize),
    /// Its connections go silent for good, and new ones do for a time.
    CutOff(usize, Micros),
    Pause(usize, Micros),
    Delay(usize, Micros),
}

impl World {
    pub(super) fn new(seed: u64, shards: usize, limits: &[Limit]) -> Self {
        // The limiter's own pauses and ids come from this thread's generator.
        fastrand::seed(seed);
        let (mut rng, start) = (Rng::with_seed(!seed), Instant::now());
        Self {
            now: 0,
            processes: Vec::new(),
            server: Server::new(shards, limits, rng.fork()),
            rng,
            shards: vec![ShardState::default(); shards],
            writes: VecDeque::new(),
            time: Arc::new(Time {
                start,
                now: 0.into(),
            }),
            clock: ManualClock::new(),
            connections: 0,
            answers: Arc::default(),
            started: Vec::new(),
        }
    }

    /// Starts a process whose round trip is about `delay`, and returns its number.
    pub(super) fn start(&mut self, settings: LimiterBuilder, delay: Micros) -> usize {
        let is_cluster = self.shards.len() > 1;
        let process = Process::start(settings, is_cluster, delay, &self.time, &self.clock);
        self.processes.push(Some(process));
        self.run_process(self.processes.len() - 1);
        self.processes.len() - 1
    }

    pub(super) fn process(&mut self, number: usize) -> &mut Process {
        self.processes[number].as_mut().unwrap()
    }

    pub(super) fn is_running(&self, number: usize) -> bool {
        self.processes[number]
            .as_ref()
            .is_some_and(|process| process.paused_until <= self.now)
    }

    /// Starts a check on a process that is running, and returns its number.
    pub(super) fn check(&mut self, process: usize, checks: &[Check<'_>]) -> usize {
        self.check_then(process, checks, Duration::ZERO, drop)
    }

    /// The same, and hands its decision to `end` once the request has run for `length`.
    pub(super) fn check_then(
        &mut self,
        process: usize,
        checks: &[Check<'_>],
        length: Duration,
        end: impl FnOnce(Decision) + Send + 'static,
    ) -> usize {
        let (number, now) = (self.started.len(), self.now);
        let (answers, time) = (self.answers.clone(), self.time.clone());
        let own = self.process(process);
        let (checking, executor) = (
            crate::tests::rig::start(&own.limiter, checks),
            own.executor.clone(),
        );
        own.executor.spawn(Box::pin(async move {
            let answer = checking.await;
            lock(&answers).push(Answered {
                number,
                at: time.now.load(SeqCst),
                is_allowed: answer.as_ref().is_ok_and(Decision::is_allowed),
                is_degraded: answer.as_ref().is_ok_and(Decision::is_degraded),
                error: answer.as_ref().err().map(crate::Error::kind),
            });
            executor.sleep(length).await;
            answer
                .into_iter()
                .zip([end])
                .for_each(|(decision, end)| end(decision));
        }));
        let paused_for = own.paused_for;
        self.started.push((process, now, paused_for));
        self.run_process(process);
        number
    }

    /// The answers so far, in the order in which they came.
    pub(super) fn answers(&self) -> Vec<Answered> {
        lock(&self.answers).clone()
    }

    pub(super) fn checks_started(&self) -> usize {
        self.started.len()
    }

    /// A check's process, and when it began.
    pub(super) fn origin(&self, number: usize) -> (usize, Micros) {
        (self.started[number].0, self.started[number].1)
    }

    /// Asserts that no check that has been answered since the first `known` took longer than
    /// `timeout`, not counting the pauses of its process. Returns how many have been answered.
    pub(super) fn assert_in_time(
        &self,
        known: usize,
        timeout: Micros,
        case: &dyn Fn() -> String,
    ) -> usize {
        let answers = lock(&self.answers);
        for answer in &answers[known..] {
            let (process, start, paused_before) = self.started[answer.number];
            let paused = self.processes[process].as_ref().unwrap().paused_for - paused_before;
            // A redirected check may be held back once more before it is found overdue.
            let took = answer.at - start;
            assert!(
                took <= timeout + paused + 5 * MILLI,
                "took {took}: {answer:?} {}",
                case()
            );
        }
        answers.len()
    }

    pub(super) fn time_of_day(&self) -> Micros {
        since_epoch(self.clock.now())
    }

    pub(super) fn inject(&mut self, fault: Fault) {
        let now = self.now;
        match fault {
            Fault::Stall(shard, span) => {
                let until = &mut self.shards[shard].stalled_until;
                *until = (*until).max(now + span);
            }
            Fault::Down(shard, span) => {
                let until = &mut self.shards[shard].down_until;
                *until = (*until).max(now + span);
                self.writes.retain(|(_, write)| write.shard != shard);
                self.server.scripts.retain(|(own, _)| *own != shard);
                let drivers = self
                    .processes
                    .iter_mut()
                    .flatten()
                    .flat_map(|p| &mut p.drivers);
                drivers
                    .filter(|driver| driver.shard == shard)
                    .for_each(|driver| driver.reset(now));
            }
            Fault::FlushScripts => self.server.scripts.clear(),
            Fault::BeginMove => self.server.is_migrating = true,
            Fault::FinishMove => {
                self.server.is_migrating = false;
                self.server.moves += 1;
            }
            Fault::ReadMap => (0..self.processes.len()).for_each(|number| self.read_map(number)),
            Fault::Reset(number) => {
                self.process(number)
                    .drivers
                    .iter_mut()
                    .for_each(|driver| driver.reset(now));
            }
            Fault::LoseReply(number) => self.process(number).loses_next_reply = true,
            Fault::LoseWrite(number) => self.process(number).loses_next_write = true,
            Fault::CutOff(number, span) => {
                let process = self.process(number);
                process.cut_off_until = process.cut_off_until.max(now + span);
                process
                    .drivers
                    .iter_mut()
                    .flat_map(|driver| &mut driver.connections)
                    .for_each(|connection| connection.is_silent = true);
            }
            Fault::Pause(number, span) => {
                let process = self.process(number);
                let (from, until) = (process.paused_until.max(now), now + span);
                process.paused_for += until.saturating_sub(from);
                process.paused_until = from.max(until);
            }
            Fault::Delay(number, delay) => self.process(number).delay = delay,
        }
    }

    pub(super) fn run_for(&mut self, span: Micros) {
        self.run_until(self.now + span);
    }

    pub(super) fn run_until(&mut self, end: Micros) {
        loop {
            let runs_at = |(time, write): &(Micros, Write)| {
                (*time).max(self.shards[write.shard].stalled_until)
            };
            let write = self.writes.iter().map(runs_at).zip(0..).min();
            let times = self
                .processes
                .iter()
                .map(|p| p.as_ref().and_then(Process::next_time));
            let process = times
                .zip(0..)
                .filter_map(|(time, number)| Some((time?, number)))
                .min();
            match (write, process) {
                (Some((time, index)), _) if time <= end && process.is_none_or(|p| time <= p.0) => {
                    self.set_time(time);
                    let (_, write) = self.writes.remove(index).unwrap();
                    self.execute(&write);
                }
                (_, Some((time, number))) if time <= end => {
                    self.set_time(time);
                    self.run_process(number);
                }
                _ => return self.set_time(end),
            }
        }
    }

    fn read_map(&mut self, number: usize) {
        if self.is_running(number) {
            let (ranges, process) = (self.server.slot_map(), self.process(number));
            process.simulation.install(ranges);
            self.run_process(number);
        }
    }

    fn execute(&mut self, write: &Write) {
        let (now, time_of_day) = (self.now, self.time_of_day());
        let replies = self.server.run(write.shard, &write.commands, time_of_day);
        for process in self.processes.iter_mut().flatten() {
            let mut connections = process.drivers.iter_mut().flat_map(|d| &mut d.connections);
            let Some(connection) = connections.find(|own| own.number == write.connection) else {
                continue;
            };
            if std::mem::take(&mut process.loses_next_reply) {
                connection.reset(now);
            } else if !connection.is_silent {
                let delay = process.delay + self.rng.u64(..=process.delay / 16);
                connection.deliver(now + delay, Event::Replies(replies));
            }
            return;
        }
    }

    fn run_process(&mut self, number: usize) {
        let (now, process) = (self.now, self.processes[number].as_mut().unwrap());
        let writes = process.run(now, &self.shards, &mut self.connections);
        self.writes
            .extend(writes.into_iter().map(|write| (now + UPSTREAM, write)));
    }

    fn set_time(&mut self, time: Micros) {
        if time > self.now {
            self.clock.advance(Duration::from_micros(time - self.now));
            self.now = time;
            self.time.now.store(time, SeqCst);
        }
    }
}
