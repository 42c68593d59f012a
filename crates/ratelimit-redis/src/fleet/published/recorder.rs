//! Counts checks and refusals by uid between two syncs. It is on the path of every check, so a thread
//! counts in a stripe of its own, and reads no clock.

use std::{
    array, mem,
    sync::{Mutex, MutexGuard},
};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use ratelimit_core::internal::lock;

use super::{
    direct_limits::{MAX_NAMES, MAX_QUOTAS, is_direct},
    sketch::Traffic,
};
use crate::{Limit, limit::LimitOptions, support::striped::thread_number, uid::digest::Digest};

/// Up to this many threads each have a lock to themselves.
const STRIPES: usize = 64;

pub(crate) struct Recorder(Box<[Stripe; STRIPES]>);

/// Aligned, so that two threads do not share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Stripe(Mutex<Rules>);

#[derive(Default)]
pub(crate) struct Rules {
    by_name: IndexMap<Digest, Recorded, RandomState>,
    /// The position of the rule that was counted last, which saves a lookup when it repeats.
    last: usize,
    /// How many of them are limits of the direct API, whose names an application may make up.
    direct: usize,
}

pub(crate) type Recording<'a> = MutexGuard<'a, Rules>;

#[derive(Default)]
pub(super) struct Recorded {
    pub(super) name: String,
    pub(super) traffic: Traffic,
    /// The direct limits of this name that were checked, one for each quota.
    pub(super) limits: Vec<Limit>,
}

impl Recorder {
    pub(super) fn new() -> Self {
        Self(Box::new(array::from_fn(|_| Stripe::default())))
    }

    /// This thread's counts.
    #[inline]
    pub(crate) fn lock(&self) -> Recording<'_> {
        lock(&self.0[thread_number() % STRIPES].0)
    }

    /// Whether there has been a check since the last [`drain`](Self::drain).
    pub(crate) fn has_counts(&self) -> bool {
        (self.0.iter()).any(|stripe| !lock(&stripe.0).by_name.is_empty())
    }

    /// Takes all that has been counted.
    pub(super) fn drain(&self) -> impl Iterator<Item = Recorded> {
        let stripes = self.0.iter();
        stripes.flat_map(|stripe| mem::take(&mut *lock(&stripe.0)).by_name.into_values())
    }
}

impl Rules {
    /// Counts one limit's part of a check. `text` is the uid, which is read only if it may be shown.
    #[inline]
    pub(crate) fn count(&mut self, limit: &Limit, uid: Digest, text: &[u8], is_refused: bool) {
        let recorded = match self.by_name.get_index_mut(self.last) {
            Some((name, recorded)) if *name == limit.name_digest() => Some(recorded),
            _ => self.find_or_add(limit),
        };
        let Some(recorded) = recorded else {
            return;
        };
        let shown = LimitOptions::of(limit).reveal_uids.then_some(text);
        recorded.traffic.checks.add(uid, shown);
        if is_refused {
            recorded.traffic.refusals.add(uid, shown);
        }
        if is_direct(limit)
            && recorded.limits.len() < MAX_QUOTAS
            && !recorded.limits.iter().any(|seen| seen.has_terms_of(limit))
        {
            recorded.limits.push(limit.clone());
        }
    }

    fn find_or_add(&mut self, limit: &Limit) -> Option<&mut Recorded> {
        let position = self.by_name.get_index_of(&limit.name_digest());
        self.last = position.or_else(|| self.add(limit))?;
        Some(&mut self.by_name[self.last])
    }

    #[cold]
    fn add(&mut self, limit: &Limit) -> Option<usize> {
        let is_direct = is_direct(limit);
        if is_direct && self.direct >= MAX_NAMES {
            return None;
        }
        self.direct += usize::from(is_direct);
        let mut recorded = Recorded::default();
        (recorded.name, recorded.traffic.is_shadow) = (limit.name().into(), limit.is_shadow());
        Some(self.by_name.insert_full(limit.name_digest(), recorded).0)
    }
}
