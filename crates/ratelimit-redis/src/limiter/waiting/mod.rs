//! Holds a check until its turn, for limits with a `max_wait`.
//!
//! A check stands in the queue of the limit that refused it, so a uid that has spent its own quota
//! does not hold up those who share another limit with it. When the first check's turn comes, it is
//! sent together with as many others as may fit, so a queue drains at the quota's rate however far
//! away Redis is. A check counts toward the turns of those behind it only once its other limits are
//! known to have room for it, so a uid cannot fill a shared queue with checks that will be refused.
//! Turns between processes are the job of `lua/queue.lua`.

mod entry;
mod jobs;
mod queue;
mod queues;
mod schedule;

use std::{future::pending, pin::pin, sync::Arc};

use futures_util::future::{Either, select};
use ratelimit_core::{Verdict, engine::Micros};
use tokio::sync::{Notify, oneshot};

use self::{
    entry::{Ending, Entry, other_limits},
    queue::{Queue, Step},
    schedule::Schedule,
};
use super::{Checking, Limiter};
use crate::{
    Decision, Error, Usage,
    store::{
        op::{Op, Queries, Query},
        turn::Role,
    },
    support::clock::micros,
};

pub(super) use self::queues::WaitQueues;

type Answer = Result<Decision, Error>;

struct Waiter {
    limiter: Limiter,
    queries: Queries,
    /// Its order of arrival, which it keeps in any queue.
    number: u64,
    arrived: Micros,
    place: Option<Place>,
}

/// A waiter's end of its entry in a queue.
struct Place {
    /// Its operation on that queue's account.
    op: Op,
    signal: Arc<Notify>,
    ending: oneshot::Receiver<Ending>,
}

impl Limiter {
    pub(super) fn wait_for_turn(&self, queries: Queries) -> Checking {
        let never_fits = |op: &Op| !op.can_fit() && op.limit.is_enforced();
        if queries.iter().any(|query| never_fits(&query.op)) {
            return self.attempt_quietly(queries);
        }
        let mut waiter = Waiter {
            limiter: self.clone(),
            queries,
            number: self.0.wait_queues.next_number(),
            arrived: self.0.clock.ticks(),
            place: None,
        };
        if !waiter.queue_behind_others() {
            let sent = waiter.arrived;
            let first_try = self.attempt_as(Role::Newcomer, waiter.queries.clone());
            match first_try.try_ready() {
                Ok(answer) if waiter.queue_after(&answer, sent) => {}
                Ok(answer) => return Checking::ready(answer),
                Err(checking) => {
                    return Checking::pending(async move {
                        let answer = checking.await;
                        if waiter.queue_after(&answer, sent) {
                            return waiter.wait().await;
                        }
                        answer
                    });
                }
            }
        }
        match waiter.take_ending().and_then(|ending| waiter.end(ending)) {
            Some(answer) => Checking::ready(answer),
            None => Checking::pending(waiter.wait()),
        }
    }

    #[cfg(test)]
    pub(crate) fn idle_until(&self) -> Option<(usize, Micros)> {
        self.0.wait_queues.idle_until()
    }

    fn attempt_as(&self, role: Role, mut queries: Queries) -> Checking {
        for query in &mut queries {
            query.op.turn = self.0.wait_queues.turn(role);
        }
        self.attempt_quietly(queries)
    }
}

impl Waiter {
    async fn wait(mut self) -> Answer {
        loop {
            let ending = self.next_ending().await?;
            if let Some(answer) = self.end(ending) {
                return answer;
            }
        }
    }

    /// Stays in its queue until that has an ending for it, and starts the queue's jobs meanwhile.
    async fn next_ending(&mut self) -> Result<Ending, Error> {
        let (clock, queues) = (&self.limiter.0.clock, &self.limiter.0.wait_queues);
        let place = self.place.as_mut().ok_or_else(Error::stopped)?;
        loop {
            let step = |queue: &mut Queue| queue.step(self.number, clock.ticks());
            let until = match queues.with(&place.op, step) {
                Some(Step::Run(job)) => {
                    self.limiter.start_job(&place.op, job);
                    continue;
                }
                Some(Step::Sleep(until)) => Some(until),
                Some(Step::Idle) | None => None,
            };
            let timer = pin!(async {
                match until {
                    Some(until) => clock.sleep_until(until).await,
                    None => pending().await,
                }
            });
            let signal = pin!(place.signal.notified());
            if let Either::Left((ending, _)) =
                select(&mut place.ending, select(signal, timer)).await
            {
                return ending.map_err(|_| Error::stopped());
            }
        }
    }

    fn take_ending(&mut self) -> Option<Ending> {
        self.place.as_mut()?.ending.try_recv().ok()
    }

    /// Gives the final answer, unless it has moved to the queue of another of its limits.
    fn end(&mut self, ending: Ending) -> Option<Answer> {
        self.place = None;
        match ending {
            Ending::Answered { answer, sent } => {
                (!self.queue_after(&answer, sent)).then_some(answer)
            }
            Ending::Refused(usages) => Some(Ok(Decision::new(&self.limiter, usages))),
        }
    }

    /// Gets in behind those who already wait for one of its accounts, if any do.
    fn queue_behind_others(&mut self) -> bool {
        let queues = &self.limiter.0.wait_queues;
        for (index, op) in self.queries.iter().map(|query| &query.op).enumerate() {
            if op.limit.longest_wait().is_none() || op.cost() == 0 {
                continue;
            }
            let arrive = |queue: &mut Queue| {
                (!queue.has_room_for_all_and(op)).then(|| {
                    let (entry, place) = self.entry(index);
                    queue.push(self.number, entry, self.arrived);
                    (place, queue.contains(self.number))
                })
            };
            if let Some((place, is_queued)) = queues.with(op, arrive).flatten() {
                let others: Queries = other_limits(&self.queries, index).cloned().collect();
                if is_queued && !others.is_empty() {
                    self.limiter.start_judging(op, self.number, others);
                }
                self.place = Some(place);
                return true;
            }
        }
        false
    }

    /// Gets in the queue of the longest wait, if `answer` is a refusal that all its limits wait out.
    fn queue_after(&mut self, answer: &Answer, sent: Micros) -> bool {
        let Ok(decision) = answer else {
            return false;
        };
        let Some(usage) = self.slowest(decision, sent) else {
            return false;
        };
        let account = usage.op.account();
        let is_its = |query: &Query| query.op.account() == account;
        let Some(index) = self.queries.iter().position(is_its) else {
            return false;
        };
        let (entry, place) = self.entry(index);
        let now = self.limiter.0.clock.ticks();
        let schedule = Schedule::new(usage.clone(), sent, now);
        let queues = &self.limiter.0.wait_queues;
        let join = |queue: &mut Queue| {
            queue.join(self.number, entry, now);
            queue.judge(self.number, decision.usages(), sent, now);
        };
        queues.with_or_start(&place.op, schedule, join);
        self.place = Some(place);
        true
    }

    fn slowest<'a>(&self, decision: &'a Decision, sent: Micros) -> Option<&'a Usage> {
        let (mut slowest, mut longest, mut deadline) = (None, 0, Micros::MAX);
        for usage in decision.usages().iter().filter(|usage| usage.refuses()) {
            let Verdict::Later { wait: Some(wait) } = usage.verdict() else {
                return None;
            };
            deadline = deadline.min(self.arrived + usage.limit().longest_wait()?);
            if micros(wait) >= longest {
                (slowest, longest) = (Some(usage), micros(wait));
            }
        }
        slowest.filter(|_| sent + longest <= deadline)
    }

    /// Its entry for the queue of the query at `index`.
    fn entry(&self, index: usize) -> (Entry, Place) {
        let op = &self.queries[index].op;
        let (signal, (reply, ending)) = (Arc::new(Notify::new()), oneshot::channel());
        let entry = Entry::new(
            self.queries.clone(),
            index,
            self.arrived,
            signal.clone(),
            reply,
        );
        let place = Place {
            op: op.clone(),
            signal,
            ending,
        };
        (entry, place)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(place) = &self.place {
            let queues = &self.limiter.0.wait_queues;
            queues.with(&place.op, |queue| queue.leave(self.number));
        }
    }
}
