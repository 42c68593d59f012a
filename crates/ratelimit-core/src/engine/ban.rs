use super::{Micros, SMALL_STEP, expiry};

/// When refusals turn into a ban.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct BanRule {
    /// This many refusals ban. With 0, only an explicit ban does.
    pub refusals: u16,
    /// The span in which they count.
    pub within: Micros,
    /// How long the ban lasts.
    pub length: Micros,
}

/// A ban, or the refusals that may lead to one.
#[derive(Debug, Default)]
pub(super) struct Strikes {
    until: Micros,
    times: Vec<Micros>,
    pub(super) expires: Micros,
}

impl Strikes {
    /// The time left of the ban, or 0.
    pub(super) fn ban_left(&self, now: Micros) -> Micros {
        self.until.saturating_sub(now)
    }

    pub(super) fn ban(&mut self, now: Micros, length: Micros) {
        let until = if length == 0 { 0 } else { now + length };
        *self = Self {
            until,
            times: Vec::new(),
            expires: expiry(until),
        };
    }

    pub(super) fn strike(&mut self, rule: &BanRule, now: Micros) {
        // A time that is far ahead is from before a step back of the clock.
        self.times
            .retain(|&time| time + rule.within > now && time <= now + SMALL_STEP.max(rule.within));
        self.times.push(now);
        (self.until, self.expires) = (0, expiry(now + rule.within));
        if self.times.len() >= rule.refusals.into() {
            self.ban(now, rule.length);
        }
    }
}
