use super::{MAX_USED, Meter, Micros};
use crate::Quota;

/// A fixed window, which its first charge opens, or one whose edges the calendar sets.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Window<const IS_CALENDAR: bool> {
    opened: Micros,
    used: u64,
    ends: Micros,
}

impl<const IS_CALENDAR: bool> Window<IS_CALENDAR> {
    #[inline(always)]
    fn at(&self, quota: &Quota, now: Micros) -> Self {
        let (is_open, ends) = if IS_CALENDAR {
            let period = quota.calendar_period(now);
            let is_open = self.used > 0 && self.opened >= period.start;
            // After a step back of the clock, the later period stays in force.
            let is_later = is_open && self.opened >= period.end;
            (is_open, if is_later { self.ends } else { period.end })
        } else {
            let ends = self.opened + quota.period;
            let is_open = self.used > 0 && now < ends;
            (is_open, if is_open { ends } else { now + quota.period })
        };
        let (opened, used) = if is_open {
            (self.opened, self.used)
        } else {
            (now, 0)
        };
        Self { opened, used, ends }
    }
}

impl<const IS_CALENDAR: bool> Meter for Window<IS_CALENDAR> {
    #[inline]
    fn used(&self, quota: &Quota, now: Micros) -> u64 {
        self.at(quota, now).used
    }

    #[inline]
    fn frees(&self, quota: &Quota, now: Micros, _: u64) -> Option<Micros> {
        Some(self.at(quota, now).ends)
    }

    #[inline]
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
