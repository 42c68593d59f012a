use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ratelimit_core::{
    Algorithm, Verdict,
    engine::{ANY_STAMP, Action, Outcome, Taken, threshold_amount},
};
use smallvec::SmallVec;

use crate::{
    Error, Limit,
    accounts::refill_time,
    outbox::{Charge, Due},
    store::op::{Answer, Failure, Op, Overridden},
};

/// What an operation reads as until it has an outcome. The application never sees one.
const NO_OUTCOME: Outcome = Outcome::new(Verdict::Allowed, 0, None);

/// Where one uid stands with one limit.
// It is also one line of a request's record, which each stage fills in place.
#[derive(Clone)]
pub struct Usage {
    pub(crate) op: Op,
    pub(crate) answer: Answer,
    pub(crate) source: Source,
    /// As it was given. It is empty where nothing will read it.
    pub(crate) uid: SmallVec<[u8; 40]>,
    /// Until it is settled.
    pub(crate) is_open: Flag,
    /// Its charge is counted among its account's unsettled ones.
    pub(crate) is_excusing: Flag,
}

/// A handler and the middleware share a request's usages, and either may clear a flag.
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) const fn new(is_set: bool) -> Self {
        Self(AtomicBool::new(is_set))
    }

    #[inline]
    pub(crate) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Returns whether it was set.
    pub(crate) fn clear(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Clone for Flag {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

/// Who gave an outcome.
#[derive(Clone)]
pub(crate) enum Source {
    /// The limiter's own store.
    Store,
    /// This process, within its tolerance. The take is a part of this charge.
    Credit(Arc<Charge>, Due),
    /// A wait queue, which keeps what is left for those ahead. `used` is from the store's last answer.
    Queue { used: u64 },
    /// This process, from its share of the quota.
    Local,
    /// Nobody: it was answered without counting.
    Uncounted,
}

impl Usage {
    /// The limit, with the quota of the uid's [override](Self::is_overridden) if that has one.
    #[inline]
    pub fn limit(&self) -> &Limit {
        &self.op.limit
    }

    /// This limit's own answer, whatever the others in the request said. For a
    /// [shadow](Limit::shadow), the answer that it would have given.
    #[inline]
    pub fn verdict(&self) -> Verdict {
        self.outcome().verdict
    }

    /// The cost that was asked for.
    pub fn cost(&self) -> u64 {
        self.op.cost()
    }

    /// How much of the quota's [capacity](crate::Quota::capacity) is spent or held, with any
    /// [overage](Self::overage). For a stock it is how far the stock is below its cap.
    ///
    /// There is none in an [outage](Self::is_degraded), since only Redis knows what the other
    /// processes have counted, or for an [unlimited](Self::is_unlimited) uid.
    pub fn used(&self) -> Option<u64> {
        match self.source {
            _ if self.is_degraded() || self.is_unlimited() => None,
            Source::Queue { used } => Some(used),
            _ => Some(self.op.used(self.outcome())),
        }
    }

    /// How far [`used`](Self::used) is past the quota's capacity. A [soft](Limit::soft) limit gets
    /// there by checks, and any other by a settlement or a lowered quota. There is none in an outage.
    pub fn overage(&self) -> Option<u64> {
        self.used().map(|_| self.outcome().overage)
    }

    /// How much of a [`grant`](crate::Limiter::grant) did not fit under the cap, and was not added.
    /// It is 0 for any other usage.
    pub fn not_granted(&self) -> u64 {
        match self.outcome().taken {
            Taken::Surplus(amount) => amount,
            _ => 0,
        }
    }

    /// What is left to spend. In an outage, what is left of this process's share, so show a
    /// customer [`used`](Self::used) instead.
    pub fn remaining(&self) -> u64 {
        self.outcome().remaining
    }

    /// The wait until [`remaining`](Self::remaining) grows. There is none for a quota that is
    /// whole, for stock or for slots.
    pub fn reset_after(&self) -> Option<Duration> {
        self.outcome().reset.map(Duration::from_micros)
    }

    /// The wait until the whole quota is there again, if nobody spends. For the two sliding algorithms
    /// it is the longest that this can take. There is none for stock or for slots.
    pub fn whole_after(&self) -> Option<Duration> {
        let quota = self.limit().quota();
        let (period, used) = (
            quota.period()?,
            quota.capacity().saturating_sub(self.remaining()),
        );
        let Some(reset) = self.reset_after() else {
            return Some(Duration::ZERO);
        };
        Some(match quota.algorithm() {
            Algorithm::SlidingLog => period,
            Algorithm::SlidingCounter => 2 * period,
            // Less the microsecond that rounds a refill up, which the first unit's wait already has.
            _ => {
                reset
                    + Duration::from_micros(
                        refill_time(quota, used.saturating_sub(1)).saturating_sub(1),
                    )
            }
        })
    }

    /// Whether the [outage setting](crate::OnOutage) answered in place of Redis.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        matches!(self.source, Source::Local | Source::Uncounted)
    }

    /// Whether the uid has an [override](crate::Limiter::set_override) under this limit.
    #[inline]
    pub fn is_overridden(&self) -> bool {
        self.op.overridden != Overridden::No
    }

    /// Whether that override is [unlimited](crate::OverrideQuota::Unlimited). The limit's quota then
    /// does not apply, and reads as whole.
    #[inline]
    pub fn is_unlimited(&self) -> bool {
        self.op.overridden == Overridden::Unlimited
    }

    /// `op`, which has yet to be carried out.
    #[inline]
    pub(crate) fn new(op: Op, uid: &[u8]) -> Self {
        Self {
            op,
            answer: Err(Failure::Unavailable),
            source: Source::Store,
            uid: SmallVec::from_slice(uid),
            is_open: Flag::new(true),
            is_excusing: Flag::new(false),
        }
    }

    /// Another action on the same account.
    pub(crate) fn then(&self, action: Action) -> Self {
        Self::new(self.op.then(action), &self.uid)
    }

    #[inline]
    pub(crate) fn outcome(&self) -> &Outcome {
        self.answer.as_ref().unwrap_or(&NO_OUTCOME)
    }

    /// Answers it as if its whole quota were left.
    pub(crate) fn answer_uncounted(&mut self, verdict: Verdict) {
        self.answer = Ok(Outcome::new(verdict, self.limit().quota().capacity(), None));
    }

    pub(crate) fn result(&self) -> Result<Outcome, Error> {
        self.answer.map_err(|failure| failure.error(self.limit()))
    }

    /// Takes all but the verdict from a later answer.
    pub(crate) fn set_counts(&mut self, later: &Outcome) {
        if let Ok(outcome) = &mut self.answer {
            (outcome.remaining, outcome.overage, outcome.reset) =
                (later.remaining, later.overage, later.reset);
        }
    }

    /// What the store is expected to say once this take is settled at `real_cost`.
    pub(crate) fn at_cost(&self, real_cost: u64) -> Self {
        let (mut settled, quota) = (self.clone(), self.limit().quota());
        if let (Ok(outcome), Some(_)) = (&mut settled.answer, self.settlement(real_cost)) {
            let (left, owed) = (outcome.remaining + self.cost(), outcome.overage + real_cost);
            let debt_before = refill_time(quota, outcome.overage);
            outcome.remaining = left.saturating_sub(owed).min(quota.capacity());
            outcome.overage = owed.saturating_sub(left);
            let next_unit = outcome.reset.map_or(refill_time(quota, 1), |reset| {
                reset.saturating_sub(debt_before)
            });
            let reset = next_unit + refill_time(quota, outcome.overage);
            outcome.reset = (reset > 0 && outcome.remaining < quota.capacity()).then_some(reset);
        }
        settled
    }

    /// Why it has no outcome, if it has none.
    pub(crate) fn error(&self) -> Option<Error> {
        self.result().err()
    }

    /// Whether its request has to be sent again, in parts.
    pub(crate) fn is_cross_shard(&self) -> bool {
        self.answer == Err(Failure::CrossShard)
    }

    /// Whether it refuses the whole request.
    #[inline]
    pub(crate) fn refuses(&self) -> bool {
        self.op.is_refused_by(self.outcome())
    }

    #[inline]
    pub(crate) fn has_taken(&self) -> bool {
        self.outcome().taken != Taken::Nothing
    }

    #[inline]
    pub(crate) fn holds_slot(&self) -> bool {
        self.outcome().taken == Taken::Held
    }

    pub(crate) fn has_reached_a_threshold(&self) -> bool {
        let (limit, used) = (self.limit(), self.answer.ok().and(self.used()));
        let lowest = limit.thresholds().first();
        lowest.is_some_and(|&percent| used >= Some(threshold_amount(limit.quota(), percent)))
    }

    pub(crate) fn set_verdict(&mut self, verdict: Verdict) {
        if let Ok(outcome) = &mut self.answer {
            outcome.verdict = verdict;
        }
    }

    /// Gives a take of nothing the verdict that a cost of 1 would get.
    pub(crate) fn judge_as_peek(&mut self) {
        if self.verdict().is_allowed() && self.remaining() == 0 && !self.limit().is_soft() {
            let wait = self.reset_after();
            self.set_verdict(Verdict::Later { wait });
        }
    }

    /// What ends this take, given what its request really cost.
    pub(crate) fn settlement(&self, real_cost: u64) -> Option<Action> {
        let cost = self.cost();
        let was_counted = !self.is_unlimited()
            && !matches!(self.source, Source::Uncounted)
            && self.verdict().is_allowed();
        Some(match self.outcome().taken {
            Taken::Held => self.op.release(),
            Taken::Spent(stamp) if real_cost < cost => Action::Refund {
                amount: cost - real_cost,
                stamp,
            },
            _ if was_counted && real_cost > cost => Action::Charge {
                amount: real_cost - cost,
                stamp: ANY_STAMP,
            },
            _ => return None,
        })
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Usage")
            .field("limit", &self.limit().name())
            .field("verdict", &self.verdict())
            .field("used", &self.used())
            .field("remaining", &self.remaining())
            .field("reset_after", &self.reset_after())
            .field("is_degraded", &self.is_degraded())
            .finish()
    }
}
