//! One account's use of this process's credit. It reads no clock; times are ticks of the process's.

use std::sync::Arc;

use ratelimit_core::{
    Quota,
    engine::{Micros, Outcome},
};

use crate::{
    Limit,
    charge::Charge,
    limiter::balance::Balance,
    store::op::Op,
    support::table::{self, Worth},
};

#[derive(Default)]
pub(super) struct Account {
    /// The latest charge, which takes join until it is sent.
    pub(super) charge: Option<Arc<Charge>>,
    /// What is owed, or has been sent and has no reply yet.
    unacknowledged: u64,
    /// What Redis may never have counted. It holds its part of the credit until `lost_until`.
    lost: u64,
    lost_until: Micros,
    balance: Option<Balance>,
    /// When the latest reply came.
    heard: Micros,
    /// Until then, less than the tolerance is left. To forget that would grant a new credit.
    low_until: Micros,
}

/// What is left after a take on credit.
pub(super) struct Left {
    pub(super) remaining: u64,
    /// The wait until that grows, if Redis has told.
    pub(super) reset: Option<Micros>,
}

impl Account {
    /// Counts `take` if it fits both the credit and what Redis last said was left.
    #[inline]
    pub(super) fn spend(&mut self, take: &Op, credit: u64, now: Micros) -> Option<Left> {
        if now >= self.lost_until {
            self.lost = 0;
        }
        let (quota, spent) = (
            take.limit.quota(),
            self.unacknowledged + self.lost + take.cost(),
        );
        let balance = self.balance.filter(|balance| balance.applies(quota, now));
        let left = balance.map_or(quota.capacity(), |balance| balance.left(quota, now));
        if spent > credit.min(left) {
            return None;
        }
        self.unacknowledged += take.cost();
        Some(Left {
            remaining: left.min(quota.capacity()) - spent,
            reset: balance.map(|balance| balance.wait(quota, left + 1, now)),
        })
    }

    /// Counts `amount` even if it does not fit.
    pub(super) fn owe(&mut self, amount: u64) {
        self.unacknowledged += amount;
    }

    /// Frees `amount` of the credit, which Redis has counted or which was refunded.
    pub(super) fn free(&mut self, amount: u64) {
        self.unacknowledged = self.unacknowledged.saturating_sub(amount);
        if self.unacknowledged == 0 {
            self.charge = None;
        }
    }

    /// Holds `amount` of the credit at least `until` then.
    pub(super) fn lose(&mut self, amount: u64, until: Micros) {
        self.free(amount);
        self.lost += amount;
        self.lost_until = self.lost_until.max(until);
    }

    /// Takes note of the reply to an operation that left at `sent`.
    pub(super) fn learn(&mut self, limit: &Limit, outcome: &Outcome, sent: Micros, now: Micros) {
        let (quota, new) = (limit.quota(), Balance::of(limit, outcome, now));
        // Of two operations that were in flight together, either may have run last.
        let is_latest = sent > self.heard;
        self.heard = self.heard.max(now);
        if !is_latest && room(self.balance, quota, now) <= room(new, quota, now) {
            return;
        }
        self.balance = new;
        let excess = limit.excess().unwrap_or(0);
        self.low_until = new
            .filter(|_| outcome.remaining < excess)
            .map_or(0, |balance| now + balance.wait(quota, excess, now));
        // A window is whole at its end, but a bucket that is in use may never be.
        if let Some(balance) = new
            && quota.algorithm().is_bucket()
            && now < self.lost_until
        {
            self.lost_until = self.lost_until.max(balance.whole);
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

impl table::Entry for Account {
    const REPLACES: Worth = Worth::Used(u8::MAX);

    #[inline]
    fn worth(&self, now: Micros) -> Worth {
        if self.unacknowledged > 0 || now < self.low_until.max(self.lost_until) {
            Worth::Pinned
        } else if self.balance.is_some_and(|balance| now < balance.whole) {
            Worth::Used(0)
        } else {
            Worth::Expired
        }
    }
}

#[cfg(test)]
mod tests {
    use ratelimit_core::{Verdict, engine::Taken};

    use super::*;
    use crate::{Check, uid::digest::Digester};

    #[test]
    fn of_replies_that_crossed_the_lower_holds_until_a_later_one() {
        let limit = Limit::new("api", Quota::per_day(1_000)).tolerance(5.0);
        let take = Check::new(&limit, "ada").take(&Digester::for_uids(None));
        let take = take.unwrap();
        let left = |remaining| Outcome {
            verdict: Verdict::Allowed,
            remaining,
            overage: 0,
            reset: Some(60_000_000),
            taken: Taken::Spent(0),
        };
        let mut account = Account::default();
        account.learn(&limit, &left(0), 20, 30);
        account.learn(&limit, &left(40), 10, 40);
        assert!(account.spend(&take, 10, 50).is_none());
        account.learn(&limit, &left(40), 60, 70);
        assert_eq!(account.spend(&take, 10, 80).unwrap().remaining, 39);
    }
}
