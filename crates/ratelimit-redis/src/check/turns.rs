//! Makes a wait queue's calls to the store.

use std::{mem, pin::Pin, sync::Arc};

use futures_util::{FutureExt, future::MaybeDone};
use ratelimit_core::engine::Action;

use super::{Checker, Record, Unclaimed};
use crate::{
    Error, Usage,
    store::{Store, memory::Run, op::Op, turn::Role},
    support::clock::micros,
    waiting::{Ending, Job, Queue, TurnTime, forecast_parts},
};

impl Checker {
    /// Gets a check in behind those who already wait for one of its accounts, if any do.
    pub(super) fn queue_behind_others(self: &Arc<Self>, record: &mut Record) -> bool {
        let Some(place) = record
            .waiter
            .as_mut()
            .and_then(|waiter| waiter.queue_behind_others())
        else {
            return false;
        };
        let (key, number, others) = place;
        if !others.is_empty() {
            self.start_judging(key, number, others);
        }
        true
    }

    /// Stays in the queue until that has an ending for the check, and starts its jobs meanwhile.
    pub(super) async fn wait_for_turn(
        self: &Arc<Self>,
        record: &mut Record,
    ) -> Result<Ending, Error> {
        let waiter = record.waiter.as_mut().ok_or_else(Error::stopped)?;
        waiter
            .next_ending(|key, job| self.start_job(key, job))
            .await
    }

    /// Runs a job of `key`'s queue to its end, whichever waiters leave meanwhile.
    fn start_job(self: &Arc<Self>, key: &Op, job: Job) {
        let Some(redis) = self.store.redis() else {
            // A store in memory answers at once.
            self.run_job(key, job).now_or_never();
            return;
        };
        // On the limiter's thread, a whole round is queued before any of it is written to Redis.
        let (checker, key) = (self.clone(), key.clone());
        redis.runtime().spawn(Box::pin(async move {
            let next = |queue: &mut Queue| queue.next_job(checker.clock.ticks());
            let mut job = Some(job);
            while let Some(current) = job {
                let has_waited = checker.run_job(&key, current).await;
                // Otherwise this could keep the thread from the connections. A waiter goes on instead.
                job = has_waited
                    .then(|| checker.queues.with(&key, next)?)
                    .flatten();
            }
        }));
    }

    /// Finds what the `others` limits of a check in `key`'s queue say now, and spends nothing. This
    /// runs beside the queue's jobs, so that it does not slow them.
    fn start_judging(self: &Arc<Self>, key: Op, number: u64, mut others: Vec<Usage>) {
        let (checker, sent) = (self.clone(), self.clock.ticks());
        let end = move |usages: &mut Vec<Usage>| {
            checker.fall_back(usages, false);
            usages.retain(|usage| usage.answer.is_ok());
            let judge =
                |queue: &mut Queue| queue.judge(number, usages, sent, checker.clock.ticks());
            checker.queues.with(&key, judge);
        };
        match &self.store {
            Store::Memory(memory, clock) => {
                let run = Run {
                    others_fit: false,
                    ..Run::whole_quota(clock.now())
                };
                memory.apply(&mut others, run);
                end(&mut others);
            }
            Store::Redis(redis) if others.iter().all(|usage| redis.is_down_for(&usage.op)) => {
                end(&mut others)
            }
            Store::Redis(redis) => {
                let (checker, own) = (self.clone(), redis.clone());
                redis.runtime().spawn(Box::pin(async move {
                    let judged = checker.ask_in_parts(&own, others, true).await;
                    end(&mut judged.map(Unclaimed::claim).unwrap_or_default());
                }));
            }
        }
    }

    /// Returns whether it had to wait for the store.
    async fn run_job(self: &Arc<Self>, key: &Op, job: Job) -> bool {
        match job {
            Job::Round(checks) => self.run_round(key, checks).await,
            Job::Forecast(amounts) => {
                self.run_forecast(key, &amounts).await;
                true
            }
        }
    }

    async fn run_round(self: &Arc<Self>, key: &Op, checks: Vec<(u64, Vec<Usage>)>) -> bool {
        let sent = self.clock.ticks();
        let (mut role, mut is_stopped, mut has_waited) = (Role::Head, false, false);
        let mut started = Vec::with_capacity(checks.len());
        for (number, mut usages) in checks {
            let turn = self.queues.turn(mem::replace(&mut role, Role::Follower));
            usages.iter_mut().for_each(|usage| usage.op.turn = turn);
            // A cheaper check must not pass one that is refused. In Redis, the script sees to that.
            started.push((
                number,
                if is_stopped {
                    MaybeDone::Done(None)
                } else if self.attempt(&mut usages) {
                    is_stopped = usages.iter().any(Usage::refuses);
                    MaybeDone::Done(Some(Unclaimed::new(self.clone(), usages)))
                } else {
                    has_waited = true;
                    MaybeDone::Future(Box::pin(self.ask(usages).map(Result::ok)))
                },
            ));
            // This queues its call, in its order.
            if let Some((_, asking)) = started.last_mut() {
                asking.now_or_never();
            }
        }
        let mut answers = Vec::with_capacity(started.len());
        for (number, mut asking) in started {
            (&mut asking).await;
            answers.push((number, Pin::new(&mut asking).take_output().flatten()));
        }
        let end = |queue: &mut Queue| queue.end_round(&mut answers, sent, self.clock.ticks());
        self.queues.with(key, end);
        has_waited
    }

    async fn run_forecast(&self, key: &Op, amounts: &[(u64, u64)]) {
        let parts = |amount| forecast_parts(key.limit.quota(), amount);
        let ask = |&(_, amount): &(u64, u64)| {
            let (amount, _) = parts(amount);
            Usage::new(key.then(Action::Forecast { amount }), &[])
        };
        let sent = self.clock.ticks();
        let reply = self.store.apply(amounts.iter().map(ask).collect());
        let answers = reply.await.unwrap_or_default();
        let now = self.clock.ticks();
        let turn = |index: usize, amount| {
            let wait = answers.get(index)?.verdict().retry_after()?;
            Some(TurnTime::new(micros(wait) + parts(amount).1, sent, now))
        };
        let turns = amounts.iter().enumerate();
        let turns: Vec<_> = turns
            .map(|(index, &(number, amount))| (number, amount, turn(index, amount)))
            .collect();
        let end = |queue: &mut Queue| queue.end_forecast(&turns, now);
        self.queues.with(key, end);
    }
}
