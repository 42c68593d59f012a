//! The public handle. Its methods are thin calls on the parts that [`Checker`] joins.

mod builder;
mod internals;
mod methods;
mod overrides;
mod status;

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock, mpsc},
};

use crate::{
    check::Checker,
    limit::extension::Extension,
    store::Store,
    support::{clock::Clock, striped::Striped},
    transport::Thread,
};

pub use self::{
    builder::{LimiterBuilder, Settings},
    internals::Internals,
};

/// Counts [limits](crate::Limit), in Redis or in memory.
///
/// Make one at start-up and clone it: clones share everything, and work on any Tokio runtime that
/// has I/O and time enabled, as those of axum and actix-web do. It needs no clean-up task.
///
/// Dropping the last clone sends Redis what is still owed, and blocks until that has arrived, for at
/// most the [timeout](LimiterBuilder::timeout).
#[derive(Clone)]
pub struct Limiter(pub(crate) Striped<Shared>);

/// Only the application's handles share this, so nothing in flight keeps the limiter running.
pub(crate) struct Shared {
    checker: Arc<Checker>,
    settings: Settings,
    extension: OnceLock<Extension>,
    thread: Option<Thread>,
}

impl Limiter {
    pub(crate) fn new(
        builder: LimiterBuilder,
        clock: Clock,
        store: Store,
        thread: Option<Thread>,
    ) -> Self {
        #[cfg(feature = "metrics")]
        ratelimit_core::metrics::describe();
        Self(Striped::new(Shared {
            checker: Arc::new(Checker::new(&builder, clock, store)),
            settings: builder.settings,
            extension: OnceLock::new(),
            thread,
        }))
    }

    #[inline]
    pub(crate) fn for_this_thread(&self) -> Self {
        Self(self.0.for_this_thread())
    }
}

impl Deref for Shared {
    type Target = Arc<Checker>;

    #[inline]
    fn deref(&self) -> &Arc<Checker> {
        &self.checker
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Some(redis) = self.store.redis() else {
            return;
        };
        let (checker, (done, drained)) = (self.checker.clone(), mpsc::channel());
        redis.runtime().spawn(Box::pin(async move {
            checker.drain().await;
            _ = done.send(());
        }));
        // The process may be about to exit, and its threads with it.
        if self.thread.is_some() {
            _ = drained.recv_timeout(self.settings.timeout);
        }
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let store = self.0.store.redis().map_or("memory", |_| "redis");
        f.debug_struct("Limiter")
            .field("store", &store)
            .field("prefix", &self.0.settings.prefix)
            .field("on_outage", &self.0.on_outage)
            .finish_non_exhaustive()
    }
}
