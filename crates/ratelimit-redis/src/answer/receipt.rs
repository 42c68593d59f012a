use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use ratelimit_core::internal::checked_amount;

use crate::{Error, Limiter, Usage, answer::usage::Flag, outbox::Confirmation};

/// What an allowed check was charged. It can be settled or refunded once.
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
/// receipt.settle(1_500).await?;
/// assert_eq!(limiter.peek(&tokens, "ada").await?.remaining(), 8_500);
/// # Ok(()) }
/// ```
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

    /// Reports what the request really cost each limit, and frees its slots.
    ///
    /// A surplus is refunded. A shortfall is charged even past the limit, and a token bucket carries
    /// it forward as debt.
    pub fn settle(self, real_cost: u64) -> Settlement {
        match checked_amount("cost", real_cost) {
            Ok(_) => self.close(|_| real_cost),
            Err(error) => Settlement::failed(Error::invalid(error)),
        }
    }

    /// Gives the whole charge back, and frees the slots. A refund never lands in a later window.
    pub fn refund(self) -> Settlement {
        self.close(|_| 0)
    }

    /// Does what dropping does, but lets you wait until the slots are free.
    pub fn release(self) -> Settlement {
        self.close(Usage::cost)
    }

    /// Moves the limits with this name to a receipt of their own, to be settled apart.
    pub fn split_off(&mut self, limit_name: &str) -> Option<Self> {
        let is_named = |usage: &mut Usage| usage.limit().name() == limit_name;
        let usages = self.usages.extract_if(.., is_named).collect();
        self.with(usages)
    }

    fn with(&self, usages: Vec<Usage>) -> Option<Self> {
        (!usages.is_empty()).then(|| Self {
            limiter: self.limiter.clone(),
            usages,
        })
    }

    fn close(&self, real_cost: impl Fn(&Usage) -> u64) -> Settlement {
        let mut settlement = Settlement::done();
        if let Some(limiter) = &self.limiter {
            for usage in &self.usages {
                limiter.0.settle(usage, real_cost(usage), &mut settlement);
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
            self.close(Usage::cost);
        }
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receipt").field(&self.usages()).finish()
    }
}

/// A receipt that a handler and the middleware share. Its usages stay, whatever is settled.
#[derive(Debug)]
pub struct SharedReceipt(Receipt);

impl SharedReceipt {
    /// Shares `receipt`.
    #[inline]
    pub fn new(receipt: Receipt) -> Self {
        Self(receipt)
    }

    /// Each limit's answer, in the order of the checks.
    #[inline]
    pub fn usages(&self) -> &[Usage] {
        &self.0.usages
    }

    /// The limiter that gave it.
    pub fn limiter(&self) -> Option<&Limiter> {
        self.0.limiter.as_ref()
    }

    /// The uid of the usage at `index`, as it was given.
    pub fn uid(&self, index: usize) -> &[u8] {
        &self.usages()[index].uid
    }

    /// The usages whose slots or lent tokens it still holds.
    #[inline]
    pub fn slots(&self) -> impl Iterator<Item = &Usage> {
        (self.usages().iter()).filter(|usage| usage.holds_slot() && usage.is_open.get())
    }

    /// Takes out the slots and lent tokens, unless they have been taken.
    pub fn take_slots(&self) -> Option<Receipt> {
        self.take(self.slots())
    }

    /// Takes out the charge at `index`, unless it has been taken or is a slot.
    pub fn take_charge(&self, index: usize) -> Option<Receipt> {
        self.take(
            self.usages()
                .get(index)
                .into_iter()
                .filter(|usage| !usage.holds_slot()),
        )
    }

    /// Says that the charge at `index` is expected to stay, so that it excuses no more refusals.
    pub fn confirm(&self, index: usize) {
        if let Some((limiter, usage)) = self.limiter().zip(self.usages().get(index)) {
            limiter.0.accounts.stop_excusing(usage);
        }
    }

    fn take<'a>(&self, usages: impl Iterator<Item = &'a Usage>) -> Option<Receipt> {
        let moved = |usage: &Usage| Usage {
            is_open: Flag::new(true),
            is_excusing: Flag::new(usage.is_excusing.clear()),
            ..usage.clone()
        };
        self.0.with(
            usages
                .filter(|usage| usage.is_open.clear())
                .map(moved)
                .collect(),
        )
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
}

impl Settlement {
    pub(crate) fn done() -> Self {
        Self {
            awaited: Vec::new(),
            failure: None,
        }
    }

    /// Keeps the first failure.
    pub(crate) fn note(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
    }

    fn failed(error: Error) -> Self {
        Self {
            failure: Some(error),
            ..Self::done()
        }
    }
}

impl Future for Settlement {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(confirmation) = self.awaited.last_mut() {
            let result = ready!(Pin::new(confirmation).poll(cx));
            self.note(result.map_or_else(|_| Some(Error::stopped()), Result::err));
            self.awaited.pop();
        }
        Poll::Ready(self.failure.take().map_or(Ok(()), Err))
    }
}
