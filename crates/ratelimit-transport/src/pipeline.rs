//! The script calls that are written to a node together: one, or one for each hash tag.

use std::{collections::VecDeque, time::Instant};

use redis::Value;
use smallvec::SmallVec;

use crate::{
    error::Error,
    fault::{Fault, Redirect},
    job::Job,
    protocol::{Added, By, Failure, HashTag, Kind, Protocol, Request},
};

/// A lone check, and on a sharded node most calls, need no allocation.
type Jobs<P> = SmallVec<[Job<<P as Protocol>::Request>; 1]>;

pub(crate) struct Pipeline<P: Protocol> {
    calls: Vec<Call<P>>,
    weight: usize,
    pub(crate) sent: Instant,
    /// The earliest among the jobs that are not overdue.
    pub(crate) deadline: Option<Instant>,
    /// A job has reached its deadline in flight.
    pub(crate) is_late: bool,
    /// `Check` if it holds any check.
    pub(crate) kind: Kind,
}

struct Call<P: Protocol> {
    group: Group,
    batch: P::Batch,
    /// In the order of the batch.
    jobs: Jobs<P>,
}

/// Only jobs of one group may share a call.
#[derive(PartialEq)]
struct Group {
    hash_tag: Option<HashTag>,
    /// While a hash slot moves, its keys may be on both sides, so a redirected job shares a call
    /// only with jobs on the same keys.
    keys: Option<u64>,
    is_asking: bool,
}

impl<P: Protocol> Pipeline<P> {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            calls: Vec::with_capacity(1),
            weight: 0,
            sent: now,
            deadline: None,
            is_late: false,
            kind: Kind::Check,
        }
    }

    /// Takes jobs from the front of `jobs` until it is full.
    pub(crate) fn gather(
        jobs: &mut VecDeque<Job<P::Request>>,
        protocol: &P,
        is_sharded: bool,
        now: Instant,
    ) -> Option<Self> {
        let mut pipeline = (!jobs.is_empty()).then(|| Self::new(now))?;
        while let Some(job) = jobs.pop_front() {
            let expected = if is_sharded { 1 } else { jobs.len() + 1 };
            if let Some(job) = pipeline.add(job, protocol, is_sharded, expected) {
                jobs.push_front(job);
                break;
            }
        }
        (pipeline.len() > 0).then_some(pipeline)
    }

    /// Hands `job` back if there is no room. A new call is made for about `expected` jobs.
    pub(crate) fn add(
        &mut self,
        job: Job<P::Request>,
        protocol: &P,
        is_sharded: bool,
        expected: usize,
    ) -> Option<Job<P::Request>> {
        if job.request.is_abandoned() {
            return None;
        }
        if is_sharded && !job.request.has_one_hash_tag() {
            job.fail(Failure::CrossShard);
            return None;
        }
        let group = Group {
            hash_tag: is_sharded.then(|| job.request.hash_tag()),
            keys: (job.redirects > 0).then(|| job.request.keys_id()),
            is_asking: job.is_asking,
        };
        let last = self.calls.iter().rposition(|call| call.group == group);
        let add = |index: usize| {
            (
                index,
                protocol.add(&mut self.calls[index].batch, &job.request),
            )
        };
        let (index, added) = match last.map(add) {
            Some(taken @ (_, Added::Weight(_))) => taken,
            Some((_, Added::Full)) => return Some(job),
            _ if self.weight >= P::MAX_WEIGHT => return Some(job),
            _ => {
                let mut batch = protocol.batch(&job.request, expected);
                let added = protocol.add(&mut batch, &job.request);
                let jobs = Jobs::<P>::with_capacity(expected);
                self.calls.push(Call { group, batch, jobs });
                (self.calls.len() - 1, added)
            }
        };
        if let Added::Weight(weight) = added {
            self.weight += weight;
        }
        let kind = job.request.kind();
        if self.deadline.is_none() || kind == Kind::Check {
            self.kind = kind;
        }
        self.deadline = Some(self.deadline.unwrap_or(job.deadline).min(job.deadline));
        self.calls[index].jobs.push(job);
        None
    }

    /// How many calls it has.
    pub(crate) fn len(&self) -> usize {
        self.calls.len()
    }

    pub(crate) fn is_background(&self) -> bool {
        self.kind == Kind::Background
    }

    /// One call with the script's source loads it for the calls behind it. If those miss it all the
    /// same, they go to other shards of a proxy, and each brings the source the next time.
    pub(crate) fn commands(&self, protocol: &P, is_new_connection: bool) -> redis::Pipeline {
        let mut commands = redis::Pipeline::with_capacity(self.calls.len());
        let mut has_source = false;
        for call in &self.calls {
            let misses = call.jobs.iter().map(|job| job.script_misses);
            let misses = misses.max().unwrap_or(0);
            let needs_source = misses > 1 || (!has_source && (misses == 1 || is_new_connection));
            has_source |= needs_source;
            if call.group.is_asking {
                commands.cmd("ASKING");
            }
            let by = if needs_source { By::Source } else { By::Hash };
            commands.add_command(protocol.command(&call.batch, by));
        }
        commands
    }

    /// Completes the jobs that Redis has answered, and returns the others with what they met.
    pub(crate) fn answer(
        self,
        replies: impl IntoIterator<Item = Value>,
        protocol: &P,
        now: Instant,
    ) -> Vec<(Fault, Jobs<P>)> {
        let (mut replies, mut failed) = (replies.into_iter(), Vec::new());
        for mut call in self.calls {
            let read = match replies.nth(call.group.is_asking.into()) {
                Some(reply) => protocol.read(&mut call.batch, reply, self.sent, now),
                None => Err(Fault::Outage(Error::UnexpectedReply)),
            };
            let Err(mut fault) = read else {
                for (index, job) in call.jobs.into_iter().enumerate() {
                    protocol.complete(&mut call.batch, index, job.request);
                }
                continue;
            };
            // Redis 6.2 says ASK if any key of a call is missing. A job whose own key is still here
            // would start a second counter there, so each first asks again by itself.
            let has_mixed_keys = call.jobs.len() > 1 && call.group.keys.is_none();
            if has_mixed_keys && matches!(fault, Fault::Redirect(Redirect::Ask(_))) {
                fault = Fault::Redirect(Redirect::TryAgain);
            }
            failed.push((fault, call.jobs));
        }
        failed
    }

    /// Tells the jobs that are due by `now` that they are overdue.
    pub(crate) fn expire(&mut self, now: Instant) {
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.expire_if(|job| job.deadline <= now);
        }
    }

    pub(crate) fn expire_all(&mut self) {
        self.expire_if(|_| true);
    }

    /// Fails every job, as no reply will come.
    pub(crate) fn abandon(self) {
        let jobs = self.calls.into_iter().flat_map(|call| call.jobs);
        jobs.for_each(|job| job.fail(Failure::InDoubt));
    }

    fn expire_if(&mut self, is_due: impl Fn(&Job<P::Request>) -> bool) {
        for job in self.calls.iter_mut().flat_map(|call| &mut call.jobs) {
            if !job.is_overdue && is_due(job) {
                (job.is_overdue, self.is_late) = (true, true);
                job.request.overdue();
            }
        }
        let jobs = self.calls.iter().flat_map(|call| &call.jobs);
        let waiting = jobs.filter(|job| !job.is_overdue);
        self.deadline = waiting.map(|job| job.deadline).min();
    }
}
