//! The bounded queue of one Redis node, and whether that node is in an outage.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use ratelimit_core::internal::{OnceAMinute, lock};
use tokio::sync::Notify;

use crate::{
    error::Error,
    health::Outages,
    job::{Job, drain_due},
    protocol::{Failure, Kind, Request},
};

/// A check that finds the queue this large is overloaded. A change gets twice the room.
const MAX_QUEUED: usize = 65_536;

/// While a call is in flight, jobs gather until there are this many.
pub(crate) const MIN_BATCH: usize = 64;

/// The most jobs that leave the queue at once.
const MAX_TAKEN: usize = 512;

/// What the callers' threads share with a node's session.
pub(crate) struct Node<R> {
    /// For logs.
    pub(crate) name: String,
    pub(crate) timeout: Duration,
    /// Tells the session's driver to poll it.
    pub(crate) wake: Notify,
    pub(crate) outages: Arc<Outages>,
    pub(crate) slow_warning: OnceAMinute,
    pub(crate) error_warning: OnceAMinute,
    /// Each call must keep to one hash tag.
    pub(crate) is_sharded: AtomicBool,
    /// It has answered a check since this was last reset.
    pub(crate) was_used: AtomicBool,
    queue: Mutex<Queue<R>>,
    /// Copies of what is under the lock, for callers that only look.
    is_down: AtomicBool,
    is_idle: AtomicBool,
    /// The node has left the Cluster. It is set under the lock.
    is_retired: AtomicBool,
}

struct Queue<R> {
    /// In the order of their deadlines.
    jobs: VecDeque<Job<R>>,
    size: usize,
    background: VecDeque<Job<R>>,
    /// The session holds jobs, so it will look here without being woken.
    is_busy: bool,
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    /// The server answers, so requests that need no memory still work.
    is_out_of_memory: bool,
}

impl Outage {
    fn stops(self, request: &impl Request) -> bool {
        !self.is_out_of_memory || request.needs_memory()
    }
}

impl<R: Request> Node<R> {
    pub(crate) fn new(name: String, timeout: Duration, outages: Arc<Outages>) -> Self {
        Self {
            name,
            timeout,
            wake: Notify::new(),
            outages,
            slow_warning: OnceAMinute::default(),
            error_warning: OnceAMinute::default(),
            is_sharded: AtomicBool::new(false),
            was_used: AtomicBool::new(false),
            queue: Mutex::new(Queue {
                jobs: VecDeque::new(),
                size: 0,
                background: VecDeque::new(),
                is_busy: false,
                outage: None,
            }),
            is_down: AtomicBool::new(false),
            is_idle: AtomicBool::new(true),
            is_retired: AtomicBool::new(false),
        }
    }

    /// Queues a job, or fails it at once in an outage or when the queue is full. A node that has
    /// retired hands it back.
    #[must_use]
    pub(crate) fn push(&self, job: Job<R>) -> Option<Job<R>> {
        let kind = job.request.kind();
        let room = MAX_QUEUED * if kind == Kind::Change { 2 } else { 1 };
        let mut queue = lock(&self.queue);
        if self.is_retired() {
            return Some(job);
        }
        let is_stopped = queue
            .outage
            .is_some_and(|outage| outage.stops(&job.request));
        if is_stopped || (kind != Kind::Background && queue.size >= room) {
            drop(queue);
            job.fail(if is_stopped {
                Failure::Unavailable
            } else {
                Failure::Overloaded
            });
            return None;
        }
        let must_wake = if kind == Kind::Background {
            queue.background.push_back(job);
            true
        } else {
            if queue.jobs.is_empty() {
                self.is_idle.store(false, SeqCst);
            }
            queue.insert(job)
        };
        drop(queue);
        if must_wake {
            self.wake.notify_one();
        }
        None
    }

    /// Moves jobs to `taken`, if at least `least` are waiting. `is_busy` says whether the session
    /// holds others.
    pub(crate) fn take(&self, least: usize, is_busy: bool, taken: &mut VecDeque<Job<R>>) {
        let queue = &mut *lock(&self.queue);
        queue.is_busy = is_busy;
        if queue.jobs.len() >= least.max(1) {
            let jobs = queue.jobs.drain(..MAX_TAKEN.min(queue.jobs.len()));
            taken.extend(jobs.inspect(|job| queue.size -= job.request.size()));
            queue.is_busy = true;
        } else if queue.jobs.is_empty() && !is_busy {
            queue.jobs.shrink_to(16 * MIN_BATCH);
            self.is_idle.store(true, SeqCst);
        }
    }

    pub(crate) fn take_background(&self) -> VecDeque<Job<R>> {
        mem::take(&mut lock(&self.queue).background)
    }

    pub(crate) fn take_due(&self, now: Instant) -> Vec<Job<R>> {
        let queue = &mut *lock(&self.queue);
        let due = drain_due(&mut queue.jobs, now);
        due.inspect(|job| queue.size -= job.request.size())
            .collect()
    }

    /// When the first job was queued, and its deadline.
    pub(crate) fn first(&self) -> Option<(Instant, Instant)> {
        let queue = lock(&self.queue);
        queue.jobs.front().map(|job| (job.queued, job.deadline))
    }

    /// Whether nothing but background work is queued or in flight.
    pub(crate) fn is_idle(&self) -> bool {
        self.is_idle.load(SeqCst)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.is_down.load(SeqCst)
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    pub(crate) fn outage_start(&self) -> Option<Instant> {
        lock(&self.queue).outage.map(|outage| outage.since)
    }

    /// Begins an outage unless one is on, and fails the queued jobs that it stops.
    pub(crate) fn begin_outage(&self, cause: &Error, now: Instant) {
        let mut queue = lock(&self.queue);
        if self.is_retired() {
            return;
        }
        if queue.outage.is_none() {
            self.is_down.store(true, SeqCst);
            self.outages.began(&self.name, cause);
        }
        let outage = Outage {
            since: queue.outage.map_or(now, |outage| outage.since),
            is_out_of_memory: cause.is_out_of_memory(),
        };
        queue.outage = Some(outage);
        let jobs = queue.take_all();
        drop(queue);
        for job in jobs {
            // This fails those that the outage stops, and keeps the rest.
            if let Some(job) = self.push(job) {
                job.fail(Failure::Unavailable);
            }
        }
    }

    pub(crate) fn end_outage(&self, now: Instant) {
        let mut queue = lock(&self.queue);
        if let Some(outage) = queue.outage.take() {
            self.outages.ended(&self.name, now - outage.since);
            self.is_down.store(false, SeqCst);
        }
    }

    /// Closes the queue for good, and returns what was in it.
    #[cfg(feature = "cluster")]
    pub(crate) fn retire(&self, now: Instant) -> VecDeque<Job<R>> {
        let mut queue = lock(&self.queue);
        self.is_retired.store(true, SeqCst);
        let jobs = queue.take_all();
        drop(queue);
        self.end_outage(now);
        self.wake.notify_one();
        jobs
    }
}

impl<R: Request> Queue<R> {
    /// Returns whether the session has to be woken for it.
    fn insert(&mut self, job: Job<R>) -> bool {
        self.size += job.request.size();
        let is_resent = job.redirects > 0 || job.script_misses > 0;
        // A job that has used some of its time goes ahead of those that came after it.
        let is_sooner = |other: &Job<R>| other.deadline <= job.deadline;
        let index = if self.jobs.back().is_none_or(is_sooner) {
            self.jobs.len()
        } else {
            self.jobs.partition_point(is_sooner)
        };
        self.jobs.insert(index, job);
        (index == 0 && (is_resent || !self.is_busy)) || self.jobs.len() == MIN_BATCH
    }

    fn take_all(&mut self) -> VecDeque<Job<R>> {
        self.size = 0;
        self.jobs.append(&mut self.background);
        mem::take(&mut self.jobs)
    }
}
