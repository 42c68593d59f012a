//! The metrics that count decisions, and the help text of every metric.

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Allowed,
    Refused,
    ShadowRefused,
    Degraded,
    /// Decided without waiting for Redis. It counts under its outcome as well.
    Local,
}

/// A limit's metric keys, one for each [`Tally`], made on first use.
#[derive(Default)]
pub(crate) struct Counters {
    #[cfg(feature = "metrics")]
    keys: [std::sync::OnceLock<metrics::Key>; 5],
}

impl Counters {
    #[cfg(feature = "metrics")]
    pub(crate) fn count(&self, rule: &str, tally: Tally) {
        use metrics::{Key, Label, Level, Metadata};

        static DESCRIBED: std::sync::Once = std::sync::Once::new();
        static METADATA: Metadata<'_> = Metadata::new("ratelimit_redis", Level::INFO, None);
        let key = self.keys[tally as usize].get_or_init(|| {
            // The application may have installed its recorder after it made its limiter.
            DESCRIBED.call_once(describe_metrics);
            let rule = Label::new("rule", rule.to_owned());
            let outcome = match tally {
                Tally::Local => {
                    return Key::from_parts("ratelimit_local_decisions_total", vec![rule]);
                }
                Tally::Allowed => "allowed",
                Tally::Refused => "refused",
                Tally::ShadowRefused => "shadow-refused",
                Tally::Degraded => "degraded",
            };
            let labels = vec![rule, Label::new("outcome", outcome)];
            Key::from_parts("ratelimit_decisions_total", labels)
        });
        metrics::with_recorder(|recorder| recorder.register_counter(key, &METADATA).increment(1));
    }

    #[cfg(not(feature = "metrics"))]
    pub(crate) fn count(&self, _: &str, _: Tally) {}
}

/// Gives the recorder each metric's help text.
#[cfg(feature = "metrics")]
pub(crate) fn describe_metrics() {
    use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};

    describe_counter!(
        "ratelimit_decisions_total",
        "Decisions by rule and outcome: allowed, refused, shadow-refused or degraded"
    );
    describe_counter!(
        "ratelimit_local_decisions_total",
        "Decisions of a rule with a tolerance that did not wait for Redis"
    );
    describe_gauge!(
        "ratelimit_redis_outage",
        "Redis nodes that are in an outage"
    );
    describe_histogram!(
        "ratelimit_redis_latency_seconds",
        Unit::Seconds,
        "The round trip of a call that decides checks in Redis"
    );
    describe_histogram!("ratelimit_redis_batch_size", "Checks in one call to Redis");
}
