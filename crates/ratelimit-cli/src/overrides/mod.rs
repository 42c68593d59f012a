//! `override`, `block`, `unblock` and `overrides`.

pub(crate) mod block;
pub(crate) mod list;
pub(crate) mod quota;

use std::time::Duration;

use ratelimit_http::{Limiter, OverrideQuota, ProcessStatus, internal::parse_duration};

use crate::{
    failure::{Failure, bad_argument},
    output, store,
};

/// Reads the value of `--for`.
fn duration(text: Option<&str>) -> Result<Option<Duration>, Failure> {
    text.map(parse_duration).transpose().map_err(bad_argument)
}

/// As the other commands show a quota.
fn describe(quota: &OverrideQuota) -> String {
    match quota {
        OverrideQuota::Limited(quota) => quota.without_algorithm(),
        OverrideQuota::Unlimited => quota.to_string(),
    }
}

/// Whom an override for all is about.
fn audience(tier: Option<&str>) -> String {
    tier.map_or("everybody".into(), |tier| format!("the tier {tier}"))
}

/// Warns if a change that was made applies in no process. One that names a uid `needs_secret`.
fn warn_if_unreached(limiter: &Limiter, needs_secret: bool) {
    output::warning(&match store::call(limiter, limiter.status()) {
        Err(Failure { message, .. }) => format!(
            "the change is made, but the processes that it should reach cannot be listed: {message}"
        ),
        Ok(fleet) if fleet.processes().is_empty() => format!(
            "no process syncs under the prefix {:?}, so this reaches nobody now; if servers are running, check --prefix, --redis and their sync_interval",
            limiter.prefix()
        ),
        Ok(fleet) if needs_secret && !fleet.processes().iter().any(ProcessStatus::shares_secret) => {
            "no process has this command's secret, so the change does not apply to that uid; end it, and repeat it with RATELIMIT_SECRET as the servers have it, or with a handle from `top`".into()
        }
        Ok(_) => return,
    });
}
