//! A counter that has met several quotas has a record for each. A new quota starts from the latest
//! record, cut to its capacity. A check reads its own, and what it spends goes to all.

use std::mem;

use super::{MAX_USED, Micros, Terms, counter::State, expiry, is_ahead};
use crate::{Algorithm, Quota};

/// Past this many, the record that ends first is dropped.
const MAX_OTHERS: usize = 3;

/// The counter outlasts its records by this, so that no quota of theirs takes it for a plain one.
const OVERHANG: Micros = 7_000;

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// The expiry that the latest quota gave its own record.
    expires: Micros,
    others: Vec<Record>,
}

/// A state as its quota left it. Nobody else knows that quota, so what the others spend is added
/// when it returns.
#[derive(Debug, Clone)]
struct Record {
    state: State,
    expires: Micros,
    kept_until: Micros,
    /// What the others have spent, less their refunds.
    owed: i64,
    /// When that last changed.
    owed_at: Micros,
    /// The earliest stamp of those refunds.
    refund_stamp: Micros,
    /// For a bucket that lacks more than the present quota holds, how many tokens, and otherwise 0.
    lacking: u64,
}

impl Changes {
    /// Splits a counter into the state for `terms` and the records of other quotas.
    #[cold]
    pub(super) fn adopt(
        stored: Option<&Self>,
        latest: &State,
        expires: Micros,
        terms: Terms<'_>,
        now: Micros,
    ) -> (State, Self) {
        let quota = terms.quota;
        let is_live = |state: &State, until| until > now && !is_ahead(state.stamp(), quota, now);
        let most = match latest.peak(quota, now) {
            Some(_) if !terms.is_soft => quota.capacity - quota.floor,
            _ => MAX_USED,
        };
        let expires = stored.map_or(expires, |stored| stored.expires);
        let latest = is_live(latest, expires).then(|| Record::new(latest.clone(), expires));
        let earlier = stored.iter().flat_map(|stored| &stored.others);
        let earlier = earlier.filter(|record| is_live(&record.state, record.kept_until));

        let (mut own, mut others) = (None, Vec::new());
        for record in latest.iter().chain(earlier) {
            let then = record.state.stamp().min(now);
            let used = record.state.used(quota, then);
            if used > 0 && record.state.is_own(quota, then, record.expires) {
                let mut lesser = Some((record.resume(quota, now, most), record));
                let size = |(state, _): &(State, _)| {
                    (
                        state.used(quota, now),
                        state.expiries(quota, now)[0],
                        state.peak(quota, now),
                    )
                };
                if lesser.as_ref().map(size) > own.as_ref().map(size) {
                    mem::swap(&mut lesser, &mut own);
                }
                // A month's last day ends with the month, and the day's quota still needs its record.
                let lesser = lesser.filter(|_| quota.algorithm == Algorithm::Calendar);
                others.extend(lesser.map(|(_, record)| record.clone()));
            } else {
                let is_cut = quota.algorithm == Algorithm::TokenBucket && used > most;
                let lacking = if is_cut { used } else { 0 };
                others.push(Record {
                    lacking,
                    ..record.clone()
                });
            }
        }
        if others.len() > MAX_OTHERS {
            let first = (0..others.len()).min_by_key(|&index| others[index].kept_until);
            others.remove(first.unwrap_or(0));
        }
        let own = own.map(|(state, _)| state).unwrap_or_else(|| {
            let mut state = latest.map_or(State::new(quota.algorithm), |latest| latest.state);
            state.cut(quota, now, most);
            state
        });
        (own, Self { expires: 0, others })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.others.is_empty()
    }

    pub(super) fn any_exceeds(&self, quota: &Quota, now: Micros, most: u64) -> bool {
        let exceeds = |other: &Record| other.expires > now && other.state.used(quota, now) > most;
        self.others.iter().any(exceeds)
    }

    /// Passes on a change of the usage. One below zero is a refund with `stamp`.
    pub(super) fn follow(&mut self, amount: i64, stamp: Micros, now: Micros) {
        for other in self.others.iter_mut().filter(|_| amount != 0) {
            other.owed = (other.owed + amount).clamp(-(MAX_USED as i64), MAX_USED as i64);
            other.owed_at = now;
            if amount < 0 {
                other.refund_stamp = other.refund_stamp.min(stamp);
            } else if other.lacking > 0 {
                other.prolong(amount as u64, now);
            }
        }
    }

    /// Notes the expiry of the latest record, and returns the counter's.
    pub(super) fn save(&mut self, expires: Micros) -> Micros {
        self.expires = expires;
        let others = self.others.iter().map(|other| expiry(other.kept_until));
        others.fold(expires, Micros::max) + OVERHANG
    }
}

impl Record {
    fn new(state: State, expires: Micros) -> Self {
        Self {
            state,
            expires,
            kept_until: expires,
            owed: 0,
            owed_at: 0,
            refund_stamp: super::ANY_STAMP,
            lacking: 0,
        }
    }

    fn resume(&self, quota: &Quota, now: Micros, most: u64) -> State {
        let (mut state, then) = (self.state.clone(), self.owed_at.min(now));
        if self.owed < 0 {
            state.refund(quota, then, self.owed.unsigned_abs(), self.refund_stamp);
        } else if self.owed > 0 {
            // Its own debt is not cut.
            state.charge(quota, then, 0);
            let most = most.max(state.peak(quota, then).unwrap_or(0));
            state.charge(quota, then, self.owed as u64);
            state.cut(quota, then, most);
        }
        state
    }

    /// What was cut off is known only here, so the record stays until its own rate has also repaid
    /// `amount`. Otherwise both quotas' rates would pass.
    fn prolong(&mut self, amount: u64, now: Micros) {
        // Its last token may be nearly there.
        let each = (self.expires - self.state.stamp()).div_ceil((self.lacking - 1).max(1));
        let repaid = self.kept_until + amount.min(self.lacking) * each;
        self.kept_until = repaid.min(now + self.lacking * each).max(self.kept_until);
    }
}
