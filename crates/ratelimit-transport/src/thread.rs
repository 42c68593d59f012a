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
    credentials::CredentialSource, driver, member::NewMembers, network::Network, protocol::Protocol,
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
        let (running, stopped) = oneshot::channel();
        let url = url.to_owned();
        let run = move || {
            // It is made here, because a runtime cannot be dropped inside the caller's.
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            let made = runtime.map_err(cannot_start).and_then(|runtime| {
                let handle = Arc::new(runtime.handle().clone());
                let made = Network::new(&url, timeout, credentials, protocol, handle)?;
                Ok((made, runtime))
            });
            match made {
                Ok(((network, members), runtime)) => {
                    _ = report.send(Ok(network.clone()));
                    runtime.spawn(supervise(network.clone(), members));
                    runtime.block_on(async {
                        _ = stopped.await;
                        network.drain().await;
                    });
                }
                Err(error) => _ = report.send(Err(error)),
            }
        };
        let thread = thread::Builder::new().name("ratelimit-redis".into());
        thread.spawn(run).map_err(cannot_start)?;
        let network = started.recv().map_err(cannot_start)??;
        Ok((Self { _running: running }, network))
    }
}

async fn supervise<P: Protocol>(network: Arc<Network<P>>, mut members: NewMembers<P::Request>) {
    let drive_each = async {
        while let Some(member) = members.recv().await {
            tokio::spawn(driver::run(network.clone(), member));
        }
    };
    tokio::join!(network.follow(), drive_each);
}

fn cannot_start(cause: impl std::fmt::Display) -> ConfigError {
    config_error(format!("the limiter's thread cannot start: {cause}"))
}
