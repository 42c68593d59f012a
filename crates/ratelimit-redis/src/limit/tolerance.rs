//! Which limits can have a tolerance, and how much it comes to.

use ratelimit_core::{Algorithm, ConfigError, Quota, internal::config_error};

/// Checks a tolerance of `percent`, and returns how much more than `quota` it lets a fleet admit.
pub fn excess(quota: &Quota, percent: f64) -> Result<u64, ConfigError> {
    if !(0.0..=100.0).contains(&percent) {
        return Err(config_error(format!(
            "a tolerance of {percent}% is out of range; use 0 to 100, such as 5"
        )));
    }
    let algorithm = quota.algorithm();
    if !matches!(
        algorithm,
        Algorithm::TokenBucket | Algorithm::FixedWindow | Algorithm::Calendar
    ) {
        return Err(conflict(
            &format!("{algorithm} cannot be charged after the request has passed"),
            "use a token bucket, a fixed window or a calendar",
        ));
    }
    if quota.lent() > 0 {
        return Err(conflict(
            "only Redis knows how many of a floor's tokens are lent",
            "remove the floor",
        ));
    }
    // In integers, since 29% of 100 is 28.999… in floating point.
    let per_million = (percent * 10_000.0).round() as u64;
    Ok(quota.capacity() * per_million / 1_000_000)
}

/// The error for a setting that needs Redis's answer to every check.
pub(crate) fn conflict(reason: &str, remedy: &str) -> ConfigError {
    config_error(format!(
        "a tolerance admits without asking Redis, but {reason}; {remedy}, or remove the tolerance"
    ))
}
