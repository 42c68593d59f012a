use super::{Micros, SMALL_STEP, expiry};
use crate::Quota;

/// The least usage that reaches `percent`. A uid that has used nothing reaches none.
pub fn threshold_amount(quota: &Quota, percent: u16) -> u64 {
    (quota.capacity * u64::from(percent)).div_ceil(100).max(1)
}

/// Past this many, the oldest is dropped.
const MAX_MARKS: usize = 128;

/// Tells the marks of one quota from another's. It is from 1 to 2^20, and is stored.
pub fn mark_id(quota: &Quota) -> u64 {
    const PRIME: u64 = 1_048_573;
    (quota.capacity + quota.period % PRIME * 648_055) % PRIME + 1
}

/// The thresholds that have been reached, each with its quota and the end of its period. They are
/// kept apart from the counter, so that a refund or a reset does not free them.
#[derive(Debug, Default)]
pub(super) struct Marks(Vec<((u16, u64), Micros)>);

impl Marks {
    /// Marks `percent` until `end`, and returns whether it was unmarked.
    pub(super) fn add(&mut self, quota: &Quota, percent: u16, now: Micros, end: Micros) -> bool {
        let key = (percent, mark_id(quota));
        // One that ends later than this period is from before a step back of the clock.
        let holds = now + 1..=end + SMALL_STEP;
        if self
            .0
            .iter()
            .any(|(own, end)| *own == key && holds.contains(end))
        {
            return false;
        }
        self.0.retain(|&(own, end)| end > now && own != key);
        if self.0.len() >= MAX_MARKS {
            self.0.remove(0);
        }
        self.0.push((key, end));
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
