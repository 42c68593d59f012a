//! How many processes there are, and when this one can rely on counting the others and on being
//! counted by them.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ratelimit_core::engine::Micros;

#[derive(Default)]
pub(super) struct Membership {
    count: AtomicU32,
    /// A span in ticks of this process's clock. It starts empty.
    from: AtomicU64,
    until: AtomicU64,
}

impl Membership {
    /// Takes note of a sync that left at `sent` and was answered at `now`.
    pub(super) fn renew(&self, sent: Micros, now: Micros, interval: Micros) {
        if now >= self.until.load(Relaxed) {
            // The others learn of this process at their own next sync, which may be a little late.
            self.from.store(now + interval + interval / 4, Relaxed);
        }
        // One sync may fail. The others count this process for three intervals.
        self.until
            .store(sent + 2 * interval + interval / 2, Relaxed);
    }

    pub(super) fn set_count(&self, count: u32) {
        self.count.store(count, Relaxed);
    }

    #[inline]
    pub(super) fn count(&self) -> u32 {
        self.count.load(Relaxed).max(1)
    }

    #[inline]
    pub(super) fn holds_at(&self, now: Micros) -> bool {
        (self.from.load(Relaxed)..self.until.load(Relaxed)).contains(&now)
    }
}
