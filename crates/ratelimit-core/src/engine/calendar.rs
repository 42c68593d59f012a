use super::{MAX_USED, Meter, Micros};
use crate::Quota;

/// A window whose edges the calendar sets.
#[derive(Debug, Default, Clone)]
pub(super) struct CalendarWindow {
    opened: Micros,
    used: u64,
    ends: Micros,
}

impl CalendarWindow {
    fn at(&self, quota: &Quota, now: Micros) -> Self {
        let period = quota.calendar_period(now);
        if self.used == 0 || self.opened < period.start {
            return Self {
                opened: now,
                used: 0,
                ends: period.end,
            };
        }
        // After a step back of the clock, the later period stays in force.
        let ends = if self.opened < period.end {
            period.end
        } else {
            self.ends
        };
        Self { ends, ..*self }
    }
}

impl Meter for CalendarWindow {
    fn used(&self, quota: &Quota, now: Micros) -> u64 {
        self.at(quota, now).used
    }

    fn frees(&self, quota: &Quota, now: Micros, _: u64) -> Option<Micros> {
        Some(self.at(quota, now).ends)
    }

    fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Micros {
        *self = self.at(quota, now);
        self.used = (self.used + amount).min(MAX_USED);
        self.opened
    }

    fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros) {
        *self = self.at(quota, now);
        if stamp == self.opened {
            self.used = self.used.saturating_sub(amount);
        }
    }

    fn stamp(&self) -> Micros {
        self.opened
    }
}
