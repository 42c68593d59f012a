//! A check that may wait, and its place in a queue.

use std::{future::pending, pin::pin, sync::Arc};

use futures_util::future::{Either, select};
use ratelimit_core::{Verdict, engine::Micros};
use tokio::sync::{Notify, oneshot};

use super::{
    WaitQueues,
    entry::{Ending, Entry, other_limits},
    queue::{Job, Queue, Step},
    schedule::Schedule,
};
use crate::{
    Error, Usage,
    store::{op::Op, turn::Role},
    support::clock::{Clock, micros},
};

pub(crate) struct Waiter {
    queues: Arc<WaitQueues>,
    clock: Clock,
    /// Its usages, with no answers.
    usages: Vec<Usage>,
    /// Its order of arrival, which it keeps in any queue.
    number: u64,
    arrived: Micros,
    /// When its last attempt left.
    sent: Micros,
    place: Option<Place>,
}

/// A waiter's end of its entry in a queue.
struct Place {
    /// Its operation on that queue's account.
    op: Op,
    signal: Arc<Notify>,
    ending: oneshot::Receiver<Ending>,
}

impl Waiter {
    /// There is none if no limit of `usages` waits, or if no wait could help.
    pub(crate) fn new(
        queues: &Arc<WaitQueues>,
        usages: &mut [Usage],
        clock: &Clock,
    ) -> Option<Box<Self>> {
        let never_fits = |usage: &Usage| !usage.op.can_fit() && usage.limit().is_enforced();
        if usages
            .iter()
            .all(|usage| usage.limit().longest_wait().is_none())
            || usages.iter().any(never_fits)
        {
            return None;
        }
        let arrived = clock.ticks();
        let waiter = Self {
            queues: queues.clone(),
            clock: clock.clone(),
            usages: usages.to_vec(),
            number: queues.next_number(),
            arrived,
            sent: arrived,
            place: None,
        };
        usages
            .iter_mut()
            .for_each(|usage| usage.op.turn = queues.turn(Role::Newcomer));
        Some(Box::new(waiter))
    }

    /// Stays in its queue until that has an ending for it, and has the queue's jobs started meanwhile.
    pub(crate) async fn next_ending(&mut self, start: impl Fn(&Op, Job)) -> Result<Ending, Error> {
        let (clock, place) = (&self.clock, self.place.as_mut().ok_or_else(Error::stopped)?);
        let ending = loop {
            let step = |queue: &mut Queue| queue.step(self.number, clock.ticks());
            let until = match self.queues.with(&place.op, step) {
                Some(Step::Run(job)) => {
                    start(&place.op, job);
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
                break ending.map_err(|_| Error::stopped())?;
            }
        };
        Ok(self.leave_with(ending))
    }

    pub(crate) fn take_ending(&mut self) -> Option<Ending> {
        let ending = self.place.as_mut()?.ending.try_recv().ok()?;
        Some(self.leave_with(ending))
    }

    fn leave_with(&mut self, ending: Ending) -> Ending {
        if let Ending::Answered { sent, .. } = &ending {
            self.sent = *sent;
        }
        self.place = None;
        ending
    }

    /// Gets in behind those who already wait for one of its accounts, if any do. Returns its operation
    /// on that account, its number, and the usages that are to be judged for the queue.
    pub(crate) fn queue_behind_others(&mut self) -> Option<(Op, u64, Vec<Usage>)> {
        for (index, Usage { op, .. }) in self.usages.iter().enumerate() {
            if op.limit.longest_wait().is_none() || op.needed() == 0 {
                continue;
            }
            let arrive = |queue: &mut Queue| {
                (!queue.has_room_for_all_and(op)).then(|| {
                    let (entry, place) = self.entry(index);
                    queue.push(self.number, entry, self.arrived);
                    (place, queue.contains(self.number))
                })
            };
            if let Some((place, is_queued)) = self.queues.with(op, arrive).flatten() {
                let others = other_limits(&self.usages, index).filter(|_| is_queued);
                self.place = Some(place);
                return Some((op.clone(), self.number, others.cloned().collect()));
            }
        }
        None
    }

    /// Gets in the queue of the longest wait, if `answered` is a refusal that all its limits wait out.
    pub(crate) fn queue_after(&mut self, answered: &[Usage]) -> bool {
        let Some(usage) = self.slowest(answered) else {
            return false;
        };
        let is_its = |own: &Usage| own.op.account() == usage.op.account();
        let Some(index) = self.usages.iter().position(is_its) else {
            return false;
        };
        let ((entry, place), now) = (self.entry(index), self.clock.ticks());
        let schedule = Schedule::new(usage.clone(), self.sent, now);
        let join = |queue: &mut Queue| {
            queue.join(self.number, entry, now);
            queue.judge(self.number, answered, self.sent, now);
        };
        self.queues.with_or_start(&place.op, schedule, join);
        self.place = Some(place);
        true
    }

    fn slowest<'a>(&self, answered: &'a [Usage]) -> Option<&'a Usage> {
        let (mut slowest, mut longest, mut deadline) = (None, 0, Micros::MAX);
        for usage in answered.iter().filter(|usage| usage.refuses()) {
            let Verdict::Later { wait: Some(wait) } = usage.verdict() else {
                return None;
            };
            deadline = deadline.min(self.arrived + usage.limit().longest_wait()?);
            if micros(wait) >= longest {
                (slowest, longest) = (Some(usage), micros(wait));
            }
        }
        slowest.filter(|_| self.sent + longest <= deadline)
    }

    /// Its entry for the queue of the usage at `index`.
    fn entry(&self, index: usize) -> (Entry, Place) {
        let (signal, (reply, ending)) = (Arc::new(Notify::new()), oneshot::channel());
        let entry = Entry::new(
            self.usages.clone(),
            index,
            self.arrived,
            signal.clone(),
            reply,
        );
        let op = self.usages[index].op.clone();
        (entry, Place { op, signal, ending })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(place) = &self.place {
            self.queues
                .with(&place.op, |queue| queue.leave(self.number));
        }
    }
}
