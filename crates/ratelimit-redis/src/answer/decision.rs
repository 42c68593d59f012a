use std::{fmt, mem, time::Duration};

use ratelimit_core::{Algorithm, Verdict};

use crate::{Receipt, Usage};

/// The answer to a check, for all of its limits together.
///
/// An allowed decision holds the request's slots until it is dropped, so keep it, or its
/// [`Receipt`], for as long as the work runs.
#[derive(Debug)]
#[must_use = "a check that is refused still returns `Ok`; look at the decision"]
pub struct Decision {
    pub(crate) receipt: Receipt,
}

impl Decision {
    /// The gravest verdict among the limits, with the longest of their waits.
    pub fn verdict(&self) -> Verdict {
        overall(self.usages())
    }

    /// Whether every limit allowed it. If not, none of them was charged.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.receipt.limiter.is_some()
    }

    /// The wait after which a retry succeeds if nobody else spends, where one is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.verdict().retry_after()
    }

    /// The least that any enforced limit has left, or `None` if there was no such limit.
    pub fn remaining(&self) -> Option<u64> {
        let enforced = self.usages().iter();
        let enforced =
            enforced.filter(|usage| !usage.is_unlimited() && usage.limit().is_enforced());
        enforced.map(Usage::remaining).min()
    }

    /// Whether the [outage setting](crate::OnOutage) answered for any limit in place of Redis.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.usages().iter().any(Usage::is_degraded)
    }

    /// Each limit's own answer, in the order of the checks. A refusal that needed no call to Redis,
    /// as when a stock is sold out, may list only the limit that refused.
    #[inline]
    pub fn usages(&self) -> &[Usage] {
        self.receipt.usages()
    }

    /// Splits it for `?`. Both middleware crates turn a [`Refusal`] into their usual 429.
    #[inline]
    pub fn into_result(mut self) -> Result<Receipt, Refusal> {
        if self.is_allowed() {
            return Ok(self.receipt);
        }
        Err(Refusal {
            verdict: self.verdict(),
            usages: mem::take(&mut self.receipt.usages),
        })
    }
}

/// A [`Decision`] that did not allow the request.
#[derive(Debug, Clone)]
pub struct Refusal {
    verdict: Verdict,
    usages: Vec<Usage>,
}

impl Refusal {
    /// See [`Decision::verdict`].
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// See [`Decision::retry_after`].
    pub fn retry_after(&self) -> Option<Duration> {
        self.verdict.retry_after()
    }

    /// See [`Decision::is_degraded`].
    pub fn is_degraded(&self) -> bool {
        self.usages.iter().any(Usage::is_degraded)
    }

    /// See [`Decision::usages`].
    #[inline]
    pub fn usages(&self) -> &[Usage] {
        &self.usages
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lead = "refused by";
        for usage in self.usages.iter().filter(|usage| usage.refuses()) {
            write!(f, "{lead} {:?}", usage.limit().name())?;
            lead = " and";
        }
        match (self.verdict, self.retry_after()) {
            (Verdict::NeverFits, _) => f.write_str(": the cost can never fit"),
            (Verdict::Banned { wait }, _) => write!(f, ": banned for {wait:?}"),
            (_, Some(wait)) => write!(f, ": retry after {wait:?}"),
            (_, None) => Ok(()),
        }
    }
}

impl std::error::Error for Refusal {}

/// The verdict on a request as a whole.
pub(crate) fn overall(usages: &[Usage]) -> Verdict {
    let (mut refused, mut banned, mut sold_out, mut wait) = (false, false, false, None);
    for usage in usages.iter().filter(|usage| usage.refuses()) {
        let verdict = usage.verdict();
        match verdict {
            Verdict::NeverFits => return verdict,
            Verdict::Banned { .. } => banned = true,
            _ => sold_out |= usage.limit().quota().algorithm() == Algorithm::Stock,
        }
        refused = true;
        wait = wait.max(verdict.retry_after());
    }
    match wait {
        _ if !refused => Verdict::Allowed,
        Some(wait) if banned => Verdict::Banned { wait },
        // No wait brings stock back, whereas a slot is likely to be free by then.
        _ if sold_out => Verdict::Later { wait: None },
        _ => Verdict::Later { wait },
    }
}
