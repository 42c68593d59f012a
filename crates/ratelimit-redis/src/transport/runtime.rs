//! Where the limiter's background tasks run, and the clock of its deadlines.

use std::time::{Duration, Instant};

use futures_util::{TryFutureExt, future::BoxFuture};
use tokio::sync::oneshot;

use crate::Error;

/// The limiter's own Tokio runtime, or a simulation's executor.
pub(crate) trait Runtime: Send + Sync {
    fn now(&self) -> Instant;

    /// To be awaited only by a task of this runtime.
    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()>;

    fn spawn(&self, task: BoxFuture<'static, ()>);
}

impl dyn Runtime {
    /// Runs `task` to its end, even if the caller stops waiting for it.
    pub(crate) fn run<T, F>(&self, task: F) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.spawn(Box::pin(async { _ = sender.send(task.await) }));
        receiver.map_err(|_| Error::stopped())
    }
}

impl Runtime for tokio::runtime::Handle {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async move { tokio::time::sleep(span).await })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.spawn(task);
    }
}
