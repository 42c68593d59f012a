use super::{FOREVER, MAX_USED, Meter, Micros, mul_div};
use crate::Quota;

/// The token bucket. It stores what is missing, not what is left, so a new burst keeps the usage.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Bucket {
    /// When the bucket was last full. Refill has already repaid any charge before that.
    since: Micros,
    updated: Micros,
    used: u64,
    /// Progress toward the next token, in parts of `period`.
    carry: u64,
}

impl Bucket {
    #[inline(always)]
    fn at(&self, quota: &Quota, now: Micros) -> Self {
        // One check asks several times, and after its charge nothing is left to work out.
        if now <= self.updated && self.used > 0 && self.carry < quota.period {
            return *self;
        }
        let updated = self.updated.max(now);
        let (mut gained, mut carry) = mul_div(updated - self.updated, quota.count, quota.period);
        // A larger carry was earned under a longer period, and means nothing under this one.
        if self.carry < quota.period {
            carry += self.carry;
        }
        if carry >= quota.period {
            gained += 1;
            carry -= quota.period;
        }
        if gained >= self.used {
            return Self {
                since: updated,
                updated,
                used: 0,
                carry: 0,
            };
        }
        Self {
            since: self.since,
            updated,
            used: self.used - gained,
            carry,
        }
    }

    /// When `amount` will have come back.
    #[inline(always)]
    fn refilled(&self, quota: &Quota, amount: u64) -> Micros {
        let wait = match mul_div(amount, quota.period, quota.count) {
            (FOREVER, _) => FOREVER,
            (whole, rest) if rest > self.carry => whole + 1,
            (whole, rest) => whole - (self.carry - rest) / quota.count,
        };
        self.updated + wait
    }
}

impl Meter for Bucket {
    #[inline(always)]
    fn used(&self, quota: &Quota, now: Micros) -> u64 {
        self.at(quota, now).used
    }

    #[inline(always)]
    fn frees(&self, quota: &Quota, now: Micros, amount: u64) -> Option<Micros> {
        Some(self.at(quota, now).refilled(quota, amount))
    }

    #[inline]
    fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Micros {
        *self = self.at(quota, now);
        self.used = (self.used + amount).min(MAX_USED);
        self.updated
    }

    fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros) {
        *self = self.at(quota, now);
        if stamp >= self.since {
            self.used = self.used.saturating_sub(amount);
        }
    }

    #[inline(always)]
    fn expires(&self, quota: &Quota, now: Micros) -> Micros {
        match self.at(quota, now) {
            Self { used: 0, .. } => 0,
            bucket => bucket.refilled(quota, bucket.used),
        }
    }

    #[inline]
    fn stamp(&self) -> Micros {
        self.updated
    }

    #[inline]
    fn peak(&self, _: &Quota, _: Micros) -> Option<u64> {
        Some(self.used)
    }

    fn cut(&mut self, _: &Quota, _: Micros, most: u64) {
        // What is cut off has used the progress toward the next token too.
        if self.used > most {
            (self.used, self.carry) = (most, 0);
        }
    }
}
