//! Questions that an application or an operator asks of every node.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use crate::{
    error::Error, network::Network, node::Node, probe::Connected, protocol::Protocol, settings,
};

/// The time within which a session notices that its node is back.
const RECOVERY: Duration = Duration::from_secs(2);

/// How many hash tags are tried to find a server that fails behind a sharding proxy.
const SAMPLED_TAGS: usize = 64;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What an operator should know of servers that work.
#[derive(Debug, Default)]
pub struct Findings {
    /// What the URL leads to, as a phrase such as "one server".
    pub topology: String,
    /// A line for each node whose eviction policy could drop counters.
    pub evictions: Vec<String>,
    /// What else may go wrong, or could not be checked.
    pub warnings: Vec<String>,
}

impl<P: Protocol> Network<P> {
    /// Probes each node afresh, so that the error is the present one, and waits for the sessions.
    pub async fn ready(&self) -> Result<(), Error> {
        let log = async |(node, Connected { address, .. }): (Arc<_>, _)| {
            self.log_eviction(&node, &address).await
        };
        join_all(self.connect_to_all().await?.into_iter().map(log)).await;
        let is_ready =
            |node: &Node<_>| node.is_retired() || (!node.is_down() && node.pool.is_open());
        if self.wait_for_all(is_ready, RECOVERY + self.timeout).await {
            return Ok(());
        }
        Err(Error::unsuitable(
            "Redis passes the probe, but fails the limiter's calls or is slower than the timeout; the log has the cause",
        ))
    }

    /// Waits until all that has been queued is answered or overdue.
    pub async fn drain(&self) {
        let is_drained = |node: &Node<_>| node.is_idle() || node.is_retired();
        self.wait_for_all(is_drained, self.timeout).await;
    }

    /// Probes each node afresh, and reads its settings.
    pub async fn findings(&self) -> Result<Findings, Error> {
        let nodes = self.connect_to_all().await?;
        let is_cluster = nodes.iter().any(|(node, _)| node.shard().is_some());
        let topology = if is_cluster {
            format!("a Cluster of {} primaries", nodes.len())
        } else if self.is_sharded() {
            "a sharded endpoint, so each call keeps to one uid".into()
        } else {
            "one server, so uids share calls".into()
        };
        let mut findings = Findings {
            topology,
            ..Findings::default()
        };
        if self.connector.options.skips_verification {
            findings.warnings.push("the URL turns off the check of Redis's certificate, so anyone on the way can read and change the traffic; give the certificate as tls_ca instead".into());
        }
        for (_, mut connected) in nodes {
            if !is_cluster && self.is_sharded() {
                self.probe_shards(&mut connected).await?;
            }
            self.connector
                .in_time(findings.inspect(connected, is_cluster))
                .await?;
        }
        Ok(findings)
    }

    async fn probe_shards(&self, connected: &mut Connected) -> Result<(), Error> {
        for _ in 0..SAMPLED_TAGS {
            let probing = self
                .protocol
                .probe(&mut connected.connection, fastrand::u32(..));
            if let Err(cause) = self.connector.in_time(probing).await {
                let text =
                    format!("a server behind it fails, so its uids get the outage answer: {cause}");
                return Err(Error::unsuitable(text).at(&connected.address));
            }
        }
        Ok(())
    }

    async fn connect_to_all(&self) -> Result<Vec<(Arc<Node<P::Request>>, Connected)>, Error> {
        let nodes = match &self.router.first.location {
            #[cfg(feature = "cluster")]
            crate::url::Location::Cluster(_) => self.router.primaries(&self.connector).await?,
            _ => self.router.nodes(),
        };
        let connect = async |node: Arc<Node<_>>| {
            let mut connected = self.connect(&node).await?;
            let out_of_memory = connected.probed.out_of_memory.take();
            out_of_memory.map_or(Ok((node, connected)), Err)
        };
        try_join_all(nodes.into_iter().map(connect)).await
    }

    async fn wait_for_all(
        &self,
        is_done: impl Fn(&Node<P::Request>) -> bool,
        at_most: Duration,
    ) -> bool {
        let all_done = async {
            while !self.router.nodes().iter().all(|node| is_done(node)) {
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(at_most, all_done).await.is_ok()
    }
}

impl Findings {
    async fn inspect(&mut self, mut connected: Connected, is_cluster: bool) -> Result<(), Error> {
        let (connection, address) = (&mut connected.connection, &connected.address);
        if is_cluster && let Err(cause) = connection.ask(redis::cmd("ASKING")).await {
            self.warnings.push(format!(
            "Redis at {address} refuses ASKING, so a uid gets the outage answer while its slot moves: {cause}"
        ));
        }
        // A proxy may close the connection on INFO, so these are last.
        match settings::eviction(connection).await {
            Ok(eviction) => self
                .evictions
                .extend(eviction.map(|eviction| eviction.describe(address))),
            Err(cause) => self
                .warnings
                .push(settings::unknown_eviction(address, &cause)),
        }
        self.warnings
            .extend(settings::provider_limit(connection, address).await);
        Ok(())
    }
}
