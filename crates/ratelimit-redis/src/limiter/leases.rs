//! Renews the slots that this process holds in Redis, and sees to it that they are released.

use std::{mem, sync::Mutex, time::Duration};

use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{AbortHandle, abortable},
};
use ratelimit_core::{
    engine::{Action, SlotId, Taken},
    internal::lock,
};

use crate::store::{
    Reply,
    op::{Failure, Op, Queries, Query},
    redis::Redis,
};

/// A slot survives one lost renewal.
const RENEWALS_PER_LEASE: u32 = 3;

const RELEASE_RETRY: Duration = Duration::from_millis(200);

/// Each slot's take, and the task that renews it.
#[derive(Default)]
pub(super) struct Leases(Mutex<HashMap<SlotId, (Op, AbortHandle)>>);

impl Leases {
    /// Takes Redis's answer to a take that may have got a slot.
    pub(super) fn on_answer(&self, take: &Query, redis: &Redis) {
        match take.answer {
            Ok(outcome) if outcome.taken == Taken::Held => self.renew(&take.op, redis),
            // A release does no harm if it got none.
            Err(Failure::InDoubt) => _ = self.release(&take.op, redis),
            _ => {}
        }
    }

    /// Frees the slot of `take`, and resolves to the first attempt's result. A release is safe to
    /// repeat, so one that fails is sent again until the lease has lapsed anyway.
    pub(super) fn release(&self, take: &Op, redis: &Redis) -> Reply {
        if let Some((_, renewing)) = lock(&self.0).remove(&take.slot()) {
            renewing.abort();
        }
        let (release, own) = (take.release(), redis.clone());
        let lapse = redis.runtime().now() + lease(take);
        let first = redis.enqueue(vec![release.clone().into()]);
        let (sender, reply) = Reply::channel();
        let must_repeat = |queries: &Queries| {
            queries
                .iter()
                .any(|query| query.answer.is_err_and(|f| f != Failure::Foreign))
        };
        redis.runtime().spawn(Box::pin(async move {
            let Ok(queries) = first.await else { return };
            let mut has_failed = must_repeat(&queries);
            _ = sender.send(queries);
            while has_failed && own.runtime().now() < lapse {
                own.runtime().sleep(RELEASE_RETRY).await;
                let again = own.enqueue(vec![release.clone().into()]).await;
                has_failed = again.as_ref().is_ok_and(must_repeat);
            }
        }));
        reply
    }

    pub(super) fn release_all(&self, redis: &Redis) {
        let leases = mem::take(&mut *lock(&self.0));
        for (take, renewing) in leases.into_values() {
            renewing.abort();
            self.release(&take, redis);
        }
    }

    fn renew(&self, take: &Op, redis: &Redis) {
        let (cost, slot, own) = (take.cost(), take.slot(), redis.clone());
        let renewal = take.then(Action::Renew { cost, slot });
        let (task, renewing) = abortable(async move {
            loop {
                own.runtime()
                    .sleep(lease(&renewal) / RENEWALS_PER_LEASE)
                    .await;
                own.enqueue(vec![renewal.clone().into()]);
            }
        });
        lock(&self.0).insert(slot, (take.clone(), renewing));
        redis.runtime().spawn(task.map(drop).boxed());
    }
}

fn lease(op: &Op) -> Duration {
    Duration::from_micros(op.limit.quota().lease_micros())
}
