use std::fmt;

use ratelimit_core::{
    engine::Action,
    internal::{MAX_AMOUNT, checked_amount},
};

use crate::{Error, ErrorKind, Limit, Usage, store::op::Op, uid::digest::Digester};

/// One limit, uid and cost for [`Limiter::check_all`](crate::Limiter::check_all).
#[derive(Clone, Copy)]
#[must_use]
pub struct Check<'a> {
    pub(crate) limit: &'a Limit,
    pub(crate) uid: &'a [u8],
    /// A free check has none.
    cost: Option<u64>,
}

impl<'a> Check<'a> {
    /// A check that costs 1. The uid is any bytes, but not none.
    pub fn new(limit: &'a Limit, uid: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            limit,
            uid: uid.as_ref(),
            cost: Some(1),
        }
    }

    /// Sets the cost, up to 10^12.
    ///
    /// A cost of 0 is for a check that is [settled](crate::Receipt::settle) afterwards. It spends
    /// nothing, and is refused whenever a cost of 1 would be.
    pub fn cost(self, cost: u64) -> Self {
        self.cost_or_free(Some(cost))
    }

    /// With no cost, it spends nothing and is never refused for lack of quota.
    #[doc(hidden)]
    pub fn cost_or_free(self, cost: Option<u64>) -> Self {
        Self { cost, ..self }
    }

    #[inline]
    pub(crate) fn validated(self) -> Result<Self, Error> {
        if self.uid.is_empty() || self.cost > Some(MAX_AMOUNT) {
            return Err(self.error());
        }
        Ok(self)
    }

    /// One past the largest capacity never fits, like any larger cost.
    #[inline(always)]
    pub(crate) fn take(&self, digester: &Digester) -> Usage {
        let cost = self.cost.unwrap_or(0).min(MAX_AMOUNT + 1);
        let take = Action::Take {
            cost,
            slot: 0,
            strike: true,
            is_free: self.cost.is_none(),
        };
        let op = Op::new(
            self.limit.for_this_thread(),
            digester.digest(self.uid),
            take,
        );
        Usage::new(op, self.uid)
    }

    #[cold]
    fn error(&self) -> Error {
        if let Err(error) = checked_amount("cost", self.cost.unwrap_or(0)) {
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
            .field("cost", &self.cost.unwrap_or(0))
            .finish_non_exhaustive()
    }
}
