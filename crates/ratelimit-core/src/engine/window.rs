use super::{MAX_USED, Meter, Micros};
use crate::Quota;

/// The fixed window.
#[derive(Debug, Default, Clone)]
pub(super) struct Window {
    opened: Micros,
    used: u64,
}

impl Meter for Window {
    #[inline]
    fn used(&self, quota: &Quota, now: Micros) -> u64 {
        if now < self.opened + quota.period {
            self.used
        } else {
            0
        }
    }

    #[inline]
    fn frees(&self, quota: &Quota, _: Micros, _: u64) -> Option<Micros> {
        Some(self.opened + quota.period)
    }

    #[inline]
    fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Micros {
        if self.used(quota, now) == 0 {
            *self = Self {
                opened: now,
                used: 0,
            };
        }
        self.used = (self.used + amount).min(MAX_USED);
        self.opened
    }

    fn refund(&mut self, _: &Quota, _: Micros, amount: u64, stamp: Micros) {
        if stamp == self.opened {
            self.used = self.used.saturating_sub(amount);
        }
    }

    fn stamp(&self) -> Micros {
        self.opened
    }
}
