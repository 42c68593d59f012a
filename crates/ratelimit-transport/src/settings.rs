//! What a server's own settings mean for the counters.

use std::time::{Duration, Instant};

use redis::InfoDict;

use crate::{
    connection::Connection, error::Error, network::Network, node::Node, protocol::Protocol,
    url::Address,
};

/// A node's eviction policy is read again no sooner than this.
const MIN_INTERVAL: Duration = Duration::from_secs(30);

/// An eviction policy that drops keys.
pub(crate) struct Eviction {
    policy: String,
    /// Without a `maxmemory` it drops none yet.
    has_limit: bool,
}

/// How far a process is with one node's eviction policy.
#[derive(Default)]
pub(crate) enum PolicyWatch {
    #[default]
    Unread,
    HarmlessAt(Instant),
    /// The log has said that the node evicts, or that it will not tell.
    Logged,
}

impl<P: Protocol> Network<P> {
    /// Logs, once for each node, that it evicts or that this cannot be known.
    pub(crate) async fn log_eviction(&self, node: &Node<P::Request>, address: &Address) {
        let mut watch = node.policy.lock().await;
        match *watch {
            PolicyWatch::Logged => return,
            PolicyWatch::HarmlessAt(read) if read.elapsed() < MIN_INTERVAL => return,
            _ => {}
        }
        // A connection of its own, since a proxy may close one that sends INFO.
        let Ok(mut connection) = self.connector.to_node(address).await else {
            return;
        };
        *watch = match self.connector.in_time(eviction(&mut connection)).await {
            Ok(Some(eviction)) if eviction.has_limit => {
                tracing::warn!(target: "ratelimit_redis", "{}", eviction.describe(address));
                PolicyWatch::Logged
            }
            Ok(_) => PolicyWatch::HarmlessAt(Instant::now()),
            Err(Error::NoAnswer(_)) => return,
            Err(cause) => {
                tracing::info!(target: "ratelimit_redis", "{}", unknown_eviction(address, &cause));
                PolicyWatch::Logged
            }
        };
    }
}

impl Eviction {
    pub(crate) fn describe(&self, address: &Address) -> String {
        let when = if self.has_limit {
            "when it is full"
        } else {
            "once a maxmemory is set and reached"
        };
        format!(
            "Redis at {address} has maxmemory-policy {}, so it drops counters {when}, and a dropped counter is a fresh quota; use noeviction",
            self.policy.escape_debug()
        )
    }
}

/// The server's eviction policy, unless it is `noeviction`.
pub(crate) async fn eviction(connection: &mut Connection) -> Result<Option<Eviction>, Error> {
    let memory = info(connection, "memory").await?;
    let policy: Option<String> = memory.get("maxmemory_policy");
    let policy = policy.ok_or_else(|| Error::unsuitable("its reply has no maxmemory_policy"))?;
    let has_limit = memory.get("maxmemory") != Some(0_u64);
    Ok((policy != "noeviction").then_some(Eviction { policy, has_limit }))
}

pub(crate) fn unknown_eviction(address: &Address, cause: &Error) -> String {
    format!(
        "Redis at {address}: the eviction policy cannot be read with INFO, so make sure that it is noeviction: {cause}"
    )
}

/// What the service behind a server cannot do, if it is one that can be recognised.
pub(crate) async fn provider_limit(
    connection: &mut Connection,
    address: &Address,
) -> Option<String> {
    let mut has_field = async |section, field| {
        let fields = info(connection, section).await;
        fields.is_ok_and(|fields| fields.contains_key(&field))
    };
    let is_serverless = matches!(address, Address::Tcp { host, .. }
        if host.contains(".serverless.") && host.contains(".cache.amazonaws.com"));
    let limit = if is_serverless {
        "is ElastiCache Serverless, which always drops counters when it is full; keep it well below its storage limit"
    } else if has_field("crdt", "crdt_config_version").await {
        "is an Active-Active database, whose regions admit on their own and merge later, so counts are not exact across them; send every process to one region"
    } else if has_field("server", "upstash_version").await {
        "is Upstash, which can bill by the command; the fleet sync sends commands even without traffic, so consider a longer sync_interval"
    } else {
        return None;
    };
    Some(format!("Redis at {address} {limit}"))
}

/// Managed services forbid CONFIG, but not INFO.
async fn info(connection: &mut Connection, section: &str) -> Result<InfoDict, Error> {
    let reply = connection
        .ask(redis::cmd("INFO").arg(section).take())
        .await?;
    redis::from_redis_value(reply).map_err(|_| Error::UnexpectedReply)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    /// A server that gives these replies to INFO, in turn.
    async fn answering(replies: &[&str]) -> (Connection, DuplexStream) {
        let (client, mut server) = duplex(4_096);
        for text in replies {
            let reply = format!("${}\r\n{text}\r\n", text.len());
            server.write_all(reply.as_bytes()).await.unwrap();
        }
        (Connection::over(client), server)
    }

    async fn limit_of(host: &str, replies: &[&str]) -> Option<String> {
        let (host, (mut connection, _server)) = (host.into(), answering(replies).await);
        provider_limit(&mut connection, &Address::Tcp { host, port: 6379 }).await
    }

    #[tokio::test]
    async fn a_provider_with_a_limit_is_named() {
        let plain = ["", "# Server\r\nredis_version:7.0.15\r\n"];
        for (host, replies, name) in [
            (
                "db",
                ["# CRDT Context\r\ncrdt_config_version:1\r\n", ""],
                "Active-Active",
            ),
            (
                "db",
                ["", "# Server\r\nupstash_version:1.13.3\r\n"],
                "Upstash",
            ),
            (
                "a-b.serverless.use1.cache.amazonaws.com",
                plain,
                "ElastiCache Serverless",
            ),
        ] {
            assert!(limit_of(host, &replies).await.unwrap().contains(name));
        }
        assert_eq!(limit_of("a.use1.cache.amazonaws.com", &plain).await, None);
    }

    #[tokio::test]
    async fn a_server_that_leaves_its_policy_out_is_not_taken_for_harmless() {
        let (mut connection, _server) = answering(&["# Memory\r\nused_memory:1\r\n"]).await;
        assert!(eviction(&mut connection).await.is_err());
    }
}
