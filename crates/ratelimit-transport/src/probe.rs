//! Finds the server behind a node, connects to it, and proves that limiting works there.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use crate::{
    connection::Connection,
    credentials::Credentials,
    error::Error,
    fault::Fault,
    network::Network,
    node::Node,
    protocol::Protocol,
    session::Probed,
    url::{Address, Location},
};

/// Behind a sharding proxy the probe's own server may be the one that fails. So many hash tags are
/// tried, for so long, before that begins an outage of all.
const PROBE_TAGS: usize = 16;
const PROBE_SEARCH: Duration = Duration::from_millis(300);

pub(crate) struct Connected {
    pub(crate) connection: Connection,
    pub(crate) address: Address,
    pub(crate) login: Credentials,
    pub(crate) probed: Probed,
}

impl<P: Protocol> Network<P> {
    pub(crate) async fn connect(&self, node: &Node<P::Request>) -> Result<Connected, Error> {
        let address = match &node.location {
            Location::Server(address) | Location::Shard(address) => address.clone(),
            #[cfg(feature = "sentinel")]
            Location::Sentinel(sentinels) => sentinels.primary().await?,
            #[cfg(feature = "cluster")]
            Location::Cluster(_) => std::future::pending().await,
        };
        let (connector, login) = (&self.connector, self.connector.login().await?);
        let attempt = connector.in_time(async {
            let mut connection = connector.log_in_at(&address, &login).await?;
            let (tag, round_trip) = self.probe(&mut connection, node).await;
            if matches!(tag, Ok(_) | Err(Error::Server(_))) {
                connector.reached();
            }
            match tag {
                Err(error) if !error.is_out_of_memory() => Err(error),
                tag => Ok((connection, tag, round_trip)),
            }
        });
        let explain = |error| connector.explain(error).at(&address);
        let (mut connection, tag, round_trip) = attempt.await.map_err(explain)?;
        if let Ok(tag) = tag {
            let inspecting = self.inspect(&mut connection, node, tag);
            connector.in_time(inspecting).await.map_err(explain)?;
        }
        let probed = Probed {
            round_trip,
            out_of_memory: tag.err().map(explain),
        };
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
        node: &Node<P::Request>,
    ) -> (Result<u32, Error>, Duration) {
        let first = Instant::now();
        if let Some(address) = node.shard() {
            let tag = self.router.tag_served_by(address).unwrap_or(0);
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
        let mut tries = if node.is_down() { 1 } else { PROBE_TAGS };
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
        node: &Node<P::Request>,
        tag: u32,
    ) -> Result<(), Error> {
        #[cfg(feature = "sentinel")]
        if let Location::Sentinel(_) = node.location {
            return crate::sentinel::check_role(connection).await;
        }
        if matches!(node.location, Location::Server(_))
            && self.protocol.is_sharded(connection, tag).await?
            && !node.is_sharded.swap(true, Relaxed)
        {
            tracing::info!(target: "ratelimit_redis", node = node.name, "the endpoint is sharded, so each call keeps to one uid");
        }
        Ok(())
    }
}
