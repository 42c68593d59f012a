//! Reports to the `metrics` facade.
//!
//! A recorder sees only the version of the facade that it was built on, and the exporters in use
//! are on two. So everything is reported to both, and one with no recorder drops it.

/// Runs the statements once with `metrics` as each version.
macro_rules! in_each_version {
    ($($statements:tt)*) => {{
        {
            use metrics_024 as metrics;
            $($statements)*
        }
        $($statements)*
    }};
}

/// A counter whose name and labels are prepared once.
#[derive(Debug)]
pub struct Counter(metrics_024::Key, metrics::Key);

impl Counter {
    /// The counter with this name and these labels.
    pub fn new(name: &'static str, labels: &[(&'static str, String)]) -> Self {
        Self(
            metrics_024::Key::from_parts(name, labels),
            metrics::Key::from_parts(name, labels),
        )
    }

    /// Adds one.
    pub fn increment(&self) {
        macro_rules! increment {
            ($metrics:ident, $key:expr) => {
                let metadata = $metrics::Metadata::new(TARGET, $metrics::Level::INFO, None);
                $metrics::with_recorder(|to| to.register_counter($key, &metadata).increment(1));
            };
        }
        increment!(metrics_024, &self.0);
        increment!(metrics, &self.1);
    }
}

const TARGET: &str = "ratelimit_redis";

/// Sets a gauge.
pub fn set_gauge(name: &'static str, value: f64) {
    in_each_version!(metrics::gauge!(target: TARGET, name).set(value););
}

/// Adds a sample to a histogram.
pub fn record(name: &'static str, value: f64) {
    in_each_version!(metrics::histogram!(target: TARGET, name).record(value););
}

/// Gives the recorder each metric's help text.
pub fn describe() {
    in_each_version! {
        metrics::describe_counter!(
            "ratelimit_decisions_total",
            "Decisions by rule and outcome: allowed, refused, shadow-refused or degraded"
        );
        metrics::describe_counter!(
            "ratelimit_local_decisions_total",
            "Decisions of a rule with a tolerance that did not wait for Redis"
        );
        metrics::describe_counter!(
            "ratelimit_rejections_total",
            "Rejected requests by cause: refused, bad-uid, blocked, unavailable or misconfigured"
        );
        metrics::describe_gauge!("ratelimit_redis_outage", "Redis nodes that are in an outage");
        metrics::describe_histogram!(
            "ratelimit_redis_latency_seconds",
            metrics::Unit::Seconds,
            "The round trip of a call that decides checks in Redis"
        );
        metrics::describe_histogram!("ratelimit_redis_batch_size", "Checks in one call to Redis");
    }
}
