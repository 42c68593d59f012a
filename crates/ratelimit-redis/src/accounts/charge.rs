//! What a process has admitted on credit for one account, and tells Redis in one operation.

use std::{mem, sync::Mutex};

use ratelimit_core::{
    engine::{ANY_STAMP, Action, Micros},
    internal::lock,
};

use crate::{outbox::Confirmer, store::op::Op};

/// The receipts of its takes share it, so that each can be refunded at any stage.
pub(crate) struct Charge {
    /// Its first take, which names the account and the quota.
    pub(crate) take: Op,
    /// The stamp and the end of the window that admitted it, if Redis has told of that.
    window: Option<(Micros, Micros)>,
    /// As far as this process knows, no window is open, and no earlier charge is about to open one.
    pub(super) opens_window: bool,
    stage: Mutex<Stage>,
}

enum Stage {
    Owed {
        amount: u64,
    },
    /// Refunds wait for the reply, which has the stamp that they need.
    Sent {
        refund: Refund,
        is_overdue: bool,
    },
    Ended(Fate),
}

/// What became of a charge that was sent.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fate {
    /// Redis has answered, with this stamp for refunds.
    Counted(Micros),
    /// Redis may have counted it, so it is neither sent again nor refunded.
    Lost,
}

/// An amount to give back, and those who wait to hear of it.
#[derive(Default)]
pub(crate) struct Refund {
    pub(crate) amount: u64,
    pub(crate) waiting: Vec<Confirmer>,
}

/// What is left to do for a refund.
pub(crate) enum Refunded {
    /// It has been taken off what is owed.
    Deducted(Refund),
    /// It goes when the charge's reply comes. These should not wait for that, as it is overdue.
    Deferred(Vec<Confirmer>),
    AfterTheEnd(Refund, Fate),
}

impl Charge {
    pub(super) fn new(take: &Op, window: Option<(Micros, Micros)>, opens_window: bool) -> Self {
        let stage = Mutex::new(Stage::Owed {
            amount: take.cost(),
        });
        Self {
            take: take.clone(),
            window,
            opens_window,
            stage,
        }
    }

    pub(super) fn has_window(&self) -> bool {
        self.window.is_some()
    }

    /// Adds `take` and returns the sum, unless the charge has been sent or is for other terms or an
    /// earlier window.
    #[inline]
    pub(super) fn add(&self, take: &Op, now: Micros) -> Option<u64> {
        if self.window.is_some_and(|(_, ends)| ends <= now)
            || !self.take.limit.has_terms_of(&take.limit)
        {
            return None;
        }
        let Stage::Owed { amount } = &mut *lock(&self.stage) else {
            return None;
        };
        *amount += take.cost();
        Some(*amount)
    }

    /// Marks it as sent and returns its operation, if anything is owed.
    pub(crate) fn begin_sending(&self) -> Option<Op> {
        let stage = &mut *lock(&self.stage);
        let Stage::Owed { amount } = *stage else {
            return None;
        };
        // One that was wholly refunded closes too, since nothing would send it later.
        *stage = Stage::Sent {
            refund: Refund::default(),
            is_overdue: false,
        };
        let stamp = self.window.map_or(ANY_STAMP, |(stamp, _)| stamp);
        (amount > 0).then(|| self.take.then(Action::Charge { amount, stamp }))
    }

    /// Notes that it has had no reply in time, and returns those who waited to refund it.
    pub(crate) fn delay(&self) -> Vec<Confirmer> {
        let Stage::Sent { refund, is_overdue } = &mut *lock(&self.stage) else {
            return Vec::new();
        };
        *is_overdue = true;
        mem::take(&mut refund.waiting)
    }

    /// Records its fate, and returns what was refunded meanwhile.
    pub(crate) fn end(&self, fate: Fate) -> Option<Refund> {
        match mem::replace(&mut *lock(&self.stage), Stage::Ended(fate)) {
            Stage::Sent { refund, .. } if refund.amount > 0 => Some(refund),
            _ => None,
        }
    }

    pub(crate) fn refund(&self, mut new: Refund) -> Refunded {
        match &mut *lock(&self.stage) {
            Stage::Owed { amount } => {
                *amount = amount.saturating_sub(new.amount);
                Refunded::Deducted(new)
            }
            Stage::Sent { refund, is_overdue } => {
                refund.amount += new.amount;
                if !*is_overdue {
                    refund.waiting.append(&mut new.waiting);
                }
                Refunded::Deferred(new.waiting)
            }
            Stage::Ended(fate) => Refunded::AfterTheEnd(new, *fate),
        }
    }
}
