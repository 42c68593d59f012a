//! Each algorithm's promise, written as plainly as possible: it keeps the whole history, and
//! replays it for every question.

use ratelimit_core::{Algorithm, Quota, engine::Micros};

use crate::support::clock::micros;

#[derive(Clone, Copy)]
pub(super) enum Event {
    Spend(u64),
    Grant(u64),
}

pub(super) struct Model {
    pub(super) quota: Quota,
    pub(super) history: Vec<(Micros, Event)>,
    /// Each slot's id, weight and lapse.
    pub(super) slots: Vec<(u64, u64, Micros)>,
}

impl Model {
    pub(super) fn new(quota: Quota) -> Self {
        Self {
            quota,
            history: Vec::new(),
            slots: Vec::new(),
        }
    }

    pub(super) fn spendable(&self, now: Micros) -> u64 {
        self.present(now).saturating_sub(self.quota.lent())
    }

    pub(super) fn lendable(&self, now: Micros) -> u64 {
        let live = self.slots.iter().filter(|(_, _, lapse)| *lapse > now);
        let held = live.map(|(_, weight, _)| weight).sum();
        self.present(now)
            .min(self.quota.lent())
            .saturating_sub(held)
    }

    pub(super) fn slot_weight(&self, cost: u64) -> u64 {
        match self.quota.algorithm() {
            Algorithm::Concurrency => cost,
            _ => 1,
        }
    }

    pub(super) fn fits(&self, now: Micros, cost: u64) -> bool {
        cost <= self.quota.capacity()
            && (cost <= self.spendable(now) || self.slot_weight(cost) <= self.lendable(now))
    }

    fn present(&self, now: Micros) -> u64 {
        let (capacity, period) = (self.quota.capacity(), self.quota.period().map_or(1, micros));
        let start = now - now % period;
        match self.quota.algorithm() {
            Algorithm::TokenBucket => self.tokens(now, capacity, self.quota.count(), period),
            Algorithm::Stock => self.tokens(now, 0, 0, 1),
            Algorithm::SlidingLog => capacity - self.spent(now + 1 - period..now + 1),
            // The calendars under test are minutes and hours in UTC.
            Algorithm::Calendar => capacity - self.spent(start..now + 1),
            Algorithm::FixedWindow => {
                let times = self.history.iter().map(|(time, _)| *time);
                let opened = times.fold(
                    0,
                    |open, time| if time < open + period { open } else { time },
                );
                capacity - self.spent(opened..if now < opened + period { now + 1 } else { 0 })
            }
            Algorithm::SlidingCounter => {
                let previous = u128::from(self.spent(start - period..start));
                let share = (previous * u128::from(start + period - now)).div_ceil(period.into());
                capacity - self.spent(start..now + 1) - share as u64
            }
            _ => capacity,
        }
    }

    fn spent(&self, during: std::ops::Range<Micros>) -> u64 {
        let cost = |(time, event): &(Micros, Event)| match event {
            Event::Spend(cost) if during.contains(time) => *cost,
            _ => 0,
        };
        self.history.iter().map(cost).sum()
    }

    /// Counts in parts of a token, `period` to the token, so that nothing is rounded.
    fn tokens(&self, now: Micros, at_first: u64, count: u64, period: Micros) -> u64 {
        let parts = |tokens: u64| u128::from(tokens) * u128::from(period);
        let full = parts(self.quota.capacity());
        let (mut level, mut last) = (parts(at_first), 0);
        for &(time, event) in self.history.iter().chain(&[(now, Event::Grant(0))]) {
            level = full.min(level + u128::from(time - last) * u128::from(count));
            level = match event {
                Event::Spend(cost) => level - parts(cost),
                Event::Grant(amount) => full.min(level + parts(amount)),
            };
            last = time;
        }
        (level / u128::from(period)) as u64
    }
}
