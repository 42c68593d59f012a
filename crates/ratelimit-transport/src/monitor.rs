//! Looks after an open connection, off the path of any request.

use std::{future::pending, sync::atomic::Ordering::Relaxed, time::Duration};

use redis::{Pipeline, Value};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use crate::{
    connector::auth,
    credentials::Credentials,
    error::Error,
    member::Member,
    network::{Network, Target},
    protocol::Protocol,
    url::Address,
};

/// A database can be sharded, or begin to evict, while the limiter is connected to it.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);

/// How soon credentials that could not be renewed are asked for again.
const RENEWAL_RETRY: Duration = Duration::from_secs(1);

/// Takes commands for the open connection, and where their replies go.
type Asides = mpsc::UnboundedSender<(Pipeline, oneshot::Sender<Vec<Value>>)>;

/// Resolves when the connection is to be left for a new one.
pub(crate) async fn run<P: Protocol>(
    network: &Network<P>,
    member: &Member<P::Request>,
    address: Address,
    asides: &Asides,
    login: Credentials,
) {
    tokio::select! {
        () = network.replaced(&address) => {}
        () = renew_login(network, member, asides, login) => {}
        () = look_again(network, member, &address) => {}
    }
}

/// Logs in again whenever the application's callback has new credentials.
async fn renew_login<P: Protocol>(
    network: &Network<P>,
    member: &Member<P::Request>,
    asides: &Asides,
    mut current: Credentials,
) {
    if !network.connector.has_rotating_credentials() {
        return pending().await;
    }
    let (mut wait, mut has_warned) = (current.renewal_interval(), false);
    loop {
        sleep(wait).await;
        let renewal = async {
            let login = network.connector.login().await?;
            if (&login.user, &login.password) != (&current.user, &current.password) {
                let (sender, reply) = oneshot::channel();
                _ = asides.send((auth(&login), sender));
                if reply.await.map_err(|_| Error::Closed)? != [Value::Okay] {
                    return Err(Error::Credentials("Redis refused what it returned".into()));
                }
                // The direct connections are made again, with the new credentials.
                member.pool.clear();
            }
            Ok(login)
        };
        match renewal.await {
            Ok(login) => (wait, has_warned, current) = (login.renewal_interval(), false, login),
            Err(cause) => {
                if !has_warned {
                    let (node, cause) = (&member.node.name, cause.to_string());
                    tracing::warn!(target: "ratelimit_redis", node, cause, "the Redis login could not be renewed");
                }
                (wait, has_warned) = (RENEWAL_RETRY, true);
            }
        }
    }
}

/// Looks at a server again while it is in use. It ends if the server can no longer be used.
async fn look_again<P: Protocol>(
    network: &Network<P>,
    member: &Member<P::Request>,
    address: &Address,
) {
    loop {
        network.log_eviction(member, address).await;
        sleep(LOOK_INTERVAL).await;
        while !member.node.was_used.swap(false, Relaxed) {
            sleep(LOOK_INTERVAL).await;
        }
        if matches!(network.target, Target::Standalone(_))
            && !network.router.is_sharded()
            && let Err(Error::At(_, cause)) = network.connect(member).await
            && let Error::Unsuitable(_) = *cause
        {
            return;
        }
    }
}
