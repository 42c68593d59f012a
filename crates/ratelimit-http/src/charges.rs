//! What one middleware layer has charged a request, and what its handler has added.

use std::{
    iter,
    ops::Deref,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use ratelimit_redis::{
    Receipt, Usage,
    internal::{Settling, SharedReceipt, lock},
};

use crate::{by_name::NamedRules, snapshots::Snapshots};

const MAX_FOLLOWED: usize = 256;

/// The layer's [`ResponseGuard`](crate::guard::ResponseGuard) and the handler's
/// [`AdmissionInfo`](crate::AdmissionInfo) share it.
pub(crate) struct LayerCharges {
    pub(crate) receipt: SharedReceipt,
    pub(crate) rules: NamedRules,
    /// The next layer out.
    pub(crate) outer: Option<Arc<LayerCharges>>,
    /// Most handlers check and settle nothing, and so take no lock.
    pub(crate) later: OnceLock<Box<Mutex<Later>>>,
    /// What the handler has been shown of this layer and those further out.
    shown: Snapshots,
    pub(crate) is_head_sent: AtomicBool,
    /// The cost under the limit that a layer further in has put in headers that hold one value.
    pub(crate) inner_cost: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Later {
    /// Those of the handler's checks.
    receipts: Vec<Arc<SharedReceipt>>,
    /// Checks, refunds, charges and releases, in order. Until the head is sent, those that have arrived
    /// stay for its headers.
    pub(crate) settlings: Vec<Settling>,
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
    pub(crate) fn new(receipt: Receipt, rules: NamedRules, outer: Option<Arc<Self>>) -> Self {
        Self {
            receipt: SharedReceipt::new(receipt),
            rules,
            outer,
            later: OnceLock::new(),
            shown: Snapshots::default(),
            is_head_sent: AtomicBool::new(false),
            inner_cost: AtomicU64::new(1),
        }
    }

    /// This one, and those further out.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |layer| layer.outer.as_deref())
    }

    /// Each layer's latest charge of each rule, from the outermost layer in.
    pub(crate) fn all_usages(&self) -> &[Usage] {
        if self.outer.is_none() && self.later.get().is_none() {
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

    /// Each layer's latest charge of a rule: its receipt, and the index of its usage there. Stacked
    /// layers may use the same name.
    pub(crate) fn latest(&self, rule: &str) -> impl Iterator<Item = (&Self, Held<'_>, usize)> {
        self.layers().filter_map(move |layer| {
            layer.receipts().rev().find_map(|receipt| {
                position(receipt.usages(), rule).map(|index| (layer, receipt, index))
            })
        })
    }

    /// Takes over a handler's check.
    pub(crate) fn add(&self, receipt: Receipt) {
        let mut later = self.later();
        // A socket or a stream may check without end, so only what can still be settled or freed stays.
        if self.is_head_sent.load(Relaxed) {
            let is_replaced =
                |usage: &Usage| position(receipt.usages(), usage.limit().name()).is_some();
            later.receipts.retain(|earlier| {
                !earlier.usages().iter().all(is_replaced) || earlier.slots().next().is_some()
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

    /// Has the response wait for a change, and show it in its headers.
    pub(crate) fn follow(&self, settling: Settling) {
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

/// Where a rule's last usage stands.
pub(crate) fn position(usages: &[Usage], rule: &str) -> Option<usize> {
    usages
        .iter()
        .rposition(|usage| usage.limit().name() == rule)
}

/// The last usage of each rule, in the order in which the rules first come.
pub(crate) fn latest_of_each<'a>(usages: impl Iterator<Item = &'a Usage>) -> Vec<Usage> {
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
