use std::{collections::hash_map::Entry, fmt};

use foldhash::HashMap;
use ratelimit_core::{
    engine::Action,
    internal::{MAX_AMOUNT, checked_amount},
};

use crate::{
    Error, ErrorKind, Limit,
    store::op::{Op, Queries},
    uid::digest::{Digest, Digester},
};

const MAX_CHECKS: usize = 10_000;

/// Up to this many checks, comparing each pair is quicker than hashing.
const FEW: usize = 8;

/// One limit, uid and cost for [`Limiter::check_all`](crate::Limiter::check_all).
#[derive(Clone, Copy)]
#[must_use]
pub struct Check<'a> {
    pub(crate) limit: &'a Limit,
    pub(crate) uid: &'a [u8],
    cost: u64,
}

impl<'a> Check<'a> {
    /// A check that costs 1. The uid is any bytes, but not none.
    pub fn new(limit: &'a Limit, uid: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            limit,
            uid: uid.as_ref(),
            cost: 1,
        }
    }

    /// Sets the cost, up to 10^12. A cost of 0 reads without spending.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    #[inline]
    pub(crate) fn take(&self, digester: &Digester) -> Result<Op, Error> {
        if self.uid.is_empty() || self.cost > MAX_AMOUNT {
            return Err(self.error());
        }
        let take = Action::Take {
            cost: self.cost,
            slot: 0,
            strike: true,
        };
        let uid = digester.digest(self.uid);
        Ok(Op::new(self.limit.for_this_thread(), uid, take))
    }

    #[cold]
    fn error(&self) -> Error {
        if let Err(error) = checked_amount("cost", self.cost) {
            return Error::invalid(error);
        }
        let message = format!(
            "the uid for the limit {:?} is empty; for one counter that all share, pass a fixed uid such as \"global\"",
            self.limit.name()
        );
        Error::new(ErrorKind::EmptyUid, message)
    }
}

// A uid may be an API key.
impl fmt::Debug for Check<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check")
            .field("limit", self.limit)
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}

/// Turns checks into takes, one for each account.
#[inline]
pub(crate) fn takes(checks: &[Check<'_>], digester: &Digester) -> Result<Queries, Error> {
    if checks.len() > MAX_CHECKS {
        return Err(Error::invalid(format_args!(
            "{} checks are too many to decide together; pass at most {MAX_CHECKS}",
            checks.len()
        )));
    }
    let mut queries = Queries::with_capacity(checks.len());
    let mut seen: Option<HashMap<Digest, usize>> = (checks.len() > FEW).then(HashMap::default);
    for (position, check) in (0..).zip(checks) {
        let mut op = check.take(digester)?;
        op.position = position;
        let account = op.account();
        let earlier = match seen.as_mut().map(|seen| seen.entry(account)) {
            None => queries
                .iter()
                .position(|other| other.op.account() == account),
            Some(Entry::Occupied(entry)) => Some(*entry.get()),
            Some(Entry::Vacant(entry)) => {
                entry.insert(queries.len());
                None
            }
        };
        match earlier {
            Some(index) => merge(&mut queries[index].op, check)?,
            None => queries.push(op.into()),
        }
    }
    Ok(queries)
}

fn merge(earlier: &mut Op, check: &Check<'_>) -> Result<(), Error> {
    if !earlier.limit.has_terms_of(check.limit) {
        return Err(Error::invalid(format_args!(
            "two different limits named {:?} are checked for one uid; give each its own name",
            check.limit.name()
        )));
    }
    if let Action::Take { cost, .. } = &mut earlier.action {
        // One past the largest capacity never fits, like any larger sum.
        *cost = (*cost + check.cost).min(MAX_AMOUNT + 1);
    }
    Ok(())
}
