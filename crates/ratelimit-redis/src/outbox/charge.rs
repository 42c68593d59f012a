//! What a process has admitted on credit for one account, and tells Redis in one operation.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use ratelimit_core::{
    Quota,
    engine::{ANY_STAMP, Action, Micros, Taken},
    internal::lock,
};
use tokio::sync::oneshot;

use super::{Confirmation, Confirmer, Outbox, message::Message, schedule::Item};
use crate::{
    Usage,
    store::op::{Answer, Op},
    support::clock::micros,
};

/// A charge is sent within this time, or within a tenth of its quota's period.
const MAX_DELAY: Micros = 1_000_000;
/// Due times are rounded down to this part of the delay, so that charges share calls.
const TICKS_PER_DELAY: u64 = 8;

/// The receipts of its takes share it, so that each can be refunded at any stage.
pub(crate) struct Charge {
    /// Its first take, which names the account and the quota.
    take: Op,
    /// The stamp and the end of the window that admitted it, if Redis has told of that.
    pub(crate) window: Option<(Micros, Micros)>,
    /// As far as this process knows, no window is open, and no earlier charge is about to open one.
    pub(crate) opens_window: bool,
    stage: Mutex<Stage>,
}

enum Stage {
    Owed(u64),
    /// What has been refunded since waits for the reply, which has the stamp that it needs. So do
    /// those who refunded it, until the reply is overdue.
    Sent(u64, Option<Vec<Confirmer>>),
    /// Redis has answered, with this stamp for refunds.
    Counted(Micros),
    /// Redis may have counted it, so it is neither sent again nor refunded.
    Lost,
}

/// When to send the charge that a take has joined.
#[derive(Clone, Copy)]
pub(crate) enum Due {
    /// It is new, and more takes may join it for a while.
    Later,
    /// It was scheduled for an earlier take.
    AsBefore,
    Now,
}

impl Charge {
    pub(crate) fn new(take: &Op, window: Option<(Micros, Micros)>, opens_window: bool) -> Self {
        Self {
            take: take.clone(),
            window,
            opens_window,
            stage: Mutex::new(Stage::Owed(take.cost())),
        }
    }

    /// Adds `take` and returns the sum, unless the charge has been sent or is for other terms or an
    /// earlier window.
    #[inline]
    pub(crate) fn add(&self, take: &Op, now: Micros) -> Option<u64> {
        if self.window.is_some_and(|(_, ends)| ends <= now)
            || !self.take.limit.has_terms_of(&take.limit)
        {
            return None;
        }
        let Stage::Owed(amount) = &mut *lock(&self.stage) else {
            return None;
        };
        *amount += take.cost();
        Some(*amount)
    }

    /// Notes that it has had no reply in time.
    pub(super) fn delay(&self) {
        if let Stage::Sent(_, waiting) = &mut *lock(&self.stage) {
            *waiting = None;
        }
    }
}

impl Outbox {
    /// Has a charge sent when it is `due`.
    #[inline]
    pub(crate) fn charge(self: &Arc<Self>, charge: &Arc<Charge>, due: Due) {
        match due {
            Due::Later => {
                let due = sending_time(charge.take.limit.quota(), self.now());
                self.add(Item::Charge(charge.clone()), due);
            }
            Due::AsBefore => {}
            Due::Now => self.charge_now(charge.clone()),
        }
    }

    /// Sends a charge unless it has been sent, ahead of whatever this thread queues next.
    pub(crate) fn charge_now(self: &Arc<Self>, charge: Arc<Charge>) {
        let mut stage = lock(&charge.stage);
        let Stage::Owed(amount) = *stage else { return };
        // One that was wholly refunded closes too, since nothing would send it later.
        *stage = Stage::Sent(0, Some(Vec::new()));
        drop(stage);
        if amount > 0 {
            let stamp = charge.window.map_or(ANY_STAMP, |(stamp, _)| stamp);
            let op = charge.take.then(Action::Charge { amount, stamp });
            let mut message = Message::new(self, &op);
            (message.owed, message.charge) = (amount, Some(charge));
            message.send(self, Usage::new(op, &[]));
        }
    }

    /// Gives back `amount` of a take that joined `charge`.
    pub(crate) fn refund(self: &Arc<Self>, charge: &Charge, amount: u64) -> Confirmation {
        let (confirmer, confirmation) = oneshot::channel();
        self.apply_refund(charge, amount, vec![confirmer]);
        confirmation
    }

    /// Takes the last answer to a charge, and sends what was refunded meanwhile.
    pub(super) fn end_charge(self: &Arc<Self>, charge: &Charge, answer: Answer) {
        let ended = match answer.map(|outcome| outcome.taken) {
            Ok(Taken::Spent(stamp)) => Stage::Counted(stamp),
            // Its window had ended. No window has this stamp, so a refund changes nothing either.
            Ok(_) => Stage::Counted(0),
            Err(_) => Stage::Lost,
        };
        let sent = mem::replace(&mut *lock(&charge.stage), ended);
        if let Stage::Sent(refunded @ 1.., waiting) = sent {
            self.apply_refund(charge, refunded, waiting.unwrap_or_default());
        }
    }

    fn apply_refund(self: &Arc<Self>, charge: &Charge, amount: u64, mut waiting: Vec<Confirmer>) {
        let mut stage = lock(&charge.stage);
        match *stage {
            Stage::Owed(owed) => {
                *stage = Stage::Owed(owed.saturating_sub(amount));
                drop(stage);
                self.accounts.deduct(&charge.take, amount);
                super::confirm(waiting, || Ok(None));
            }
            Stage::Sent(ref mut refunded, ref mut earlier) => {
                *refunded += amount;
                if let Some(earlier) = earlier {
                    earlier.append(&mut waiting);
                }
            }
            Stage::Counted(stamp) => {
                drop(stage);
                let op = charge.take.then(Action::Refund { amount, stamp });
                self.send_change(Usage::new(op, &[]), waiting);
            }
            Stage::Lost => {}
        }
    }
}

/// When to send a charge that opens at `now`.
fn sending_time(quota: &Quota, now: Micros) -> Micros {
    let tenth = quota
        .period()
        .map_or(MAX_DELAY, |period| micros(period) / 10);
    let delay = tenth.clamp(TICKS_PER_DELAY, MAX_DELAY);
    now + delay - (now + delay) % (delay / TICKS_PER_DELAY)
}
