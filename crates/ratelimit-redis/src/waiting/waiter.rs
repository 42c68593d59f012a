//! A check that may wait, and its place in a queue.

use std::sync::Arc;

use ratelimit_core::{Verdict, engine::Micros};
use tokio::sync::{Notify, oneshot};

use super::{
    WaitQueues,
    entry::{Ending, Entry},
    schedule::Schedule,
};
use crate::{
    Usage,
    store::{op::Op, turn::Role},
    support::clock::{Clock, micros},
};

pub(crate) struct Waiter {
    queues: Arc<WaitQueues>,
    /// Its usages, with no answers.
    usages: Vec<Usage>,
    /// Its order of arrival, which it keeps in any queue.
    number: u64,
    arrived: Micros,
    /// When its last attempt left.
    pub(crate) sent: Micros,
    pub(crate) place: Option<Place>,
}

/// A waiter's end of its entry in a queue. Dropping it gives up the entry.
pub(crate) struct Place {
    queues: Arc<WaitQueues>,
    /// Its operation on that queue's account.
    pub(crate) op: Op,
    pub(crate) number: u64,
    pub(crate) signal: Arc<Notify>,
    pub(crate) ending: oneshot::Receiver<Ending>,
}

impl Waiter {
    /// There is none if no limit of `usages` waits, or if no wait could help.
    pub(crate) fn new(
        queues: &Arc<WaitQueues>,
        usages: &mut [Usage],
        clock: &Clock,
    ) -> Option<Box<Self>> {
        let waits = |usage: &Usage| usage.limit().longest_wait().is_some();
        let never_fits = |usage: &Usage| !usage.op.can_fit() && usage.limit().is_enforced();
        if !usages.iter().any(waits) || usages.iter().any(never_fits) {
            return None;
        }
        let arrived = clock.ticks();
        let waiter = Self {
            queues: queues.clone(),
            usages: usages.to_vec(),
            number: queues.next_number(),
            arrived,
            sent: arrived,
            place: None,
        };
        for usage in usages {
            usage.op.turn = queues.turn(Role::Newcomer);
        }
        Some(Box::new(waiter))
    }

    /// Gets in behind those who already wait for one of its accounts, if any do.
    pub(crate) fn queue_behind_others(&mut self) -> bool {
        let waits = |op: &Op| op.limit.longest_wait().is_some() && op.needed() > 0;
        let ops = self.usages.iter().map(|usage| &usage.op).enumerate();
        self.place = ops.filter(|(_, op)| waits(op)).find_map(|(index, op)| {
            self.queues.change(op, None, |queue, may_grow| {
                (!queue.has_room_for_all_and(op)).then(|| {
                    let (entry, place) = self.entry(index);
                    queue.add(self.number, entry, may_grow, self.arrived);
                    place
                })
            })?
        });
        self.place.is_some()
    }

    /// Gets in the queue of the longest wait, if `answered` is a refusal that all its limits wait out.
    pub(crate) fn queue_after(&mut self, answered: &[Usage], clock: &Clock) -> bool {
        self.place = self.slowest(answered).and_then(|usage| {
            let is_its = |own: &Usage| own.op.account() == usage.op.account();
            let (index, now) = (self.usages.iter().position(is_its)?, clock.ticks());
            let (entry, place) = self.entry(index);
            let schedule = Some(Schedule::new(usage.clone(), self.sent, now));
            self.queues.change(&place.op, schedule, |queue, may_grow| {
                queue.add(self.number, entry, may_grow, now);
                queue.judge(self.number, answered, self.sent, now);
            });
            Some(place)
        });
        self.place.is_some()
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
        let (entry, ending) = Entry::new(self.usages.clone(), index, self.arrived);
        let place = Place {
            queues: self.queues.clone(),
            op: entry.op().clone(),
            number: self.number,
            signal: entry.signal.clone(),
            ending,
        };
        (entry, place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if !self.ending.is_terminated() {
            self.queues.with(&self.op, |queue| queue.leave(self.number));
        }
    }
}
