//! Counts a refusal toward a ban afterwards, where the store cannot tell whether it was deserved.
//!
//! A check that waits is refused many times that its client never sees. And a refusal may be owed
//! only to charges that are about to be refunded.

use ratelimit_core::{Verdict, engine::Action};

use super::{Checker, Record, decide::Next};
use crate::{Usage, support::clock::micros};

impl Checker {
    /// Keeps the store from counting such a request's refusals.
    pub(super) fn put_off_strikes(&self, record: &mut Record) {
        let may_excuse = |usage: &Usage| usage.limit().excuses_unsettled();
        if record.may_wait() || record.usages.iter().any(may_excuse) {
            record.settlements = Some(self.accounts.settlements());
            for usage in &mut record.usages {
                // They are quiet already if the overrides are not known.
                if !matches!(usage.op.action, Action::Take { strike: true, .. }) {
                    record.settlements = None;
                }
                usage.op.make_quiet();
            }
        }
    }

    /// Counts the refusals that were put off and deserved, if that takes no call to Redis.
    #[inline]
    pub(super) fn strike(&self, record: &mut Record) -> Next {
        let Some(settlements) = record.settlements else {
            return Next::Finish;
        };
        let mut for_redis = Vec::new();
        let usages = record.usages.iter_mut().enumerate();
        for (index, usage) in usages.filter(|(_, usage)| self.is_deserved(usage, settlements)) {
            let mut strike = usage.then(Action::Strike);
            if self.apply_here(usage, &mut strike) {
                self.note_ban(usage, &strike);
            } else {
                for_redis.push(index);
            }
        }
        if for_redis.is_empty() {
            Next::Finish
        } else {
            Next::Strike(for_redis)
        }
    }

    pub(super) async fn strike_in_redis(&self, record: &mut Record, indexes: Vec<usize>) {
        let send = |&index: &usize| {
            self.store
                .apply(vec![record.usages[index].then(Action::Strike)])
        };
        let replies: Vec<_> = indexes.iter().map(send).collect();
        for (index, reply) in indexes.into_iter().zip(replies) {
            for strike in reply.await.unwrap_or_default() {
                self.note_ban(&mut record.usages[index], &strike);
            }
        }
    }

    fn is_deserved(&self, usage: &Usage, settlements: u64) -> bool {
        let limit = usage.limit();
        let is_at_fault = match (usage.verdict(), limit.longest_wait()) {
            // It would have waited, but for another limit, a full queue or a slow one.
            (Verdict::Later { wait: Some(wait) }, Some(max_wait)) => micros(wait) > max_wait,
            (verdict, _) => matches!(verdict, Verdict::Later { .. } | Verdict::NeverFits),
        };
        is_at_fault
            && limit.counts_refusals()
            && usage.op.needed() > 0
            && !(limit.excuses_unsettled() && self.accounts.is_excused(&usage.op, settlements))
            // A client within its quota can exceed one process's share.
            && !(usage.is_degraded() && self.fleet.instances() > 1)
    }

    fn note_ban(&self, usage: &mut Usage, strike: &Usage) {
        let Verdict::Banned { wait } = strike.verdict() else {
            return;
        };
        let wait = wait.max(usage.verdict().retry_after().unwrap_or_default());
        usage.set_verdict(Verdict::Banned { wait });
        if self.store.redis().is_some() && !usage.is_degraded() {
            self.accounts.replace(usage);
        }
        self.queues.on_change(usage.op.account());
    }
}
