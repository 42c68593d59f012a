//! Questions that an application or an operator asks of every node.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use crate::{
    error::Error,
    member::Member,
    network::{Connected, Network},
    protocol::Protocol,
    settings,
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
        let (members, connections) = self.connect_to_all().await?;
        let each = members.iter().zip(&connections);
        join_all(each.map(|(member, connected)| self.log_eviction(member, &connected.address)))
            .await;
        drop(connections);
        let is_ready = |member: &Member<_>| {
            member.node.is_retired() || (!member.node.is_down() && member.pool.is_open())
        };
        if self.wait_for_all(is_ready, RECOVERY + self.timeout).await {
            return Ok(());
        }
        Err(Error::unsuitable(
            "Redis passes the probe, but fails the limiter's calls or is slower than the timeout; the log has the cause",
        ))
    }

    /// Waits until all that has been queued is answered or overdue.
    pub async fn drain(&self) {
        let is_drained = |member: &Member<_>| member.node.is_idle() || member.node.is_retired();
        self.wait_for_all(is_drained, self.timeout).await;
    }

    /// Probes each node afresh, and reads its settings.
    pub async fn findings(&self) -> Result<Findings, Error> {
        let (members, connections) = self.connect_to_all().await?;
        let is_cluster = members.iter().any(|member| member.shard.is_some());
        let topology = if is_cluster {
            format!("a Cluster of {} primaries", members.len())
        } else if self.router.is_sharded() {
            "a sharded endpoint, so each call keeps to one uid".into()
        } else {
            "one server, so uids share calls".into()
        };
        let mut findings = Findings {
            topology,
            ..Findings::default()
        };
        if self.connector.skips_verification() {
            findings.warnings.push("the URL turns off the check of Redis's certificate, so anyone on the way can read and change the traffic; give the certificate as tls_ca instead".into());
        }
        for mut connected in connections {
            if !is_cluster && self.router.is_sharded() {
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

    async fn connect_to_all(
        &self,
    ) -> Result<(Vec<Arc<Member<P::Request>>>, Vec<Connected>), Error> {
        let members = self.primaries().await?;
        let mut connections = try_join_all(members.iter().map(|m| self.connect(m))).await?;
        let mut probes = connections
            .iter_mut()
            .map(|connected| &mut connected.probed);
        match probes.find_map(|probed| probed.out_of_memory.take()) {
            Some(error) => Err(error),
            None => Ok((members, connections)),
        }
    }

    /// Every node that holds counters, as the servers name them now.
    async fn primaries(&self) -> Result<Vec<Arc<Member<P::Request>>>, Error> {
        #[cfg(feature = "cluster")]
        if let (crate::network::Target::Cluster(seeds), crate::router::Router::Cluster(map)) =
            (&self.target, &self.router)
        {
            let (ranges, ..) = crate::cluster::ask_any(map, seeds, &self.connector).await?;
            let coverage = crate::cluster::coverage(&ranges);
            let primaries: Vec<_> = ranges.iter().map(|r| Some(r.primary.clone())).collect();
            map.install(ranges, std::time::Instant::now());
            let mut members = map.members();
            members.retain(|member| primaries.contains(&member.shard));
            members.sort_by(|a, b| a.node.name.cmp(&b.node.name));
            return coverage.map(|()| members);
        }
        Ok(self.router.members())
    }

    async fn wait_for_all(
        &self,
        is_done: impl Fn(&Member<P::Request>) -> bool,
        at_most: Duration,
    ) -> bool {
        let all_done = async {
            while !self.router.members().iter().all(|member| is_done(member)) {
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
