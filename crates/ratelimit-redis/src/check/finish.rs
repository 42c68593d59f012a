//! The end of a check: what Redis has left unanswered gets the outage answer, a refusal gives back
//! what it took, and the decision goes to `top`, the log, the metrics and the hook.

use std::{mem, time::Duration};

use ratelimit_core::{Algorithm, Verdict};

use super::{Checker, Record, future::Answer};
use crate::{
    Decision, DecisionEvent, Limiter, OnOutage, Receipt, Usage,
    accounts::{Outage, refill_time},
    answer::usage::Source,
    limit::{LimitOptions, counters::Tally},
    store::op::Failure,
};

impl Checker {
    /// Makes an attempt's answer final. If any usage is then without an outcome, the check has failed.
    #[inline]
    pub(super) fn conclude(&self, usages: &mut Vec<Usage>) {
        if usages
            .iter()
            .all(|usage| usage.answer.is_ok() && !usage.refuses())
        {
            return;
        }
        self.fall_back(usages, true);
        // One limit's refusal is an answer, whatever the others would have said.
        let is_refused = usages.iter().any(Usage::refuses);
        if is_refused {
            usages.retain(|usage| usage.answer.is_ok());
        }
        // It may have been decided in parts: across shards, or partly by the fallback.
        if is_refused || usages.iter().any(|usage| usage.answer.is_err()) {
            self.give_back(usages);
        }
    }

    /// Answers what the outage settings allow. Nothing is spent unless the request `may_spend`.
    #[inline]
    pub(super) fn fall_back(&self, usages: &mut [Usage], may_spend: bool) {
        let is_local =
            |usage: &Usage| usage.answer.is_err() && self.fallback_for(usage) == OnOutage::Local;
        let local = usages.iter().filter(|usage| is_local(usage)).count();
        if local > 0 {
            let _in_order = self.accounts.keep_order(usages);
            let mut others_fit = may_spend && !usages.iter().any(|usage| self.stops_request(usage));
            for usage in usages
                .iter()
                .filter(|usage| local > 1 && is_local(usage) && usage.limit().is_enforced())
            {
                let mut quiet = usage.op.clone();
                quiet.make_quiet();
                let judged = self.accounts.take_share(&quiet, self.outage(usage), false);
                others_fit &= judged.is_ok_and(|outcome| outcome.verdict.is_allowed());
            }
            for usage in usages.iter_mut().filter(|usage| is_local(usage)) {
                usage.answer = self
                    .accounts
                    .take_share(&usage.op, self.outage(usage), others_fit);
                usage.source = Source::Local;
            }
            self.accounts.start_excusing(usages);
        }
        for usage in usages.iter_mut().filter(|usage| usage.answer.is_err()) {
            // A shadow fails no request, even for lack of room.
            if self.fallback_for(usage) == OnOutage::Allow || usage.limit().is_shadow() {
                let fits = usage.op.can_fit() || usage.limit().is_soft();
                usage.answer_uncounted(if fits {
                    Verdict::Allowed
                } else {
                    Verdict::NeverFits
                });
                usage.source = Source::Uncounted;
            }
        }
    }

    /// Whether what Redis has made of `usage` means that its request cannot be admitted.
    pub(super) fn stops_request(&self, usage: &Usage) -> bool {
        let is_denied = usage.answer.is_err() && self.fallback_for(usage) == OnOutage::Deny;
        usage.refuses() || (is_denied && !usage.limit().is_shadow())
    }

    fn fallback_for(&self, usage: &Usage) -> OnOutage {
        let limit = usage.limit();
        match LimitOptions::of(limit).on_outage.unwrap_or(self.on_outage) {
            _ if limit.quota().algorithm() == Algorithm::Stock => OnOutage::Deny,
            // A share of it could refuse nothing, and its count would be no overage.
            _ if limit.is_soft() => OnOutage::Allow,
            // Otherwise a flood could buy itself the local shares.
            OnOutage::Local if usage.answer == Err(Failure::Overloaded) => OnOutage::Deny,
            on_outage => on_outage,
        }
    }

    fn outage(&self, usage: &Usage) -> Outage {
        let age = self.store.redis().map(|redis| redis.outage_age(&usage.op));
        Outage {
            instances: self.fleet.instances(),
            is_strict: self.fleet.is_stated(),
            age: age.unwrap_or_default(),
        }
    }

    pub(super) fn finish(&self, record: &mut Record, limiter: &Limiter) -> Answer {
        let mut usages = mem::take(&mut record.usages);
        if !record.unlimited.is_empty() {
            usages.append(&mut record.unlimited);
            usages.sort_by_key(|usage| usage.op.position);
        }
        if let Some(mut recorder) = self.fleet.recorder() {
            for usage in &usages {
                recorder.count(
                    usage.limit(),
                    usage.op.uid,
                    &usage.uid,
                    !usage.verdict().is_allowed(),
                );
            }
        }
        if let Some(error) = usages.iter().find_map(Usage::error) {
            let degraded = usages
                .iter()
                .filter(|usage| usage.answer.is_err() || usage.is_degraded());
            degraded.for_each(|usage| usage.limit().count(Tally::Degraded));
            return Err(error);
        }
        let is_allowed = !usages.iter().any(Usage::refuses);
        for usage in &mut usages {
            if !is_allowed {
                self.allow_for_others_credit(usage);
            }
            if usage.limit().is_shadow() && !usage.verdict().is_allowed() {
                self.shadow_log.note(usage, self.clock.ticks());
            }
            report(usage, is_allowed, record.has_asked_redis);
            if let Some(hook) = &self.on_decision {
                hook(&DecisionEvent { usage, is_allowed });
            }
        }
        let limiter = is_allowed.then(|| limiter.for_this_thread());
        let receipt = Receipt { limiter, usages };
        Ok(Decision { receipt })
    }

    /// Other processes may yet admit a bucket's uid on credit, and a retry has to outwait that debt too.
    #[inline]
    fn allow_for_others_credit(&self, usage: &mut Usage) {
        let limit = usage.limit();
        if let (Some(excess), Verdict::Later { wait: Some(wait) }) =
            (limit.excess(), usage.verdict())
            && limit.quota().algorithm().is_bucket()
            && self.outbox.is_some()
            && !usage.is_degraded()
        {
            let processes = self.fleet.sharing_credit(self.clock.ticks());
            let processes = u64::from(processes.unwrap_or_else(|| self.fleet.instances()));
            // The debt that credit has made already is a part of the wait, and of the tolerance.
            let unspent = excess
                .checked_sub(usage.outcome().overage)
                .unwrap_or(excess);
            let debt = unspent.min(excess / processes * (processes - 1));
            let wait = Some(wait + Duration::from_micros(refill_time(limit.quota(), debt)));
            usage.set_verdict(Verdict::Later { wait });
        }
    }
}

#[inline]
fn report(usage: &Usage, is_allowed: bool, has_asked_redis: bool) {
    let (limit, verdict) = (usage.limit(), usage.verdict());
    let tally = if verdict.is_allowed() {
        // A limit that had room when another refused has admitted nothing.
        is_allowed.then_some(Tally::Allowed)
    } else if limit.is_shadow() {
        Some(Tally::ShadowRefused)
    } else {
        tracing::debug!(target: "ratelimit_redis", rule = limit.name(), ?verdict, "refused");
        Some(Tally::Refused)
    };
    if usage.is_degraded() {
        limit.count(Tally::Degraded);
    } else if let Some(tally) = tally {
        limit.count(tally);
        if limit.excess().is_some() && !has_asked_redis {
            limit.count(Tally::Local);
        }
    }
}
