//! Questions that an application or an operator asks of every node.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::{
    error::Error,
    member::Member,
    network::{Connected, Network},
    protocol::Protocol,
};

/// The time within which a session notices that its node is back.
const RECOVERY: Duration = Duration::from_secs(2);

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
        self.connect_to_all().await?;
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
        for connected in connections {
            self.connector
                .in_time(findings.inspect(connected, is_cluster))
                .await?;
        }
        Ok(findings)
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
        // Managed services forbid CONFIG, but not INFO. A proxy may close the connection, so it is last.
        let info = connection
            .ask(redis::cmd("INFO").arg("memory").take())
            .await;
        let read = |info| redis::from_redis_value(info).map_err(|_| Error::UnexpectedReply);
        let info: redis::InfoDict = match info.and_then(read) {
            Ok(info) => info,
            Err(cause) => {
                self.warnings.push(format!(
                "Redis at {address}: the eviction policy cannot be read with INFO, so make sure that it is noeviction: {cause}"
            ));
                return Ok(());
            }
        };
        let when = match info.get("maxmemory") {
            Some(0_u64) => "once a maxmemory is set and reached",
            _ => "when it is full",
        };
        let policy: Option<String> = info.get("maxmemory_policy");
        self.evictions.extend(policy.filter(|policy| policy != "noeviction").map(|policy| {
        format!(
            "Redis at {address} has maxmemory-policy {}, so it drops counters {when}, and a dropped counter is a fresh quota; use noeviction",
            policy.escape_debug()
        )
    }));
        Ok(())
    }
}
