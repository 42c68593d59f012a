//! The path of a check. A request has one [`Record`], which is filled in place:
//!
//! | File | Step |
//! |---|---|
//! | `future.rs` | Starts a check, and joins the steps below where one has to wait |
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
pub use self::{future::Checking, record::Record, request::Check};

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
}

impl Checker {
    pub(crate) fn new(settings: &LimiterBuilder, clock: Clock, store: Store) -> Self {
        let accounts = Arc::new(Accounts::new(settings.max_keys, &clock));
        let digester = Digester::for_uids(settings.secret.as_deref());
        let on_threshold = settings.threshold_hook.clone();
        let outbox = |redis| Outbox::start(redis, &accounts, &clock, on_threshold.clone());
        Self {
            fleet: Fleet::start(settings, store.redis(), &clock, &digester),
            outbox: store.redis().map(outbox),
            store,
            accounts,
            queues: Arc::new(WaitQueues::new()),
            clock,
            digester,
            on_outage: settings.on_outage,
            on_threshold,
            no_credit_warning: Once::new(),
            on_decision: settings.hook.clone(),
            next_slot: RandomState::new().hash_one(std::process::id()).into(),
        }
    }
}
