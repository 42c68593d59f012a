//! `override`, `block`, `unblock` and `overrides`.

pub(crate) mod block;
pub(crate) mod caller;
pub(crate) mod for_all;
pub(crate) mod list;
pub(crate) mod quota;

use std::time::Duration;

use ratelimit_http::{Limiter, ProcessStatus, internal::parse_duration};

use crate::{
    failure::{Exit, Failure},
    output::Output,
    store, text,
};

/// Reads the value of `--for`.
fn duration(text: Option<&str>) -> Result<Option<Duration>, Failure> {
    let duration = text.map(parse_duration).transpose();
    duration.map_err(|error| Exit::BadArguments.because(error))
}

/// `for 1h`, or `for good`.
fn lasting(time_left: Option<Duration>) -> String {
    format!("for {}", time_left.map_or("good".into(), text::wait))
}

/// Warns if a change that was made applies in no process. One that names a uid `needs_secret`.
fn warn_if_unreached(limiter: &Limiter, needs_secret: bool, output: Output) {
    let fleet = match store::call(limiter, limiter.status()) {
        Ok(fleet) => fleet,
        Err(Failure { message, .. }) => {
            return output.warning(&format!(
                "the change is made, but the processes that it should reach cannot be listed: {message}"
            ));
        }
    };
    let processes = fleet.processes();
    if processes.is_empty() {
        output.warning(&format!(
            "no process syncs under the prefix {:?}, so this reaches nobody now; if servers are running, check --prefix, --redis and their sync_interval",
            limiter.prefix()
        ));
    } else if needs_secret && !processes.iter().any(ProcessStatus::shares_secret) {
        output.warning(
            "no process has this command's secret, so the change does not apply to that uid; end it, and repeat it with RATELIMIT_SECRET as the servers have it, or with a handle from `top`",
        );
    }
}
