//! Works out the turns in a queue from the store's last answer to it.
//!
//! An *amount* is a check's cost together with the costs of those ahead of it. Its turn is when that
//! much will have come free, if nobody else spends.

use std::time::Duration;

use ratelimit_core::{
    Algorithm, Quota, Verdict,
    engine::{FOREVER, Micros, Outcome},
    internal::Refill,
};

use crate::{Limit, Usage, answer::usage::Source, store::op::Op, support::clock::micros};

/// The store measured its waits at some moment between the sending of a call and the answer. A turn
/// is counted from the sending, so a check that is sent then reaches the store about on time.
pub(super) struct Schedule {
    usage: Usage,
    sent: Micros,
    /// How much later than its turn a client is told to come back.
    round_trip: Micros,
    /// The amounts that the store was last asked for, with their turns.
    forecasts: Vec<(u64, Micros)>,
}

impl Schedule {
    pub(super) fn new(usage: Usage, sent: Micros, received: Micros) -> Self {
        Self {
            usage,
            sent,
            round_trip: received.saturating_sub(sent),
            forecasts: Vec::new(),
        }
    }

    pub(super) fn limit(&self) -> &Limit {
        self.usage.limit()
    }

    /// What was left, if the answer admitted a check.
    pub(super) fn spare(&self) -> u64 {
        if self.usage.refuses() {
            0
        } else {
            self.usage.remaining()
        }
    }

    /// Whether the wait goes on after quota has come free, as it does in a pause.
    pub(super) fn outlasts_refill(&self) -> bool {
        self.reported_wait() > self.usage.outcome().reset
    }

    /// When to send `op`, which is first in the queue.
    pub(super) fn retry_at(&self, op: &Op) -> Micros {
        let applies = op.needed() >= self.usage.op.needed();
        let wait = self.reported_wait().filter(|_| applies);
        let ahead = booked_ahead(&op.limit);
        match wait {
            // It was too early to book, so the wait has another cause, such as a pause.
            Some(wait) if wait <= ahead && self.usage.op.turn.is_queued() => self.sent + wait,
            Some(wait) => self.sent + wait.saturating_sub(ahead),
            None => 0,
        }
    }

    pub(super) fn set_forecasts(&mut self, waits: &[(u64, Micros)], sent: Micros, now: Micros) {
        let turns = waits.iter().map(|(amount, wait)| (*amount, sent + wait));
        self.forecasts = turns.collect();
        self.round_trip = self.round_trip.max(now.saturating_sub(sent));
    }

    /// The turn of `op`, which brings the queue to `amount`, if that is known.
    pub(super) fn turn(&self, op: &Op, amount: u64) -> Option<Micros> {
        let forecast = self.forecasts.iter().find(|(asked, _)| *asked == amount);
        match (self.reported_wait(), forecast) {
            (Some(wait), _) if amount == self.usage.op.needed() => Some(self.sent + wait),
            (_, Some((_, turn))) => Some(*turn),
            // A lent token may come back at any moment.
            _ if needs_forecast(op) || op.limit.lends() => None,
            _ => Some(self.sent + self.estimate(op.limit.quota(), amount)),
        }
    }

    /// Refuses `op` until its turn, or until an estimate if that is not known.
    pub(super) fn refusal(&self, op: &Op, amount: u64, now: Micros) -> Usage {
        let quota = op.limit.quota();
        let estimate = || self.sent + self.estimate(quota, amount);
        let mut time = self.turn(op, amount).unwrap_or_else(estimate) + self.round_trip;
        // What those ahead spend in one window only starts to come free in the next.
        if quota.algorithm() == Algorithm::SlidingCounter && amount > quota.capacity() {
            time += at_rate(quota, quota.count());
        }
        let wait = time.min(self.surely_free(now)).saturating_sub(now).max(1);
        let mut usage = self.usage.clone();
        if let Some(used) = usage.used() {
            usage.source = Source::Queue { used };
        }
        usage.op = op.clone();
        // What is left, or comes free before that, belongs to those ahead.
        let verdict = Verdict::Later {
            wait: Some(Duration::from_micros(wait)),
        };
        usage.answer = Ok(Outcome {
            overage: usage.outcome().overage,
            ..Outcome::new(verdict, 0, Some(wait))
        });
        usage
    }

    /// When any cost fits. Those in the queue may not all get their turns, but they are gone within
    /// `max_wait`, and only debt or a pause outlasts the refill after that.
    fn surely_free(&self, now: Micros) -> Micros {
        let (limit, outcome) = (self.limit(), self.usage.outcome());
        let debt = outcome
            .reset
            .filter(|_| limit.quota().algorithm().is_bucket());
        let gone = now + limit.longest_wait().unwrap_or(0);
        let received = self.sent + self.round_trip;
        let whole = gone.max(received + debt.unwrap_or(0)) + refill(limit.quota());
        whole.max(received + self.reported_wait().unwrap_or(0))
    }

    /// The wait for `amount`, from the time of the answer. It is exact for a bucket and for windows,
    /// can be short for a sliding counter, and can be up to a period too long for a log.
    fn estimate(&self, quota: &Quota, amount: u64) -> Micros {
        let (count, period) = (quota.count().max(1), quota.period().map_or(0, micros));
        let first = self
            .reported_wait()
            .filter(|_| amount >= self.usage.op.needed());
        let (first, reset) = (first.unwrap_or(0), self.usage.outcome().reset.unwrap_or(0));
        let lacking = amount.saturating_sub(self.usage.remaining());
        let periods = |number: u64| number.saturating_mul(period).min(FOREVER);
        let wait = match quota.algorithm().spec().refill {
            _ if lacking == 0 => 0,
            _ if quota.algorithm() == Algorithm::SlidingLog => periods(lacking.div_ceil(count)),
            // Nothing more than the capacity builds up while the first check waits.
            Refill::Gradual => (reset + at_rate(quota, lacking - 1))
                .max(first + at_rate(quota, amount.saturating_sub(quota.capacity()))),
            // The window is over by the first check's turn, and what it had left is lost.
            Refill::AtOnce if reset <= first => first + periods((amount - 1) / count),
            Refill::AtOnce | Refill::Never => reset + periods((lacking - 1) / count),
        };
        wait.max(first)
    }

    fn reported_wait(&self) -> Option<Micros> {
        self.usage.verdict().retry_after().map(micros)
    }
}

/// How long before its turn a queued check can be booked.
fn booked_ahead(limit: &Limit) -> Micros {
    at_rate(limit.quota(), limit.overdraft()).saturating_sub(1)
}

/// If `usage` was admitted on its limit's overdraft, returns how long before its turn that was, and
/// makes it read as it will then.
pub(super) fn advance_to_turn(usage: &mut Usage) -> Micros {
    let (is_booked, limit) = (usage.has_taken() && !usage.is_degraded(), &usage.op.limit);
    match &mut usage.answer {
        Ok(Outcome {
            overage: overage @ 1..,
            reset: Some(reset),
            ..
        }) if is_booked && limit.overdraft() > 0 => {
            let early = reset.saturating_sub(at_rate(limit.quota(), 1));
            (*overage, *reset) = (0, *reset - early);
            early
        }
        _ => 0,
    }
}

/// Whether only the store can tell `op`'s turn, which depends on when the quota was spent.
pub(super) fn needs_forecast(op: &Op) -> bool {
    let algorithm = op.limit.quota().algorithm();
    matches!(algorithm, Algorithm::SlidingLog | Algorithm::SlidingCounter) && op.needed() > 0
}

/// The store forecasts at most the capacity. Returns the part of `amount` to ask it for, and the time
/// that the rest adds.
pub(crate) fn forecast_parts(quota: &Quota, amount: u64) -> (u64, Micros) {
    let asked = match quota.algorithm() {
        // A log that is kept full repeats itself each period.
        Algorithm::SlidingLog => (amount - 1) % quota.capacity() + 1,
        _ => amount.min(quota.capacity()),
    };
    (asked, at_rate(quota, amount - asked))
}

/// How long the whole capacity can take to come back.
fn refill(quota: &Quota) -> Micros {
    let is_weighted = quota.algorithm() == Algorithm::SlidingCounter;
    at_rate(quota, quota.capacity()) * if is_weighted { 2 } else { 1 }
}

/// How long `amount` takes at the quota's mean rate.
fn at_rate(quota: &Quota, amount: u64) -> Micros {
    let parts = u128::from(amount) * u128::from(quota.period().map_or(0, micros));
    parts
        .div_ceil(quota.count().max(1).into())
        .min(FOREVER.into()) as Micros
}
