//! Looks after an open connection, off the path of any request.

use std::{future::pending, sync::atomic::Ordering::Relaxed, time::Duration};

use redis::{Pipeline, Value};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use crate::{
    connector::{auth, callback_failed},
    credentials::Credentials,
    error::Error,
    network::Network,
    node::Node,
    protocol::Protocol,
    url::{Address, Location},
};

/// A database can be sharded, or begin to evict, while the limiter is connected to it.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);

/// How soon credentials that could not be renewed are asked for again.
const RENEWAL_RETRY: Duration = Duration::from_secs(1);

/// Takes commands for the open connection, and where their replies go.
type Asides = mpsc::UnboundedSender<(Pipeline, oneshot::Sender<Vec<Value>>)>;

impl<P: Protocol> Network<P> {
    /// Resolves when the connection is to be left for a new one.
    pub(crate) async fn monitor(
        &self,
        node: &Node<P::Request>,
        address: Address,
        asides: &Asides,
        login: Credentials,
    ) {
        let replaced = async {
            match &node.location {
                #[cfg(feature = "sentinel")]
                Location::Sentinel(sentinels) => sentinels.failover_from(&address).await,
                _ => pending().await,
            }
        };
        tokio::select! {
            () = replaced => {}
            () = self.renew_login(node, asides, login), if self.connector.credentials.is_some() => {}
            () = self.look_again(node, &address) => {}
        }
    }

    /// Logs in again whenever the application's callback has new credentials.
    async fn renew_login(
        &self,
        node: &Node<P::Request>,
        asides: &Asides,
        mut current: Credentials,
    ) {
        let (mut wait, mut has_warned) = (current.renewal_interval(), false);
        loop {
            sleep(wait).await;
            let renewal = async {
                let login = self.connector.login().await?;
                if (&login.user, &login.password) != (&current.user, &current.password) {
                    let (sender, reply) = oneshot::channel();
                    _ = asides.send((auth(&login), sender));
                    if reply.await.map_err(|_| Error::Closed)? != [Value::Okay] {
                        return Err(callback_failed("Redis refused what it returned"));
                    }
                    // The direct connections are made again, with the new credentials.
                    node.pool.clear();
                }
                Ok(login)
            };
            match renewal.await {
                Ok(login) => (wait, has_warned, current) = (login.renewal_interval(), false, login),
                Err(cause) => {
                    if !has_warned {
                        tracing::warn!(target: "ratelimit_redis", node = node.name, cause = cause.to_string(), "the Redis login could not be renewed");
                    }
                    (wait, has_warned) = (RENEWAL_RETRY, true);
                }
            }
        }
    }

    /// Looks at a server again while it is in use. It ends if the server can no longer be used.
    async fn look_again(&self, node: &Node<P::Request>, address: &Address) {
        loop {
            self.log_eviction(node, address).await;
            sleep(LOOK_INTERVAL).await;
            while !node.was_used.swap(false, Relaxed) {
                sleep(LOOK_INTERVAL).await;
            }
            if matches!(node.location, Location::Server(_))
                && !self.is_sharded()
                && let Err(Error::At(_, cause)) = self.connect(node).await
                && let Error::Unsuitable(_) = *cause
            {
                return;
            }
        }
    }
}
