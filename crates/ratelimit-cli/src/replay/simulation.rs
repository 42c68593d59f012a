//! Puts requests to a real gate, whose clock follows the log.

use std::{
    mem,
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use jiff::Timestamp;
use ratelimit_http::{
    ConfigError, Gate, LimiterBuilder, ManualClock, RejectionInfo,
    internal::{Internals, admit},
};

use super::{
    plan::Plan,
    request::Request,
    tally::{Alerts, Client, RuleVerdict, Tally},
    waiting::{Answer, WaitingRequests},
};

pub(super) struct Simulation {
    gate: Gate,
    clock: ManualClock,
    now: Option<Timestamp>,
    waiting: WaitingRequests<WaitingEntry>,
    recorder: Recorder,
    alerts: Arc<Mutex<Alerts>>,
}

/// What is kept of an entry while its request waits.
struct WaitingEntry {
    arrival: Timestamp,
    status: Option<u16>,
    client: String,
    is_host_name: bool,
}

struct Recorder {
    /// Each rule's part in the decision just made.
    verdicts: Arc<Mutex<Vec<RuleVerdict>>>,
    tally: Tally,
}

impl Simulation {
    pub(super) fn new(
        plan: &Plan,
        limiter: LimiterBuilder,
        max_clients: usize,
    ) -> Result<Self, ConfigError> {
        let clock = ManualClock::at(SystemTime::UNIX_EPOCH);
        let verdicts = Arc::<Mutex<Vec<_>>>::default();
        let decided = verdicts.clone();
        let alerts = Arc::<Mutex<Alerts>>::default();
        let counts = alerts.clone();
        let limiter = limiter
            .clock(clock.clone())
            .on_threshold(move |event| {
                let mut counts = counts.lock().unwrap_or_else(PoisonError::into_inner);
                let threshold = (event.limit().name().into(), event.percent());
                *counts.entry(threshold).or_default() += 1;
            })
            .on_decision(move |event| {
                let mut verdicts = decided.lock().unwrap_or_else(PoisonError::into_inner);
                verdicts.push(RuleVerdict::new(event));
            })
            .memory()?;
        let tally = Tally::new(&plan.rules, limiter.clone(), max_clients);
        Ok(Self {
            gate: Gate::new(limiter, plan.policy.clone())?,
            waiting: WaitingRequests::new(clock.clone()),
            clock,
            now: None,
            recorder: Recorder { verdicts, tally },
            alerts,
        })
    }

    /// Requests must come in the order of their times.
    pub(super) fn add(&mut self, request: &Request<'_>) {
        let entry = request.entry;
        let arrival = entry.time.instant;
        if self.now.replace(arrival) != Some(arrival) {
            let since_epoch = arrival.as_duration().unsigned_abs();
            self.run_until(Some(SystemTime::UNIX_EPOCH + since_epoch));
            self.recorder.tally.advance_to(entry.time);
        }
        let client = Client {
            name: &entry.client,
            is_host_name: request.address.is_none(),
        };
        match admit(&self.gate, request).try_ready() {
            Ok(answer) => self.recorder.record(answer, entry.status, arrival, client),
            Err(admitting) => {
                let entry = WaitingEntry {
                    arrival,
                    status: entry.status,
                    client: client.name.into(),
                    is_host_name: client.is_host_name,
                };
                self.waiting.add(admitting, entry);
            }
        }
    }

    pub(super) fn finish(mut self) -> Tally {
        self.run_until(None);
        self.recorder.tally.evictions = Internals(self.gate.limiter()).evictions();
        let mut counts = self.alerts.lock().unwrap_or_else(PoisonError::into_inner);
        self.recorder.tally.alerts = mem::take(&mut counts);
        self.recorder.tally
    }

    /// Moves the clock to `end`, answering the requests whose waits end on the way.
    fn run_until(&mut self, end: Option<SystemTime>) {
        while let Some((answer, entry)) = self.waiting.next_answer(end) {
            let client = Client {
                name: &entry.client,
                is_host_name: entry.is_host_name,
            };
            self.recorder.tally.delayed += u64::from(answer.is_ok());
            self.recorder
                .record(answer, entry.status, entry.arrival, client);
        }
        if let Some(end) = end {
            self.clock.set(end);
        }
    }
}

impl Recorder {
    fn record(
        &mut self,
        answer: Answer,
        status: Option<u16>,
        arrival: Timestamp,
        client: Client<'_>,
    ) {
        if let (Ok(guard), Some(status)) = (&answer, status) {
            guard.on_status(status);
        }
        let rejection = answer.as_ref().err().map(RejectionInfo::kind);
        let mut verdicts = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        self.tally
            .add(rejection, verdicts.drain(..), arrival, client);
    }
}
