use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use ratelimit_core::internal::checked_amount;

use crate::{
    Error, Limiter, Usage,
    answer::usage::Usages,
    limiter::uids::Uids,
    store::{Reply, op::Query},
    unsettled::Hold,
};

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
    pub(crate) usages: Usages,
    /// For the limits whose bans excuse a refusal while a charge is unsettled.
    pub(crate) holds: Vec<Hold>,
    /// Kept if a limit has thresholds, which a settlement may reach.
    pub(crate) uids: Option<Arc<Uids>>,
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
    pub fn settle(mut self, real_cost: u64) -> Settlement {
        match checked_amount("cost", real_cost) {
            Ok(_) => self.close(|_| real_cost),
            Err(error) => Settlement::failed(Error::invalid(error)),
        }
    }

    /// Gives the whole charge back, and frees the slots. A refund never lands in a later window.
    pub fn refund(mut self) -> Settlement {
        self.close(|_| 0)
    }

    /// Does what dropping does, but lets you wait until the slots are free.
    pub fn release(mut self) -> Settlement {
        self.close(Usage::cost)
    }

    /// Moves the limits with this name to a receipt of their own, to be settled apart.
    pub fn split_off(&mut self, limit_name: &str) -> Option<Self> {
        self.split(|usage| usage.limit().name() == limit_name)
    }

    fn split(&mut self, is_wanted: impl Fn(&Usage) -> bool) -> Option<Self> {
        if !self.usages.iter().any(&is_wanted) {
            return None;
        }
        let all = mem::take(&mut self.usages).into_iter();
        let usages: Usages;
        (usages, self.usages) = all.partition(is_wanted);
        let moves = |hold: &mut Hold| {
            usages
                .iter()
                .any(|usage| hold.account() == usage.op.account())
        };
        Some(Self {
            limiter: self.limiter.clone(),
            holds: self.holds.extract_if(.., moves).collect(),
            usages,
            uids: self.uids.clone(),
        })
    }

    fn close(&mut self, real_cost: impl Fn(&Usage) -> u64) -> Settlement {
        let Some(limiter) = self.limiter.take() else {
            return Settlement::done();
        };
        let mut settlement = limiter.settle(&self.usages, &real_cost);
        if let Some(uids) = &self.uids
            && self.usages.iter().any(|take| real_cost(take) > take.cost())
        {
            limiter.watch_settlement(&mut settlement, uids);
        }
        settlement
    }
}

impl Drop for Receipt {
    #[inline]
    fn drop(&mut self) {
        if self.usages.iter().any(Usage::holds_slot) {
            self.close(Usage::cost);
        }
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receipt").field(&self.usages()).finish()
    }
}

/// Moves a receipt's slots and lent tokens to a receipt of their own.
pub fn split_slots(receipt: &mut Receipt) -> Option<Receipt> {
    receipt.split(Usage::holds_slot)
}

/// Says that a limit's charge is expected to stay, so that it excuses no more refusals.
pub fn confirm(receipt: &mut Receipt, limit_name: &str) {
    let Receipt { usages, holds, .. } = receipt;
    for usage in usages
        .iter()
        .filter(|usage| usage.limit().name() == limit_name)
    {
        holds.retain(|hold| hold.account() != usage.op.account());
    }
}

/// The end of a [`Receipt`], already on its way to the store.
///
/// Await it to know that it has arrived, or drop it. A refund or charge that fails is not sent
/// again. A slot's release is safe to repeat, so it is sent again until it arrives.
#[derive(Debug)]
pub struct Settlement {
    pub(crate) replies: Vec<Reply>,
    pub(crate) failure: Option<Error>,
}

impl Settlement {
    pub(crate) fn done() -> Self {
        Self {
            replies: Vec::new(),
            failure: None,
        }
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
        while let Some(reply) = self.replies.last_mut() {
            let failure = match ready!(Pin::new(reply).poll(cx)) {
                Ok(queries) => queries.iter().find_map(Query::error),
                Err(error) => Some(error),
            };
            self.failure = self.failure.take().or(failure);
            self.replies.pop();
        }
        Poll::Ready(self.failure.take().map_or(Ok(()), Err))
    }
}
