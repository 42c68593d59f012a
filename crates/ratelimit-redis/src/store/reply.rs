use std::{
    pin::Pin,
    task::{Context, Poll},
};

use tokio::sync::oneshot;

use crate::{Error, store::op::Queries};

/// Resolves to a request's queries with their answers, by the request's deadline.
#[derive(Debug)]
pub(crate) struct Reply(oneshot::Receiver<Queries>);

impl Reply {
    pub(crate) fn channel() -> (oneshot::Sender<Queries>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    /// The queries, if they have been answered already.
    pub(crate) fn try_take(&mut self) -> Option<Queries> {
        self.0.try_recv().ok()
    }

    pub(crate) fn ready(queries: Queries) -> Self {
        let (sender, reply) = Self::channel();
        _ = sender.send(queries);
        reply
    }
}

impl Future for Reply {
    type Output = Result<Queries, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map_err(|_| Error::stopped())
    }
}
