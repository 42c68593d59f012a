//! A request, and the transport's state for it.

use std::{collections::VecDeque, time::Instant};

use crate::protocol::{Failure, Request};

pub(crate) struct Job<R> {
    pub(crate) request: R,
    pub(crate) deadline: Instant,
    /// When it entered its present queue.
    pub(crate) queued: Instant,
    /// How often a Cluster has sent it elsewhere.
    pub(crate) redirects: u8,
    /// How often a server has lacked its script.
    pub(crate) script_misses: u8,
    /// Its hash slot is moving, and it goes to the new owner after `ASKING`.
    pub(crate) is_asking: bool,
    /// It was sent, and its caller has been told not to wait. It is never sent again.
    pub(crate) is_overdue: bool,
}

impl<R: Request> Job<R> {
    pub(crate) fn new(request: R, now: Instant, deadline: Instant) -> Self {
        Self {
            request,
            deadline,
            queued: now,
            redirects: 0,
            script_misses: 0,
            is_asking: false,
            is_overdue: false,
        }
    }

    pub(crate) fn fail(self, failure: Failure) {
        self.request.fail(failure);
    }
}

/// Removes the jobs that are due by `now` from a list in the order of deadlines.
pub(crate) fn drain_due<R>(
    jobs: &mut VecDeque<Job<R>>,
    now: Instant,
) -> impl Iterator<Item = Job<R>> {
    let count = jobs.iter().take_while(|job| job.deadline <= now).count();
    jobs.drain(..count)
}
