//! Decides what to send to one node, what is overdue, and when to connect. It has no I/O and reads
//! no clock: a driver reports events with the `handle_` methods, and then carries out what
//! [`Session::poll`] returns.

use std::{
    collections::VecDeque,
    mem,
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use redis::Value;

use crate::{
    connector::MIN_CONNECT_TIMEOUT,
    error::Error,
    fault::Fault,
    job::{Job, drain_due},
    left::Left,
    network::Network,
    node::{MIN_BATCH, Node},
    pipeline::Pipeline,
    protocol::{Failure, Kind, Protocol},
    timer::Timer,
};

/// Pipelines with checks: enough to keep Redis busy across a long round trip.
const MAX_CHECKS_IN_FLIGHT: usize = 8;

/// With those that hold only changes, which must not fall behind a flood that is admitted locally.
const MAX_IN_FLIGHT: usize = 128;

/// The pause between attempts to connect is random, so that a fleet does not return in step.
const RETRY_MILLIS: Range<u64> = 100..300;

/// How long a connection that is being left may take to answer what it was sent.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// A node whose calls can fail alone is probed again once all have failed for this long.
const MAX_FAILING: Duration = Duration::from_secs(1);

/// Tells a session's connections apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ConnectionId(u64);

/// What a driver is to do.
#[derive(Debug)]
pub enum Action {
    /// Connect and probe, and report with `handle_connected`.
    Connect(ConnectionId),
    /// Write this to the newest connection, and report its replies in order with `handle_replies`.
    Send(redis::Pipeline),
    /// Drop a connection. Until then it is read, even after a newer one has been made.
    Disconnect(ConnectionId),
    /// The session is over.
    Exit,
}

/// A connection that has been made and probed.
#[derive(Debug)]
pub struct Probed {
    /// How long the probe took.
    pub round_trip: Duration,
    /// The error of a server that is out of memory, and so can only read and delete.
    pub out_of_memory: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Disconnected {
        retry: Instant,
    },
    Connecting,
    /// A server that is out of memory is left at `until`, to be probed again.
    Open {
        until: Option<Instant>,
    },
    Draining {
        until: Instant,
    },
    /// It will send nothing more, and only waits for late replies.
    Ending,
}

/// The state of the connection to one node, and of the requests on their way there.
#[expect(missing_debug_implementations, reason = "requests are not Debug")]
pub struct Session<P: Protocol> {
    pub(crate) network: Arc<Network<P>>,
    pub(crate) node: Arc<Node<P::Request>>,
    state: State,
    /// The newest, which `state` and `in_flight` are about.
    connection: ConnectionId,
    left: Left<P>,
    /// The connection has yet to carry a pipeline that is not in the background.
    is_first_foreground: bool,
    is_first_background: bool,
    /// Out of the queue, but not yet sent.
    staged: VecDeque<Job<P::Request>>,
    in_flight: VecDeque<Pipeline<P>>,
    /// Since when a check has waited for Redis, and Redis has said nothing.
    silent_since: Instant,
    /// Since when every call has failed.
    failing_since: Option<Instant>,
    timer: Timer,
}

impl<P: Protocol> Session<P> {
    pub(crate) fn new(network: Arc<Network<P>>, node: Arc<Node<P::Request>>, now: Instant) -> Self {
        Self {
            timer: Timer::new(network.timeout, now),
            network,
            node,
            state: State::Disconnected { retry: now },
            connection: ConnectionId::default(),
            left: Left::new(),
            is_first_foreground: false,
            is_first_background: false,
            staged: VecDeque::new(),
            in_flight: VecDeque::new(),
            silent_since: now,
            failing_since: None,
        }
    }

    /// The next thing to do. Call it until there is none, and then call `poll_timeout`.
    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        self.expire(now);
        if self.node.is_retired() {
            self.put_back_staged(now);
            if self.in_flight.is_empty() {
                self.state = State::Ending;
            }
        }
        if matches!(self.state, State::Open { until: Some(until) } if until <= now) {
            self.handle_replaced(now);
        }
        if matches!(self.state, State::Draining { until } if until <= now || self.in_flight.is_empty())
        {
            self.leave(now);
        }
        if let Some(id) = self.left.pop_finished(now) {
            return Some(Action::Disconnect(id));
        }
        match self.state {
            State::Open { .. } => return self.next_pipeline(now).map(Action::Send),
            State::Ending => return self.left.is_empty().then_some(Action::Exit),
            _ => {}
        }
        let is_busy = !self.staged.is_empty() || self.foreground().next().is_some();
        self.node.take(usize::MAX, is_busy, &mut self.staged);
        match self.state {
            // In an outage, only a server that is out of memory has jobs queued.
            State::Disconnected { retry } if retry <= now || self.first_unsent().is_some() => {
                self.state = State::Connecting;
                self.connection.0 += 1;
                Some(Action::Connect(self.connection))
            }
            _ => None,
        }
    }

    /// When to poll again if nothing happens before.
    pub fn poll_timeout(&mut self, now: Instant) -> Option<Instant> {
        let state = match self.state {
            State::Disconnected { retry: time } | State::Draining { until: time } => Some(time),
            State::Open { until } => until,
            State::Connecting | State::Ending => None,
        };
        let tick = self.timer.schedule(now, self.deadline());
        let times = [
            state,
            tick,
            self.background_deadline(),
            self.left.deadline(),
        ];
        times.into_iter().flatten().min()
    }

    /// Takes the outcome of an [`Action::Connect`].
    pub fn handle_connected(&mut self, probed: Result<Probed, Error>, now: Instant) {
        self.advance(now);
        match probed {
            Err(cause) => self.fail(&cause, now),
            // Checks would only time out again, and be charged both there and here.
            Ok(slow) if self.node.is_down() && slow.round_trip > self.network.timeout => {
                self.fail(&Error::NoAnswer(self.network.timeout), now);
            }
            Ok(Probed { out_of_memory, .. }) => {
                match &out_of_memory {
                    Some(cause) => self.begin_outage(cause, now),
                    None => self.node.end_outage(now),
                }
                self.node.publish();
                let until = out_of_memory.map(|_| now + retry_pause());
                self.state = State::Open { until };
                (self.is_first_foreground, self.is_first_background) = (true, true);
                self.silent_since = now;
            }
        }
    }

    /// Takes the replies to the oldest pipeline in flight on a connection.
    pub fn handle_replies(
        &mut self,
        id: ConnectionId,
        replies: impl IntoIterator<Item = Value>,
        now: Instant,
    ) {
        self.advance(now);
        let is_in_use = self.is_using(id);
        let Some(pipeline) = self.in_flight_on(id).and_then(VecDeque::pop_front) else {
            return;
        };
        let node = &self.node;
        if is_in_use {
            self.silent_since = now;
            if pipeline.is_late && node.slow_warning.allows(now) {
                let (node, took, timeout) = (&node.name, now - pipeline.sent, self.network.timeout);
                tracing::warn!(target: "ratelimit_redis", node, ?took, ?timeout, "Redis is slow, so some checks got the outage answer; raise the timeout, or move Redis closer");
            }
        }
        node.note_reply(!pipeline.is_background());
        // An error from a server that is being left says nothing of the next one.
        let is_open = is_in_use && matches!(self.state, State::Open { .. });
        let mut may_fail = is_open && !pipeline.is_background();
        let calls = pipeline.len();
        let faults = pipeline.answer(replies, &self.network.protocol, now);
        if may_fail && faults.len() < calls {
            self.failing_since = None;
        }
        for (fault, jobs) in faults {
            // Before the jobs fail, so that no caller sees the failure without the outage.
            if let Fault::Outage(cause) = &fault
                && mem::take(&mut may_fail)
            {
                self.handle_error(cause, now);
            }
            self.network
                .retry(&self.node, fault, jobs, &self.timer, now);
        }
    }

    /// Notes that a connection has ended.
    pub fn handle_closed(&mut self, id: ConnectionId, now: Instant) {
        self.advance(now);
        if let Some(in_flight) = self.in_flight_on(id) {
            in_flight.drain(..).for_each(Pipeline::abandon);
        }
        if self.is_using(id) {
            self.leave(now);
        }
    }

    /// Moves to another server once the replies in flight have come, as in a planned failover.
    pub(crate) fn handle_replaced(&mut self, now: Instant) {
        let until = now + DRAIN_TIMEOUT;
        self.state = State::Draining { until };
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.state, State::Open { .. } | State::Draining { .. })
    }

    fn is_using(&self, id: ConnectionId) -> bool {
        id == self.connection && self.is_connected()
    }

    fn in_flight_on(&mut self, id: ConnectionId) -> Option<&mut VecDeque<Pipeline<P>>> {
        if self.is_using(id) {
            return Some(&mut self.in_flight);
        }
        self.left.in_flight(id)
    }

    /// A lone job leaves at once. Behind a call in flight, jobs gather until they are worth a call,
    /// or until the next tick: on a slow network they need the rest of their time for the trip.
    fn next_pipeline(&mut self, now: Instant) -> Option<redis::Pipeline> {
        let is_sharded = self.node.is_sharded.load(Relaxed);
        let pipeline = loop {
            let in_flight = self.foreground().count();
            let checks = self
                .foreground()
                .filter(|sent| sent.kind == Kind::Check)
                .count();
            let has_room = in_flight < MAX_IN_FLIGHT && checks < MAX_CHECKS_IN_FLIGHT;
            let is_urgent = in_flight == 0 || self.timer.has_ticked(now);
            let least = if is_urgent { 1 } else { MIN_BATCH };
            if has_room && self.staged.len() < MIN_BATCH {
                let lacking = least.saturating_sub(self.staged.len());
                let is_busy = in_flight > 0 || !self.staged.is_empty();
                self.node.take(lacking, is_busy, &mut self.staged);
            }
            if !has_room || self.staged.len() < least {
                break self.background_pipeline(is_sharded, now)?;
            }
            if let Some(first) = self.staged.front().filter(|_| in_flight == 0) {
                self.silent_since = self.silent_since.max(first.queued);
            }
            let staged = &mut self.staged;
            if let Some(pipeline) =
                Pipeline::gather(staged, &self.network.protocol, is_sharded, now)
            {
                break pipeline;
            }
        };
        // A server that has just come up lacks the script, and finding out costs a round trip.
        let is_first = if pipeline.is_background() {
            &mut self.is_first_background
        } else {
            &mut self.is_first_foreground
        };
        let commands = pipeline.commands(&self.network.protocol, mem::take(is_first));
        self.in_flight.push_back(pipeline);
        Some(commands)
    }

    fn background_pipeline(&mut self, is_sharded: bool, now: Instant) -> Option<Pipeline<P>> {
        let mut jobs = self.node.take_background();
        let pipeline = Pipeline::gather(&mut jobs, &self.network.protocol, is_sharded, now);
        for job in jobs {
            self.network.router.push_to(&self.node, job, now);
        }
        pipeline
    }

    fn put_back_staged(&mut self, now: Instant) {
        for job in self.staged.drain(..) {
            self.network.router.push_to(&self.node, job, now);
        }
    }

    /// Excuses any pause of this process, and returns the earliest deadline.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        if !self.timer.is_running() {
            let (queued, _) = self.first_unsent()?;
            self.timer.start(queued);
            self.silent_since = self.silent_since.max(queued);
        }
        let deadline = self.deadline()?;
        self.timer.advance(now, deadline);
        Some(self.timer.extend(deadline))
    }

    /// Begins an outage if Redis has been silent for the whole timeout, and fails overdue jobs.
    fn expire(&mut self, now: Instant) {
        let deadline = self.advance(now);
        if self.background_deadline().is_some_and(|due| due <= now) {
            // No check is waiting, so there is time to try a new connection before an outage.
            self.leave(now);
        }
        if deadline.is_none_or(|deadline| now < deadline) {
            return;
        }
        let is_waiting = self.foreground().next().is_some();
        let (silence, timeout) = (now - self.silent_since, self.network.timeout);
        if silence >= timeout && !self.is_connected() {
            self.begin_outage(&Error::failed("no connection within the timeout"), now);
        } else if silence >= timeout && is_waiting {
            self.fail(&Error::NoAnswer(timeout), now);
        }
        // A flood must buy no quota, so a job that Redis was too busy for gets no outage answer.
        let is_answering = is_waiting && silence < timeout / 2;
        for job in drain_due(&mut self.staged, now).chain(self.node.take_due(now)) {
            let failure = match is_answering && job.redirects == 0 {
                true => Failure::Overloaded,
                false => Failure::Unavailable,
            };
            job.fail(failure);
        }
        for pipeline in &mut self.in_flight {
            if !pipeline.is_background() {
                pipeline.expire(now);
            }
        }
    }

    /// If errors are excused and no call works, the probe of a new connection decides whether there
    /// is an outage.
    fn handle_error(&mut self, cause: &Error, now: Instant) {
        if !self.node.excuse_error(cause, now) {
            self.fail(cause, now);
        } else if *self.failing_since.get_or_insert(now) + MAX_FAILING <= now {
            self.failing_since = None;
            self.handle_replaced(now);
        }
    }

    fn fail(&mut self, cause: &Error, now: Instant) {
        self.begin_outage(cause, now);
        self.leave(now);
    }

    fn begin_outage(&mut self, cause: &Error, now: Instant) {
        self.node.begin_outage(cause, now);
        // The queue fails those that the outage stops.
        self.put_back_staged(now);
    }

    /// Stops sending on the newest connection.
    fn leave(&mut self, now: Instant) {
        self.left
            .add(self.connection, mem::take(&mut self.in_flight), now);
        let must_pause = self.node.is_down() && !matches!(self.state, State::Draining { .. });
        let retry = if must_pause { now + retry_pause() } else { now };
        self.state = State::Disconnected { retry };
    }

    /// The pipelines in flight that are not in the background.
    fn foreground(&self) -> impl Iterator<Item = &Pipeline<P>> {
        self.in_flight.iter().filter(|sent| !sent.is_background())
    }

    /// When the next job to be sent was queued, and its deadline.
    fn first_unsent(&self) -> Option<(Instant, Instant)> {
        let staged = self.staged.front().map(|job| (job.queued, job.deadline));
        let both = staged.into_iter().chain(self.node.first());
        both.min_by_key(|(_, deadline)| *deadline)
    }

    /// The earliest time at which a job, or Redis's silence, is overdue.
    fn deadline(&self) -> Option<Instant> {
        let unsent = self.first_unsent().map(|(_, deadline)| deadline);
        if self.foreground().next().is_none() {
            return unsent;
        }
        let silence = self.silent_since + self.network.timeout;
        let sent = self.foreground().filter_map(|sent| sent.deadline);
        Some(sent.fold(unsent.map_or(silence, |due| due.min(silence)), Instant::min))
    }

    fn background_deadline(&self) -> Option<Instant> {
        let oldest = self
            .in_flight
            .front()
            .filter(|_| self.foreground().next().is_none())?;
        Some(oldest.sent + self.network.timeout.max(MIN_CONNECT_TIMEOUT))
    }
}

fn retry_pause() -> Duration {
    Duration::from_millis(fastrand::u64(RETRY_MILLIS))
}
