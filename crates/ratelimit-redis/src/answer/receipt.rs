use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use ratelimit_core::{engine::Outcome, internal::checked_amount};

use crate::{Error, Limiter, Usage, outbox::Confirmation};

/// What an allowed check was charged. Each of its limits can be settled or refunded once.
///
/// Dropping it keeps the charge, and frees the slots and lent tokens that it holds.
///
/// ```
/// # use ratelimit_redis::{Check, Limit, Limiter, Quota};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let limiter = Limiter::memory();
/// let tokens = Limit::new("tokens", Quota::per_day(10_000));
/// let estimate = Check::new(&tokens, "ada").cost(4_000);
/// let receipt = limiter.check_all([estimate]).await?.into_result()?;
///
/// receipt.settle("tokens", 1_500).await?;
/// assert_eq!(limiter.peek(&tokens, "ada").await?.remaining(), 8_500);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping a receipt frees its slots at once; keep it while the work runs, with `let _receipt =`"]
pub struct Receipt {
    /// A refusal has none, as it owes nothing.
    pub(crate) limiter: Option<Limiter>,
    pub(crate) usages: Vec<Usage>,
}

impl Receipt {
    /// Each limit's answer, in the order of the checks.
    #[inline]
    pub fn usages(&self) -> &[Usage] {
        &self.usages
    }

    /// Reports what the request really cost the limit with this name. The other limits keep their
    /// charge, and their slots.
    ///
    /// A surplus is refunded. A shortfall is charged even past the limit, and a token bucket carries
    /// it forward as debt.
    pub fn settle(&self, limit_name: &str, real_cost: u64) -> Settlement {
        let is_named = |usage: &Usage| usage.limit().name() == limit_name;
        let mut settlement = Settlement::done();
        if let Err(error) = checked_amount("cost", real_cost) {
            settlement.note(Err(Error::invalid(error)));
        } else if self.usages.iter().any(is_named) {
            settlement = self.close(|usage| is_named(usage).then_some(real_cost));
        } else {
            settlement.note(Err(Error::invalid(format_args!(
                "the check had no limit named {limit_name:?}; settle one that it had"
            ))));
        }
        settlement
    }

    /// Gives the whole charge back, and frees the slots. A refund never lands in a later window.
    pub fn refund(self) -> Settlement {
        self.close(|_| Some(0))
    }

    /// Does what dropping does, but lets you wait until the slots are free.
    pub fn release(self) -> Settlement {
        self.close(|usage| Some(usage.cost()))
    }

    /// Moves the limits with this name to a receipt of their own, to be refunded or released apart.
    pub fn split_off(&mut self, limit_name: &str) -> Option<Self> {
        let is_named = |usage: &mut Usage| usage.limit().name() == limit_name;
        let usages = self.usages.extract_if(.., is_named).collect();
        self.with(usages)
    }

    pub(super) fn with(&self, usages: Vec<Usage>) -> Option<Self> {
        (!usages.is_empty()).then(|| Self {
            limiter: self.limiter.clone(),
            usages,
        })
    }

    /// Settles each usage that has a `real_cost`.
    fn close(&self, real_cost: impl Fn(&Usage) -> Option<u64>) -> Settlement {
        let mut settlement = Settlement::done();
        for usage in &self.usages {
            if let Some((limiter, real_cost)) = self.limiter.as_ref().zip(real_cost(usage)) {
                limiter.0.settle(usage, real_cost, &mut settlement);
            }
        }
        settlement
    }
}

impl Drop for Receipt {
    #[inline]
    fn drop(&mut self) {
        if self
            .usages
            .iter()
            .any(|usage| usage.holds_slot() || usage.is_excusing.get())
        {
            self.close(|usage| Some(usage.cost()));
        }
    }
}

/// The end of a [`Receipt`], already on its way to the store.
///
/// Await it to know that it has arrived, or drop it. An error says that it has not arrived in time.
/// It is still sent again for as long as it matters, unless that could count it twice.
#[derive(Debug)]
pub struct Settlement {
    pub(crate) awaited: Vec<Confirmation>,
    pub(crate) failure: Option<Error>,
    /// What the store said after the last change that it has confirmed.
    pub(crate) outcome: Option<Outcome>,
}

impl Settlement {
    pub(crate) fn done() -> Self {
        Self {
            awaited: Vec::new(),
            failure: None,
            outcome: None,
        }
    }

    /// Keeps the last outcome, and the first failure.
    pub(crate) fn note(&mut self, result: Result<Option<Outcome>, Error>) {
        match result {
            Ok(outcome) => self.outcome = outcome,
            Err(error) => _ = self.failure.get_or_insert(error),
        }
    }
}

impl Future for Settlement {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(confirmation) = self.awaited.last_mut() {
            let result = ready!(Pin::new(confirmation).poll(cx));
            self.note(result.unwrap_or_else(|_| Err(Error::no_answer())));
            self.awaited.pop();
        }
        Poll::Ready(self.failure.take().map_or(Ok(()), Err))
    }
}
