//! Decides all that can be decided without I/O, and says what a check needs next.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use ratelimit_core::{
    Verdict,
    engine::{ANY_STAMP, Action},
};

use super::{Checker, Record};
use crate::{
    Usage,
    answer::{events::report_marks, usage::Source},
    store::{
        Store,
        memory::{Memory, Run},
        op::{Failure, Overridden},
        redis::Redis,
    },
    waiting::{Ending, Waiter},
};

#[derive(Default)]
pub(super) enum Next {
    /// As soon as the process knows the overrides.
    #[default]
    Decide,
    AskRedis,
    WaitForTurn,
    /// Have Redis count the refusals at these indexes toward a ban.
    Strike(Vec<usize>),
    Finish,
}

impl Checker {
    pub(super) fn decide(self: &Arc<Self>, record: &mut Record) -> Next {
        self.apply_overrides(record);
        if record.usages.iter().any(|usage| usage.limit().has_extras()) {
            self.put_off_strikes(record);
            record.waiter = Waiter::new(&self.queues, &mut record.usages, &self.clock);
            if (record.waiter.as_mut()).is_some_and(|waiter| waiter.queue_behind_others()) {
                return Next::WaitForTurn;
            }
        }
        if self.attempt(&mut record.usages) {
            self.review(record)
        } else {
            Next::AskRedis
        }
    }

    /// Decides `usages` once, and returns true, unless that takes a call to Redis.
    #[inline(always)]
    pub(super) fn attempt(self: &Arc<Self>, usages: &mut Vec<Usage>) -> bool {
        for Usage { op, .. } in usages.iter_mut().filter(|usage| usage.limit().lends()) {
            if let Action::Take { slot, .. } = &mut op.action {
                *slot = self.next_slot.fetch_add(1, Relaxed) % ANY_STAMP;
            }
        }
        match &self.store {
            Store::Memory(memory, _) => self.apply_in_memory(memory, usages),
            Store::Redis(redis) => {
                if self.accounts.repeat_refusal(usages) || self.admit_on_credit(redis, usages) {
                    return true;
                }
                // In an outage, the usages keep the failure that they start with.
                if usages.iter().any(|usage| !redis.is_down_for(&usage.op)) {
                    return false;
                }
            }
        }
        self.conclude(usages);
        true
    }

    /// Looks at an attempt's answer: a refusal may be waited out, or count toward a ban.
    #[inline]
    pub(super) fn review(self: &Arc<Self>, record: &mut Record) -> Next {
        if (record.waiter.as_mut())
            .is_some_and(|waiter| waiter.queue_after(&record.usages, &self.clock))
        {
            return Next::WaitForTurn;
        }
        self.strike(record)
    }

    pub(super) fn end_wait(self: &Arc<Self>, record: &mut Record, ending: Ending) -> Next {
        match ending {
            // Another of its limits may have refused it, and have a queue of its own.
            Ending::Answered { usages, .. } => {
                record.usages = usages.claim();
                self.review(record)
            }
            Ending::Refused(usages) => {
                record.usages = usages;
                self.strike(record)
            }
        }
    }

    /// Waits until a new process knows the overrides and blocks.
    pub(crate) async fn overrides_loaded(&self) {
        if let Some(loading) = self.fleet.loading() {
            loading.await;
        }
    }

    #[inline]
    pub(super) fn apply_overrides(&self, record: &mut Record) {
        if !self.fleet.in_force().may_have_overrides() && !record.has_optional {
            return;
        }
        let usages = &mut record.usages;
        self.fleet
            .apply_overrides(usages.iter_mut().map(|usage| &mut usage.op));
        usages.retain(|usage| usage.op.overridden != Overridden::Required);
        for mut usage in usages.extract_if(.., |usage| usage.is_unlimited()) {
            usage.answer_uncounted(Verdict::Allowed);
            record.unlimited.push(usage);
        }
    }

    /// Carries out `usages` as one step, and reports the thresholds that they reach.
    #[inline]
    pub(super) fn apply_in_memory(&self, memory: &Memory, usages: &mut [Usage]) {
        let run = || Run::whole_quota(self.clock.now());
        if !usages.iter().any(|usage| usage.limit().has_extras()) {
            return memory.apply(usages, run());
        }
        self.claim_thresholds(usages);
        let in_order = self.accounts.keep_order(usages);
        memory.apply(usages, run());
        self.accounts.start_excusing(usages);
        drop(in_order);
        if let Some(hook) = &self.on_threshold {
            usages.iter().for_each(|usage| report_marks(hook, usage));
        }
    }

    /// Has `usages` mark the thresholds that they find reached, if a hook is to hear of them.
    pub(super) fn claim_thresholds(&self, usages: &mut [Usage]) {
        for usage in usages.iter_mut().filter(|_| self.on_threshold.is_some()) {
            usage.op.claim_thresholds();
        }
    }

    /// Admits a request on credit if all of its takes fit. Otherwise it sends what their accounts
    /// owe, so that the exact check comes behind that.
    #[inline]
    fn admit_on_credit(&self, redis: &Redis, usages: &mut [Usage]) -> bool {
        let is_tolerant = usages.iter().any(|usage| usage.limit().excess().is_some());
        let Some(outbox) = self.outbox.as_ref().filter(|_| is_tolerant) else {
            return false;
        };
        let is_admitted = self.spend_credit(redis, usages).is_some();
        for usage in usages {
            match &usage.source {
                Source::Credit(charge, due) if is_admitted => outbox.charge(charge, *due),
                Source::Credit(charge, _) => {
                    outbox.refund(charge, usage.cost());
                    outbox.charge_now(charge.clone());
                    (usage.answer, usage.source) = (Err(Failure::Unavailable), Source::Store);
                }
                _ => {}
            }
            if !is_admitted {
                outbox.send_owed(&usage.op);
            }
        }
        is_admitted
    }

    /// Spends until a take does not fit.
    #[inline]
    fn spend_credit(&self, redis: &Redis, usages: &mut [Usage]) -> Option<()> {
        let now = self.clock.ticks();
        let processes = u64::from(self.fleet.sharing_credit(now)?);
        if usages.iter().any(|usage| usage.limit().excess().is_none()) {
            return None;
        }
        for usage in usages {
            let credit = usage.limit().excess()? / processes;
            // A take of nothing is a question, which only Redis can answer.
            if !(1..=credit).contains(&usage.cost()) || redis.is_down_for(&usage.op) {
                if credit == 0 && usage.op.can_fit() {
                    self.no_credit_warning.call_once(|| {
                        tracing::warn!(target: "ratelimit_redis", rule = usage.limit().name(), processes, "a tolerance comes to less than 1 for each process, so checks under that quota wait for Redis; raise the tolerance");
                    });
                }
                return None;
            }
            self.accounts.spend_credit(usage, credit, now)?;
        }
        Some(())
    }
}
