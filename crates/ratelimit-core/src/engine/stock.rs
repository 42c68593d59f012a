use super::{ANY_STAMP, MAX_USED, Meter, Micros};
use crate::Quota;

/// A bucket with no refill. It stores what is left, so a changed cap neither adds nor takes any.
#[derive(Debug, Default, Clone)]
pub(super) struct Stock {
    tokens: u64,
}

impl Meter for Stock {
    fn used(&self, quota: &Quota, _: Micros) -> u64 {
        quota.capacity.saturating_sub(self.tokens)
    }

    fn frees(&self, _: &Quota, _: Micros, _: u64) -> Option<Micros> {
        None
    }

    fn charge(&mut self, _: &Quota, now: Micros, amount: u64) -> Micros {
        self.tokens = self.tokens.saturating_sub(amount);
        now
    }

    /// Only a grant stops at the cap.
    fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros) {
        let room = match stamp {
            ANY_STAMP => self.used(quota, now),
            _ => MAX_USED - self.tokens,
        };
        self.tokens += amount.min(room);
    }

    fn stamp(&self) -> Micros {
        0
    }

    fn expires(&self, _: &Quota, _: Micros) -> Micros {
        if self.tokens == 0 { 0 } else { Micros::MAX }
    }
}
