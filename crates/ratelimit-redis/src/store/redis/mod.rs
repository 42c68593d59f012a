//! The store that counts in Redis.

mod batch;
#[cfg(test)]
pub(crate) mod blocking;

mod call;
mod clock;
mod codec;
mod keys;
mod probe;
mod protocol;
mod request;
pub(crate) mod script;

use std::{sync::Arc, time::Duration};

use ratelimit_core::ConfigError;

use crate::{
    Error, Usage,
    store::op::Op,
    transport::{CredentialSource, Findings, Network, Runtime, Thread},
};

pub(crate) use self::{
    call::UNEXPECTED,
    protocol::Scripts,
    request::{Recipient, Request, ScriptError, in_doubt},
};

/// Clones share everything. None of them keeps the limiter's thread running.
#[derive(Clone)]
pub(crate) struct Redis(pub(crate) Arc<Network<Scripts>>);

impl Redis {
    pub(crate) fn open(
        url: &str,
        prefix: &str,
        timeout: Duration,
        credentials: Option<CredentialSource>,
    ) -> Result<(Thread, Self), ConfigError> {
        let (thread, network) = Thread::start(url, timeout, credentials, Scripts::new(prefix))?;
        Ok((thread, Self(network)))
    }

    /// Where tasks run that must not depend on the application's runtimes.
    pub(crate) fn runtime(&self) -> &(dyn Runtime + 'static) {
        self.0.runtime()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.timeout()
    }

    /// Whether the node that holds `op`'s keys is known to be in an outage.
    #[inline]
    pub(crate) fn is_down_for(&self, op: &Op) -> bool {
        self.0.is_down(|| keys::hash_tag(op.uid))
    }

    /// How long the node that holds `op`'s keys has been in an outage.
    pub(crate) fn outage_age(&self, op: &Op) -> Duration {
        self.0.outage_age(|| keys::hash_tag(op.uid))
    }

    /// Whether one call of the script can decide all of `usages`.
    pub(crate) fn is_one_call(&self, usages: &[Usage]) -> bool {
        request::has_one_uid(usages) || !self.0.is_sharded()
    }

    /// Queues a request behind all that this process has sent for its uid.
    pub(crate) fn enqueue(&self, request: Request) {
        self.0.enqueue(request, self.runtime().now());
    }

    pub(crate) async fn ready(&self) -> Result<(), Error> {
        let network = self.0.clone();
        let ready = self.runtime().run(async move { network.ready().await });
        ready
            .await?
            .map_err(|cause| Error::unavailable(cause.to_string()))
    }

    pub(crate) async fn findings(&self) -> Result<Findings, Error> {
        let network = self.0.clone();
        let findings = self.runtime().run(async move { network.findings().await });
        findings
            .await?
            .map_err(|cause| Error::unavailable(cause.to_string()))
    }

    /// Waits until all that has been queued is answered or overdue.
    pub(crate) async fn drain(&self) {
        let network = self.0.clone();
        _ = self
            .runtime()
            .run(async move { network.drain().await })
            .await;
    }
}
