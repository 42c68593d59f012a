//! What happens to an admitted request's charges and slots while its response is sent.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use ratelimit_redis::{
    Usage,
    internal::{Settling, SharedReceipt, lock},
};

use crate::{
    AdmissionInfo,
    charges::{LayerCharges, latest_of_each},
    response::{Refunds, ResponseHeaders, ResponseSettings, grpc, write_headers},
};

/// Follows an admitted request to the end of its response. Dropping it keeps the charges, and frees
/// the slots that the handler has not [taken](AdmissionInfo::take_slots).
///
/// An adapter reports the head, and then the body if [that is needed](Self::into_body_guard). It
/// waits for [`poll_settled`](Self::poll_settled) before it [writes the headers](Self::write_headers)
/// and before it sends the last frame, so that the client's next request meets the counts it was told.
pub struct ResponseGuard {
    layer: Arc<LayerCharges>,
    /// The bytes of the body still to come, or the most that there can be.
    unsent: u64,
    status_is_in_trailers: bool,
}

impl ResponseGuard {
    #[inline]
    pub(crate) fn new(layer: LayerCharges) -> Self {
        Self {
            layer: Arc::new(layer),
            unsent: u64::MAX,
            status_is_in_trailers: false,
        }
    }

    /// The admission for the handler, which includes those of the layers further out.
    #[inline]
    pub fn admission(&self) -> AdmissionInfo {
        AdmissionInfo(self.layer.clone())
    }

    /// Refunds by status. `length` is the body's exact length, if it has one.
    #[inline]
    pub fn on_head(&mut self, status: u16, headers: &impl ResponseHeaders, length: Option<u64>) {
        let has_refunds = |usage: &Usage| refunds(usage).is_some();
        if self.any_receipt(|receipt| receipt.usages().iter().any(has_refunds)) {
            match grpc::status_in_head(status, headers) {
                Some(status) => self.on_status(status),
                None => self.status_is_in_trailers = true,
            }
        }
        if !self.status_is_in_trailers {
            let length = length.or_else(|| headers.number("content-length"));
            self.unsent = length.unwrap_or(u64::MAX);
            if self.has_ended() {
                self.on_end(None);
            }
        }
    }

    /// Adds each rule's latest figures to the head.
    #[inline]
    pub fn write_headers(&self, headers: &mut impl ResponseHeaders) {
        let layer = &*self.layer;
        layer.is_head_sent.store(true, Relaxed);
        let latest = layer.later.get().map(|later| {
            let later = lock(later);
            let changed = later.settlings.iter().filter_map(Settling::usage);
            latest_of_each(layer.receipt.usages().iter().chain(changed))
        });
        let usages = latest.as_deref().unwrap_or(layer.receipt.usages());
        let inner_cost = layer.inner_cost.load(Relaxed);
        let cost = write_headers(usages, headers, Some(inner_cost));
        if let Some(outer) = &layer.outer {
            outer.inner_cost.store(cost.unwrap_or(inner_cost), Relaxed);
        }
    }

    /// Refunds the rules that do not count this status.
    pub fn on_status(&self, status: u16) {
        for receipt in self.layer.receipts() {
            for (index, usage) in receipt.usages().iter().enumerate() {
                match refunds(usage) {
                    Some(refunds) if refunds.covers(status) => {
                        _ = self.layer.settle(&receipt, index, 0)
                    }
                    Some(_) => receipt.confirm(index),
                    None => {}
                }
            }
        }
    }

    /// Warns if the response upgrades the connection and the handler has not taken the slots, which
    /// are then freed while the socket is open. Call it before [`on_head`](Self::on_head).
    #[inline]
    pub fn check_upgrade(&self, is_connect: bool, status: u16) {
        if status == 101 || (is_connect && (200..300).contains(&status)) {
            for receipt in self.layer.receipts() {
                receipt.slots().for_each(warn_of_freed_slot);
            }
        }
    }

    /// The guard for the body to carry, if the body has slots to hold, a status in its trailers or
    /// a settlement to wait for. Any `AdmissionInfo` that is still alive may yet start one.
    #[inline]
    pub fn into_body_guard(self) -> Option<Self> {
        let later = self.layer.later.get();
        let is_needed = self.status_is_in_trailers
            || Arc::strong_count(&self.layer) > 1
            || self.may_hold_slots()
            || later.is_some_and(|later| lock(later).settlings.iter().any(Settling::is_in_flight));
        (is_needed && !self.has_ended()).then_some(self)
    }

    /// Counts a chunk of the body, and returns whether it is the last. A server stops reading a
    /// body once it has sent the declared length.
    #[inline]
    pub fn on_data(&mut self, length: usize) -> bool {
        self.unsent = self.unsent.saturating_sub(length as u64);
        self.has_ended()
    }

    /// Whether the body's last frame has been reported.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.unsent == 0
    }

    /// Ends the body, with the `grpc-status` of its trailers if it has one.
    pub fn on_end(&mut self, grpc_status: Option<&[u8]>) {
        if let Some(code) = grpc_status.filter(|_| self.status_is_in_trailers) {
            self.on_status(grpc::http_equivalent(code));
        }
        self.unsent = 0;
        if self.may_hold_slots() {
            for receipt in self.layer.receipts() {
                if let Some(release) = receipt.release_slots() {
                    self.layer.follow(release);
                }
            }
        }
    }

    /// Waits until every refund, settlement and release so far has arrived or failed. One that
    /// fails leaves the charge in place, and is no reason to fail the response.
    #[inline]
    pub fn poll_settled(&self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(later) = self.layer.later.get() {
            // They arrive in order, so one waker at a time is enough.
            for settling in &mut lock(later).settlings {
                ready!(settling.poll(cx));
            }
        }
        Poll::Ready(())
    }

    /// Whether the end of the response may have slots to free.
    #[inline]
    pub fn may_hold_slots(&self) -> bool {
        self.any_receipt(|receipt| receipt.slots().next().is_some())
    }

    #[inline]
    fn any_receipt(&self, holds: impl Fn(&SharedReceipt) -> bool) -> bool {
        if self.layer.later.get().is_none() {
            holds(&self.layer.receipt)
        } else {
            self.layer.receipts().any(|receipt| holds(&receipt))
        }
    }
}

#[inline]
fn refunds(usage: &Usage) -> Option<&Refunds> {
    ResponseSettings::of(usage.limit())?.refunds.as_ref()
}

impl Drop for ResponseGuard {
    #[inline]
    fn drop(&mut self) {
        // The handler may keep its `AdmissionInfo`, which must not keep the slots.
        if self.may_hold_slots() {
            self.on_end(None);
        }
    }
}

/// Logs the remedy, once for each rule in a process.
fn warn_of_freed_slot(usage: &Usage) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let rule = usage.limit().name();
    if lock(&WARNED).insert(rule.to_owned()) {
        tracing::warn!(
            target: "ratelimit_redis",
            rule,
            "a connection was upgraded and its slot was freed, so the rule does not count open sockets; call `Admission::take_slots` before the handler returns and move the result into the socket's task, or leave the route out of the rule"
        );
    }
}

impl fmt::Debug for ResponseGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseGuard").finish_non_exhaustive()
    }
}
