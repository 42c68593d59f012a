//! All that this process knows of one account.

use std::sync::Arc;

use ratelimit_core::{
    Quota, Verdict,
    engine::{Action, Micros, Outcome, Taken},
};

use super::{
    balance::Balance,
    own::OwnSpending,
    repeat::{MAX_AGE, Repeat},
    share::Local,
};
use crate::{
    outbox::Charge,
    store::op::Op,
    support::{
        clock::micros,
        table::{self, Worth},
    },
};

/// An outage ignores what Redis said longer than this before it began: a pardon may have come since.
pub(super) const MAX_AGE_AT_OUTAGE: Micros = 300_000_000;
/// A steady client's bucket is whole between its requests, and an outage still has to know its pace.
const PACE_KEPT: Micros = 5_000_000;
/// A settled charge goes on excusing the checks that began before, and none takes longer than this.
const EXCUSE_KEPT: Micros = 60_000_000;

#[derive(Default)]
pub(super) struct Entry {
    /// An answer to an operation that left before this may be older than `balance`.
    pub(super) as_of: Micros,
    pub(super) balance: Option<Balance>,
    /// As of `as_of`.
    pub(super) own: OwnSpending,
    /// What this process has admitted or settled, and Redis has yet to confirm.
    pub(super) unacknowledged: u64,
    /// The latest charge, which takes on credit join until it is sent.
    pub(super) charge: Option<Arc<Charge>>,
    /// Until then, less than the tolerance is left. To forget that would grant a new credit.
    low_until: Micros,
    /// What this process has counted by itself, in an outage.
    pub(super) local: Option<Box<Local>>,
    pub(super) rest: Option<Box<Rest>>,
    /// That of Redis's last answer.
    worth: Worth,
}

/// What most accounts never need, and the others only for a while.
#[derive(Default)]
pub(super) struct Rest {
    pub(super) repeats: Vec<Repeat>,
    /// Checks that left before this were ahead of a change that this process has sent.
    changed: Micros,
    pub(super) banned_until: Micros,
    /// The end of a pause that this process has set.
    pub(super) paused_until: Micros,

    /// What Redis may never have counted. It holds its part of the credit until `lost_until`.
    pub(super) lost: u64,
    pub(super) lost_until: Micros,

    /// The charges that may yet be refunded, and the number and time of the last settlement.
    pub(super) unsettled: usize,
    pub(super) settled: Option<(u64, Micros)>,
}

impl Entry {
    pub(super) fn rest(&mut self) -> &mut Rest {
        self.rest.get_or_insert_default()
    }

    /// Redis's last answer, if it still says anything of `quota`'s counter.
    #[inline]
    pub(super) fn balance(&self, quota: &Quota, now: Micros) -> Option<Balance> {
        self.balance.filter(|balance| balance.applies(quota, now))
    }

    /// Takes the answer to an operation that left at `sent`, and returns whether it may be repeated.
    #[inline]
    pub(super) fn learn(&mut self, op: &Op, outcome: &Outcome, sent: Micros, now: Micros) -> bool {
        let is_changed = op.is_take() && self.rest.as_ref().is_some_and(|rest| sent < rest.changed);
        // A tolerance's bound needs every answer, and the worst of those that were in flight together.
        let is_tolerant = op.limit.excess().is_some();
        let is_outdated = !is_tolerant && (is_changed || sent < self.as_of);
        let as_of = if is_tolerant { now } else { sent };
        self.count_own(op, outcome, if is_outdated { self.as_of } else { as_of });
        if is_outdated {
            return false;
        }
        let (quota, new) = (op.limit.quota(), Balance::of(&op.limit, outcome, sent, now));
        let may_be_older = sent <= self.as_of && (is_tolerant || op.is_take());
        if !may_be_older || room(new, quota, now) <= room(self.balance, quota, now) {
            self.set_balance(op, outcome, new, sent, now);
        }
        self.as_of = as_of;
        if op.is_take() && !is_changed {
            self.set_verdict(outcome.verdict, now);
        }
        !is_changed
    }

    /// Ages this process's own spending to `as_of`, and adds what Redis has counted of `op`.
    #[inline]
    fn count_own(&mut self, op: &Op, outcome: &Outcome, as_of: Micros) {
        let quota = op.limit.quota();
        let is_whole = self.balance(quota, as_of).is_none();
        self.own = self
            .own
            .aged(quota, as_of.saturating_sub(self.as_of), is_whole);
        self.own.add(match (op.action, outcome.taken) {
            (
                Action::Take { cost: amount, .. } | Action::Charge { amount, .. },
                Taken::Spent(_),
            ) => amount as f32,
            (Action::Refund { amount, .. }, _) => -(amount as f32),
            _ => 0.0,
        });
    }

    pub(super) fn replace(&mut self, op: &Op, outcome: &Outcome, now: Micros) {
        let balance = Balance::of(&op.limit, outcome, now, now);
        self.set_balance(op, outcome, balance, now, now);
        self.set_verdict(outcome.verdict, now);
        self.as_of = now;
        self.on_change(op.action, now);
    }

    /// Applies a change that this process has sent, and disregards the answers to earlier checks.
    pub(super) fn on_change(&mut self, action: Action, now: Micros) {
        let rest = self.rest.get_or_insert_default();
        (rest.changed, rest.repeats) = (now + 1, Vec::new());
        match action {
            Action::Ban { length: 0 } => rest.banned_until = 0,
            Action::Pause { length } => rest.paused_until = rest.paused_until.max(now + length),
            Action::Reset => (self.balance, rest.paused_until) = (None, 0),
            _ => {}
        }
    }

    #[inline]
    fn set_balance(
        &mut self,
        op: &Op,
        outcome: &Outcome,
        balance: Option<Balance>,
        sent: Micros,
        now: Micros,
    ) {
        let (quota, excess) = (op.limit.quota(), op.limit.excess().unwrap_or(0));
        (self.balance, self.worth) = (balance, Worth::used(outcome.remaining, quota.capacity()));
        // A late answer knows nothing of what the outage has admitted since it left.
        if let Some(local) = self.local.as_mut().filter(|local| sent >= local.spent_at) {
            local.spent = 0;
        }
        let low = balance.filter(|_| outcome.remaining < excess);
        self.low_until = low.map_or(0, |balance| now + balance.wait(quota, excess, now));
    }

    #[inline]
    fn set_verdict(&mut self, verdict: Verdict, now: Micros) {
        if let Some(rest) = &mut self.rest {
            rest.banned_until = 0;
            // Another process may have ended the pause early.
            if verdict.is_allowed() {
                rest.paused_until = 0;
            }
        }
        match verdict {
            Verdict::Banned { wait } => {
                (self.rest().banned_until, self.worth) = (now + micros(wait), Worth::Banned);
            }
            Verdict::Later { .. } => self.worth = Worth::Refusing,
            _ => {}
        }
    }
}

/// Orders balances by what is left, and then by how soon more comes.
fn room(balance: Option<Balance>, quota: &Quota, now: Micros) -> (u64, Micros) {
    match balance.filter(|balance| balance.applies(quota, now)) {
        Some(balance) => (balance.left(quota, now), Micros::MAX - balance.whole),
        None => (u64::MAX, 0),
    }
}

impl Rest {
    fn expires(&self) -> Micros {
        let excuses_until = self.settled.map_or(0, |(_, time)| time + EXCUSE_KEPT);
        (self.banned_until.max(self.changed + MAX_AGE)).max(excuses_until)
    }

    fn is_pinned(&self, now: Micros) -> bool {
        self.unsettled > 0 || now < self.lost_until.max(self.paused_until)
    }
}

impl table::Entry for Entry {
    fn shrink(&mut self, now: Micros) {
        let expires = self.as_of + MAX_AGE;
        (self.rest).take_if(|rest| now >= expires.max(rest.expires()) && !rest.is_pinned(now));
    }

    #[inline]
    fn worth(&self, now: Micros) -> Worth {
        // For `MAX_AGE` it may hold a repeat, or stand in the way of an outdated one.
        let mut expires = self
            .balance
            .map_or(0, |balance| balance.whole)
            .max(self.as_of + MAX_AGE);
        let mut is_pinned = self.unacknowledged > 0 || now < self.low_until;
        if let Some(rest) = &self.rest {
            expires = expires.max(rest.expires());
            is_pinned |= rest.is_pinned(now);
        }
        let has_pace = self.own.is_recent() && now < self.as_of + PACE_KEPT;
        let heard = match () {
            () if is_pinned => Worth::Pinned,
            () if now >= expires && !has_pace => Worth::Expired,
            () if now >= expires || now > self.as_of + MAX_AGE_AT_OUTAGE => Worth::Used(0),
            () => self.worth,
        };
        (self.local.as_ref()).map_or(heard, |local| local.worth(now).max(heard))
    }
}
