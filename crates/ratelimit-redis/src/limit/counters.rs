//! The metrics that count decisions.

#[cfg(feature = "metrics")]
use ratelimit_core::metrics::{self, Counter};

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Allowed,
    Refused,
    ShadowRefused,
    Degraded,
    /// Decided without waiting for Redis. It counts under its outcome as well.
    Local,
}

/// A limit's counters, one for each [`Tally`], made on first use.
#[derive(Default)]
pub(crate) struct Counters {
    #[cfg(feature = "metrics")]
    counters: [std::sync::OnceLock<Counter>; 5],
}

impl Counters {
    #[cfg(feature = "metrics")]
    pub(crate) fn count(&self, rule: &str, tally: Tally) {
        static DESCRIBED: std::sync::Once = std::sync::Once::new();
        let counter = self.counters[tally as usize].get_or_init(|| {
            // The application may have installed its recorder after it made its limiter.
            DESCRIBED.call_once(metrics::describe);
            let rule = ("rule", rule.to_owned());
            let outcome = match tally {
                Tally::Local => return Counter::new("ratelimit_local_decisions_total", &[rule]),
                Tally::Allowed => "allowed",
                Tally::Refused => "refused",
                Tally::ShadowRefused => "shadow-refused",
                Tally::Degraded => "degraded",
            };
            Counter::new(
                "ratelimit_decisions_total",
                &[rule, ("outcome", outcome.into())],
            )
        });
        counter.increment();
    }

    #[cfg(not(feature = "metrics"))]
    pub(crate) fn count(&self, _: &str, _: Tally) {}
}
