//! One operation on its way to Redis, and what is done with its reply.
//!
//! A message that has certainly not run is sent again for as long as it matters. One that may have
//! run is sent again only if running twice does no harm. One that is overdue has not failed yet: its
//! reply may still come.

use std::{mem, sync::Arc};

use ratelimit_core::{
    engine::{Action, Micros},
    internal::lock,
};

use super::{
    Charge, Confirmer, InFlight, Outbox, confirm,
    schedule::{Item, renewal_interval},
};
use crate::{
    Usage,
    accounts::longest_refill,
    store::{
        op::{Failure, Op},
        redis::{Recipient, Request},
    },
};

/// The pause before a message is sent again doubles from the first to the longest.
const FIRST_PAUSE: Micros = 200_000;
const LONGEST_PAUSE: Micros = 1_000_000;

pub(super) struct Message {
    /// What its account counts as unacknowledged for it.
    pub(super) owed: u64,
    pub(super) charge: Option<Arc<Charge>>,
    /// They hear of the first attempt.
    pub(super) waiting: Vec<Confirmer>,
    /// When it stops mattering.
    expires: Micros,
    pause: Micros,
}

struct Sent {
    outbox: Arc<Outbox>,
    message: Message,
    /// In ticks.
    at: Micros,
    in_flight: Option<InFlight>,
}

impl Message {
    pub(super) fn new(outbox: &Outbox, op: &Op) -> Self {
        let quota = op.limit.quota();
        let lifetime = match op.action {
            Action::Release { .. } => quota.lease_micros(),
            Action::Renew { .. } => renewal_interval(op),
            _ => longest_refill(quota, quota.capacity(), &outbox.clock),
        };
        Self {
            owed: 0,
            charge: None,
            waiting: Vec::new(),
            expires: outbox.now() + lifetime,
            pause: FIRST_PAUSE,
        }
    }

    pub(super) fn send(self, outbox: &Arc<Outbox>, usage: Usage) {
        let sent = Sent {
            outbox: outbox.clone(),
            message: self,
            at: outbox.clock.ticks(),
            in_flight: Some(outbox.begin()),
        };
        outbox.redis.enqueue(Request::new(vec![usage], false, sent));
    }

    /// Tells all who wait that it has not arrived in time.
    fn delay(&mut self, op: &Op, failure: Failure) {
        if let Some(charge) = &self.charge {
            charge.delay();
        }
        confirm(mem::take(&mut self.waiting), || {
            Err(failure.error(&op.limit))
        });
    }

    /// Has it sent again, if the rule allows.
    fn fail(mut self, outbox: &Arc<Outbox>, usage: Usage, sent: Micros) {
        let may_repeat = match usage.answer {
            Err(Failure::InDoubt) => !changes_amount(&usage.op),
            Err(Failure::Foreign) => false,
            _ => true,
        };
        let due = outbox.now() + self.pause;
        // The table bounds the messages that it counts.
        let has_room = self.owed > 0 || lock(&outbox.schedule).has_room_for_retry();
        if !may_repeat || due >= self.expires || !has_room {
            return self.end(outbox, &usage, sent);
        }
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        outbox.add(Item::Retry(Box::new(usage), self), due);
    }

    fn end(self, outbox: &Arc<Outbox>, usage: &Usage, sent: Micros) {
        if changes_amount(&usage.op) {
            outbox.accounts.acknowledge(usage, self.owed, sent);
        }
        outbox.on_answer(usage);
        if let Some(charge) = &self.charge {
            outbox.end_charge(charge, usage.answer);
        }
        confirm(self.waiting, || Ok(usage.answer.ok()));
    }
}

impl Recipient for Sent {
    fn overdue(&mut self, usages: &[Usage]) {
        for usage in usages {
            self.message.delay(&usage.op, Failure::InDoubt);
            // A slot must not wait for a reply that may never come.
            if matches!(usage.op.action, Action::Release { .. }) {
                let again = Message {
                    expires: mem::take(&mut self.message.expires),
                    ..Message::new(&self.outbox, &usage.op)
                };
                again.fail(&self.outbox, usage.clone(), self.at);
            }
        }
        self.in_flight = None;
    }

    fn receive(self: Box<Self>, mut usages: Vec<Usage>) {
        let (outbox, mut message) = (&self.outbox, self.message);
        let Some(usage) = usages.pop() else { return };
        if let Err(failure) = usage.answer {
            message.delay(&usage.op, failure);
            return message.fail(outbox, usage, self.at);
        }
        message.end(outbox, &usage, self.at);
    }
}

fn changes_amount(op: &Op) -> bool {
    matches!(op.action, Action::Charge { .. } | Action::Refund { .. })
}
