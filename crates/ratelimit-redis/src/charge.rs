//! What a process has admitted on credit for one account, and tells Redis in one operation.

use std::{mem, sync::Mutex};

use ratelimit_core::{
    engine::{Action, Micros},
    internal::lock,
};
use tokio::sync::oneshot;

use crate::store::op::{Op, Queries};

/// The receipts of its takes share it, so that each can be refunded at any stage.
pub(crate) struct Charge {
    /// Its first take, which names the account and the quota.
    pub(crate) take: Op,
    /// In ticks of this process's clock.
    pub(crate) opened: Micros,
    stage: Mutex<Stage>,
}

enum Stage {
    Owed {
        amount: u64,
    },
    /// Refunds wait for the reply, which has the stamp that they need.
    Sent {
        refunds: Vec<Refund>,
    },
    Ended(Fate),
}

/// What became of a charge that was sent.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fate {
    /// Redis has counted it, and gave this stamp for refunds.
    Counted(Micros),
    /// Redis may have counted it, so it is neither sent again nor refunded.
    Lost,
}

pub(crate) struct Refund {
    pub(crate) amount: u64,
    pub(crate) reply: oneshot::Sender<Queries>,
}

/// What is left to do for a refund.
pub(crate) enum Refunded {
    /// It has been taken off what is owed.
    Deducted(Refund),
    /// It will be handed back when the charge's reply comes.
    Deferred,
    AfterTheEnd(Refund, Fate),
}

impl Charge {
    pub(crate) fn new(take: Op, opened: Micros) -> Self {
        let amount = take.cost();
        Self {
            take,
            opened,
            stage: Mutex::new(Stage::Owed { amount }),
        }
    }

    /// Adds a take's cost and returns the sum, unless the charge has been sent.
    #[inline]
    pub(crate) fn add(&self, cost: u64) -> Option<u64> {
        let Stage::Owed { amount } = &mut *lock(&self.stage) else {
            return None;
        };
        *amount += cost;
        Some(*amount)
    }

    /// Marks it as sent and returns the operation with its amount, if anything is owed.
    pub(crate) fn begin_sending(&self) -> Option<(Op, u64)> {
        let stage = &mut *lock(&self.stage);
        let Stage::Owed { amount } = *stage else {
            return None;
        };
        // One that was wholly refunded closes too, since nothing would send it later.
        let refunds = Vec::new();
        *stage = Stage::Sent { refunds };
        (amount > 0).then(|| (self.take.then(Action::Charge { amount }), amount))
    }

    /// Records its fate, and returns the refunds that waited for it.
    pub(crate) fn end(&self, fate: Fate) -> Vec<Refund> {
        self.move_to(Stage::Ended(fate))
    }

    /// Makes `amount` owed again, since it has not run. Returns the refunds that waited.
    pub(crate) fn owe_again(&self, amount: u64) -> Vec<Refund> {
        self.move_to(Stage::Owed { amount })
    }

    pub(crate) fn refund(&self, refund: Refund) -> Refunded {
        match &mut *lock(&self.stage) {
            Stage::Owed { amount } => {
                *amount = amount.saturating_sub(refund.amount);
                Refunded::Deducted(refund)
            }
            Stage::Sent { refunds } => {
                refunds.push(refund);
                Refunded::Deferred
            }
            Stage::Ended(fate) => Refunded::AfterTheEnd(refund, *fate),
        }
    }

    fn move_to(&self, stage: Stage) -> Vec<Refund> {
        match mem::replace(&mut *lock(&self.stage), stage) {
            Stage::Sent { refunds } => refunds,
            Stage::Owed { .. } | Stage::Ended(_) => Vec::new(),
        }
    }
}
