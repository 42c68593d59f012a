//! Sends a call's jobs again if it certainly did not run.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::FutureExt;

use crate::{
    fault::{Fault, Redirect},
    job::Job,
    network::Network,
    node::Node,
    protocol::{Failure, Protocol},
    timer::Timer,
};

/// After this many redirects the nodes disagree, and a job pauses before each further one.
const QUICK_REDIRECTS: u8 = 3;
const REDIRECT_PAUSE: Duration = Duration::from_millis(5);

impl<P: Protocol> Network<P> {
    /// Queues or fails the jobs of a call that met `fault` on `node`.
    pub(crate) fn retry(
        self: &Arc<Self>,
        node: &Arc<Node<P::Request>>,
        fault: Fault,
        jobs: impl IntoIterator<Item = Job<P::Request>>,
        timer: &Timer,
        now: Instant,
    ) {
        node.is_sharded
            .fetch_or(matches!(fault, Fault::CrossSlot), Relaxed);
        let mut redirected = Vec::new();
        for mut job in jobs {
            job.deadline = timer.extend(job.deadline);
            match &fault {
                Fault::Outage(cause) if !cause.is_outage() => job.fail(Failure::InDoubt),
                Fault::Outage(_) | Fault::Unassigned => job.fail(Failure::Unavailable),
                _ if job.is_overdue || job.deadline <= now => job.fail(Failure::Unavailable),
                Fault::CrossSlot | Fault::Resend => self.router.push_to(node, job, now),
                Fault::NoScript => {
                    job.script_misses = job.script_misses.saturating_add(1);
                    self.router.push_to(node, job, now);
                }
                Fault::Redirect(_) => {
                    job.redirects = job.redirects.saturating_add(1);
                    redirected.push(job);
                }
            }
        }
        let Fault::Redirect(to) = fault else { return };
        let must_pause = |job: &Job<_>| to == Redirect::TryAgain || job.redirects > QUICK_REDIRECTS;
        let must_pause = redirected.iter().any(must_pause);
        let (network, node) = (self.clone(), node.clone());
        let redirect = move || {
            for job in redirected {
                network
                    .router
                    .redirect(job, &to, &node, network.runtime.now());
            }
        };
        if must_pause {
            let pause = self.runtime.sleep(REDIRECT_PAUSE);
            self.runtime.spawn(Box::pin(pause.map(|()| redirect())));
        } else {
            redirect();
        }
    }
}
