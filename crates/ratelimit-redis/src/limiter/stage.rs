//! The first stage of a check, which puts it under its uid's override.

use futures_util::future::BoxFuture;

use crate::{
    Decision, Limit, Limiter, Usage,
    fleet::overrides::InForce,
    limiter::Checking,
    store::op::{Op, Overridden, Queries, Query},
};

impl Limiter {
    /// `op` under its account's override, if that has one.
    pub(crate) async fn overridden(&self, mut op: Op) -> Op {
        if let Some(loading) = self.0.fleet.loading() {
            loading.await;
        }
        self.0.fleet.apply_overrides([&mut op].into_iter());
        op
    }

    pub(crate) fn decide_with_overrides(&self, queries: Queries) -> Checking {
        let Some(loading) = self.0.fleet.loading() else {
            return self.decide_overridden(queries);
        };
        let limiter = self.for_this_thread();
        Checking::pending(async move {
            loading.await;
            limiter.decide_overridden(queries).await
        })
    }

    fn decide_overridden(&self, mut queries: Queries) -> Checking {
        self.0
            .fleet
            .apply_overrides(queries.iter_mut().map(|query| &mut query.op));
        let is_unlimited = |query: &Query| query.op.overridden == Overridden::Unlimited;
        if !queries.iter().any(is_unlimited) {
            return self.decide(queries);
        }

        let (unlimited, counted): (Queries, Queries) = queries.into_iter().partition(is_unlimited);
        let complete = |mut decision: Decision| {
            decision.add_allowed(
                unlimited
                    .into_iter()
                    .map(|query| Usage::unlimited(query.op)),
            );
            decision
        };
        match self.decide(counted).try_ready() {
            Ok(answer) => Checking::ready(answer.map(complete)),
            Err(checking) => Checking::pending(async { checking.await.map(complete) }),
        }
    }
}

/// Whether `uid` has an override under `limit`'s name.
pub fn has_override(limiter: &Limiter, limit: &Limit, uid: &[u8]) -> bool {
    let account = || limiter.0.digester.digest(uid) ^ limit.name_digest();
    limiter.0.fleet.overrides().has_override(account)
}

impl InForce {
    /// As it is now.
    #[inline]
    pub fn of(limiter: &Limiter) -> Self {
        limiter.0.fleet.in_force()
    }
}

/// Waits, for at most the timeout, until a new process has loaded the overrides and blocks.
pub fn overrides_loaded(limiter: &Limiter) -> BoxFuture<'static, ()> {
    let loading = limiter.0.fleet.loading();
    Box::pin(async {
        if let Some(loading) = loading {
            loading.await;
        }
    })
}
