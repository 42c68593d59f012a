use std::{fmt, sync::Arc, time::Duration};

use ratelimit_core::{
    Verdict,
    engine::{Action, Outcome, Taken},
};

use crate::{
    Limit,
    charge::Charge,
    store::op::{Op, Overridden},
};

pub(crate) type Usages = Vec<Usage>;

/// Where one uid stands with one limit.
#[derive(Clone)]
pub struct Usage {
    pub(crate) op: Op,
    pub(crate) outcome: Outcome,
    pub(crate) source: Source,
}

/// Who gave an outcome.
#[derive(Clone)]
pub(crate) enum Source {
    /// The limiter's own store.
    Store,
    /// This process, within its tolerance. The take is a part of this charge.
    Credit(Arc<Charge>),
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
        self.outcome.verdict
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
            _ => Some(self.op.used(&self.outcome)),
        }
    }

    /// How far [`used`](Self::used) is past the quota's capacity. A [soft](Limit::soft) limit gets
    /// there by checks, and any other by a settlement or a lowered quota. There is none in an outage.
    pub fn overage(&self) -> Option<u64> {
        self.used().map(|_| self.outcome.overage)
    }

    /// What is left to spend. In an outage, what is left of this process's share, so show a
    /// customer [`used`](Self::used) instead.
    pub fn remaining(&self) -> u64 {
        self.outcome.remaining
    }

    /// The wait until [`remaining`](Self::remaining) grows. There is none for a quota that is
    /// whole, for stock or for slots.
    pub fn reset_after(&self) -> Option<Duration> {
        self.outcome.reset.map(Duration::from_micros)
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

    /// An unlimited uid's answer.
    pub(crate) fn unlimited(op: Op) -> Self {
        let outcome = Outcome {
            verdict: Verdict::Allowed,
            remaining: op.limit.quota().capacity(),
            overage: 0,
            reset: None,
            taken: Taken::Nothing,
        };
        Self::new(op, outcome, Source::Store)
    }

    #[inline]
    pub(crate) fn new(op: Op, outcome: Outcome, source: Source) -> Self {
        Self {
            op,
            outcome,
            source,
        }
    }

    /// Whether it refuses the whole request.
    #[inline]
    pub(crate) fn refuses(&self) -> bool {
        self.op.is_refused_by(&self.outcome)
    }

    #[inline]
    pub(crate) fn has_taken(&self) -> bool {
        self.outcome.taken != Taken::Nothing
    }

    #[inline]
    pub(crate) fn holds_slot(&self) -> bool {
        self.outcome.taken == Taken::Held
    }

    /// Gives a take of nothing the verdict that a cost of 1 would get.
    pub(crate) fn into_peek(mut self) -> Self {
        if self.verdict().is_allowed() && self.remaining() == 0 && !self.limit().is_soft() {
            let wait = self.reset_after();
            self.outcome.verdict = Verdict::Later { wait };
        }
        self
    }

    /// What ends this take, given what its request really cost.
    pub(crate) fn settlement(&self, real_cost: u64) -> Option<Op> {
        let cost = self.cost();
        let was_counted = !self.is_unlimited()
            && !matches!(self.source, Source::Uncounted)
            && self.verdict().is_allowed();
        let action = match self.outcome.taken {
            Taken::Held => return Some(self.op.release()),
            Taken::Spent(stamp) if real_cost < cost => Action::Refund {
                amount: cost - real_cost,
                stamp,
            },
            _ if was_counted && real_cost > cost => Action::Charge {
                amount: real_cost - cost,
            },
            _ => return None,
        };
        Some(self.op.then(action))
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
