//! Reaches the Redis that the servers use.

use std::{env, fmt::Display, time::Duration};

use ratelimit_http::{Error, ErrorKind, Limiter, LimiterBuilder, Usage};

use crate::failure::{Exit, Failure, bad_argument};

/// The policy's timeout is too short here: the command has to connect first, perhaps from far away.
const TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) fn open(settings: LimiterBuilder, url: &str) -> Result<Limiter, Failure> {
    // The command serves no request, so the fleet must not count it.
    let settings = settings.timeout(TIMEOUT).instances(1).sync_interval(None);
    with_secret(settings).redis(url).map_err(bad_argument)
}

pub(crate) fn with_secret(settings: LimiterBuilder) -> LimiterBuilder {
    match env::var_os("RATELIMIT_SECRET") {
        Some(secret) => settings.secret(secret.as_encoded_bytes()),
        None => settings,
    }
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build();
    let runtime = runtime.map_err(|error| Exit::RedisFailed.because(error))?;
    Ok(runtime.block_on(work))
}

/// Waits for a call of `limiter`, and explains its failure.
pub(crate) fn call<T>(
    limiter: &Limiter,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Failure> {
    block_on(async {
        match call.await {
            Ok(value) => Ok(value),
            Err(error) => Err(failure(limiter, error).await),
        }
    })?
}

/// The usage in `answer`, if Redis gave it.
pub(crate) async fn usage(
    limiter: &Limiter,
    answer: Result<Usage, Error>,
) -> Result<Usage, Failure> {
    match answer {
        Ok(usage) if !usage.is_degraded() => Ok(usage),
        // The outage setting answered, from this process's empty memory.
        Ok(_) => Err(diagnose(limiter, "Redis gave no usable answer for this uid").await),
        Err(error) => Err(failure(limiter, error).await),
    }
}

async fn failure(limiter: &Limiter, error: Error) -> Failure {
    match error.kind() {
        ErrorKind::Invalid | ErrorKind::EmptyUid => bad_argument(error),
        _ => diagnose(limiter, error).await,
    }
}

/// Names the cause, such as a wrong password, or else the symptom.
async fn diagnose(limiter: &Limiter, symptom: impl Display) -> Failure {
    match limiter.ready().await {
        Ok(()) => Exit::RedisFailed.because(symptom),
        Err(cause) => Exit::RedisFailed.because(cause),
    }
}
