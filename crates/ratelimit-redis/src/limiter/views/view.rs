//! Redis's last answer for one account.

use std::time::Duration;

use ratelimit_core::{
    Verdict,
    engine::{Action, Micros, Outcome, Taken},
};

use super::repeat::{MAX_AGE, Repeat};
use crate::{
    limiter::balance::Balance,
    store::op::Op,
    support::{
        clock::micros,
        table::{self, Worth},
    },
};

/// An outage ignores a view that is older than this when it begins: a pardon may have come since.
const MAX_AGE_AT_OUTAGE: Micros = 300_000_000;

/// A flood may mix costs or tiers on one account.
const MAX_REPEATS: usize = 4;

/// Times are ticks of this process's clock.
pub(super) struct View {
    /// Answers to checks that left before this are out of date.
    as_of: Micros,
    balance: Option<Balance>,
    banned_until: Micros,
    /// What this process has admitted by itself since.
    spent: u64,
    pub(super) repeats: Vec<Repeat>,
    worth: Worth,
}

/// What a view allows a take while Redis does not answer.
#[derive(Clone, Copy)]
pub(crate) enum Share {
    Unknown,
    /// The cost has been taken from this process's share of what was left.
    Taken {
        remaining: u64,
    },
    /// The cost fits what was left, but not this process's share of it.
    TooSmall {
        remaining: u64,
    },
    /// Redis would refuse it too.
    Refused(Outcome),
}

impl View {
    pub(super) fn new() -> Self {
        Self {
            as_of: 0,
            balance: None,
            banned_until: 0,
            spent: 0,
            repeats: Vec::new(),
            worth: Worth::Used(0),
        }
    }

    /// Whether it is newer than the answer to a check that left at `sent`.
    #[inline]
    pub(super) fn is_newer_than(&self, sent: Micros) -> bool {
        sent < self.as_of
    }

    #[inline]
    pub(super) fn update(&mut self, op: &Op, outcome: &Outcome, sent: Micros, received: Micros) {
        let mut balance = Balance::of(&op.limit, outcome, received);
        // Checks that left in the same instant may be learned from in any order.
        if sent == self.as_of
            && self
                .balance
                .zip(balance)
                .is_some_and(|(old, new)| old.used > new.used)
        {
            balance = self.balance;
        }
        (self.as_of, self.balance, self.spent) = (sent, balance, 0);
        (self.banned_until, self.worth) = match outcome.verdict {
            Verdict::Banned { wait } => (received + micros(wait), Worth::Banned),
            Verdict::Later { .. } => (0, Worth::Refusing),
            _ => (
                0,
                Worth::used(outcome.remaining, op.limit.quota().capacity()),
            ),
        };
    }

    pub(super) fn add_repeat(&mut self, op: &Op, repeat: Repeat, now: Micros) {
        self.repeats
            .retain(|old| old.until > now && !old.is_for(op));
        if self.repeats.len() < MAX_REPEATS {
            self.repeats.reserve_exact(1);
            self.repeats.push(repeat);
        }
    }

    /// Drops the refusals that a newer `outcome` may contradict. An answer that had room stays, or
    /// other uids' traffic on a shared limit would send one uid's flood to Redis.
    pub(super) fn outdate_repeats(&mut self, outcome: &Outcome, now: Micros) {
        self.repeats.retain_mut(|repeat| {
            let own = &mut repeat.outcome;
            own.remaining = own.remaining.min(outcome.remaining);
            let has_room = repeat.cost <= own.remaining || repeat.limit.is_soft();
            repeat.until > now && own.verdict.is_allowed() && has_room
        });
        if self.repeats.is_empty() {
            self.repeats = Vec::new();
        }
    }

    /// Applies a change that this process has sent, and disregards the answers to earlier checks.
    pub(super) fn on_change(&mut self, op: &Op, now: Micros) {
        (self.as_of, self.repeats) = (now + 1, Vec::new());
        match (op.action, &mut self.balance) {
            (Action::Ban { length: 0 }, _) => self.banned_until = 0,
            (Action::Reset, balance) => *balance = None,
            (Action::Refund { amount, .. }, Some(balance)) => {
                balance.used = balance.used.saturating_sub(amount);
            }
            (Action::Charge { amount }, Some(balance)) => {
                balance.used = balance.used.saturating_add(amount).min(u64::MAX / 2);
                balance.prolong(op.limit.quota(), amount);
            }
            _ => {}
        }
    }

    pub(super) fn take_share(
        &mut self,
        op: &Op,
        instances: u32,
        outage_start: Micros,
        now: Micros,
    ) -> Share {
        if self.as_of + MAX_AGE_AT_OUTAGE < outage_start {
            return Share::Unknown;
        }
        let (quota, cost) = (op.limit.quota(), op.cost());
        let balance = self
            .balance
            .as_mut()
            .filter(|balance| balance.applies(quota, now));
        let left = balance
            .as_ref()
            .map_or(quota.capacity(), |b| b.left(quota, now));
        let refused = |verdict| Outcome {
            verdict,
            remaining: left.min(quota.capacity()),
            overage: 0,
            reset: balance
                .as_ref()
                .map(|balance| balance.wait(quota, left + 1, now)),
            taken: Taken::Nothing,
        };
        if op.limit.ban_rule().is_some() && now < self.banned_until {
            let wait = Duration::from_micros(self.banned_until - now);
            return Share::Refused(refused(Verdict::Banned { wait }));
        }
        let Some(known) = balance.as_ref().filter(|_| op.can_fit()) else {
            return Share::Unknown;
        };
        if cost > left {
            let wait = Some(Duration::from_micros(known.wait(quota, cost, now)));
            return Share::Refused(refused(Verdict::Later { wait }));
        }
        // As with a whole quota, no share falls to zero.
        let share = (left / u64::from(instances)).max(left.min(1));
        let remaining = share.saturating_sub(self.spent);
        if cost > remaining {
            return Share::TooSmall { remaining };
        }
        self.spent += cost;
        if let Some(balance) = balance {
            balance.prolong(quota, cost.saturating_mul(instances.into()));
        }
        Share::Taken {
            remaining: remaining - cost,
        }
    }

    pub(super) fn change_share(&mut self, spent: i64) {
        self.spent = self.spent.saturating_add_signed(spent).min(u64::MAX / 2);
    }
}

impl table::Entry for View {
    /// Nothing is refused for lack of a view, so a new one always finds room.
    const REPLACES: Worth = Worth::Banned;

    #[inline]
    fn worth(&self, now: Micros) -> Worth {
        let whole = self.balance.map_or(0, |balance| balance.whole);
        // For this long it may hold a repeat, or stand in the way of an outdated one.
        let recent = self.as_of + MAX_AGE;
        if now >= whole.max(self.banned_until).max(recent) {
            Worth::Expired
        } else if now > self.as_of + MAX_AGE_AT_OUTAGE {
            Worth::Used(0)
        } else {
            self.worth
        }
    }
}
