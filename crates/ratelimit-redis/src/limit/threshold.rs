//! The shares of a quota at which the application is told of a uid.

use ratelimit_core::{
    ConfigError, Quota,
    internal::{Refill, config_error},
};

const MAX_THRESHOLDS: usize = 16;
const MAX_PERCENT: u16 = 1_000;

/// Whether the quota has periods, in each of which a threshold is reached once.
pub(crate) fn is_possible(quota: &Quota) -> bool {
    quota.algorithm().spec().refill == Refill::AtOnce
}

/// Sorts the thresholds, and refuses those that cannot work.
pub(crate) fn check(quota: &Quota, percents: &mut Vec<u16>) -> Result<(), ConfigError> {
    percents.sort_unstable();
    percents.dedup();
    let is_out_of_range = |percent: &&u16| !(1..=MAX_PERCENT).contains(*percent);
    let problem = if !percents.is_empty() && !is_possible(quota) {
        format!(
            "{} has no periods to notify once in; use fixed-window or calendar, or remove notify_at",
            quota.algorithm()
        )
    } else if let Some(percent) = percents.iter().find(is_out_of_range) {
        format!("{percent}% in notify_at is out of range; use 1 to {MAX_PERCENT}")
    } else if percents.len() > MAX_THRESHOLDS {
        let count = percents.len();
        format!("{count} thresholds in notify_at are too many; use at most {MAX_THRESHOLDS}")
    } else {
        return Ok(());
    };
    Err(config_error(problem))
}
