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
            let start = Instant::now();
            let out_of_memory = match self.probe(&mut connection, &address).await {
                Err(error) if error.is_out_of_memory() => Some(error.at(&address)),
                probed => probed.map(|()| None)?,
            };
            let round_trip = start.elapsed();
            let probed = Probed {
                round_trip,
                out_of_memory,
            };
            Ok((connection, probed))
        });
        let checked = async {
            let (mut connection, probed) = attempt.await.map_err(|e| self.connector.explain(e))?;
            if probed.out_of_memory.is_none() {
                let inspecting = self.inspect(&mut connection, member);
                self.connector.in_time(inspecting).await?;
            }
            Ok::<_, Error>((connection, probed))
        };
        let (connection, probed) = checked.await.map_err(|cause| cause.at(&address))?;
        Ok(Connected {
            connection,
            address,
            login,
            probed,
        })
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    async fn probe(&self, connection: &mut Connection, address: &Address) -> Result<(), Error> {
        #[cfg(feature = "cluster")]
        if let Router::Cluster(map) = &self.router {
            use crate::fault::Fault;
            let tag = map.tag_served_by(address).unwrap_or(0);
            return match self.protocol.probe(connection, tag).await {
                Err(Error::Server(error)) => match error.into() {
                    Fault::Outage(cause) => Err(cause),
                    // The node works, though the probe's slot is not, or no longer, its own.
                    _ => Ok(()),
                },
                probed => probed,
            };
        }
        self.protocol.probe(connection, 0).await
    }

    /// Checks what the URL cannot promise of a server.
    async fn inspect(
        &self,
        connection: &mut Connection,
        member: &Member<P::Request>,
    ) -> Result<(), Error> {
        match &self.target {
            Target::Standalone(_) => {
                let (node, is_sharded) =
                    (&member.node, self.protocol.is_sharded(connection).await?);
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
