//! How the store hands requests to the transport.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;

use crate::{
    direct::Direct,
    job::Job,
    network::Network,
    protocol::{HashTag, Kind, Protocol, Request},
    runtime::Runtime,
    session::MIN_CONNECT_TIMEOUT,
};

impl<P: Protocol> Network<P> {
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
    /// the returned future is first polled. From then on it ends even if that future is dropped.
    pub fn send(self: &Arc<Self>, request: P::Request) -> Option<BoxFuture<'static, ()>> {
        let now = self.runtime.now();
        let take_direct = |member: &_| Direct::take(self, member, now);
        let direct = self.router.with_member(|| request.hash_tag(), take_direct);
        let job = Job::new(request, now, now + self.timeout);
        let Some(direct) = direct.flatten() else {
            self.router.push(job);
            return None;
        };
        Some(Box::pin(direct.send(job)))
    }

    /// The protocol that it was made with.
    pub fn protocol(&self) -> &P {
        &self.protocol
    }

    /// Where tasks run that must not depend on the application's runtimes.
    pub fn runtime(&self) -> &(dyn Runtime + 'static) {
        &*self.runtime
    }

    /// Whether a request must keep to one hash tag.
    pub fn is_sharded(&self) -> bool {
        self.router.is_sharded()
    }

    /// How long a request may wait for Redis.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether a hash tag's node is in an outage, or there is none.
    pub fn is_down(&self, hash_tag: impl FnOnce() -> HashTag) -> bool {
        let is_down = self
            .router
            .with_member(hash_tag, |member| member.node.is_down());
        is_down.unwrap_or(true)
    }

    /// How long a hash tag's node has been in an outage.
    pub fn outage_age(&self, hash_tag: impl FnOnce() -> HashTag) -> Duration {
        let start = self
            .router
            .with_member(hash_tag, |member| member.node.outage_start());
        start
            .flatten()
            .map_or(Duration::ZERO, |start| self.runtime.now() - start)
    }
}
