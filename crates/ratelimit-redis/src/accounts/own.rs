//! How much of an account's recent spending went through this process. An outage's share goes by it.

use ratelimit_core::{
    Quota,
    engine::Micros,
    internal::{Refill, Share},
};

use super::balance::Balance;
use crate::support::clock::micros;

/// What a sum of many amounts may have lost in an `f32`.
const ROUNDING: f32 = 0.999_99;

/// The figures are rough, since every account has them.
#[derive(Clone, Copy, Default)]
pub(super) struct OwnSpending {
    /// What would be in use if no other process had spent.
    used: f32,
    /// What it spent in about the last period.
    recent: f32,
}

impl OwnSpending {
    /// As it is `span` later. `is_whole` says that the quota has been whole since.
    #[inline]
    pub(super) fn aged(self, quota: &Quota, span: Micros, is_whole: bool) -> Self {
        let periods = span as f32 / quota.period().map_or(1, micros) as f32;
        let used = match quota.algorithm().spec().refill {
            _ if is_whole => 0.0,
            Refill::Gradual => (self.used - periods * quota.count() as f32).max(0.0),
            Refill::AtOnce | Refill::Never => self.used,
        };
        Self {
            used,
            recent: self.recent * (1.0 - periods).max(0.0),
        }
    }

    /// A refund is negative.
    #[inline]
    pub(super) fn add(&mut self, amount: f32) {
        self.used = (self.used + amount).max(0.0);
        self.recent = (self.recent + amount).max(0.0);
    }

    /// Whether it accounts for all that `balance` has in use. That holds for one process at most.
    pub(super) fn is_alone(self, quota: &Quota, balance: &Balance) -> bool {
        // The two are measured up to a round trip apart.
        let slack = balance.refill_in_round_trip(quota) as f32;
        (self.used + slack).ceil() >= balance.used as f32 * ROUNDING
    }

    #[inline]
    pub(super) fn is_recent(self) -> bool {
        self.recent > 0.0
    }

    /// The part of the quota's rate that it has been spending.
    pub(super) fn pace(self, quota: &Quota) -> Share {
        const PARTS: u32 = 1 << 16;
        let pace = self.recent / quota.count().max(1) as f32;
        Share::new((pace * PARTS as f32) as u32, PARTS)
    }
}
