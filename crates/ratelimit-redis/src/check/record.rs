use std::{collections::hash_map::Entry, fmt};

use foldhash::HashMap;
use ratelimit_core::{engine::Action, internal::MAX_AMOUNT};

use crate::{
    Check, Error, Limiter, Usage,
    store::op::Overridden,
    uid::digest::{Digest, Digester},
    waiting::Waiter,
};

const MAX_CHECKS: usize = 10_000;
/// Up to this many checks, comparing each pair is quicker than hashing.
const FEW: usize = 8;

/// A request: a usage for each of its limits, which gets its answer in place.
#[derive(Default)]
pub struct Record {
    pub(super) usages: Vec<Usage>,
    /// Those that an override makes unlimited. No step sees them until the last.
    pub(super) unlimited: Vec<Usage>,
    /// One of them counts only if it has an override.
    pub(super) has_optional: bool,
    pub(super) has_asked_redis: bool,
    /// If its strikes are put off, the accounts' count of settlements when it began.
    pub(super) settlements: Option<u64>,
    pub(super) waiter: Option<Box<Waiter>>,
}

impl Record {
    /// Adds a check of a limit that it does not have yet, with a uid that is not empty.
    #[inline]
    pub fn push(&mut self, limiter: &Limiter, check: Check<'_>) {
        self.add(check.take_unchecked(&limiter.0.digester), self.usages.len());
    }

    /// The same for a check that counts only if its uid has an override.
    pub fn push_if_overridden(&mut self, limiter: &Limiter, check: Check<'_>) {
        let mut take = check.take_unchecked(&limiter.0.digester);
        (take.op.overridden, self.has_optional) = (Overridden::Required, true);
        self.add(take, self.usages.len());
    }

    /// Whether it has no check.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.usages.is_empty()
    }

    /// Whether a `max_wait` may hold it for longer than a call to Redis takes.
    pub fn may_wait(&self) -> bool {
        self.usages
            .iter()
            .any(|usage| usage.limit().longest_wait().is_some())
    }

    /// Has one usage for each account of `checks`.
    #[inline]
    pub(crate) fn of(checks: &[Check<'_>], digester: &Digester) -> Result<Self, Error> {
        if checks.len() > MAX_CHECKS {
            return Err(Error::invalid(format_args!(
                "{} checks are too many to decide together; pass at most {MAX_CHECKS}",
                checks.len()
            )));
        }
        let mut record = Self {
            usages: Vec::with_capacity(checks.len()),
            ..Self::default()
        };
        let mut seen: Option<HashMap<Digest, usize>> = (checks.len() > FEW).then(HashMap::default);
        for (position, check) in checks.iter().enumerate() {
            let take = check.take(digester)?;
            let account = take.op.account();
            let earlier = match seen.as_mut().map(|seen| seen.entry(account)) {
                None => record
                    .usages
                    .iter()
                    .position(|other| other.op.account() == account),
                Some(Entry::Occupied(entry)) => Some(*entry.get()),
                Some(Entry::Vacant(entry)) => {
                    entry.insert(record.usages.len());
                    None
                }
            };
            match earlier {
                Some(index) => merge(&mut record.usages[index], &take)?,
                None => record.add(take, position),
            }
        }
        Ok(record)
    }

    pub(crate) fn from_usage(usage: Usage) -> Self {
        Self {
            usages: vec![usage],
            ..Self::default()
        }
    }

    #[inline]
    fn add(&mut self, mut take: Usage, position: usize) {
        take.op.position = position as u16;
        // Most requests have one limit, and a vector would start with room for four.
        if self.usages.capacity() == 0 {
            self.usages = Vec::with_capacity(1);
        }
        self.usages.push(take);
    }
}

fn merge(earlier: &mut Usage, take: &Usage) -> Result<(), Error> {
    if !earlier.limit().has_terms_of(take.limit()) {
        return Err(Error::invalid(format_args!(
            "two different limits named {:?} are checked for one uid; give each its own name",
            take.limit().name()
        )));
    }
    if let Action::Take { cost, is_free, .. } = &mut earlier.op.action {
        *is_free &= take.op.needed() == 0;
        *cost = (*cost + take.cost()).min(MAX_AMOUNT + 1);
    }
    Ok(())
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").finish_non_exhaustive()
    }
}
