//! A receipt that a handler and the middleware share.

use std::{
    pin::Pin,
    ptr,
    task::{Context, Poll, ready},
};

use ratelimit_core::internal::MAX_AMOUNT;

use super::usage::{Flag, Source};
use crate::{Error, Limiter, Receipt, Settlement, Usage};

/// A receipt that is settled through a shared reference. Its usages stay, whatever is settled.
#[derive(Debug)]
pub struct SharedReceipt(Receipt);

/// A settlement on its way, and the usage that it leaves.
#[derive(Debug)]
pub struct Settling {
    settlement: Option<Settlement>,
    /// Worked out here until the store has answered. A release of slots has none.
    usage: Option<Usage>,
}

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

    /// Those that `limiter` has counted.
    pub(crate) fn usages_on(&self, limiter: &Limiter) -> &[Usage] {
        let is_own = |own: &Limiter| ptr::eq(&*own.0, &*limiter.0);
        match self.0.limiter.as_ref().is_some_and(is_own) {
            true => self.usages(),
            false => &[],
        }
    }

    /// The uid of one of a receipt's usages, as it was given.
    pub fn uid(usage: &Usage) -> &[u8] {
        &usage.uid
    }

    /// The usages whose slots or lent tokens it still holds.
    #[inline]
    pub fn slots(&self) -> impl Iterator<Item = &Usage> {
        (self.usages().iter()).filter(|usage| usage.holds_slot() && usage.is_open.get())
    }

    /// Takes out the slots and lent tokens, unless they have been taken.
    pub fn take_slots(&self) -> Option<Receipt> {
        let moved = |usage: &Usage| Usage {
            is_open: Flag::new(true),
            is_excusing: Flag::new(usage.is_excusing.clear()),
            ..usage.clone()
        };
        let slots = self.slots().filter(|usage| usage.is_open.clear());
        self.0.with(slots.map(moved).collect())
    }

    /// Starts to free them.
    pub fn release_slots(&self) -> Option<Settling> {
        Some(Settling {
            settlement: Some(self.take_slots()?.release()),
            usage: None,
        })
    }

    /// Starts to settle the charge at `index`, unless it has been settled or is a slot.
    pub fn settle(&self, index: usize, real_cost: u64) -> Option<Settling> {
        let usage = self
            .usages()
            .get(index)
            .filter(|usage| !usage.holds_slot())?;
        let (mut settlement, real_cost) = (Settlement::done(), real_cost.min(MAX_AMOUNT));
        let was_open = self
            .0
            .limiter
            .as_ref()?
            .0
            .settle(usage, real_cost, &mut settlement);
        was_open.then(|| Settling {
            settlement: Some(settlement),
            usage: Some(usage.at_cost(real_cost)),
        })
    }

    /// Makes the quota of the usage at `index` whole.
    pub async fn reset(&self, index: usize) -> Result<Settling, Error> {
        let limiter = self.0.limiter.as_ref().ok_or_else(Error::stopped)?;
        let mut usage = self.usages()[index].clone();
        usage.answer = limiter
            .reset(usage.limit(), Self::uid(&usage))
            .await?
            .answer;
        // The charge is gone, so a refund of it would come out of another request's.
        self.settle(index, usage.cost());
        Ok(Settling::arrived(usage))
    }

    /// Says that the charge at `index` is expected to stay, so that it excuses no more refusals.
    pub fn confirm(&self, index: usize) {
        if let Some((limiter, usage)) = self.0.limiter.as_ref().zip(self.usages().get(index)) {
            limiter.0.accounts.stop_excusing(usage);
        }
    }
}

impl Settling {
    /// A change that has arrived already, and left `usage`.
    pub fn arrived(usage: Usage) -> Self {
        Self {
            settlement: None,
            usage: Some(usage),
        }
    }

    /// Where the uid stands afterwards.
    pub fn usage(&self) -> Option<&Usage> {
        self.usage.as_ref()
    }

    /// Whether [`poll`](Self::poll) has yet to see it arrive or fail.
    pub fn is_in_flight(&self) -> bool {
        self.settlement.is_some()
    }

    /// Waits until it has arrived or failed. It may be polled again afterwards.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(settlement) = &mut self.settlement {
            _ = ready!(Pin::new(&mut *settlement).poll(cx));
            // Any other answer leaves out what this process holds back.
            let usage = self
                .usage
                .as_mut()
                .filter(|usage| matches!(usage.source, Source::Store));
            if let Some((usage, outcome)) = usage.zip(settlement.outcome) {
                usage.set_counts(&outcome);
            }
            self.settlement = None;
        }
        Poll::Ready(())
    }
}
