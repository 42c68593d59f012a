//! The path of a check. A request has one [`Record`], which is filled in place:
//!
//! | File | Step |
//! |---|---|
//! | `future.rs` | Takes a check through the steps below, and waits where one needs that |
//! | `decide.rs` | All that needs no I/O: an override, a repeated refusal, credit, a count in memory |
//! | `ask.rs` | The call to Redis |
//! | `finish.rs` | Falls back on the outage setting, gives back what a refusal took, and reports |
//!
//! A wait queue's turn, in `turns.rs`, takes the same steps.

mod adjust;
mod ask;
mod decide;
mod finish;
mod future;
mod record;
mod request;
mod settle;
mod shadow_log;
mod strikes;
mod turns;

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Once, atomic::AtomicU64},
};

use crate::{
    LimiterBuilder, OnOutage,
    accounts::Accounts,
    answer::events::{DecisionHook, ThresholdHook},
    fleet::Fleet,
    outbox::Outbox,
    store::Store,
    support::clock::Clock,
    uid::digest::Digester,
    waiting::WaitQueues,
};

pub(crate) use self::settle::Unclaimed;
use self::shadow_log::ShadowLog;
pub use self::{record::Record, request::Check};

/// Joins the parts of a limiter. Each of them owns its state.
pub(crate) struct Checker {
    pub(crate) store: Store,
    pub(crate) accounts: Arc<Accounts>,
    /// A store in memory needs none.
    pub(crate) outbox: Option<Arc<Outbox>>,
    pub(crate) queues: Arc<WaitQueues>,
    pub(crate) fleet: Fleet,
    pub(crate) clock: Clock,
    pub(crate) digester: Digester,
    pub(crate) on_outage: OnOutage,
    pub(crate) on_threshold: Option<ThresholdHook>,
    on_decision: Option<DecisionHook>,
    /// Starts at random, so that processes do not name their slots alike.
    next_slot: AtomicU64,
    no_credit_warning: Once,
    shadow_log: ShadowLog,
}

impl Checker {
    pub(crate) fn new(builder: &LimiterBuilder, clock: Clock, store: Store) -> Self {
        let accounts = Arc::new(Accounts::new(builder.max_keys, &clock));
        let digester = Digester::for_uids(builder.secret.as_deref());
        let on_threshold = builder.threshold_hook.clone();
        let outbox = |redis| Outbox::start(redis, &accounts, &clock, on_threshold.clone());
        Self {
            fleet: Fleet::start(&builder.settings, store.redis(), &clock, &digester),
            outbox: store.redis().map(outbox),
            store,
            accounts,
            queues: Arc::new(WaitQueues::new()),
            clock,
            digester,
            on_outage: builder.settings.on_outage.unwrap_or_default(),
            on_threshold,
            no_credit_warning: Once::new(),
            shadow_log: ShadowLog::default(),
            on_decision: builder.hook.clone(),
            next_slot: RandomState::new().hash_one(std::process::id()).into(),
        }
    }

    /// Sends all that is owed to Redis, and waits until it has arrived or stalled.
    pub(crate) async fn drain(&self) {
        if let Some((redis, outbox)) = self.store.redis().zip(self.outbox.as_ref()) {
            // A check that was dropped on its way has something to give back once it is answered.
            redis.drain().await;
            outbox.drain().await;
        }
    }
}
