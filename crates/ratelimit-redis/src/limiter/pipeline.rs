//! The path of every check: resolve its quotas, refuse from a view, admit on credit, ask the store,
//! fall back on the outage setting, and report.

use std::sync::atomic::Ordering;

use ratelimit_core::engine::{ANY_STAMP, Action, Micros, Taken};

use super::{
    Checking, Limiter,
    report::{PendingReport, record, report_local, report_usages},
};
use crate::{
    Check, Decision, Error, Limit, Usage, check,
    fleet::overrides::InForce,
    limit::counters::Tally,
    store::{
        op::{Failure, Queries, Query},
        redis::Redis,
    },
};

/// Begins a check. It borrows nothing once this returns.
#[inline]
pub fn start(limiter: &Limiter, checks: &[Check<'_>]) -> Checking {
    let queries = match check::takes(checks, &limiter.0.digester) {
        Ok(queries) => queries,
        Err(error) => return Checking::ready(Err(error)),
    };
    let mut checking = if InForce::of(limiter).may_have_overrides() {
        limiter.decide_with_overrides(queries)
    } else {
        limiter.decide(queries)
    };
    if limiter.0.notifier.is_some() {
        limiter.watch_thresholds(&mut checking, checks);
    }

    let decision = checking.peek().and_then(|answer| answer.as_ref().ok());
    let uid_at = |position: usize| checks[position].uid;
    if let Some(decision) = decision {
        record(limiter, decision, uid_at);
        report_usages(decision, limiter.0.hook.as_ref(), uid_at);
        report_local(decision);
    } else {
        checking.report_later(PendingReport::new(limiter, checks));
    }
    checking
}

impl Limiter {
    /// Decides `queries`, whose quotas are final.
    #[inline]
    pub(crate) fn decide(&self, queries: Queries) -> Checking {
        let any = |has: fn(&Limit) -> bool| queries.iter().any(|query| has(&query.op.limit));
        if any(|limit| limit.longest_wait().is_some()) {
            self.strike_after(queries, Self::wait_for_turn)
        } else if any(Limit::excuses_unsettled) {
            self.strike_after(queries, Self::attempt_quietly)
        } else {
            self.attempt(queries)
        }
    }

    /// Decides `queries` once, without waiting for a turn.
    #[inline]
    pub(super) fn attempt(&self, mut queries: Queries) -> Checking {
        let lends = self.name_slots(&mut queries);
        if !self.0.views.repeat_refusal(&mut queries, &self.0.clock) {
            if let Some(credits) = queries.iter().find_map(|query| self.credits_for(&query.op))
                && let Some(usages) = credits.admit(&queries, &self.0.fleet)
            {
                return Checking::ready(Ok(Decision::new(self, usages)));
            }
            if let Some(redis) = self.0.store.try_check(&mut queries) {
                return self.send(redis, queries, lends);
            }
        }
        Checking::ready(self.conclude(queries))
    }

    /// Gives each take that may hold a slot an id, and returns whether there is one.
    #[inline]
    fn name_slots(&self, queries: &mut [Query]) -> bool {
        let mut lends = false;
        for Query { op, .. } in queries.iter_mut().filter(|query| query.op.limit.lends()) {
            if let Action::Take { slot, .. } = &mut op.action {
                *slot = self.0.next_slot.fetch_add(1, Ordering::Relaxed) % ANY_STAMP;
                lends = true;
            }
        }
        lends
    }

    fn send(&self, redis: &Redis, queries: Queries, lends: bool) -> Checking {
        let (limiter, sent) = (self.for_this_thread(), self.0.clock.ticks());
        let keeps_order =
            |Query { op, .. }: &Query| op.turn.is_queued() || op.limit.excuses_unsettled();
        if !lends && !queries.iter().any(keeps_order) && redis.is_one_call(&queries) {
            let reply = redis.send(queries);
            return Checking::pending(async move {
                match limiter
                    .receive(reply.await?, Queries::new(), sent)
                    .try_ready()
                {
                    Ok(answer) => answer,
                    Err(again) => again.await,
                }
            });
        }
        // These may have something to give back, so they run to the end even if the caller leaves.
        // The limiter's thread also sends them, and takes their answers, in order.
        let (refused, queries) = self.0.views.split_refused(queries, sent);
        let (own, start) = (redis.clone(), redis.runtime().now());
        let task = redis.runtime().run(async move {
            let stops = |query: &Query| limiter.stops_request(query);
            let answered = own.send_in_stages(queries, !refused.is_empty(), stops, start);
            let answer = limiter.receive(answered.await?, refused, sent).await;
            limiter.hold_charges(answer)
        });
        Checking::pending(async { task.await? })
    }

    /// Takes Redis's answer to `queries`, which left at `sent`. The request's other queries were
    /// `refused` from a view.
    #[inline]
    fn receive(&self, mut queries: Queries, refused: Queries, sent: Micros) -> Checking {
        self.0
            .views
            .learn(&queries, !refused.is_empty(), sent, &self.0.clock);
        for query in &queries {
            if let Some(redis) = self.0.store.redis().filter(|_| query.op.limit.lends()) {
                self.0.leases.on_answer(query, redis);
            }
            if let (Some(credits), Ok(outcome)) = (self.credits_for(&query.op), &query.answer) {
                credits.learn(&query.op, outcome, sent);
            }
            if query.op.limit.longest_wait().is_some()
                && query
                    .answer
                    .is_ok_and(|outcome| outcome.verdict.is_allowed())
            {
                self.end_local_pause(&query.op, sent);
            }
        }
        if !refused.is_empty() || queries.len() > 1 {
            queries.extend(refused);
            queries.sort_by_key(|query| query.op.position);
        }
        if queries
            .iter()
            .any(|query| query.answer == Err(Failure::CrossShard))
        {
            // None of it has run, and this time it goes in parts.
            return self.attempt(queries.into_iter().map(|query| query.op.into()).collect());
        }
        Checking::ready(self.conclude(queries))
    }

    /// Fills in what the store left unanswered, and sees to it that a refusal has spent nothing.
    #[inline]
    pub(super) fn conclude(&self, queries: Queries) -> Result<Decision, Error> {
        let (mut usages, failed) = self.fall_back(queries);
        let is_refused = usages.iter().any(Usage::refuses);
        if (is_refused || !failed.is_empty()) && usages.iter().any(Usage::has_taken) {
            self.give_back(&mut usages);
        }
        // One limit's refusal is an answer, whatever the others would have said.
        let Some(error) = failed.iter().find_map(Query::error).filter(|_| !is_refused) else {
            return Ok(Decision::new(self, usages));
        };
        let degraded = usages.iter().filter(|usage| usage.is_degraded());
        for op in degraded
            .map(|usage| &usage.op)
            .chain(failed.iter().map(|query| &query.op))
        {
            op.limit.count(Tally::Degraded);
        }
        Err(error)
    }

    /// Undoes the takes of a request that was decided in parts: across shards, or partly by the
    /// fallback.
    fn give_back(&self, usages: &mut [Usage]) {
        self.settle(usages, |_| 0);
        for usage in usages.iter_mut().filter(|usage| usage.has_taken()) {
            let borrowed_one = usage.holds_slot() && usage.limit().quota().algorithm().is_bucket();
            let amount = if borrowed_one { 1 } else { usage.cost() };
            usage.outcome.give_back(amount);
            usage.outcome.taken = Taken::Nothing;
        }
    }
}
