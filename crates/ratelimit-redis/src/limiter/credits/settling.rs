//! Settles a take under a tolerance, whether or not Redis has heard of it yet.

use std::sync::Arc;

use ratelimit_core::engine::Action;

use super::Credits;
use crate::{
    Usage,
    answer::usage::Source,
    charge::{Charge, Fate, Refund, Refunded},
    store::{
        Reply,
        op::{Failure, Op, Queries, Query},
    },
};

impl Credits {
    /// Gives back `amount` of a take that joined `charge`.
    pub(in crate::limiter) fn refund(&self, charge: &Charge, amount: u64) -> Reply {
        let (reply, receiver) = Reply::channel();
        self.apply_refund(charge, Refund { amount, reply });
        receiver
    }

    /// Sends `op`, which charges a shortfall of `amount`. Until Redis has answered, that counts
    /// against the credit.
    pub(in crate::limiter) fn charge_shortfall(self: &Arc<Self>, op: &Op, amount: u64) -> Reply {
        let sent = self.clock.ticks();
        let account = self.shard(op).account(op, sent).map(|own| own.owe(amount));
        let answered = self.redis.enqueue(vec![op.clone().into()]);
        let ((reply, receiver), credits, op) = (Reply::channel(), self.clone(), op.clone());
        self.redis.runtime().spawn(Box::pin(async move {
            let Ok(queries) = answered.await else { return };
            if let Some(Ok(outcome)) = queries.first().map(|query| query.answer) {
                credits.learn(&op, &outcome, sent);
            }
            if let Some(own) = account.and(credits.shard(&op).accounts.get_mut(&op)) {
                own.free(amount);
            }
            _ = reply.send(queries);
        }));
        receiver
    }

    /// Undoes a take whose request has turned out to need Redis.
    pub(super) fn cancel(&self, usage: &Usage) {
        if let Source::Credit(charge) = &usage.source {
            self.refund(charge, usage.cost());
        }
    }

    pub(super) fn apply_refund(&self, charge: &Charge, refund: Refund) {
        match charge.refund(refund) {
            Refunded::Deferred => {}
            Refunded::Deducted(Refund { amount, reply }) => {
                if let Some(account) = self.shard(&charge.take).accounts.get_mut(&charge.take) {
                    account.free(amount);
                }
                _ = reply.send(Queries::new());
            }
            Refunded::AfterTheEnd(Refund { amount, reply }, Fate::Counted(stamp)) => {
                let op = charge.take.then(Action::Refund { amount, stamp });
                let answered = self.redis.enqueue(vec![op.clone().into()]);
                self.views.on_change(&op, &self.clock);
                self.redis.runtime().spawn(Box::pin(async {
                    if let Ok(queries) = answered.await {
                        _ = reply.send(queries);
                    }
                }));
            }
            Refunded::AfterTheEnd(Refund { reply, .. }, Fate::Lost) => {
                let (op, answer) = (charge.take.clone(), Err(Failure::InDoubt));
                _ = reply.send(vec![Query { op, answer }]);
            }
        }
    }
}
