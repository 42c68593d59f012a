use std::{mem, ops::Range, time::Duration};

use super::{
    ANY_STAMP, Action, Micros, Outcome, SMALL_STEP, SlotId, Taken, Terms,
    balance::{Balance, slot_weight},
    ban::Strikes,
    counter::Counter,
    expiry, is_counted,
    marks::{Marks, threshold_amount},
    slots::Slots,
};
use crate::{Algorithm, Quota, Verdict};

/// Everything that is known of one uid under one limit name.
#[derive(Debug)]
pub struct Account {
    counter: Counter,
    rest: Option<Box<Rest>>,
}

/// What most accounts never need.
#[derive(Debug, Default)]
struct Rest {
    strikes: Strikes,
    pause: Range<Micros>,
    marks: Marks,
    /// A concurrency limit's slots, and the lent tokens of each kind of bucket.
    slots: Vec<(Algorithm, Slots)>,
    /// Counters of other algorithms that have been used under this name.
    parked: Vec<Counter>,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            counter: Counter::new(Algorithm::TokenBucket),
            rest: None,
        }
    }
}

impl Account {
    /// Whether a take of `cost` would be admitted.
    pub fn fits(&mut self, terms: Terms<'_>, now: Micros, cost: u64) -> bool {
        self.under(terms, now, |account| {
            account.balance(terms, now).fits(terms.quota, cost)
        })
    }

    /// Carries out `action`. A take spends only if it fits and `others_fit`.
    pub fn apply(
        &mut self,
        terms: Terms<'_>,
        now: Micros,
        action: Action,
        others_fit: bool,
    ) -> Outcome {
        self.under(terms, now, |account| {
            account.act(terms, now, action, others_fit)
        })
    }

    /// Runs `operation` on the account as `terms` see it.
    #[inline]
    fn under<T>(
        &mut self,
        terms: Terms<'_>,
        now: Micros,
        operation: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.select(terms.quota.algorithm, now);
        let adopted = self.counter.adopted(terms, now);
        let stored = adopted.map(|adopted| Box::new(mem::replace(&mut self.counter, adopted)));
        let result = operation(self);
        if let Some(stored) = stored {
            self.counter.commit_or_restore(*stored);
        }
        result
    }

    #[inline]
    fn act(&mut self, terms: Terms<'_>, now: Micros, action: Action, others_fit: bool) -> Outcome {
        let quota = terms.quota;
        let is_counted = is_counted(quota, terms.is_soft);
        let (mut verdict, mut taken) = (Verdict::Allowed, Taken::Nothing);
        match action {
            Action::Take { cost, .. } if terms.is_soft => {
                if others_fit && cost > 0 && is_counted {
                    taken = self.charge(quota, now, cost);
                }
            }
            Action::Take {
                cost, slot, strike, ..
            } => {
                let balance = self.balance(terms, now);
                if !balance.fits(quota, action.needed()) {
                    verdict = self.refuse(terms, now, action.needed(), balance, strike);
                } else if others_fit && cost > 0 {
                    taken = self.admit(terms, now, cost, balance, slot);
                }
            }
            Action::Charge { stamp, .. } if !is_counted || has_window_ended(quota, now, stamp) => {}
            Action::Charge { amount, .. } => taken = self.charge(quota, now, amount),
            Action::Refund { amount, stamp } => {
                let room = if is_counted {
                    self.counter.used(quota, now)
                } else {
                    0
                };
                if stamp == ANY_STAMP && amount > room {
                    taken = Taken::Surplus(amount - room);
                }
                if is_counted {
                    self.counter.refund(quota, now, amount, stamp);
                }
            }
            Action::Reset => self.reset(terms, now),
            Action::Release { slot, .. } => drop(self.slots(quota).release(now, slot)),
            Action::Renew { slot, .. } => {
                if let Some(weight) = self.slots(quota).release(now, slot) {
                    self.slots(quota).hold(now, slot, weight, terms.lease);
                }
            }
            Action::Ban { length } => self.rest().strikes.ban(now, length),
            Action::Strike => {
                let wait = Duration::from_micros(self.strike(terms, now));
                if !wait.is_zero() {
                    verdict = Verdict::Banned { wait };
                }
            }
            Action::Pause { length } if length == 0 || !terms.waits => {}
            Action::Pause { length } => {
                let pause = &mut self.rest().pause;
                if now + length > pause.end {
                    *pause = now..now + length;
                }
            }
            Action::Forecast { amount } => verdict = self.forecast(terms, now, amount),
        }

        let Balance { used, lendable, .. } = self.balance(terms, now);
        let overage = used.saturating_sub(quota.capacity);
        let reset = (used > 0 && is_counted)
            .then(|| self.counter.wait(quota, now, overage + 1))
            .flatten();
        Outcome {
            verdict,
            remaining: quota.capacity.saturating_sub(used + quota.floor) + lendable,
            overage,
            reset,
            taken,
            marks: 0,
        }
    }

    /// Marks those of `percents` that the usage has reached, for the rest of its window. Returns a bit
    /// for each that was not marked before.
    pub fn mark(&mut self, terms: Terms<'_>, now: Micros, percents: &[u16]) -> u16 {
        self.under(terms, now, |account| {
            let (quota, mut marked) = (terms.quota, 0);
            let used = account.counter.used(quota, now);
            for (index, &percent) in percents.iter().enumerate() {
                if used >= threshold_amount(quota, percent) {
                    let end = now + account.counter.wait(quota, now, used).unwrap_or(0);
                    marked |=
                        u16::from(account.rest().marks.add(quota, percent, now, end)) << index;
                }
            }
            marked
        })
    }

    /// The time from which forgetting this account changes no answer.
    #[inline]
    pub fn expires(&self) -> Micros {
        let Some(rest) = &self.rest else {
            return self.counter.expires;
        };
        let slots = rest.slots.iter().map(|(_, slots)| slots.expires());
        let parked = rest.parked.iter().map(|counter| counter.expires);
        slots
            .chain(parked)
            .chain([expiry(rest.pause.end), rest.marks.expires()])
            .fold(self.counter.expires.max(rest.strikes.expires), Micros::max)
    }

    /// Whether it holds stock, a slot, a ban or a pause, which no passing of time would make up for.
    pub fn is_precious(&self, now: Micros) -> bool {
        self.expires() == Micros::MAX
            || self.rest.as_ref().is_some_and(|rest| {
                rest.strikes.ban_left(now) > 0
                    || rest.pause.end > now
                    || rest.slots.iter().any(|(_, slots)| slots.expires() > now)
            })
    }

    /// Brings forward the counter of `algorithm`, and forgets what has expired.
    #[inline(always)]
    fn select(&mut self, algorithm: Algorithm, now: Micros) {
        if let Some(rest) = &mut self.rest {
            rest.parked.retain(|counter| counter.expires > now);
            if rest.strikes.expires <= now {
                rest.strikes = Strikes::default();
            }
            if rest.marks.expires() <= now {
                rest.marks = Marks::default();
            }
            // A step back of the clock at most doubles a pause.
            let Range { start, end } = rest.pause;
            if expiry(end) <= now || start > now + SMALL_STEP.max(end - start) {
                rest.pause = 0..0;
            }
        }
        if self.counter.algorithm != algorithm {
            let wanted = self.rest.as_mut().and_then(|rest| {
                let index = rest
                    .parked
                    .iter()
                    .position(|counter| counter.algorithm == algorithm)?;
                Some(rest.parked.swap_remove(index))
            });
            let other = mem::replace(
                &mut self.counter,
                wanted.unwrap_or_else(|| Counter::new(algorithm)),
            );
            if other.expires > now {
                self.rest().parked.push(other);
            }
        } else if self.counter.expires <= now {
            self.counter = Counter::new(algorithm);
        }
    }

    #[inline(always)]
    fn balance(&self, terms: Terms<'_>, now: Micros) -> Balance {
        let quota = terms.quota;
        let used = self.counter.used(quota, now);
        let (mut held, mut ban_left, mut pause_left) = (0, 0, 0);
        if let Some(rest) = &self.rest {
            let slots = rest
                .slots
                .iter()
                .find(|(algorithm, _)| *algorithm == quota.algorithm);
            held = slots.map_or(0, |(_, slots)| slots.held(now));
            ban_left = terms
                .ban
                .map_or(0, |rule| rest.strikes.ban_left(now).min(rule.length));
            if terms.waits {
                pause_left = rest.pause.end.saturating_sub(now);
            }
        }
        let present = quota.capacity.saturating_sub(used);
        let overdraft = if terms.is_queued { terms.overdraft } else { 0 };
        let spendable = (quota.capacity + overdraft).saturating_sub(used + quota.floor);
        let lendable = present.min(quota.floor).saturating_sub(held);
        Balance {
            used,
            held,
            spendable,
            lendable,
            ban_left,
            pause_left,
        }
    }

    #[inline(always)]
    fn admit(
        &mut self,
        terms: Terms<'_>,
        now: Micros,
        cost: u64,
        balance: Balance,
        slot: SlotId,
    ) -> Taken {
        if cost <= balance.spendable {
            return self.charge(terms.quota, now, cost);
        }
        self.slots(terms.quota)
            .hold(now, slot, slot_weight(terms.quota, cost), terms.lease);
        Taken::Held
    }

    fn refuse(
        &mut self,
        terms: Terms<'_>,
        now: Micros,
        cost: u64,
        balance: Balance,
        strike: bool,
    ) -> Verdict {
        let quota = terms.quota;
        let possible = quota.count > 0 && cost <= quota.capacity;
        let mut wait = None;
        if possible && !balance.has_room(quota, cost) {
            // The tokens that must be present: enough to borrow one, or else to spend the cost.
            let needed = if balance.held < quota.floor {
                balance.held + 1
            } else {
                quota.floor + cost
            };
            if needed <= quota.capacity && quota.algorithm.refills() {
                wait = self
                    .counter
                    .wait(quota, now, balance.used + needed - quota.capacity);
            }
            self.counter.keep(quota, now);
        }

        if possible && balance.pause_left > 0 {
            wait = wait.max(Some(balance.pause_left));
        }

        let mut ban_left = balance.ban_left;
        if let Some(rule) = terms.ban.filter(|_| cost > 0) {
            // After a step back of the clock, a ban would last that much longer.
            if ban_left > 0 && self.rest().strikes.ban_left(now) > rule.length {
                self.rest().strikes.ban(now, rule.length);
            }
            if strike {
                ban_left = self.strike(terms, now);
            }
        }
        if ban_left > 0 {
            Verdict::Banned {
                wait: Duration::from_micros(ban_left.max(wait.unwrap_or(0))),
            }
        } else if possible {
            Verdict::Later {
                wait: wait.map(Duration::from_micros),
            }
        } else {
            Verdict::NeverFits
        }
    }

    fn forecast(&self, terms: Terms<'_>, now: Micros, amount: u64) -> Verdict {
        let balance = self.balance(terms, now);
        let lacking = (balance.used + amount).saturating_sub(terms.quota.capacity);
        let wait = (lacking > 0).then(|| self.counter.wait(terms.quota, now, lacking));
        let wait = wait.flatten().unwrap_or(0).max(balance.pause_left);
        Verdict::Later {
            wait: Some(Duration::from_micros(wait)),
        }
    }

    /// Counts a refusal, and returns what is then left of a ban.
    ///
    /// It does not count during a pause, or while a lowered quota or a settlement has put the usage
    /// past the capacity, since a client can foresee none of those.
    fn strike(&mut self, terms: Terms<'_>, now: Micros) -> Micros {
        let (balance, most) = (
            self.balance(terms, now),
            terms.quota.capacity + terms.overdraft,
        );
        if let Some(rule) = terms.ban.filter(|rule| rule.refusals > 0)
            && balance.ban_left == 0
            && balance.pause_left == 0
            && balance.used <= most
            && !self.counter.was_lowered(terms.quota, now, most)
        {
            self.rest().strikes.strike(rule, now);
            return self.rest().strikes.ban_left(now);
        }
        balance.ban_left
    }

    #[inline]
    fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Taken {
        let stamp = self.counter.charge(quota, now, amount);
        stamp.map_or(Taken::Nothing, Taken::Spent)
    }

    fn reset(&mut self, terms: Terms<'_>, now: Micros) {
        let quota = terms.quota;
        if let Some(rest) = self.rest.as_mut().filter(|_| terms.waits) {
            rest.pause = 0..0;
        }
        if quota.algorithm == Algorithm::Stock {
            self.counter.refund(quota, now, quota.capacity, ANY_STAMP);
        } else {
            self.counter = Counter::new(quota.algorithm);
        }
        if quota.floor > 0 {
            *self.slots(quota) = Slots::default();
        }
    }

    fn rest(&mut self) -> &mut Rest {
        self.rest.get_or_insert_default()
    }

    fn slots(&mut self, quota: &Quota) -> &mut Slots {
        let all = &mut self.rest().slots;
        let index = all
            .iter()
            .position(|(algorithm, _)| *algorithm == quota.algorithm);
        let index = index.unwrap_or_else(|| {
            all.push((quota.algorithm, Slots::default()));
            all.len() - 1
        });
        &mut all[index].1
    }
}

/// Whether the window that gave `stamp` is over.
fn has_window_ended(quota: &Quota, now: Micros, stamp: Micros) -> bool {
    match quota.algorithm {
        Algorithm::FixedWindow => stamp + quota.period <= now,
        Algorithm::Calendar => stamp < quota.calendar_period(now).start,
        _ => false,
    }
}
