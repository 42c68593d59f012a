//! Counts a refusal toward a ban afterwards, where the store cannot tell whether it was deserved.
//!
//! A check that waits is refused many times that its client never sees. And a refusal may be owed
//! only to charges that are about to be refunded, as with parallel logins that all succeed.

use std::time::Duration;

use ratelimit_core::{Verdict, engine::Action};

use super::{Checking, Limiter};
use crate::{
    Decision, Error, Usage,
    answer::usage::Source,
    store::{
        Reply,
        op::{Queries, Query},
    },
    support::clock::micros,
    unsettled::Watch,
};

type Answer = Result<Decision, Error>;

impl Limiter {
    /// Has `decide` answer `queries` [quietly](Self::attempt_quietly), and then counts the refusals
    /// that were deserved.
    pub(super) fn strike_after(
        &self,
        queries: Queries,
        decide: fn(&Self, Queries) -> Checking,
    ) -> Checking {
        if !queries.iter().any(|query| query.op.limit.counts_refusals()) {
            return decide(self, queries);
        }
        let watched = queries
            .iter()
            .filter(|query| query.op.limit.excuses_unsettled());
        let watch = |query: &Query| self.0.unsettled.watch(query.op.account());
        let watches: Vec<_> = watched.map(watch).collect();
        match decide(self, queries).try_ready() {
            Ok(answer) => self.strike(answer, &watches),
            Err(checking) => {
                let limiter = self.clone();
                Checking::pending(async move { limiter.strike(checking.await, &watches).await })
            }
        }
    }

    /// Decides `queries` once, and counts no refusal.
    pub(super) fn attempt_quietly(&self, mut queries: Queries) -> Checking {
        for query in &mut queries {
            query.op.make_quiet();
        }
        if !queries
            .iter()
            .any(|query| query.op.limit.excuses_unsettled())
        {
            return self.attempt(queries);
        }
        let _in_order = self.0.unsettled.lock_order();
        match self.attempt(queries).try_ready() {
            Ok(answer) => Checking::ready(self.hold_charges(answer)),
            Err(checking) => checking,
        }
    }

    /// Notes the charges that excuse refusals until they are settled. This must happen in the order
    /// in which the store decided, so that no refusal is seen before the charges that caused it.
    pub(super) fn hold_charges(&self, mut answer: Answer) -> Answer {
        if let Some(receipt) = answer.as_mut().ok().and_then(Decision::receipt_mut) {
            let charged = receipt
                .usages
                .iter()
                .filter(|usage| usage.limit().excuses_unsettled() && usage.has_taken());
            let hold = |usage: &Usage| self.0.unsettled.hold(usage.op.account());
            receipt.holds = charged.map(hold).collect();
        }
        answer
    }

    fn strike(&self, answer: Answer, watches: &[Watch]) -> Checking {
        let usages = answer.as_ref().map_or(&[][..], Decision::usages).iter();
        let replies: Vec<_> = usages
            .enumerate()
            .filter(|(_, usage)| self.is_deserved(usage, watches))
            .map(|(index, usage)| (index, self.send_strike(usage)))
            .collect();
        let refusal = match answer {
            Ok(refusal) if !replies.is_empty() => refusal,
            answer => return Checking::ready(answer),
        };
        let limiter = self.clone();
        Checking::pending(async move {
            let mut usages = refusal.into_usages();
            for (index, reply) in replies {
                let queries = reply.await.unwrap_or_default();
                let outcome = queries.first().and_then(|query| query.answer.ok());
                if let Some(Verdict::Banned { wait }) = outcome.map(|outcome| outcome.verdict) {
                    limiter.note_ban(&mut usages[index], wait);
                }
            }
            Ok(Decision::new(&limiter, usages))
        })
    }

    fn is_deserved(&self, usage: &Usage, watches: &[Watch]) -> bool {
        let limit = usage.limit();
        let is_at_fault = match (usage.verdict(), limit.longest_wait()) {
            // It would have waited, but for another limit, a full queue or a slow one.
            (Verdict::Later { wait: Some(wait) }, Some(max_wait)) => micros(wait) > max_wait,
            (verdict, _) => matches!(verdict, Verdict::Later { .. } | Verdict::NeverFits),
        };
        let is_excused =
            |watch: &Watch| watch.account() == usage.op.account() && watch.saw_charge();
        is_at_fault
            && limit.counts_refusals()
            && usage.cost() > 0
            && !watches.iter().any(is_excused)
            // A client within its quota can exceed one process's share.
            && !(usage.is_degraded() && self.0.fleet.instances() > 1)
    }

    fn send_strike(&self, usage: &Usage) -> Reply {
        let mut query = Query::from(usage.op.then(Action::Strike));
        if matches!(usage.source, Source::Local) {
            self.change_locally(&mut query);
            return Reply::ready(vec![query]);
        }
        self.0.store.apply(vec![query])
    }

    fn note_ban(&self, usage: &mut Usage, ban_left: Duration) {
        let wait = ban_left.max(usage.verdict().retry_after().unwrap_or_default());
        usage.outcome.verdict = Verdict::Banned { wait };
        if self.0.store.redis().is_some() && !usage.is_degraded() {
            self.0
                .views
                .replace(&usage.op, &usage.outcome, &self.0.clock);
        }
        self.0.wait_queues.on_change(usage.op.account());
    }
}
