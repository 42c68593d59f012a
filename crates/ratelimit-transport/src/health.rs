//! The logs and the gauge of outages.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use crate::error::Error;

/// Counts the nodes that are in an outage.
#[derive(Default)]
pub(crate) struct Outages(AtomicUsize);

impl Outages {
    pub(crate) fn began(&self, node: &str, cause: &Error) {
        self.0.fetch_add(1, Ordering::Relaxed);
        self.publish();
        let cause = cause.to_string();
        tracing::warn!(target: "ratelimit_redis", node, cause, "Redis outage began");
    }

    pub(crate) fn ended(&self, node: &str, lasted: Duration) {
        self.0.fetch_sub(1, Ordering::Relaxed);
        self.publish();
        tracing::info!(target: "ratelimit_redis", node, ?lasted, "Redis outage ended");
    }

    /// Also called as checks flow, for a recorder that is installed after the limiter is made.
    pub(crate) fn publish(&self) {
        #[cfg(feature = "metrics")]
        ratelimit_core::metrics::set_gauge(
            "ratelimit_redis_outage",
            self.0.load(Ordering::Relaxed) as f64,
        );
    }
}
