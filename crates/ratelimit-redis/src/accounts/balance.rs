//! What Redis last said was used of a counter, aged by the quota's refill.

use ratelimit_core::{
    Algorithm, Quota,
    engine::{FOREVER, Micros, Outcome, Taken, mul_div},
    internal::Refill,
};

use crate::{
    Limit,
    support::clock::{Clock, micros},
};

/// Times are ticks of this process's clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct Balance {
    algorithm: Algorithm,
    pub(super) used: u64,
    /// What is used past the capacity, until `refills`. It matters if the quota is raised.
    overage: u64,
    /// When some of it is next free.
    refills: Micros,
    /// When all of it is.
    pub(super) whole: Micros,
    /// The stamp of a charge that Redis counted, or 0.
    stamp: Micros,
    /// The round trip that brought it. Its times are late by no more than this.
    round_trip: u32,
}

impl Balance {
    /// There is none for a quota that is whole, for stock, or where slots may be held.
    #[inline]
    pub(super) fn of(
        limit: &Limit,
        outcome: &Outcome,
        sent: Micros,
        received: Micros,
    ) -> Option<Self> {
        let quota = limit.quota();
        let refills = received + outcome.reset.filter(|_| !limit.lends())?;
        let used = quota.capacity().saturating_sub(outcome.remaining);
        let mut whole = refills + refill_time(quota, used.saturating_sub(1));
        if quota.algorithm() == Algorithm::SlidingLog {
            whole = whole.min(received + period(quota)).max(refills);
        }
        let algorithm = quota.algorithm();
        Some(Self {
            algorithm,
            used,
            overage: outcome.overage,
            refills,
            whole,
            stamp: match outcome.taken {
                Taken::Spent(stamp) => stamp,
                _ => 0,
            },
            round_trip: received.saturating_sub(sent).try_into().unwrap_or(u32::MAX),
        })
    }

    /// Whether it says anything of `quota`'s counter at `now`.
    pub(super) fn applies(&self, quota: &Quota, now: Micros) -> bool {
        self.algorithm == quota.algorithm() && now < self.whole
    }

    /// What is left at `now`, had nobody spent since. It goes on growing past the capacity, so that
    /// what this process has spent since can be set against it.
    pub(super) fn left(&self, quota: &Quota, now: Micros) -> u64 {
        let Some(span) = now.checked_sub(self.refills) else {
            return quota.capacity().saturating_sub(self.used + self.overage);
        };
        let gained = 1 + mul_div(span, quota.count(), period(quota).max(1)).0;
        (quota.capacity() + gained).saturating_sub(self.used)
    }

    /// The wait until `left` is at least `amount`, which is more than it is at `now`.
    pub(super) fn wait(&self, quota: &Quota, amount: u64, now: Micros) -> Micros {
        let lacking = (amount + self.used).saturating_sub(quota.capacity());
        let time = self.refills + refill_time(quota, lacking.saturating_sub(1));
        time.min(self.whole).saturating_sub(now).max(1)
    }

    /// The stamp of the window that is certainly open at `now`, and until when it is.
    pub(super) fn window(&self, now: Micros) -> Option<(Micros, Micros)> {
        let ends = self.whole.saturating_sub(self.round_trip.into());
        (self.stamp > 0 && now < ends).then_some((self.stamp, ends))
    }

    pub(super) fn refill_in_round_trip(&self, quota: &Quota) -> u64 {
        match quota.algorithm().spec().refill {
            Refill::Gradual => {
                mul_div(self.round_trip.into(), quota.count(), period(quota).max(1)).0
            }
            Refill::AtOnce | Refill::Never => 0,
        }
    }

    /// Keeps it in force for as long as `amount` more takes to refill.
    pub(super) fn prolong(&mut self, quota: &Quota, amount: u64) {
        self.whole = (self.whole + refill_time(quota, amount)).min(self.refills + FOREVER);
    }
}

/// How long `amount` takes to come back, after the first unit has.
#[inline]
pub(crate) fn refill_time(quota: &Quota, amount: u64) -> Micros {
    match quota.algorithm().spec().refill {
        Refill::Gradual if amount > 0 => mul_div(amount, period(quota), quota.count().max(1)).0 + 1,
        Refill::Gradual | Refill::AtOnce | Refill::Never => 0,
    }
}

/// The longest that `amount`, spent now, takes to come back. Stock never does.
pub(crate) fn longest_refill(quota: &Quota, amount: u64, clock: &Clock) -> Micros {
    match quota.algorithm() {
        Algorithm::TokenBucket => refill_time(quota, amount),
        Algorithm::Calendar => {
            let time_of_day = clock.now();
            quota.calendar_period(time_of_day).end - time_of_day
        }
        Algorithm::SlidingCounter => 2 * period(quota),
        _ => quota.period().map_or(FOREVER, micros),
    }
}

#[inline]
fn period(quota: &Quota) -> Micros {
    quota.period().map_or(0, micros)
}
