//! Admits a check with a tolerance ahead of Redis.
//!
//! A process may have one *credit* of an account unacknowledged: the tolerance, divided by the
//! number of processes. Once Redis has passed the quota, the next reply to each process says so, and
//! the process admits no more. So the fleet admits at most the tolerance more than the quota.

use std::sync::Arc;

use ratelimit_core::{
    Verdict,
    engine::{Micros, Outcome, Taken},
};

use super::{Accounts, balance::longest_refill, entry::Entry};
use crate::{
    Usage,
    answer::usage::Source,
    outbox::{Charge, Due},
    store::op::Op,
    support::clock::Clock,
};

impl Accounts {
    /// Admits `take` if it fits both the credit and what Redis last said was left. With no room for
    /// its entry, it does not.
    #[inline]
    pub(crate) fn spend_credit(&self, take: &mut Usage, credit: u64, now: Micros) -> Option<()> {
        let spend = |entry: &mut Entry| entry.spend_credit(&take.op, credit, now, &self.clock);
        let (outcome, source) = self.shard(&take.op).change(&take.op, now, spend)??;
        (take.answer, take.source) = (Ok(outcome), source);
        Some(())
    }

    /// The latest charge of `op`'s account, if Redis has yet to confirm any.
    pub(crate) fn charge_of(&self, op: &Op) -> Option<Arc<Charge>> {
        self.shard(op).read(op, |entry| entry.charge.clone())
    }

    /// Counts `amount` as unacknowledged even if it does not fit. Returns how much was counted.
    pub(crate) fn owe(&self, op: &Op, amount: u64) -> u64 {
        let counted = self.change(op, |entry, _| entry.unacknowledged += amount);
        counted.map_or(0, |()| amount)
    }

    /// Frees `amount` that was refunded before Redis heard of it.
    pub(crate) fn deduct(&self, op: &Op, amount: u64) {
        self.change(op, |entry, _| entry.free(amount));
    }

    /// Takes the end of a change that left at `sent`, for which `owed` was unacknowledged. Without an
    /// outcome, that goes on holding its part of the credit until the counter would be whole.
    pub(crate) fn acknowledge(&self, change: &Usage, owed: u64, sent: Micros) {
        let op = &change.op;
        // Under one lock, or the freed credit could be spent on the old balance.
        self.change(op, |entry, now| {
            entry.free(owed);
            if let Ok(outcome) = &change.answer {
                entry.learn(op, outcome, sent, now);
                entry.outdate_repeats(outcome, now);
            } else if owed > 0 && op.limit.excess().is_some() {
                let (quota, lost) = (op.limit.quota(), entry.lost(now));
                let rest = entry.rest();
                rest.lost = lost + owed;
                rest.lost_until = now + longest_refill(quota, quota.capacity(), &self.clock);
            }
        });
    }
}

impl Entry {
    #[inline]
    fn spend_credit(
        &mut self,
        take: &Op,
        credit: u64,
        now: Micros,
        clock: &Clock,
    ) -> Option<(Outcome, Source)> {
        let quota = take.limit.quota();
        let balance = self.balance(quota, now);
        let left = balance.map_or(quota.capacity(), |balance| balance.left(quota, now));
        let spent = self.unacknowledged + self.lost(now) + take.cost();
        if spent > credit.min(left) {
            return None;
        }
        self.unacknowledged += take.cost();

        let has_windows = !quota.algorithm().is_bucket();
        let window = balance
            .filter(|_| has_windows)
            .and_then(|balance| balance.window(now));
        let sum = self.charge.as_ref().and_then(|own| own.add(take, now));
        let charge = match self.charge.as_ref() {
            Some(charge) if sum.is_some() => charge.clone(),
            earlier => {
                let is_opening = earlier.is_some_and(|earlier| earlier.window.is_none());
                let charge =
                    Charge::new(take, window, has_windows && window.is_none() && !is_opening);
                self.charge.insert(Arc::new(charge)).clone()
            }
        };
        let owed = sum.unwrap_or(take.cost());
        // A window opens when Redis first hears of it. If that were late for a busy uid, the window
        // would count more than one period's requests.
        let is_busy = sum.is_some() || self.balance.is_some();
        let due = match sum {
            _ if 2 * owed >= credit || (charge.opens_window && is_busy) => Due::Now,
            Some(_) => Due::AsBefore,
            None => Due::Later,
        };

        let reset = match balance {
            Some(balance) => balance.wait(quota, left + 1, now),
            None => longest_refill(quota, 1, clock),
        };
        let mut outcome = Outcome::new(
            Verdict::Allowed,
            left.min(quota.capacity()) - spent,
            Some(reset),
        );
        // The charge gets the real stamp, from Redis.
        outcome.taken = Taken::Spent(0);
        Some((outcome, Source::Credit(charge, due)))
    }

    #[inline]
    fn lost(&self, now: Micros) -> u64 {
        let holding = self.rest.as_ref().filter(|rest| now < rest.lost_until);
        holding.map_or(0, |rest| rest.lost)
    }

    fn free(&mut self, amount: u64) {
        self.unacknowledged = self.unacknowledged.saturating_sub(amount);
        if self.unacknowledged == 0 {
            self.charge = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use ratelimit_core::Quota;

    use super::*;
    use crate::{Check, Limit, uid::digest::Digester};

    #[test]
    fn of_replies_that_crossed_the_lower_holds_until_a_later_one() {
        let limit = Limit::new("api", Quota::per_day(1_000)).tolerance(5.0);
        let take = Check::new(&limit, "ada").take(&Digester::for_uids(None)).op;
        let left = |remaining| Outcome::new(Verdict::Allowed, remaining, Some(60_000_000));
        let (mut entry, clock) = (Entry::default(), Clock::system());
        entry.learn(&take, &left(0), 20, 30);
        entry.learn(&take, &left(40), 10, 40);
        assert!(entry.spend_credit(&take, 10, 50, &clock).is_none());
        entry.learn(&take, &left(40), 60, 70);
        let (outcome, ..) = entry.spend_credit(&take, 10, 80, &clock).unwrap();
        assert_eq!(outcome.remaining, 39);
    }
}
