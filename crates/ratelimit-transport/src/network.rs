//! Finds the server behind a node, connects to it, and proves that limiting works there.

use std::{
    fmt,
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use ratelimit_core::ConfigError;

use crate::{
    connection::Connection,
    connector::Connector,
    credentials::{CredentialSource, Credentials},
    error::Error,
    member::{Member, NewMembers},
    protocol::Protocol,
    router::Router,
    runtime::Runtime,
    session::Probed,
    url::{self, Address, Topology},
};

#[cfg(feature = "sentinel")]
use crate::sentinel::{Sentinels, check_role};

/// Behind a sharding proxy the probe's own server may be the one that fails. So many hash tags are
/// tried, for so long, before that begins an outage of all.
const PROBE_TAGS: usize = 16;
const PROBE_SEARCH: Duration = Duration::from_millis(300);

/// All that a limiter knows of its Redis servers.
pub struct Network<P: Protocol> {
    pub(crate) router: Router<P::Request>,
    pub(crate) protocol: P,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) timeout: Duration,
    pub(crate) connector: Connector,
    pub(crate) target: Target,
}

pub(crate) enum Target {
    Standalone(Address),
    #[cfg(feature = "sentinel")]
    Sentinel(Sentinels),
    /// The seeds.
    #[cfg(feature = "cluster")]
    Cluster(Vec<Address>),
}

pub(crate) struct Connected {
    pub(crate) connection: Connection,
    pub(crate) address: Address,
    pub(crate) login: Credentials,
    pub(crate) probed: Probed,
}

impl<P: Protocol> Network<P> {
    /// Connects to nothing: that is up to whoever drives the members' sessions.
    pub(crate) fn new(
        url: &str,
        timeout: Duration,
        credentials: Option<CredentialSource>,
        protocol: P,
        runtime: Arc<dyn Runtime>,
    ) -> Result<(Arc<Self>, NewMembers<P::Request>), ConfigError> {
        let url = url::parse(url)?;
        let (router, members) = Router::new(&url.topology, timeout);
        let connector = Connector::new(&url, timeout, credentials)?;
        let target = match url.topology {
            Topology::Standalone(address) => Target::Standalone(address),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel { sentinels, name } => {
                Target::Sentinel(Sentinels::new(sentinels, name))
            }
            #[cfg(feature = "cluster")]
            Topology::Cluster(seeds) => Target::Cluster(seeds),
        };
        let network = Self {
            router,
            protocol,
            runtime,
            timeout,
            connector,
            target,
        };
        Ok((Arc::new(network), members))
    }

    pub(crate) async fn connect(&self, member: &Member<P::Request>) -> Result<Connected, Error> {
        let address = match (&member.shard, &self.target) {
            (Some(address), _) | (None, Target::Standalone(address)) => address.clone(),
            #[cfg(feature = "sentinel")]
            (None, Target::Sentinel(sentinels)) => sentinels.primary().await?,
            #[cfg(feature = "cluster")]
            (None, Target::Cluster(_)) => pending().await,
        };
        let login = self.connector.login().await?;
        let attempt = self.connector.in_time(async {
            let mut connection = self.connector.to_node(&address, &login).await?;
            let (tag, round_trip) = self.probe(&mut connection, member).await;
            if matches!(tag, Ok(_) | Err(Error::Server(_))) {
                self.connector.reached();
            }
            match tag {
                Err(error) if !error.is_out_of_memory() => Err(error),
                tag => Ok((connection, tag, round_trip)),
            }
        });
        let checked = async {
            let (mut connection, tag, round_trip) =
                attempt.await.map_err(|e| self.connector.explain(e))?;
            if let Ok(tag) = tag {
                let inspecting = self.inspect(&mut connection, member, tag);
                self.connector.in_time(inspecting).await?;
            }
            let out_of_memory = tag.err().map(|error| error.at(&address));
            Ok::<_, Error>((
                connection,
                Probed {
                    round_trip,
                    out_of_memory,
                },
            ))
        };
        let (connection, probed) = checked.await.map_err(|cause| cause.at(&address))?;
        Ok(Connected {
            connection,
            address,
            login,
            probed,
        })
    }

    /// Returns a hash tag under which the probe has passed, and how long the last try took.
    async fn probe(
        &self,
        connection: &mut Connection,
        member: &Member<P::Request>,
    ) -> (Result<u32, Error>, Duration) {
        let first = Instant::now();
        #[cfg(feature = "cluster")]
        if let (Router::Cluster(map), Some(address)) = (&self.router, &member.shard) {
            use crate::fault::Fault;
            let tag = map.tag_served_by(address).unwrap_or(0);
            let probed = match self.protocol.probe(connection, tag).await {
                Err(Error::Server(error)) => match error.into() {
                    Fault::Outage(cause) => Err(cause),
                    // The node works, though the probe's slot is not, or no longer, its own.
                    _ => Ok(()),
                },
                probed => probed,
            };
            return (probed.map(|()| tag), first.elapsed());
        }
        // In an outage the attempts follow each other anyway.
        let mut tries = if member.node.is_down() { 1 } else { PROBE_TAGS };
        loop {
            let (tag, start) = (fastrand::u32(..), Instant::now());
            let probed = self.protocol.probe(connection, tag).await;
            tries -= 1;
            let may_pass = probed.as_ref().is_err_and(Error::may_be_of_one_shard);
            if !may_pass || tries == 0 || first.elapsed() > PROBE_SEARCH {
                return (probed.map(|()| tag), start.elapsed());
            }
        }
    }

    /// Checks what the URL cannot promise of a server.
    async fn inspect(
        &self,
        connection: &mut Connection,
        member: &Member<P::Request>,
        tag: u32,
    ) -> Result<(), Error> {
        match &self.target {
            Target::Standalone(_) => {
                let (node, is_sharded) = (
                    &member.node,
                    self.protocol.is_sharded(connection, tag).await?,
                );
                if is_sharded && !node.is_sharded.swap(true, Relaxed) {
                    tracing::info!(target: "ratelimit_redis", node = node.name, "the endpoint is sharded, so each call keeps to one uid");
                }
                Ok(())
            }
            #[cfg(feature = "sentinel")]
            Target::Sentinel(_) => check_role(connection).await,
            #[cfg(feature = "cluster")]
            Target::Cluster(_) => Ok(()),
        }
    }

    /// Resolves once another server has taken the place of the one at `address`.
    #[cfg_attr(not(feature = "sentinel"), expect(unused_variables))]
    pub(crate) async fn replaced(&self, address: &Address) {
        #[cfg(feature = "sentinel")]
        if let Target::Sentinel(sentinels) = &self.target {
            return sentinels.failover_from(address).await;
        }
        pending().await
    }

    /// Follows the topology, for good.
    pub(crate) async fn follow(&self) {
        match (&self.target, &self.router) {
            #[cfg(feature = "sentinel")]
            (Target::Sentinel(sentinels), _) => sentinels.follow(&self.connector).await,
            #[cfg(feature = "cluster")]
            (Target::Cluster(seeds), Router::Cluster(map)) => {
                crate::cluster::follow(map, seeds, &self.connector).await;
            }
            _ => {}
        }
    }
}

impl<P: Protocol> fmt::Debug for Network<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}
