//! What a check gets when Redis has not answered it.

use std::{slice, time::Duration};

use ratelimit_core::{
    Algorithm, Verdict,
    engine::{Outcome, Taken},
};

use super::{Limiter, views::Share};
use crate::{
    OnOutage, Usage,
    answer::usage::{Source, Usages},
    limit::limit_options,
    store::{
        memory::Run,
        op::{Failure, Op, Queries, Query},
    },
    support::clock::micros,
};

/// The wait for a cost that fits the quota but not this process's share: Redis may be back by then.
const RETRY_HINT: Duration = Duration::from_secs(2);

impl Limiter {
    /// Answers what the outage settings allow. Returns every answer, and the queries that have none.
    #[inline]
    pub(super) fn fall_back(&self, queries: Queries) -> (Usages, Queries) {
        self.answer_locally(queries, true)
    }

    /// The same answers for a request that is only judged, and spends nothing.
    pub(super) fn fall_back_dry(&self, queries: Queries) -> Usages {
        self.answer_locally(queries, false).0
    }

    #[inline]
    fn answer_locally(&self, queries: Queries, may_spend: bool) -> (Usages, Queries) {
        let (mut usages, mut unanswered) = (Usages::with_capacity(queries.len()), Queries::new());
        for query in queries {
            match query.answer {
                Ok(outcome) => usages.push(Usage::new(query.op, outcome, Source::Store)),
                Err(_) => unanswered.push(query),
            }
        }
        if !unanswered.is_empty() {
            unanswered = self.apply_outage_settings(unanswered, &mut usages, may_spend);
        }
        (usages, unanswered)
    }

    /// Adds an answer to `usages` for each of `queries` that can have one, and returns the others.
    #[cold]
    fn apply_outage_settings(
        &self,
        queries: Queries,
        usages: &mut Usages,
        may_spend: bool,
    ) -> Queries {
        let (mut local, mut failed) = (Queries::new(), Queries::new());
        for query in queries {
            match self.fallback_for(&query) {
                OnOutage::Local => local.push(query),
                OnOutage::Deny if !query.op.limit.is_shadow() => failed.push(query),
                OnOutage::Allow | OnOutage::Deny => usages.push(uncounted(query.op)),
            }
        }
        if !local.is_empty() {
            let others_fit = failed.is_empty() && !usages.iter().any(Usage::refuses);
            self.count_locally(&mut local, may_spend && others_fit);
        }
        for query in local {
            match query.answer {
                Ok(outcome) => usages.push(Usage::new(query.op, outcome, Source::Local)),
                // A shadow fails no request, even for lack of room.
                Err(_) if query.op.limit.is_shadow() => usages.push(uncounted(query.op)),
                Err(_) => failed.push(query),
            }
        }
        usages.sort_by_key(|usage| usage.op.position);
        failed
    }

    /// Whether what Redis has made of `query` means that its request cannot be admitted.
    pub(super) fn stops_request(&self, query: &Query) -> bool {
        let is_denied = query.answer.is_err() && self.fallback_for(query) == OnOutage::Deny;
        query.refuses() || (is_denied && !query.op.limit.is_shadow())
    }

    /// Applies a refund, charge, release or pardon to what this process has counted by itself.
    pub(super) fn change_locally(&self, query: &mut Query) {
        self.0
            .local_counts
            .apply(slice::from_mut(query), self.local_run(true));
    }

    fn fallback_for(&self, query: &Query) -> OnOutage {
        let limit = &query.op.limit;
        match limit_options(limit).on_outage.unwrap_or(self.0.on_outage) {
            _ if limit.quota().algorithm() == Algorithm::Stock => OnOutage::Deny,
            // A share of it could refuse nothing, and its count would be no overage.
            _ if limit.is_soft() => OnOutage::Allow,
            // Otherwise a flood could buy itself the local shares.
            OnOutage::Local if query.answer == Err(Failure::Overloaded) => OnOutage::Deny,
            on_outage => on_outage,
        }
    }

    /// Holds each take both to its share of what Redis last said was left, and to its share of the
    /// whole quota. The second is what bounds an outage, whatever became of the views.
    fn count_locally(&self, queries: &mut Queries, others_fit: bool) {
        let (mut run, now) = (self.local_run(others_fit), self.0.clock.ticks());
        let share = |query: &Query| {
            let outage_age = self
                .0
                .store
                .redis()
                .map(|redis| redis.outage_age(&query.op));
            let outage_start = now.saturating_sub(outage_age.map_or(0, micros));
            self.0
                .views
                .take_share(&query.op, run.instances, outage_start, now)
        };
        let shares: Vec<_> = queries.iter().map(share).collect();

        let mut counted = Queries::new();
        for (query, share) in queries.iter_mut().zip(&shares) {
            let hinted = |remaining| Outcome {
                verdict: Verdict::Later {
                    wait: Some(RETRY_HINT),
                },
                remaining,
                overage: 0,
                reset: Some(micros(RETRY_HINT)),
                taken: Taken::Nothing,
            };
            match *share {
                Share::Refused(outcome) => query.answer = Ok(outcome),
                Share::TooSmall { remaining } => query.answer = Ok(hinted(remaining)),
                Share::Unknown | Share::Taken { .. } => counted.push(query.clone()),
            }
            run.others_fit &= !query.refuses();
        }
        // A client within its quota can exceed one process's share, and deserves no ban for that.
        for query in counted.iter_mut().filter(|_| run.instances > 1) {
            query.op.make_quiet();
        }
        self.0.local_counts.apply(&mut counted, run);

        let unanswered = queries
            .iter_mut()
            .zip(shares)
            .filter(|(query, _)| query.answer.is_err());
        for ((query, share), mut counted) in unanswered.zip(counted) {
            let is_spent = counted
                .answer
                .is_ok_and(|outcome| outcome.taken != Taken::Nothing);
            if let Share::Taken { remaining } = share {
                let unspent = if is_spent { 0 } else { query.op.cost() };
                self.0.views.change_share(&query.op, -(unspent as i64));
                if let Ok(outcome) = &mut counted.answer {
                    outcome.remaining = outcome.remaining.min(remaining + unspent);
                }
            }
            query.answer = counted
                .answer
                .map(|outcome| hint(outcome, &query.op, run.instances));
        }
    }

    fn local_run(&self, others_fit: bool) -> Run {
        Run {
            now: self.0.clock.now(),
            instances: self.0.fleet.instances(),
            others_fit,
        }
    }
}

/// Shortens a wait that is owed only to the share, since the quota itself may have room.
fn hint(mut outcome: Outcome, op: &Op, instances: u32) -> Outcome {
    let wait = match outcome.verdict {
        Verdict::NeverFits if op.can_fit() => RETRY_HINT,
        Verdict::Later { wait: Some(wait) } if instances > 1 => wait.min(RETRY_HINT),
        _ => return outcome,
    };
    outcome.verdict = Verdict::Later { wait: Some(wait) };
    outcome.reset = outcome.reset.map(|reset| reset.min(micros(wait)));
    outcome
}

fn uncounted(op: Op) -> Usage {
    let outcome = Outcome {
        verdict: if op.can_fit() || op.limit.is_soft() {
            Verdict::Allowed
        } else {
            Verdict::NeverFits
        },
        remaining: op.limit.quota().capacity(),
        overage: 0,
        reset: None,
        taken: Taken::Nothing,
    };
    Usage::new(op, outcome, Source::Uncounted)
}
