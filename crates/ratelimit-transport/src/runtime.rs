//! Where the limiter's background tasks run, and the clock of its deadlines.

use std::time::{Duration, Instant};

use futures_util::{TryFutureExt, future::BoxFuture};
use tokio::sync::oneshot;

/// The limiter's thread has ended, so a task did not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stopped;

/// The limiter's own Tokio runtime, or a simulation's executor.
pub trait Runtime: Send + Sync {
    /// The time by which deadlines are kept.
    fn now(&self) -> Instant;

    /// To be awaited only by a task of this runtime.
    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()>;

    /// Starts `task`, which must not block.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Runs `work`, which may block, where it delays no task.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}

impl dyn Runtime {
    /// Runs `task` to its end, even if the caller stops waiting for it.
    pub fn run<T, F>(&self, task: F) -> impl Future<Output = Result<T, Stopped>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.spawn(Box::pin(async { _ = sender.send(task.await) }));
        receiver.map_err(|_| Stopped)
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

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.spawn_blocking(work);
    }
}
