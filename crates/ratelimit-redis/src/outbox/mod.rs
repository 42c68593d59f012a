//! All that a process sends Redis off a request's path: charges, refunds, releases, renewals, and
//! claims to thresholds.
//!
//! A message leaves at once or when it is due. `message.rs` has the one rule for sending it again.

mod charge;
mod message;
mod schedule;

use std::{
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures_util::future::select;
use ratelimit_core::{
    engine::{Action, Micros, Outcome},
    internal::lock,
};
use tokio::sync::{Notify, oneshot};

pub(crate) use self::charge::{Charge, Due};
use self::{
    message::Message,
    schedule::{Item, Schedule},
};
use crate::{
    Error, Usage,
    accounts::Accounts,
    answer::events::{ThresholdHook, report_marks},
    store::{
        op::{Failure, Op, PEEK},
        redis::Redis,
    },
    support::clock::{Clock, micros},
};

/// What is due waits while this much is in flight. A check waits behind no more, and it is enough
/// for 80,000 charges a second across a round trip of 50 ms.
const MAX_IN_FLIGHT: u64 = 4_096;
const DRAIN_POLL: Duration = Duration::from_millis(1);

/// Whether a change has arrived in time, with Redis's answer if it had to be sent.
type Confirmed = Result<Option<Outcome>, Error>;
pub(crate) type Confirmation = oneshot::Receiver<Confirmed>;
/// To drop it says that the change has not arrived in time.
type Confirmer = oneshot::Sender<Confirmed>;

pub(crate) struct Outbox {
    redis: Redis,
    accounts: Arc<Accounts>,
    clock: Clock,
    on_threshold: Option<ThresholdHook>,
    /// The schedule's times count from here, on the clock of the deadlines.
    started: Instant,
    schedule: Mutex<Schedule>,
    /// Tells the task that something is due sooner than it knew.
    wake: Notify,
    /// How many messages and hooks have begun, and how many have ended or are overdue.
    begun: AtomicU64,
    ended: AtomicU64,
}

/// Counts as in flight until it is dropped.
struct InFlight(Arc<Outbox>);

impl Outbox {
    pub(crate) fn start(
        redis: &Redis,
        accounts: &Arc<Accounts>,
        clock: &Clock,
        on_threshold: Option<ThresholdHook>,
    ) -> Arc<Self> {
        let outbox = Arc::new(Self {
            redis: redis.clone(),
            accounts: accounts.clone(),
            clock: clock.clone(),
            on_threshold,
            started: redis.runtime().now(),
            schedule: Mutex::default(),
            wake: Notify::new(),
            begun: AtomicU64::new(0),
            ended: AtomicU64::new(0),
        });
        redis.runtime().spawn(Box::pin(outbox.clone().run()));
        outbox
    }

    /// Sends a refund, a release or the rest of a cost, ahead of whatever this thread queues next.
    pub(crate) fn send(self: &Arc<Self>, change: Usage) -> Confirmation {
        let (confirmer, confirmation) = oneshot::channel();
        self.send_change(change, vec![confirmer]);
        confirmation
    }

    /// Sends what `op`'s account has admitted on credit, so that `op` comes behind it.
    pub(crate) fn send_owed(self: &Arc<Self>, op: &Op) {
        if let Some(charge) = op.limit.excess().and_then(|_| self.accounts.charge_of(op)) {
            self.charge_now(charge);
        }
    }

    /// Follows up what Redis has made of an operation.
    pub(crate) fn on_answer(self: &Arc<Self>, usage: &Usage) {
        if usage.holds_slot() {
            self.add(
                Item::Lease(usage.op.clone()),
                self.now() + schedule::renewal_interval(&usage.op),
            );
        }
        if usage.answer == Err(Failure::InDoubt) {
            self.on_overdue(usage);
            // It may have marked a threshold. Asking under the same id tells.
            if usage.op.claimant > 0 && usage.op.action != PEEK {
                self.claim(usage, usage.op.claimant);
            }
        }
        if let (Some(hook), 1..) = (&self.on_threshold, usage.outcome().marks) {
            let (hook, usage, in_flight) = (hook.clone(), usage.clone(), self.begin());
            // Every check needs the limiter's thread, so a slow hook must not hold it.
            self.redis.runtime().spawn_blocking(Box::new(move || {
                report_marks(&hook, &usage);
                drop(in_flight);
            }));
        }
    }

    /// Frees the slot that a take with no answer may have got. That does no harm if it got none.
    pub(crate) fn on_overdue(self: &Arc<Self>, usage: &Usage) {
        if usage.op.is_take() && usage.limit().lends() {
            self.send(usage.then(usage.op.release()));
        }
    }

    /// Marks the thresholds that `usage`'s account has reached, and reports those that are `claimant`'s.
    pub(crate) fn claim(self: &Arc<Self>, usage: &Usage, claimant: u32) {
        let mut claim = usage.then(PEEK);
        claim.op.claimant = claimant;
        Message::new(self, &claim.op).send(self, claim);
    }

    /// Sends all that is held back, frees every slot, and waits for the replies and the hooks. It gives
    /// up on those that stall.
    pub(crate) async fn drain(self: &Arc<Self>) {
        lock(&self.schedule).make_all_due();
        self.wake.notify_one();
        let outbox = self.clone();
        let drained = self.redis.runtime().run(async move {
            let (runtime, patience) = (outbox.redis.runtime(), 2 * outbox.redis.timeout());
            let mut progress = (outbox.ended.load(SeqCst), runtime.now());
            while (outbox.in_flight() > 0 || lock(&outbox.schedule).next_due() == Some(0))
                && runtime.now() < progress.1 + patience
            {
                runtime.sleep(DRAIN_POLL).await;
                let ended = outbox.ended.load(SeqCst);
                if ended > progress.0 {
                    progress = (ended, runtime.now());
                }
            }
        });
        _ = drained.await;
    }

    async fn run(self: Arc<Self>) {
        loop {
            let is_full = self.send_due(self.now());
            let next = lock(&self.schedule).sleep();
            let woken = pin!(self.wake.notified());
            match next.filter(|_| !is_full) {
                Some(due) => {
                    let span = Duration::from_micros(due.saturating_sub(self.now()));
                    select(woken, self.redis.runtime().sleep(span)).await;
                }
                None => woken.await,
            }
        }
    }

    /// Sends what is due by `now`, and returns whether it stopped because too much is in flight.
    fn send_due(self: &Arc<Self>, now: Micros) -> bool {
        while self.in_flight() < MAX_IN_FLIGHT {
            // The lock is free again before it is sent, since a failure comes back here at once.
            let item = lock(&self.schedule).pop(now);
            match item {
                Some(Item::Charge(charge)) => self.charge_now(charge),
                Some(Item::Lease(op)) => Message::new(self, &op).send(self, Usage::new(op, &[])),
                Some(Item::Retry(usage, message)) => message.send(self, *usage),
                None => return false,
            }
        }
        true
    }

    fn send_change(self: &Arc<Self>, mut change: Usage, waiting: Vec<Confirmer>) {
        let (op, mut message) = (change.op.clone(), Message::new(self, &change.op));
        message.waiting = waiting;
        match op.action {
            Action::Charge { amount, .. } => {
                message.owed = self.accounts.owe(&op, amount);
                if self.on_threshold.is_some() {
                    change.op.claim_thresholds();
                }
            }
            Action::Release { slot, .. } => lock(&self.schedule).end_lease(slot),
            _ => {}
        }
        message.send(self, change);
        self.accounts.on_change(&op);
    }

    fn add(&self, item: Item, due: Micros) {
        if lock(&self.schedule).add(item, due) {
            self.wake.notify_one();
        }
    }

    fn begin(self: &Arc<Self>) -> InFlight {
        self.begun.fetch_add(1, SeqCst);
        InFlight(self.clone())
    }

    fn in_flight(&self) -> u64 {
        let ended = self.ended.load(SeqCst);
        self.begun.load(SeqCst) - ended
    }

    fn now(&self) -> Micros {
        micros(self.redis.runtime().now() - self.started)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
        if self.0.in_flight() + 1 >= MAX_IN_FLIGHT {
            self.0.wake.notify_one();
        }
    }
}

fn confirm(waiting: Vec<Confirmer>, result: impl Fn() -> Confirmed) {
    for confirmer in waiting {
        _ = confirmer.send(result());
    }
}
