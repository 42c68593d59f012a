//! What this process admits by itself while Redis does not answer.
//!
//! A take is held both to its share of what Redis last said was left, and to its share of the whole
//! quota. The second is what bounds an outage, whatever became of the first.

use std::time::Duration;

use ratelimit_core::{
    Quota, Verdict,
    engine::{Action, Micros, Outcome, Taken},
    internal::Share,
};

use super::{
    Accounts,
    entry::{Entry, MAX_AGE_AT_OUTAGE},
};
use crate::{
    store::{
        memory::{Counter, Run},
        op::{Answer, Failure, Op},
    },
    support::{
        clock::micros,
        table::{Entry as _, Worth},
    },
};

/// The wait for a cost that fits the quota but not this process's share: Redis may be back by then.
const RETRY_HINT: Duration = Duration::from_secs(2);

/// Unless the share is strict, it is at least one part in this many, so that a large fleet still
/// serves its light users.
const MAX_PARTS: u32 = 10;

#[derive(Clone, Copy)]
pub(crate) struct Outage {
    /// Each quota is shared by this many processes.
    pub(crate) instances: u32,
    /// Whether each gets an equal share, and no more.
    pub(crate) is_strict: bool,
    pub(crate) age: Duration,
}

/// This process's own count of its share of the whole quota.
pub(super) struct Local {
    counter: Counter,
    /// What it has admitted since the entry's balance was true, and when it last did.
    pub(super) spent: u64,
    pub(super) spent_at: Micros,
    share: Share,
    /// The counter goes by the time of day, which was this far ahead of the ticks, modulo 2^64.
    offset: Micros,
}

impl Accounts {
    /// Decides a take. It spends only if it fits and `others_fit`.
    pub(crate) fn take_share(&self, take: &Op, outage: Outage, others_fit: bool) -> Answer {
        let decided = self.change(take, |entry, now| {
            let share = entry.share(take.limit.quota(), outage, now);
            entry.take_share(take, self.run(share, others_fit), outage, now)
        });
        decided.ok_or(Failure::Overloaded)
    }

    /// Applies a refund, charge, release, strike or pardon to what this process has counted by itself.
    pub(crate) fn change_share(&self, op: &Op, instances: u32) -> Answer {
        let changed = self.change(op, |entry, now| {
            let share = entry.local.as_ref().map(|local| local.share);
            let share = share.unwrap_or(Share::new(1, instances));
            match op.action {
                Action::Refund { amount, .. } => {
                    entry.local(share).add_spent(-(amount as i64), now)
                }
                Action::Charge { amount, .. } => entry.local(share).add_spent(amount as i64, now),
                _ => {}
            }
            entry.count(op, self.run(share, true), now)
        });
        changed.ok_or(Failure::Overloaded)
    }

    fn run(&self, share: Share, others_fit: bool) -> Run {
        Run {
            now: self.clock.now(),
            share,
            others_fit,
            may_book: false,
        }
    }
}

impl Entry {
    /// It goes by what was known when the outage began, so it stays the same while that lasts.
    fn share(&self, quota: &Quota, outage: Outage, now: Micros) -> Share {
        if outage.is_strict {
            return Share::new(1, outage.instances);
        }
        let equal = Share::new(1, outage.instances.min(MAX_PARTS));
        let began = now.saturating_sub(micros(outage.age));
        let age = began.saturating_sub(self.as_of);
        match self.balance(quota, began) {
            _ if age > MAX_AGE_AT_OUTAGE => equal,
            Some(balance) if self.own.is_alone(quota, &balance) => Share::WHOLE,
            _ => equal.max(self.own.aged(quota, age, false).pace(quota)),
        }
    }

    fn take_share(&mut self, take: &Op, run: Run, outage: Outage, now: Micros) -> Outcome {
        let (quota, cost, instances) = (take.limit.quota(), take.cost(), outage.instances);
        let is_recent = now.saturating_sub(micros(outage.age)) <= self.as_of + MAX_AGE_AT_OUTAGE;
        let balance = self.balance(quota, now).filter(|_| is_recent);
        let left = balance.map_or(quota.capacity(), |balance| balance.left(quota, now));
        let wait_for = |amount| balance.map(|balance| balance.wait(quota, amount, now));
        let refused =
            |verdict| Outcome::new(verdict, left.min(quota.capacity()), wait_for(left + 1));
        let rest = self.rest.as_deref();
        let banned = rest.map_or(0, |rest| rest.banned_until.saturating_sub(now));
        let paused = rest.map_or(0, |rest| rest.paused_until.saturating_sub(now));
        let spent = self.local.as_ref().map_or(0, |local| local.spent);

        if banned > 0 && is_recent && take.limit.ban_rule().is_some() {
            let wait = Duration::from_micros(banned);
            return refused(Verdict::Banned { wait });
        }
        let for_quota = wait_for(take.needed()).filter(|_| take.needed() > left);
        let for_pause = (paused > 0 && take.limit.longest_wait().is_some()).then_some(paused);
        if let Some(wait) = for_quota.max(for_pause).filter(|_| take.can_fit()) {
            let wait = Some(Duration::from_micros(wait));
            return refused(Verdict::Later { wait });
        }

        let left = left.saturating_sub(self.unacknowledged);
        let share = run.share.of(left).saturating_sub(spent);
        let share = balance.filter(|_| take.can_fit()).map(|_| share);
        if let Some(share) = share.filter(|share| take.needed() > *share) {
            let wait = Some(RETRY_HINT);
            return Outcome::new(Verdict::Later { wait }, share, wait.map(micros));
        }

        let mut own = take.clone();
        own.claimant = 0;
        // A client within its quota can exceed one process's share, and deserves no ban for that.
        if instances > 1 {
            own.make_quiet();
        }
        let mut outcome = self.count(&own, run, now);
        if let Some((mut share, balance)) = share.zip(self.balance.as_mut()) {
            if outcome.taken != Taken::Nothing {
                balance.prolong(quota, run.share.whole_of(cost));
                self.local(run.share).add_spent(cost as i64, now);
                share -= cost;
            }
            outcome.remaining = outcome.remaining.min(share);
        }
        hint(outcome, take, instances)
    }

    fn local(&mut self, share: Share) -> &mut Local {
        self.local.get_or_insert_with(|| {
            Box::new(Local {
                counter: Counter::default(),
                spent: 0,
                spent_at: 0,
                share,
                offset: 0,
            })
        })
    }

    fn count(&mut self, op: &Op, run: Run, now: Micros) -> Outcome {
        let local = self.local(run.share);
        (local.share, local.offset) = (run.share, run.now.wrapping_sub(now));
        let outcome = local.counter.apply(op, run);
        (self.local).take_if(|local| local.spent == 0 && local.worth(now) == Worth::Expired);
        outcome
    }
}

impl Local {
    fn add_spent(&mut self, amount: i64, now: Micros) {
        self.spent = self.spent.saturating_add_signed(amount).min(u64::MAX / 2);
        self.spent_at = now;
    }

    pub(super) fn worth(&self, now: Micros) -> Worth {
        self.counter.worth(now.wrapping_add(self.offset))
    }
}

/// Shortens a wait that is owed only to the share, since the quota itself may have room.
fn hint(mut outcome: Outcome, op: &Op, instances: u32) -> Outcome {
    let wait = match outcome.verdict {
        Verdict::NeverFits if op.can_fit() => RETRY_HINT,
        Verdict::Later { wait: Some(wait) } if instances > 1 => wait.min(RETRY_HINT),
        _ => return outcome,
    };
    outcome.verdict = Verdict::Later { wait: Some(wait) };
    outcome.reset = outcome.reset.map(|reset| reset.min(micros(wait)));
    outcome
}
