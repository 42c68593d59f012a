use std::{iter, mem};

use foldhash::HashMap;
use ratelimit_core::{engine::Action, internal::MAX_AMOUNT};

use super::decide::Next;
use crate::{
    Check, Error, Limit, Limiter, Usage,
    answer::shared::SharedReceipt,
    internal::LimitOptions,
    store::op::{Op, Overridden},
    uid::digest::Digester,
    waiting::Waiter,
};

const MAX_CHECKS: usize = 10_000;

/// A request: a usage for each of its limits, which gets its answer in place.
#[derive(Default)]
#[expect(missing_debug_implementations)]
pub struct Record {
    pub(super) usages: Vec<Usage>,
    pub(super) next: Next,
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
    /// One for this many checks, unless they are too many.
    #[inline(always)]
    pub fn for_checks(count: usize) -> Result<Self, Error> {
        if count > MAX_CHECKS {
            return Err(Error::invalid(format_args!(
                "{count} checks are too many to decide together; pass at most {MAX_CHECKS}"
            )));
        }
        Ok(Self {
            usages: Vec::with_capacity(count),
            ..Self::default()
        })
    }

    /// Adds a check whose uid is not empty.
    #[inline]
    pub fn push(&mut self, limiter: &Limiter, check: Check<'_>) {
        self.add(check, &limiter.0.digester);
    }

    /// The same for a check that counts only if its uid has an override.
    pub fn push_if_overridden(&mut self, limiter: &Limiter, check: Check<'_>) {
        self.add(check, &limiter.0.digester).op.overridden = Overridden::Required;
        self.has_optional = true;
    }

    /// Makes one of the checks that have the same limit and uid, with their costs added.
    pub fn merge_repeats(&mut self) -> Result<(), Error> {
        let mut seen = HashMap::default();
        for take in mem::take(&mut self.usages) {
            let index = *seen.entry(take.op.account()).or_insert(self.usages.len());
            match self.usages.get_mut(index) {
                Some(earlier) => merge(earlier, &take)?,
                None => self.usages.push(take),
            }
        }
        Ok(())
    }

    /// Leaves out the checks that the same request has passed already, for which it got `receipt`.
    /// `are_alike` compares what two limits hold for another crate.
    pub fn skip_passed(
        &mut self,
        limiter: &Limiter,
        receipt: &SharedReceipt,
        are_alike: fn(&Limit, &Limit) -> bool,
    ) {
        let repeats = |take: &Usage, earlier: &Op| {
            let mut op = take.op.clone();
            limiter.0.fleet.apply_overrides(iter::once(&mut op));
            let terms = |op: &Op| {
                let on_outage = LimitOptions::of(&op.limit).on_outage;
                (
                    op.cost(),
                    op.needed(),
                    op.overridden,
                    op.limit.excess(),
                    on_outage,
                )
            };
            terms(&op) == terms(earlier)
                && op.limit.has_terms_of(&earlier.limit)
                && are_alike(&op.limit, &earlier.limit)
        };
        let is_passed = |take: &Usage| {
            let mut passed = receipt.usages_on(limiter).iter().map(|usage| &usage.op);
            passed.any(|op| op.account() == take.op.account() && repeats(take, op))
        };
        self.usages.retain(|take| !is_passed(take));
    }

    /// Whether a `max_wait` may hold it for longer than a call to Redis takes.
    pub fn may_wait(&self) -> bool {
        self.usages
            .iter()
            .any(|usage| usage.limit().longest_wait().is_some())
    }

    /// Has one usage for each account of `checks`.
    #[inline(always)]
    pub(crate) fn of(checks: &[Check<'_>], digester: &Digester) -> Result<Self, Error> {
        let mut record = Self::for_checks(checks.len())?;
        for check in checks {
            record.add(check.validated()?, digester);
        }
        if checks.len() > 1 {
            record.merge_repeats()?;
        }
        Ok(record)
    }

    pub(crate) fn from_usage(usage: Usage) -> Self {
        Self {
            usages: vec![usage],
            ..Self::default()
        }
    }

    fn add(&mut self, check: Check<'_>, digester: &Digester) -> &mut Usage {
        let position = self.usages.len();
        // Most requests have one limit, and a vector would start with room for four.
        if self.usages.capacity() == 0 {
            self.usages = Vec::with_capacity(1);
        }
        self.usages.push(check.take(digester));
        let take = &mut self.usages[position];
        take.op.position = position as u16;
        take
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
