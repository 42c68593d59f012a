//! How the store hands requests to the transport.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use ratelimit_core::ConfigError;

use crate::{
    connector::{Connector, MIN_CONNECT_TIMEOUT},
    credentials::CredentialSource,
    direct,
    job::Job,
    protocol::{HashTag, Kind, Protocol, Request},
    router::{NewNodes, Router},
    runtime::Runtime,
    url,
};

/// All that a limiter knows of its Redis servers.
pub struct Network<P: Protocol> {
    pub(crate) router: Router<P::Request>,
    pub(crate) protocol: P,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) timeout: Duration,
    pub(crate) connector: Connector,
}

impl<P: Protocol> Network<P> {
    /// Connects to nothing: that is up to whoever drives the nodes' sessions.
    pub(crate) fn new(
        url: &str,
        timeout: Duration,
        credentials: Option<CredentialSource>,
        protocol: P,
        runtime: Arc<dyn Runtime>,
    ) -> Result<(Arc<Self>, NewNodes<P::Request>), ConfigError> {
        let url = url::parse(url)?;
        let connector = Connector::new(&url, timeout, credentials, runtime.clone())?;
        let (router, nodes) = Router::new(url.location);
        let network = Self {
            router,
            protocol,
            runtime,
            timeout,
            connector,
        };
        Ok((Arc::new(network), nodes))
    }

    /// Queues a request behind all that this process has sent for its hash tag. It has until the
    /// timeout after `start`.
    pub fn enqueue(&self, request: P::Request, start: Instant) {
        let timeout = match request.kind() {
            Kind::Check | Kind::Change => self.timeout,
            Kind::Background => self.timeout.max(MIN_CONNECT_TIMEOUT),
        };
        self.router
            .push(Job::new(request, self.runtime.now(), start + timeout));
    }

    /// Sends a request by the quickest way. If that is a direct connection, the request goes when
    /// the current runtime first polls the returned future, and then ends even if that is dropped.
    pub fn send(self: &Arc<Self>, request: P::Request) -> Option<BoxFuture<'static, ()>> {
        let now = self.runtime.now();
        let take = |node: &Arc<_>| Some((direct::take(self, node, now)?, node.clone()));
        let taken = self.router.with_node(|| request.hash_tag(), take);
        let job = Job::new(request, now, now + self.timeout);
        let Some((direct, node)) = taken.flatten() else {
            self.router.push(job);
            return None;
        };
        Some(Box::pin(direct::send(self.clone(), node, direct, job)))
    }

    /// The protocol that it was made with.
    pub fn protocol(&self) -> &P {
        &self.protocol
    }

    /// Where tasks run that must not depend on the application's runtimes.
    pub fn runtime(&self) -> &(dyn Runtime + 'static) {
        &*self.runtime
    }

    /// How long a request may wait for Redis.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether a request must keep to one hash tag.
    pub fn is_sharded(&self) -> bool {
        self.router.first.is_sharded.load(Relaxed)
    }

    /// Whether a hash tag's node is in an outage, or there is none.
    pub fn is_down(&self, hash_tag: impl FnOnce() -> HashTag) -> bool {
        self.router.with_node(hash_tag, |node| node.is_down()) != Some(false)
    }

    /// How long a hash tag's node has been in an outage.
    pub fn outage_age(&self, hash_tag: impl FnOnce() -> HashTag) -> Duration {
        let start = self.router.with_node(hash_tag, |node| node.outage_start());
        let age = start.flatten().map(|start| self.runtime.now() - start);
        age.unwrap_or_default()
    }
}

impl<P: Protocol> fmt::Debug for Network<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}
