//! The limits that this process has checked through the direct API. Nothing declares them, so they
//! are learnt from their checks.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use crate::{Limit, limit::LimitOptions, uid::digest::Digest};

pub(super) const MAX_NAMES: usize = 1_000;

/// The most quotas that are published for one name, as when each plan has its own.
pub(super) const MAX_QUOTAS: usize = 8;

/// After this long unused, a name gives way when there is no room, and a quota to its name's others.
const IDLE: Duration = Duration::from_secs(300);

/// The HTTP layer marks its rules' limits, and publishes them itself.
#[inline]
pub(super) fn is_direct(limit: &Limit) -> bool {
    LimitOptions::of(limit).extension.is_none()
}

#[derive(Default)]
pub(super) struct DirectLimits {
    /// Each name's limits, and when each was last checked.
    by_name: IndexMap<Digest, Vec<(Limit, Instant)>>,
    /// Whether [`iter`](Self::iter) has changed since this was last reset.
    pub(super) has_changed: bool,
}

impl DirectLimits {
    /// To be called before each round of [`add`](Self::add).
    pub(super) fn make_room(&mut self, now: Instant) {
        if self.by_name.len() >= MAX_NAMES {
            self.by_name
                .retain(|_, limits| limits.iter().any(|(_, used)| now - *used < IDLE));
            self.has_changed |= self.by_name.len() < MAX_NAMES;
        }
    }

    /// Takes the limits of one name that have been checked. Returns `false` if it has no room for them.
    pub(super) fn add(&mut self, checked: Vec<Limit>, now: Instant) -> bool {
        for limit in checked {
            let name = limit.name_digest();
            if self.by_name.len() >= MAX_NAMES && !self.by_name.contains_key(&name) {
                return false;
            }
            let limits = self.by_name.entry(name).or_default();
            let is_same = |seen: &Limit| seen.has_terms_of(&limit);
            let before = limits.len();
            limits.retain(|(seen, used)| is_same(seen) || now - *used < IDLE);
            self.has_changed |= limits.len() < before;
            if let Some((_, used)) = limits.iter_mut().find(|(seen, _)| is_same(seen)) {
                *used = now;
            } else if limits.len() < MAX_QUOTAS {
                limits.push((limit, now));
                self.has_changed = true;
            }
        }
        true
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Limit> {
        self.by_name.values().flatten().map(|(limit, _)| limit)
    }
}

#[cfg(test)]
mod tests {
    use ratelimit_core::Quota;

    use super::*;

    fn limit(name: impl ToString, count: u64) -> Vec<Limit> {
        vec![Limit::new(name.to_string(), Quota::per_day(count))]
    }

    #[test]
    fn made_up_names_are_bounded_and_give_way_once_idle() {
        let (mut limits, start) = (DirectLimits::default(), Instant::now());
        for name in 0..2 * MAX_NAMES {
            limits.add(limit(name, 1), start);
        }
        assert_eq!(limits.iter().count(), MAX_NAMES);

        limits.make_room(start + IDLE);
        assert!(limits.add(limit("sms", 1), start + IDLE));
    }

    #[test]
    fn a_quota_that_was_replaced_is_forgotten() {
        let (mut limits, start) = (DirectLimits::default(), Instant::now());
        let counts = |all: &DirectLimits| Vec::from_iter(all.iter().map(|one| one.quota().count()));
        limits.add(limit("sms", 1), start);
        limits.add(limit("sms", 2), start + IDLE / 2);
        assert_eq!(counts(&limits), [1, 2]);
        limits.add(limit("sms", 2), start + IDLE);
        assert_eq!(counts(&limits), [2]);
    }
}
