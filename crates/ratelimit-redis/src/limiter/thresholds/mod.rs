//! Finds the checks and settlements after which a uid has reached a threshold.

mod claimed;
mod notifier;

use std::{mem, sync::Arc};

use ratelimit_core::engine::Action;

use super::{Checking, Limiter};
use crate::{
    Check, Decision, Settlement,
    limit::limit_options,
    limiter::uids::Uids,
    store::{
        Reply, Store,
        op::{Op, Query},
    },
};

pub(super) use self::notifier::Notifier;

impl Limiter {
    /// Has `checking` claim the thresholds that its answer shows to be reached.
    pub(super) fn watch_thresholds(&self, checking: &mut Checking, checks: &[Check<'_>]) {
        let has_thresholds = |check: &&Check<'_>| !limit_options(check.limit).notify_at.is_empty();
        if !checks.iter().any(|check| has_thresholds(&check)) {
            return;
        }
        let account = |check: &Check<'_>| {
            let take = check.take(&self.0.digester).ok()?;
            Some((take.account(), check.uid.into()))
        };
        let watched = checks.iter().filter(has_thresholds);
        let uids = Uids::new(watched.filter_map(account).collect());
        *checking = match checking.take().try_ready() {
            Ok(answer) => Checking::ready(answer.map(|made| self.after_decision(made, uids))),
            Err(checking) => {
                let limiter = self.for_this_thread();
                Checking::pending(async move { Ok(limiter.after_decision(checking.await?, uids)) })
            }
        }
    }

    fn after_decision(&self, mut decision: Decision, uids: Uids) -> Decision {
        let Some(notifier) = &self.0.notifier else {
            return decision;
        };
        for usage in decision.usages() {
            // An outage's counts have no `used`.
            if let (Some(used), Some(uid)) = (usage.used(), uids.of(&usage.op)) {
                match &self.0.store {
                    Store::Memory(memory, _) => {
                        notifier.claim_in_memory(memory, &usage.op, uid, used)
                    }
                    Store::Redis(redis) => notifier.claim_in_redis(redis, &usage.op, uid, used),
                }
            }
        }
        decision.keep_uids(Arc::new(uids));
        decision
    }

    /// Has `settlement` claim the thresholds that its charges reach, even if nobody awaits it.
    pub(crate) fn watch_settlement(&self, settlement: &mut Settlement, uids: &Arc<Uids>) {
        let Some(notifier) = &self.0.notifier else {
            return;
        };
        for reply in &mut settlement.replies {
            let (sender, forwarded) = Reply::channel();
            let mut reply = mem::replace(reply, forwarded);
            match &self.0.store {
                Store::Memory(memory, _) => {
                    let Some(queries) = reply.try_take() else {
                        continue;
                    };
                    for (op, uid, used) in charges(&queries, uids) {
                        notifier.claim_in_memory(memory, op, uid, used);
                    }
                    _ = sender.send(queries);
                }
                Store::Redis(redis) => {
                    let (notifier, own, uids) = (notifier.clone(), redis.clone(), uids.clone());
                    let in_progress = notifier.begin();
                    redis.runtime().spawn(Box::pin(async move {
                        let Ok(queries) = reply.await else { return };
                        for (op, uid, used) in charges(&queries, &uids) {
                            notifier.claim_in_redis(&own, op, uid, used);
                        }
                        drop(in_progress);
                        _ = sender.send(queries);
                    }));
                }
            }
        }
    }
}

/// Each charge of an account that has thresholds, with its uid and what is used after it.
fn charges<'a>(
    queries: &'a [Query],
    uids: &'a Uids,
) -> impl Iterator<Item = (&'a Op, &'a Arc<[u8]>, u64)> {
    let is_charge = |query: &&Query| matches!(query.op.action, Action::Charge { .. });
    queries
        .iter()
        .filter(is_charge)
        .filter_map(|Query { op, answer }| Some((op, uids.of(op)?, op.used(answer.as_ref().ok()?))))
}

/// Whether the limiter has a hook for thresholds. Without one it claims none.
pub fn has_threshold_hook(limiter: &Limiter) -> bool {
    limiter.0.notifier.is_some()
}
