//! Everything other than a check: peeks, resets, grants, bans and settlements.

use ratelimit_core::{
    Algorithm,
    engine::{Action, BanRule},
};

use super::Limiter;
use crate::{
    Check, Error, Limit, Settlement, Usage,
    answer::usage::Source,
    store::{
        Reply,
        op::{Op, Overridden, Queries, Query},
    },
    uid::handle::UidRef,
};

/// A take of nothing, which reads without writing.
pub(crate) const PEEK: Action = Action::Take {
    cost: 0,
    slot: 0,
    strike: false,
};

pub(super) fn ban_rule(limit: &Limit) -> Result<&BanRule, Error> {
    limit.ban_rule().ok_or_else(|| {
        Error::invalid(format_args!(
            "{:?} has no ban setting, or is soft or a shadow, so its checks look for no ban; give it one, and enforce it",
            limit.name()
        ))
    })
}

impl Limiter {
    pub(crate) fn op(&self, limit: &Limit, uid: UidRef<'_>, action: Action) -> Result<Op, Error> {
        let digest = match uid {
            UidRef::Bytes(uid) => Check::new(limit, uid).take(&self.0.digester)?.uid,
            UidRef::Handle(handle) => handle.0,
        };
        Ok(Op::new(limit.for_this_thread(), digest, action))
    }

    pub(super) async fn read(&self, peek: Op) -> Result<Usage, Error> {
        let peek = self.overridden(peek).await;
        if peek.overridden == Overridden::Unlimited {
            return Ok(Usage::unlimited(peek));
        }
        self.send_owed(&peek);
        let queries = self.0.store.apply(vec![peek.into()]).await?;
        self.usage_after(queries)
    }

    /// Carries out `op`, and reads the account as it then stands.
    pub(super) async fn adjust(&self, op: Op) -> Result<Usage, Error> {
        let op = self.overridden(op).await;
        // What an outage has counted, or is counting, must not outlive a pardon.
        let is_stock = op.limit.quota().algorithm() == Algorithm::Stock;
        if matches!(op.action, Action::Reset | Action::Ban { length: 0 }) && !is_stock {
            self.change_locally(&mut op.clone().into());
        }
        let is_pause = matches!(op.action, Action::Pause { .. });
        let _in_flight =
            (is_pause && self.0.store.redis().is_some()).then(|| self.pause_locally(&op));
        self.send_owed(&op);
        let (peek, sent) = (op.then(PEEK), self.0.clock.ticks());
        let reply = self.0.store.apply(vec![op.clone().into(), peek.into()]);
        self.note_change(&op);
        let queries = reply.await?;
        if let Some(error) = queries.iter().find_map(Query::error) {
            return Err(error);
        }
        let usage = self.usage_after(queries)?;
        if self.0.store.redis().is_some() {
            // If it had to be sent again, a check may have overtaken it.
            self.0
                .views
                .replace(&usage.op, &usage.outcome, &self.0.clock);
        }
        if let Some(credits) = self.credits_for(&op) {
            credits.learn(&op, &usage.outcome, sent);
        }
        if usage.is_unlimited() {
            return Ok(Usage::unlimited(usage.op));
        }
        Ok(usage)
    }

    /// Queues what was admitted on credit for `op`'s account, so that `op` comes behind it.
    pub(super) fn send_owed(&self, op: &Op) {
        if let Some(credits) = self.credits_for(op) {
            credits.send_owed(op);
        }
    }

    /// Ends each of `takes` in the store that counted it.
    pub(crate) fn settle(&self, takes: &[Usage], real_cost: impl Fn(&Usage) -> u64) -> Settlement {
        let mut settlement = Settlement::done();
        for take in takes {
            let Some(op) = take.settlement(real_cost(take)) else {
                continue;
            };
            if let (Source::Credit(charge), Action::Refund { amount, .. }, Some(credits)) =
                (&take.source, op.action, &self.0.credits)
            {
                settlement.replies.push(credits.refund(charge, amount));
                continue;
            }
            let reply = match self.0.store.redis() {
                _ if matches!(take.source, Source::Local) => {
                    settlement.replies.push(self.settle_locally(op));
                    continue;
                }
                Some(redis) if take.holds_slot() => self.0.leases.release(&take.op, redis),
                _ => match (op.action, self.credits_for(&op)) {
                    (Action::Charge { amount }, Some(credits)) => {
                        credits.charge_shortfall(&op, amount)
                    }
                    _ => self.0.store.apply(vec![op.clone().into()]),
                },
            };
            self.note_change(&op);
            settlement.replies.push(reply);
        }
        settlement
    }

    fn settle_locally(&self, op: Op) -> Reply {
        match op.action {
            Action::Refund { amount, .. } => self.0.views.change_share(&op, -(amount as i64)),
            Action::Charge { amount } => self.0.views.change_share(&op, amount as i64),
            _ => {}
        }
        let mut query = Query::from(op);
        self.change_locally(&mut query);
        self.0.wait_queues.on_change(query.op.account());
        Reply::ready(vec![query])
    }

    /// To be called once `op` is in the queue, so that no check ahead of it there is remembered.
    fn note_change(&self, op: &Op) {
        if self.0.store.redis().is_some() {
            self.0.views.on_change(op, &self.0.clock);
        }
        self.0.wait_queues.on_change(op.account());
    }

    /// The usage that the last of `queries`, a peek, has found.
    fn usage_after(&self, queries: Queries) -> Result<Usage, Error> {
        let (mut usages, failed) = self.fall_back(queries);
        let error = failed.iter().find_map(Query::error);
        let peek = usages.pop().map(Usage::into_peek);
        peek.ok_or_else(|| error.unwrap_or_else(Error::stopped))
    }
}
