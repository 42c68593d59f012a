//! Helps to log a mistake that shows only in the traffic.

use std::{
    fmt::Arguments,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

/// A log line that is written at most once.
#[derive(Default)]
pub(crate) struct LogOnce(OnceLock<()>);

impl LogOnce {
    pub(crate) fn is_done(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn warn(&self, message: Arguments<'_>) {
        (self.0).get_or_init(|| tracing::warn!(target: "ratelimit_redis", "{message}"));
    }

    pub(crate) fn error(&self, message: Arguments<'_>) {
        (self.0).get_or_init(|| tracing::error!(target: "ratelimit_redis", "{message}"));
    }
}

/// Finds out that something which requests may lack is in none of a policy's first requests.
///
/// Once that is decided, either way, a call only reads, so threads do not contend.
#[derive(Default)]
pub(crate) struct NeverSeen {
    misses: AtomicU32,
}

impl NeverSeen {
    pub(crate) const REQUESTS: u32 = 1_000;

    pub(crate) fn is_undecided(&self) -> bool {
        self.misses.load(Relaxed) < Self::REQUESTS
    }

    /// Notes a request that has it.
    pub(crate) fn hit(&self) {
        self.decide();
    }

    /// Notes a request that lacks it. Returns true once, for the request that decides the matter.
    pub(crate) fn miss(&self) -> bool {
        self.is_undecided() && self.misses.fetch_add(1, Relaxed) + 1 == Self::REQUESTS
    }

    /// Stops counting. Returns whether the matter was still undecided.
    pub(crate) fn decide(&self) -> bool {
        self.is_undecided() && self.misses.swap(Self::REQUESTS, Relaxed) < Self::REQUESTS
    }
}
