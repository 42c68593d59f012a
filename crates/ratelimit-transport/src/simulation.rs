//! Lets a test drive the real sessions, with a link, a Redis and a clock of its own making.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use ratelimit_core::ConfigError;

pub use crate::session::{Action, ConnectionId, Probed, Session};
#[cfg(feature = "cluster")]
pub use crate::slot_map::{HASH_SLOTS, SlotRange, hash_slot};
use crate::{Address, Network, Protocol, Runtime, member::NewMembers};

/// A network with no thread and no sockets.
#[expect(missing_debug_implementations, reason = "requests are not Debug")]
pub struct Simulation<P: Protocol> {
    /// Takes the requests.
    pub network: Arc<Network<P>>,
    members: NewMembers<P::Request>,
}

impl<P: Protocol> Simulation<P> {
    /// Connects to nothing: that is up to whoever drives the sessions.
    pub fn new(
        url: &str,
        timeout: Duration,
        protocol: P,
        runtime: Arc<dyn Runtime>,
    ) -> Result<Self, ConfigError> {
        let (network, members) = Network::new(url, timeout, None, protocol, runtime)?;
        Ok(Self { network, members })
    }

    /// The session of a node that has none yet.
    pub fn next_session(&mut self) -> Option<Session<P>> {
        let (member, now) = (self.members.try_recv().ok()?, self.network.runtime.now());
        Some(Session::new(self.network.clone(), member, now))
    }

    /// Gives a Cluster its map of slots, as if a node had just been asked for it.
    #[cfg(feature = "cluster")]
    pub fn install(&self, ranges: Vec<SlotRange>) {
        if let crate::router::Router::Cluster(map) = &self.network.router {
            map.install(ranges, self.network.runtime.now());
        }
    }
}

impl<P: Protocol> Session<P> {
    /// The node's address, if it is a shard of a Cluster.
    pub fn shard(&self) -> Option<&Address> {
        self.member.shard.as_ref()
    }

    /// Whether a caller has asked for a poll since this was last called.
    pub fn take_wake_up(&self) -> bool {
        self.member.node.wake.notified().now_or_never().is_some()
    }
}
