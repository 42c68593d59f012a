use std::{fmt, sync::Arc};

use ratelimit_redis::{Error, Receipt, Usage, internal::SharedReceipt};

use crate::{
    RejectionInfo,
    charges::{LayerCharges, position},
};

/// What the middleware charged a request that it let through, apart from any framework. Each
/// middleware's `Admission` dereferences to it.
///
/// With stacked layers it reaches the rules of all of them. A clone can move into a streaming body,
/// to settle when the real cost is known.
///
/// A rule may not have applied to a request, as for an unlimited tier. The methods that name a rule
/// then do nothing, and say so.
#[derive(Clone)]
pub struct AdmissionInfo(pub(crate) Arc<LayerCharges>);

impl AdmissionInfo {
    /// Where the request's uids stood after it was charged: one for each rule that applied, shadows
    /// included, from the outermost layer in. It has the handler's latest check of each rule, until
    /// the response's head is sent.
    pub fn usages(&self) -> &[Usage] {
        self.0.all_usages()
    }

    /// Whether the [outage setting](crate::OnOutage) admitted the request in place of Redis.
    pub fn is_degraded(&self) -> bool {
        self.usages().iter().any(Usage::is_degraded)
    }

    /// The uid that a rule counted the request against, as the limiter spells it.
    pub fn uid(&self, rule: &str) -> Option<&[u8]> {
        let usages = self.usages();
        Some(SharedReceipt::uid(&usages[position(usages, rule)?]))
    }

    /// Reports what the request really cost a rule. A surplus is refunded, and a shortfall is
    /// charged even past the limit. The response does not end before the counter has changed.
    ///
    /// A charge is settled once, and of several checks of a rule it is the latest. Returns whether there was one left to settle.
    pub fn settle(&self, rule: &str, real_cost: u64) -> bool {
        let mut settled = false;
        for (layer, receipt, index) in self.0.latest(rule) {
            settled |= layer.settle(&receipt, index, real_cost);
        }
        settled
    }

    /// Gives back what a rule charged: [`settle`](Self::settle) at a cost of 0.
    pub fn refund(&self, rule: &str) -> bool {
        self.settle(rule, 0)
    }

    /// Makes a rule's quota whole for this request's uid, as after a successful login. Returns
    /// whether the rule applied.
    pub async fn reset(&self, rule: &str) -> Result<bool, Error> {
        let charges: Vec<_> = self.0.latest(rule).collect();
        for (layer, receipt, index) in &charges {
            layer.follow(receipt.reset(*index).await?);
        }
        Ok(!charges.is_empty())
    }

    /// Takes over the request's concurrency slots and lent tokens, which the end of the response
    /// would otherwise free. They are held until you drop the receipts, one for each check that
    /// held any.
    ///
    /// Use it for work that outlives the response, such as a WebSocket: call it before the handler
    /// returns, and move the receipts into the task that owns the socket. A second call gives none,
    /// and so does a call after the response has ended.
    #[must_use = "dropping the receipts frees the slots"]
    pub fn take_slots(&self) -> Vec<Receipt> {
        self.0
            .layers()
            .flat_map(LayerCharges::receipts)
            .filter_map(|receipt| receipt.take_slots())
            .collect()
    }
}

/// The answer to a handler that extracts an `Admission` outside the middleware.
pub fn missing_admission() -> RejectionInfo {
    tracing::error!(
        target: "ratelimit_redis",
        "a handler takes an Admission, but the rate-limit middleware does not cover its route; add the middleware around it"
    );
    RejectionInfo::misconfigured()
}

impl fmt::Debug for AdmissionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AdmissionInfo")
            .field(&self.usages())
            .finish()
    }
}
