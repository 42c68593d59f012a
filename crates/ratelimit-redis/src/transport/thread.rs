//! The limiter's own thread. It owns the connections and the deadlines, so no runtime of the
//! application can stall them or take them down.

use std::{
    sync::{Arc, mpsc},
    thread,
};

use ratelimit_core::{ConfigError, internal::config_error};
use tokio::{runtime, sync::oneshot};

use super::{driver, member::NewMembers, network::Network, protocol::Protocol};
use crate::transport::runtime::Runtime;

type Made<P> = (Arc<Network<P>>, NewMembers<<P as Protocol>::Request>);

/// Dropping it ends the thread, once the queues are empty.
pub(crate) struct Thread {
    _running: oneshot::Sender<()>,
}

impl Thread {
    /// Starts a thread that drives the network which `make` builds on the thread's runtime. That
    /// runtime is made there too, because one cannot be dropped inside the caller's.
    pub(crate) fn start<P: Protocol>(
        make: impl FnOnce(Arc<dyn Runtime>) -> Result<Made<P>, ConfigError> + Send + 'static,
    ) -> Result<(Self, Arc<Network<P>>), ConfigError> {
        let (report, started) = mpsc::channel();
        let (running, stopped) = oneshot::channel();
        let run = move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            let made = runtime
                .map_err(cannot_start)
                .and_then(|runtime| Ok((make(Arc::new(runtime.handle().clone()))?, runtime)));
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
