//! Lets a test drive the real sessions, with a link, a Redis and a clock of its own making.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use ratelimit_core::ConfigError;

pub use crate::router::{HASH_SLOTS, SlotRange, hash_slot};
pub use crate::session::{Action, ConnectionId, Probed, Session};
use crate::{Address, Network, Protocol, Runtime, router::NewNodes, url::Location};

/// A network with no thread and no sockets.
#[expect(missing_debug_implementations, reason = "requests are not Debug")]
pub struct Simulation<P: Protocol> {
    /// Takes the requests.
    pub network: Arc<Network<P>>,
    nodes: NewNodes<P::Request>,
}

impl<P: Protocol> Simulation<P> {
    /// Connects to nothing: that is up to whoever drives the sessions.
    pub fn new(
        url: &str,
        timeout: Duration,
        protocol: P,
        runtime: Arc<dyn Runtime>,
    ) -> Result<Self, ConfigError> {
        let (network, nodes) = Network::new(url, timeout, None, protocol, runtime)?;
        Ok(Self { network, nodes })
    }

    /// The session of a node that has none yet.
    pub fn next_session(&mut self) -> Option<Session<P>> {
        let (node, now) = (self.nodes.try_recv().ok()?, self.network.runtime.now());
        Some(Session::new(self.network.clone(), node, now))
    }

    /// Gives a Cluster its map of slots, as if a node had just been asked for it. A lone server has none.
    pub fn install(&self, ranges: Vec<SlotRange>) {
        let Network {
            router, runtime, ..
        } = &*self.network;
        if !matches!(router.first.location, Location::Server(_)) {
            router.install(ranges, runtime.now());
        }
    }
}

impl<P: Protocol> Session<P> {
    /// The node's address, if it is a shard of a Cluster.
    pub fn shard(&self) -> Option<&Address> {
        self.node.shard()
    }

    /// Whether a caller has asked for a poll since this was last called.
    pub fn take_wake_up(&self) -> bool {
        self.node.wake.notified().now_or_never().is_some()
    }
}
