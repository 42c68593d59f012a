//! An answer of Redis's that may be given again for a moment, so that a flood costs Redis nothing.

use std::time::Duration;

use ratelimit_core::{
    Verdict,
    engine::{Micros, Outcome, Taken},
};

use crate::{Limit, store::op::Op, support::clock::micros};

/// How long another process's reset, grant or refund can go unseen.
pub(super) const MAX_AGE: Micros = 250_000;

/// One limit's answer in a refused request. Those that had room are kept too, for the headers.
#[derive(Clone)]
pub(super) struct Repeat {
    pub(super) limit: Limit,
    pub(super) cost: u64,
    pub(super) outcome: Outcome,
    received: Micros,
    pub(super) until: Micros,
}

impl Repeat {
    pub(super) fn of(op: &Op, outcome: &Outcome, sent: Micros, received: Micros) -> Option<Self> {
        let can_repeat = match outcome.verdict {
            Verdict::Banned { .. } => true,
            // Redis has to see each refusal that counts toward a ban.
            _ if op.limit.counts_refusals() => false,
            // A slot can come free at any moment.
            Verdict::Later { .. } => !op.limit.lends(),
            _ => true,
        };
        // Counted from sending, so that it lapses no later than Redis's answer changes.
        let changes = [outcome.verdict.retry_after().map(micros), outcome.reset];
        (can_repeat && outcome.taken == Taken::Nothing).then(|| Self {
            limit: op.limit.clone(),
            cost: op.cost(),
            outcome: *outcome,
            received,
            until: sent + changes.into_iter().flatten().fold(MAX_AGE, Micros::min),
        })
    }

    #[inline]
    pub(super) fn is_for(&self, op: &Op) -> bool {
        self.cost == op.cost() && self.limit.has_terms_of(&op.limit)
    }

    #[inline]
    pub(super) fn outcome_for(&self, op: &Op, now: Micros) -> Option<Outcome> {
        // Redis has to see a waiting check, to keep its turn.
        (self.until > now && self.is_for(op) && !op.turn.is_queued())
            .then(|| aged(self.outcome, now.saturating_sub(self.received)))
    }
}

/// `outcome` as it stands `age` later. No wait falls to zero.
#[inline]
fn aged(mut outcome: Outcome, age: Micros) -> Outcome {
    let left = |span: Micros| span.saturating_sub(age).max(1);
    outcome.reset = outcome.reset.map(left);
    if let Verdict::Later { wait: Some(wait) } | Verdict::Banned { wait } = &mut outcome.verdict {
        *wait = Duration::from_micros(left(micros(*wait)));
    }
    outcome
}
