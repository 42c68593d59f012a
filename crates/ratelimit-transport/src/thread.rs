//! The limiter's own thread. It owns the connections and the deadlines, so no runtime of the
//! application can stall them or take them down.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use ratelimit_core::{ConfigError, internal::config_error};
use tokio::{runtime, sync::oneshot};

use crate::{
    credentials::CredentialSource, driver, network::Network, protocol::Protocol, router::NewNodes,
};

/// Dropping it ends the thread, once the queues are empty.
#[derive(Debug)]
pub struct Thread {
    _running: oneshot::Sender<()>,
}

impl Thread {
    /// Starts a thread that connects to the Redis at `url`, and keeps connected.
    pub fn start<P: Protocol>(
        url: &str,
        timeout: Duration,
        credentials: Option<CredentialSource>,
        protocol: P,
    ) -> Result<(Self, Arc<Network<P>>), ConfigError> {
        let (report, started) = mpsc::channel();
        let (alive, ended) = oneshot::channel::<()>();
        // The runtime is made there, because it cannot be dropped inside the caller's.
        let run = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = report.send(Ok(runtime.handle().clone()));
                _ = runtime.block_on(ended);
            }
            Err(error) => _ = report.send(Err(error)),
        };
        let thread = thread::Builder::new().name("ratelimit-redis".into());
        thread.spawn(run).map_err(cannot_start)?;
        let runtime = started.recv().map_err(cannot_start)?;
        let runtime = Arc::new(runtime.map_err(cannot_start)?);
        let (network, nodes) = Network::new(url, timeout, credentials, protocol, runtime.clone())?;
        runtime.spawn(supervise(network.clone(), nodes));

        let ((running, stopped), own) = (oneshot::channel(), network.clone());
        runtime.spawn(async move {
            _ = stopped.await;
            own.drain().await;
            drop(alive);
        });
        Ok((Self { _running: running }, network))
    }
}

async fn supervise<P: Protocol>(network: Arc<Network<P>>, mut nodes: NewNodes<P::Request>) {
    let drive_each = async {
        while let Some(node) = nodes.recv().await {
            tokio::spawn(driver::run(network.clone(), node));
        }
    };
    let follow_topology = async {
        match &network.router.first.location {
            #[cfg(feature = "cluster")]
            crate::url::Location::Cluster(_) => network.router.follow(&network.connector).await,
            #[cfg(feature = "sentinel")]
            crate::url::Location::Sentinel(all) => all.follow(&network.connector).await,
            _ => {}
        }
    };
    tokio::join!(follow_topology, drive_each);
}

fn cannot_start(cause: impl std::fmt::Display) -> ConfigError {
    config_error(format!("the limiter's thread cannot start: {cause}"))
}
