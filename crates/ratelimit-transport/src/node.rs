//! One Redis node: its bounded queue, and whether it is in an outage.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Instant,
};

use ratelimit_core::internal::{OnceAMinute, lock};
use tokio::sync::Notify;

use crate::{
    error::Error,
    job::{Job, drain_due},
    pool::Pool,
    protocol::{Failure, Kind, Request},
    settings::PolicyWatch,
    url::{Address, Location},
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
    pub(crate) location: Location,
    pub(crate) pool: Pool,
    pub(crate) policy: tokio::sync::Mutex<PolicyWatch>,
    /// Tells the session's driver to poll it.
    pub(crate) wake: Notify,
    /// How many of the network's nodes are in an outage.
    pub(crate) outages: Arc<AtomicUsize>,
    pub(crate) slow_warning: OnceAMinute,
    error_warning: OnceAMinute,
    /// Each call must keep to one hash tag.
    pub(crate) is_sharded: AtomicBool,
    /// It has answered a check since this was last reset.
    pub(crate) was_used: AtomicBool,
    queue: Mutex<Queue<R>>,
    /// Copies of what is under the lock, for callers that only look.
    is_down: AtomicBool,
    is_idle: AtomicBool,
    /// A map of slots has left it out. It is set under the lock.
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
    is_out_of_memory: bool,
}

impl<R: Request> Node<R> {
    pub(crate) fn new(location: Location, outages: Arc<AtomicUsize>) -> Arc<Self> {
        let (name, is_sharded) = match &location {
            Location::Server(address) => (address.to_string(), false),
            Location::Shard(address) => (address.to_string(), true),
            #[cfg(feature = "cluster")]
            Location::Cluster(_) => ("cluster".into(), true),
            #[cfg(feature = "sentinel")]
            Location::Sentinel(sentinels) => (sentinels.name.clone(), false),
        };
        Arc::new(Self {
            is_sharded: AtomicBool::new(is_sharded),
            name,
            location,
            pool: Pool::default(),
            policy: Default::default(),
            wake: Notify::new(),
            outages,
            slow_warning: OnceAMinute::default(),
            error_warning: OnceAMinute::default(),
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
        })
    }

    /// Its address, if it is a shard of a Cluster.
    pub(crate) fn shard(&self) -> Option<&Address> {
        match &self.location {
            Location::Shard(address) => Some(address),
            _ => None,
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
        let failure = match queue.outage {
            // A server that is only out of memory can still read and delete.
            Some(outage) if !outage.is_out_of_memory || job.request.needs_memory() => {
                Some(Failure::Unavailable)
            }
            _ => (kind != Kind::Background && queue.size >= room).then_some(Failure::Overloaded),
        };
        if let Some(failure) = failure {
            drop(queue);
            job.fail(failure);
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
            self.outages.fetch_add(1, Relaxed);
            self.publish();
            tracing::warn!(target: "ratelimit_redis", node = self.name, cause = cause.to_string(), "Redis outage began");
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
            self.outages.fetch_sub(1, Relaxed);
            self.publish();
            tracing::info!(target: "ratelimit_redis", node = self.name, lasted = ?(now - outage.since), "Redis outage ended");
            self.is_down.store(false, SeqCst);
        }
    }

    /// Where a call has one hash tag, its error may be of that tag alone: of one server behind a
    /// proxy, or of a key whose slot is moving. If so this warns of it, and it begins no outage.
    pub(crate) fn excuse_error(&self, cause: &Error, now: Instant) -> bool {
        let is_of_node = self.shard().is_some() && cause.is_outage();
        let is_excused =
            !is_of_node && self.is_sharded.load(Relaxed) && cause.may_be_of_one_shard();
        if is_excused && self.error_warning.allows(now) {
            tracing::warn!(target: "ratelimit_redis", node = self.name, cause = cause.to_string(), "Redis fails the calls of some uids, so those get the outage answer; behind a proxy, look for a server that is down or full");
        }
        is_excused
    }

    pub(crate) fn note_reply(&self, is_foreground: bool) {
        self.was_used.fetch_or(is_foreground, Relaxed);
        // For a recorder that is installed after the limiter is made.
        self.publish();
    }

    /// Sets the gauge of outages.
    pub(crate) fn publish(&self) {
        #[cfg(feature = "metrics")]
        ratelimit_core::metrics::set_gauge(
            "ratelimit_redis_outage",
            self.outages.load(Relaxed) as f64,
        );
    }

    /// Closes the queue for good, and returns what was in it.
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
