//! The first stage of a check, which puts it under its uid's override.

use std::sync::atomic::Ordering::Acquire;

use futures_util::future::BoxFuture;

use super::{HAS_BLOCKS, HAS_OVERRIDES, LOADING};
use crate::{
    Decision, Limit, Limiter, Usage,
    limiter::Checking,
    store::op::{Op, Overridden, Queries, Query},
};

impl Limiter {
    /// `op` under its account's override, if that has one.
    pub(crate) async fn overridden(&self, mut op: Op) -> Op {
        if let Some(loading) = self.0.overrides.loading() {
            loading.await;
        }
        let now = || self.0.clock.ticks();
        self.0.overrides.table().apply(&mut op, now);
        op
    }

    pub(crate) fn decide_with_overrides(&self, queries: Queries) -> Checking {
        let Some(loading) = self.0.overrides.loading() else {
            return self.decide_overridden(queries);
        };
        let limiter = self.for_this_thread();
        Checking::pending(async move {
            loading.await;
            limiter.decide_overridden(queries).await
        })
    }

    fn decide_overridden(&self, mut queries: Queries) -> Checking {
        let table = self.0.overrides.table();
        for query in &mut queries {
            table.apply(&mut query.op, || self.0.clock.ticks());
        }
        drop(table);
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
    let shared = &*limiter.0;
    shared.overrides.has_any_of(HAS_OVERRIDES) && {
        let account = shared.digester.digest(uid) ^ limit.name_digest();
        let table = shared.overrides.table();
        table.overrides_account(account, || shared.clock.ticks())
    }
}

/// What a request has to look for.
#[derive(Debug, Clone, Copy)]
pub struct InForce(u8);

impl InForce {
    /// As it is now.
    #[inline]
    pub fn of(limiter: &Limiter) -> Self {
        Self(limiter.0.overrides.flags.load(Acquire))
    }

    /// Whether the process is new, and may not know them all yet.
    #[inline]
    pub fn is_loading(self) -> bool {
        self.0 & LOADING != 0
    }

    /// Whether any uid has an override, or may turn out to have one.
    #[inline]
    pub fn may_have_overrides(self) -> bool {
        self.0 & (LOADING | HAS_OVERRIDES) != 0
    }

    /// Whether any address is known to be blocked.
    #[inline]
    pub fn has_blocks(self) -> bool {
        self.0 & HAS_BLOCKS != 0
    }
}

/// Waits, for at most the timeout, until a new process has loaded the overrides and blocks.
pub fn overrides_loaded(limiter: &Limiter) -> BoxFuture<'static, ()> {
    let loading = limiter.0.overrides.loading();
    Box::pin(async {
        if let Some(loading) = loading {
            loading.await;
        }
    })
}
