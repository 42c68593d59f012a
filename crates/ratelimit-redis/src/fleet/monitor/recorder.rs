//! Counts checks and refusals by uid between two syncs. It is on the path of every check, so a thread
//! counts in a stripe of its own, and reads no clock.

use std::{
    array,
    collections::hash_map::Entry,
    mem,
    sync::{Mutex, MutexGuard},
};

use foldhash::HashMap;
use ratelimit_core::internal::lock;

use super::direct_limits::{MAX_NAMES, MAX_QUOTAS, is_direct};
use crate::{
    Check, Decision, Limit, fleet::monitoring::Traffic, limit::limit_options,
    support::striped::thread_number, uid::digest::Digest,
};

/// Up to this many threads each have a lock to themselves.
const STRIPES: usize = 64;

pub(crate) struct Recorder(Box<[Stripe; STRIPES]>);

/// Aligned, so that two threads do not share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Stripe(Mutex<Rules>);

#[derive(Default)]
pub(crate) struct Rules {
    by_name: HashMap<Digest, Recorded>,
    /// How many of them are limits of the direct API, whose names an application may make up.
    direct: usize,
}

pub(super) struct Recorded {
    pub(super) traffic: Traffic,
    pub(super) is_direct: bool,
    /// The direct limits of this name that were checked, one for each quota.
    pub(super) limits: Vec<Limit>,
}

impl Recorder {
    pub(super) fn new() -> Self {
        Self(Box::new(array::from_fn(|_| Stripe::default())))
    }

    /// This thread's counts.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Rules> {
        lock(&self.0[thread_number() % STRIPES].0)
    }

    /// Takes all that has been counted, with the digest of each rule's name.
    pub(super) fn drain(&self) -> impl Iterator<Item = (Digest, Recorded)> {
        let stripes = self.0.iter();
        stripes.flat_map(|stripe| mem::take(&mut *lock(&stripe.0)).by_name)
    }
}

impl Rules {
    /// Counts the checks at these positions, whose uids have these digests.
    #[inline]
    pub(crate) fn count_checks(&mut self, checked: &[(usize, Digest)], checks: &[Check<'_>]) {
        for &(position, digest) in checked {
            let Check { limit, uid, .. } = checks[position];
            if let Some(recorded) = self.get(limit) {
                recorded.traffic.checks.add(digest, revealed(limit, || uid));
                recorded.note_quota(limit);
            }
        }
    }

    /// `uid_at` gives the uid of the check at a position. It is asked only if that may be shown.
    #[inline]
    pub(crate) fn count_refusals<'a>(
        &mut self,
        decision: &Decision,
        uid_at: impl Fn(usize) -> &'a [u8],
    ) {
        let usages = decision.usages().iter();
        for usage in usages.filter(|usage| !usage.verdict().is_allowed()) {
            let name = revealed(usage.limit(), || uid_at(usage.op.position.into()));
            if let Some(recorded) = self.get(usage.limit()) {
                recorded.traffic.refusals.add(usage.op.uid, name);
            }
        }
    }

    #[inline]
    fn get(&mut self, limit: &Limit) -> Option<&mut Recorded> {
        match self.by_name.entry(limit.name_digest()) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(_) if is_direct(limit) && self.direct >= MAX_NAMES => None,
            Entry::Vacant(entry) => {
                self.direct += usize::from(is_direct(limit));
                Some(entry.insert(Recorded {
                    traffic: Traffic::of(limit),
                    is_direct: is_direct(limit),
                    limits: Vec::new(),
                }))
            }
        }
    }
}

impl Recorded {
    #[inline]
    fn note_quota(&mut self, limit: &Limit) {
        if is_direct(limit)
            && self.limits.len() < MAX_QUOTAS
            && !self.limits.iter().any(|seen| seen.has_terms_of(limit))
        {
            self.limits.push(limit.clone());
        }
    }
}

#[inline]
fn revealed<'a>(limit: &Limit, uid: impl FnOnce() -> &'a [u8]) -> Option<&'a [u8]> {
    limit_options(limit).reveal_uids.then(uid)
}
