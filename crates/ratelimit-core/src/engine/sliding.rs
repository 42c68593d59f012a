use super::{MAX_USED, Meter, Micros, mul_div};
use crate::Quota;

/// The sliding counter.
#[derive(Debug, Default, Clone)]
pub(super) struct SlidingCounter {
    /// When both counts were last zero.
    since: Micros,
    updated: Micros,
    /// The start of the window of `current`.
    start: Micros,
    current: u64,
    previous: u64,
}

impl SlidingCounter {
    /// Whether its window is one of `quota`'s. Windows of two periods can end together.
    pub(super) fn is_aligned(&self, quota: &Quota) -> bool {
        self.start == self.updated - self.updated % quota.period
    }

    fn at(&self, quota: &Quota, now: Micros) -> Self {
        let updated = self.updated.max(now);
        let start = updated - updated % quota.period;
        let (mut current, mut previous) = (0, 0);
        // Each count goes by the latest time that it can be from, which also suits a changed period.
        for (count, latest) in [
            (self.current, self.updated),
            (self.previous, self.start.saturating_sub(1)),
        ] {
            if latest >= start {
                current = MAX_USED.min(current + count);
            } else if latest + quota.period >= start {
                previous = MAX_USED.min(previous + count);
            }
        }
        let since = if current + previous == 0 {
            updated
        } else {
            self.since
        };
        Self {
            since,
            updated,
            start,
            current,
            previous,
        }
    }
}

impl Meter for SlidingCounter {
    fn used(&self, quota: &Quota, now: Micros) -> u64 {
        let counter = self.at(quota, now);
        let overlap = counter.start + quota.period - counter.updated;
        let (whole, rest) = mul_div(counter.previous, overlap, quota.period);
        counter.current + whole + u64::from(rest > 0)
    }

    fn frees(&self, quota: &Quota, now: Micros, amount: u64) -> Option<Micros> {
        let target = self.used(quota, now) - amount;
        let Self {
            start,
            current,
            previous,
            ..
        } = self.at(quota, now);
        Some(if current <= target {
            start + quota.period - mul_div(target - current, quota.period, previous).0
        } else {
            start + 2 * quota.period - mul_div(target, quota.period, current).0
        })
    }

    fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Micros {
        *self = self.at(quota, now);
        self.current = (self.current + amount).min(MAX_USED);
        self.updated
    }

    fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros) {
        *self = self.at(quota, now);
        if stamp < self.since {
            return;
        }
        if stamp >= self.start {
            self.current = self.current.saturating_sub(amount);
        } else if stamp + quota.period >= self.start {
            self.previous = self.previous.saturating_sub(amount);
        }
    }

    fn stamp(&self) -> Micros {
        self.updated
    }

    fn peak(&self, quota: &Quota, now: Micros) -> Option<u64> {
        let counter = self.at(quota, now);
        Some(counter.current.max(counter.previous))
    }

    fn cut(&mut self, quota: &Quota, now: Micros, most: u64) {
        *self = self.at(quota, now);
        (self.current, self.previous) = (self.current.min(most), self.previous.min(most));
    }
}
