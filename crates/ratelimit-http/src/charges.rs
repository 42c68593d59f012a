//! What one middleware layer has charged a request.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    task::{Context, Poll},
};

use ratelimit_redis::{
    Error, Receipt, Settlement, Usage,
    internal::{MAX_AMOUNT, SharedReceipt, lock},
};

use crate::response::LimitStatus;

/// The layer's [`ResponseGuard`](crate::guard::ResponseGuard) and the handler's
/// [`AdmissionInfo`](crate::AdmissionInfo) share it.
pub(crate) struct LayerCharges {
    pub(crate) receipt: SharedReceipt,
    /// Most requests settle nothing, and so take no lock.
    settlements: OnceLock<Box<Mutex<Settlements>>>,
    outer: Option<Box<Outer>>,
}

/// The next layer out that charged the request.
struct Outer {
    layer: Arc<LayerCharges>,
    /// Those of all the outer layers, followed by this one's.
    usages: Vec<Usage>,
}

#[derive(Default)]
struct Settlements {
    /// What the headers report in place of a usage's own figure, by its index. The last one holds.
    remaining: Vec<(usize, u64)>,
    /// The refunds, charges and releases that the store has not confirmed yet.
    in_flight: Vec<Settlement>,
}

impl LayerCharges {
    #[inline]
    pub(crate) fn new(receipt: Receipt) -> Self {
        Self {
            receipt: SharedReceipt::new(receipt),
            settlements: OnceLock::new(),
            outer: None,
        }
    }

    pub(crate) fn set_outer(&mut self, layer: Arc<Self>) {
        let usages = [layer.all_usages(), self.receipt.usages()].concat();
        self.outer = Some(Box::new(Outer { layer, usages }));
    }

    pub(crate) fn outer(&self) -> Option<&Self> {
        Some(&self.outer.as_ref()?.layer)
    }

    /// From the outermost layer in.
    pub(crate) fn all_usages(&self) -> &[Usage] {
        (self.outer.as_ref()).map_or(self.receipt.usages(), |outer| &outer.usages)
    }

    /// What the headers say of this layer's limits, after the settlements so far.
    #[inline]
    pub(crate) fn statuses(&self) -> impl Iterator<Item = LimitStatus<'_>> {
        let usages = self.receipt.usages().iter().enumerate();
        usages.filter_map(|(index, usage)| {
            let mut status = LimitStatus::of(usage)?;
            if let Some(settlements) = self.settlements.get() {
                let settled = lock(settlements)
                    .remaining
                    .iter()
                    .rfind(|(own, _)| *own == index)
                    .copied();
                status.remaining = settled.map_or(status.remaining, |(_, remaining)| remaining);
            }
            Some(status)
        })
    }

    /// Starts to settle the charge at `index`, and returns false if it was settled before.
    pub(crate) fn settle(&self, index: usize, real_cost: u64) -> bool {
        let Some(receipt) = self.receipt.take_charge(index) else {
            return false;
        };
        let (usage, real_cost) = (&self.receipt.usages()[index], real_cost.min(MAX_AMOUNT));
        let remaining = (usage.remaining() + usage.cost())
            .saturating_sub(real_cost + usage.overage().unwrap_or(0))
            .min(usage.limit().quota().capacity());
        let settlement = receipt.settle(real_cost);
        let mut settlements = self.settlements();
        settlements.remaining.push((index, remaining));
        settlements.in_flight.push(settlement);
        true
    }

    pub(crate) async fn reset(&self, index: usize) -> Result<(), Error> {
        if let Some(limiter) = self.receipt.limiter() {
            let limit = self.receipt.usages()[index].limit();
            let usage = limiter.reset(limit, self.receipt.uid(index)).await?;
            self.settlements()
                .remaining
                .push((index, usage.remaining()));
            // The charge is gone, so a refund of it would come out of another request's.
            self.receipt.take_charge(index);
        }
        Ok(())
    }

    /// Starts to free the slots that the handler has not taken.
    pub(crate) fn release_slots(&self) {
        if let Some(slots) = self.receipt.take_slots() {
            let release = slots.release();
            self.settlements().in_flight.push(release);
        }
    }

    #[inline]
    pub(crate) fn has_settlements_in_flight(&self) -> bool {
        (self.settlements.get()).is_some_and(|settlements| !lock(settlements).in_flight.is_empty())
    }

    #[inline]
    pub(crate) fn poll_settled(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(settlements) = self.settlements.get() else {
            return Poll::Ready(());
        };
        let in_flight = &mut lock(settlements).in_flight;
        in_flight.retain_mut(|settlement| Pin::new(settlement).poll(cx).is_pending());
        if in_flight.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    fn settlements(&self) -> MutexGuard<'_, Settlements> {
        lock(self.settlements.get_or_init(Box::default))
    }
}
