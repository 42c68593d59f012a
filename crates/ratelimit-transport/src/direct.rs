//! Sends one check from the caller's own task.
//!
//! Handing a check to the limiter's thread and back costs two wake-ups, which on a quiet service is
//! a large part of the round trip. A direct connection is used only while the node is idle, so no
//! check overtakes a queued refund, and load is always batched. Its failure is no outage: the checks
//! after it go to the node's session, which finds out.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use tokio::{
    runtime::Handle,
    time::{self, timeout, timeout_at},
};

use crate::{
    connection::Replies,
    error::Error,
    fault::Fault,
    job::Job,
    left::MAX_WAIT,
    network::Network,
    node::Node,
    pipeline::Pipeline,
    pool::{Direct, Taken},
    protocol::Protocol,
    timer::Timer,
};

/// A check that has been sent.
struct Call<P: Protocol> {
    network: Arc<Network<P>>,
    node: Arc<Node<P::Request>>,
    direct: Box<Direct>,
    pipeline: Pipeline<P>,
    timer: Timer,
}

/// Has the limiter's thread read the reply, if the caller stops waiting for it.
struct Guard<P: Protocol>(Option<Call<P>>);

/// The current runtime's connection, if the node is idle. If it has none, one is begun.
pub(crate) fn take<P: Protocol>(
    network: &Arc<Network<P>>,
    node: &Arc<Node<P::Request>>,
    now: Instant,
) -> Option<Box<Direct>> {
    if !node.is_idle() || node.is_down() {
        return None;
    }
    let runtime = Handle::try_current().ok()?;
    let address = match node.pool.take(runtime.id(), now)? {
        Taken::Connection(direct) => return Some(direct),
        Taken::Room(address) => address,
    };
    let (network, node) = (network.clone(), node.clone());
    runtime.spawn(async move {
        if let Ok(connection) = network.connector.to_node(&address).await {
            node.pool.put(Direct::new(connection, address));
        }
    });
    None
}

/// Returns once `job` has ended, is overdue or has gone to a queue.
pub(crate) async fn send<P: Protocol>(
    network: Arc<Network<P>>,
    node: Arc<Node<P::Request>>,
    mut direct: Box<Direct>,
    job: Job<P::Request>,
) {
    if direct.connection.has_closed() {
        return network.router.push(job);
    }
    let (mut pipeline, protocol) = (Pipeline::new(job.queued), &network.protocol);
    pipeline.add(job, protocol, node.is_sharded.load(Relaxed), 1);
    if pipeline.len() == 0 {
        return node.pool.put(direct);
    }
    direct
        .connection
        .send(&pipeline.commands(protocol, false), None);
    let mut guard = Guard(None);
    let call = guard.0.insert(Call {
        timer: Timer::new(network.timeout, pipeline.sent),
        network,
        node,
        direct,
        pipeline,
    });
    match call.reply_in_time().await {
        Some(replies) => _ = guard.0.take().map(|call| call.end(replies)),
        None => call.give_up(),
    }
}

impl<P: Protocol> Call<P> {
    async fn reply_in_time(&mut self) -> Option<Result<Replies, Error>> {
        let (mut now, deadline) = (self.pipeline.sent, self.pipeline.deadline?);
        while now < self.timer.extend(deadline) {
            // A span, as a test may have paused the runtime's clock, which then runs ahead.
            let span = self.timer.schedule(now, Some(deadline))? - now;
            self.direct
                .alarm
                .as_mut()
                .reset(time::Instant::now() + span);
            tokio::select! {
                biased;
                replies = self.direct.connection.replies() => return Some(replies),
                () = &mut self.direct.alarm => now = Instant::now(),
            }
            self.timer.advance(now, deadline);
        }
        None
    }

    /// Runs on the limiter's thread, so it must not use the alarm, whose runtime may have shut down.
    async fn finish(mut self) {
        if let Some(deadline) = self.pipeline.deadline {
            match timeout_at(deadline.into(), self.direct.connection.replies()).await {
                Ok(replies) => return self.end(replies),
                Err(_) => self.give_up(),
            }
        }
        match timeout(MAX_WAIT, self.direct.connection.replies()).await {
            Ok(replies) => self.end(replies),
            Err(_) => self.pipeline.abandon(),
        }
    }

    fn give_up(&mut self) {
        drop_connections(&self.node, &Error::NoAnswer(self.network.timeout));
        self.pipeline.expire_all();
    }

    fn end(mut self, replies: Result<Replies, Error>) {
        let (node, now) = (&self.node, Instant::now());
        let Ok(replies) = replies.inspect_err(|cause| drop_connections(node, cause)) else {
            return self.pipeline.abandon();
        };
        node.note_reply(true);
        let deadline = self.pipeline.deadline.unwrap_or(now);
        for (fault, jobs) in self.pipeline.answer(replies, &self.network.protocol, now) {
            if let Fault::Outage(cause) = &fault {
                node.excuse_error(cause, now);
                drop_connections(node, cause);
            }
            self.timer.advance(now, deadline);
            self.network.retry(node, fault, jobs, &self.timer, now);
        }
        node.pool.put(self.direct);
    }
}

/// Whatever has failed one connection has probably failed the others.
fn drop_connections<R>(node: &Node<R>, cause: &Error) {
    node.pool.clear();
    tracing::debug!(target: "ratelimit_redis", node = node.name, cause = cause.to_string(), "dropped a direct connection");
}

impl<P: Protocol> Drop for Guard<P> {
    fn drop(&mut self) {
        if let Some(call) = self.0.take() {
            let runtime = call.network.runtime.clone();
            runtime.spawn(Box::pin(call.finish()));
        }
    }
}
