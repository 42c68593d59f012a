use super::{Micros, expiry};
use crate::Quota;

/// The least usage that reaches `percent`. A uid that has used nothing reaches none.
pub fn threshold_amount(quota: &Quota, percent: u16) -> u64 {
    (quota.capacity * u64::from(percent)).div_ceil(100).max(1)
}

/// The thresholds that have been reached, each with the end of its period. They are kept apart from
/// the counter, so that a refund or a reset does not free them.
#[derive(Debug, Default)]
pub(super) struct Marks(Vec<(u16, Micros)>);

impl Marks {
    /// Marks `percent` until `end`, and returns whether it was unmarked.
    pub(super) fn add(&mut self, percent: u16, now: Micros, end: Micros) -> bool {
        if self.0.iter().any(|&(own, end)| own == percent && end > now) {
            return false;
        }
        self.0.retain(|&(_, end)| end > now);
        self.0.push((percent, end));
        true
    }

    pub(super) fn expires(&self) -> Micros {
        self.0
            .iter()
            .map(|&(_, end)| expiry(end))
            .max()
            .unwrap_or(0)
    }
}
