//! What one middleware layer has charged a request, and what its handler has added.

use std::{
    iter,
    ops::Deref,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use foldhash::HashMap;
use ratelimit_redis::{
    Error, Receipt, Usage,
    internal::{Settling, SharedReceipt, lock},
};

use crate::{
    by_name::NamedRules,
    response::{LimitStatus, ResponseHeaders, add_headers},
    snapshots::Snapshots,
};

const MAX_FOLLOWED: usize = 256;

/// The layer's [`ResponseGuard`](crate::guard::ResponseGuard) and the handler's
/// [`AdmissionInfo`](crate::AdmissionInfo) share it.
pub(crate) struct LayerCharges {
    pub(crate) receipt: SharedReceipt,
    pub(crate) rules: NamedRules,
    /// The next layer out.
    pub(crate) outer: Option<Arc<LayerCharges>>,
    /// Most handlers check and settle nothing, and so take no lock.
    later: OnceLock<Box<Mutex<Later>>>,
    /// What the handler has been shown of this layer and those further out.
    shown: Snapshots,
    is_head_sent: AtomicBool,
    /// The cost under the limit that a layer further in has put in headers that hold one value.
    inner_cost: AtomicU64,
}

#[derive(Default)]
struct Later {
    /// Those of the handler's checks.
    receipts: Vec<Arc<SharedReceipt>>,
    /// Checks, refunds, charges and releases, in order. Until the head is sent, those that have arrived
    /// stay for its headers.
    settlings: Vec<Settling>,
}

/// One of a layer's receipts.
#[derive(Clone)]
pub(crate) enum Held<'a> {
    Own(&'a SharedReceipt),
    Later(Arc<SharedReceipt>),
}

impl Deref for Held<'_> {
    type Target = SharedReceipt;

    #[inline]
    fn deref(&self) -> &SharedReceipt {
        match self {
            Self::Own(receipt) => receipt,
            Self::Later(receipt) => receipt,
        }
    }
}

impl LayerCharges {
    #[inline]
    pub(crate) fn new(receipt: Receipt, rules: NamedRules) -> Self {
        Self {
            receipt: SharedReceipt::new(receipt),
            rules,
            outer: None,
            later: OnceLock::new(),
            shown: Snapshots::default(),
            is_head_sent: AtomicBool::new(false),
            inner_cost: AtomicU64::new(1),
        }
    }

    /// Whether the handler has neither checked nor settled anything.
    #[inline]
    pub(crate) fn is_as_admitted(&self) -> bool {
        self.later.get().is_none()
    }

    /// This one, and those further out.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |layer| layer.outer.as_deref())
    }

    /// Each layer's latest charge of each rule, from the outermost layer in.
    pub(crate) fn all_usages(&self) -> &[Usage] {
        if self.outer.is_none() && self.is_as_admitted() {
            return self.receipt.usages();
        }
        let checks = self
            .layers()
            .filter_map(|layer| layer.later.get())
            .map(|later| lock(later).receipts.len() as u64);
        // Past the head a socket may check without end, so there is one last version.
        let version = if self.is_head_sent.load(Relaxed) {
            u64::MAX
        } else {
            checks.sum()
        };
        self.shown.get(version, || {
            let mut all = Vec::new();
            for layer in self.layers() {
                let receipts: Vec<_> = layer.receipts().collect();
                all.splice(
                    ..0,
                    latest_of_each(receipts.iter().flat_map(|receipt| receipt.usages())),
                );
            }
            all
        })
    }

    /// The middleware's, and then those of the handler's checks.
    pub(crate) fn receipts(&self) -> impl DoubleEndedIterator<Item = Held<'_>> {
        let later = self.later.get().map(|later| lock(later).receipts.clone());
        [Held::Own(&self.receipt)]
            .into_iter()
            .chain(later.into_iter().flatten().map(Held::Later))
    }

    /// The latest charge of a rule: its receipt, and the index of its usage there.
    pub(crate) fn latest(&self, rule: &str) -> Option<(Held<'_>, usize)> {
        self.receipts().rev().find_map(|receipt| {
            let index = receipt
                .usages()
                .iter()
                .rposition(|usage| usage.limit().name() == rule)?;
            Some((receipt, index))
        })
    }

    /// Takes over a handler's check.
    pub(crate) fn add(&self, receipt: Receipt) {
        let is_in_it = |name: &str| {
            receipt
                .usages()
                .iter()
                .any(|usage| usage.limit().name() == name)
        };
        let mut later = self.later();
        // A socket or a stream may check without end, so only what can still be settled or freed stays.
        if self.is_head_sent.load(Relaxed) {
            later.receipts.retain(|earlier| {
                let is_replaced = earlier
                    .usages()
                    .iter()
                    .all(|usage| is_in_it(usage.limit().name()));
                !is_replaced || earlier.slots().next().is_some()
            });
        } else {
            let checked = receipt.usages().iter().cloned();
            later.settlings.extend(checked.map(Settling::arrived));
        }
        later.receipts.push(Arc::new(SharedReceipt::new(receipt)));
    }

    /// Starts to settle a charge, and returns false if it was settled before.
    pub(crate) fn settle(&self, receipt: &SharedReceipt, index: usize, real_cost: u64) -> bool {
        receipt
            .settle(index, real_cost)
            .map(|settling| self.follow(settling))
            .is_some()
    }

    pub(crate) async fn reset(&self, receipt: &SharedReceipt, index: usize) -> Result<(), Error> {
        self.follow(receipt.reset(index).await?);
        Ok(())
    }

    /// Starts to free the slots that the handler has not taken.
    pub(crate) fn release_slots(&self) {
        for release in self
            .receipts()
            .filter_map(|receipt| receipt.release_slots())
        {
            self.follow(release);
        }
    }

    /// Adds each rule's latest figures to the head of the response.
    #[inline]
    pub(crate) fn write_headers(&self, headers: &mut impl ResponseHeaders) {
        self.is_head_sent.store(true, Relaxed);
        let latest = self.later.get().map(|later| {
            let later = lock(later);
            let changed = later.settlings.iter().filter_map(Settling::usage);
            latest_of_each(self.receipt.usages().iter().chain(changed))
        });
        let usages = latest.as_deref().unwrap_or(self.receipt.usages());
        let cost = add_headers(
            usages.iter().filter_map(LimitStatus::of),
            headers,
            self.inner_cost.load(Relaxed),
        );
        if let Some(outer) = &self.outer {
            outer.inner_cost.store(cost, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn has_settlements_in_flight(&self) -> bool {
        self.later
            .get()
            .is_some_and(|later| lock(later).settlings.iter().any(Settling::is_in_flight))
    }

    #[inline]
    pub(crate) fn poll_settled(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(later) = self.later.get() else {
            return Poll::Ready(());
        };
        // They arrive in order, so one waker at a time is enough.
        let is_settled = lock(later)
            .settlings
            .iter_mut()
            .all(|settling| settling.poll(cx).is_ready());
        if is_settled {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    fn follow(&self, settling: Settling) {
        let settlings = &mut self.later().settlings;
        // Past the head, a stream may settle without end, and only the last are worth waiting for.
        if self.is_head_sent.load(Relaxed) && settlings.len() >= MAX_FOLLOWED {
            settlings.drain(..MAX_FOLLOWED / 2);
        }
        settlings.push(settling);
    }

    fn later(&self) -> MutexGuard<'_, Later> {
        lock(self.later.get_or_init(Box::default))
    }
}

/// The last usage of each rule, in the order in which the rules first come.
fn latest_of_each<'a>(usages: impl Iterator<Item = &'a Usage>) -> Vec<Usage> {
    let (mut latest, mut positions) = (Vec::new(), HashMap::default());
    for usage in usages {
        let position = *positions
            .entry(usage.limit().name())
            .or_insert(latest.len());
        match latest.get_mut(position) {
            Some(earlier) => *earlier = usage,
            None => latest.push(usage),
        }
    }
    latest.into_iter().cloned().collect()
}
