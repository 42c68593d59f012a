//! Holds a check in its wait queue, and makes the queue's calls to the store.

use std::{mem, pin::pin, sync::Arc};

use futures_util::{FutureExt, future::join_all};
use ratelimit_core::engine::Action;

use super::{Checker, Record, Unclaimed};
use crate::{
    Error, Usage,
    store::{Store, memory::Run, op::Op, turn::Role},
    support::clock::micros,
    waiting::{Ending, Queue, Round, Step, forecast_parts},
};

impl Checker {
    /// Stays in the queue until that has an ending for the check, and starts its jobs meanwhile.
    pub(super) async fn wait_for_turn(
        self: &Arc<Self>,
        record: &mut Record,
    ) -> Result<Ending, Error> {
        let waiter = record.waiter.as_mut().ok_or_else(Error::stopped)?;
        let place = &mut waiter.place.take().ok_or_else(Error::stopped)?;
        let (key, number) = (&place.op, place.number);
        let mut judging = pin!(self.judge_others(key, number).fuse());
        let ending = loop {
            let step = |queue: &mut Queue| queue.step(number, self.clock.ticks());
            let until = match self.queues.with(key, step) {
                Some(Step::Run(round)) => {
                    self.start_job(key, round);
                    continue;
                }
                Some(Step::Sleep(until)) => until,
                None => None,
            };
            tokio::select! {
                biased;
                ending = &mut place.ending => break ending.map_err(|_| Error::stopped())?,
                () = &mut judging => {}
                () = place.signal.notified() => {}
                () = self.clock.sleep_until(until.unwrap_or(0)), if until.is_some() => {}
            }
        };
        if let Ending::Answered { sent, .. } = ending {
            waiter.sent = sent;
        }
        Ok(ending)
    }

    /// Tells `key`'s queue what the other limits of a check say now, and spends nothing.
    async fn judge_others(self: &Arc<Self>, key: &Op, number: u64) {
        let Some(Some(mut others)) = self.queues.with(key, |queue| queue.unjudged(number)) else {
            return;
        };
        let sent = self.clock.ticks();
        match &self.store {
            Store::Memory(memory, clock) => {
                let run = Run {
                    others_fit: false,
                    ..Run::whole_quota(clock.now())
                };
                memory.apply(&mut others, run);
            }
            Store::Redis(redis) => {
                let judged = self.ask_in_parts(redis, others, true).await;
                others = judged.map(Unclaimed::claim).unwrap_or_default();
            }
        }
        self.fall_back(&mut others, false);
        others.retain(|usage| usage.answer.is_ok());
        let judge = |queue: &mut Queue| queue.judge(number, &others, sent, self.clock.ticks());
        self.queues.with(key, judge);
    }

    /// Runs a job of `key`'s queue to its end, whichever waiters leave meanwhile.
    fn start_job(self: &Arc<Self>, key: &Op, round: Round) {
        let Some(redis) = self.store.redis() else {
            // A store in memory answers at once.
            self.run_job(key, round).now_or_never();
            return;
        };
        // On the limiter's thread, a whole round is queued before any of it is written to Redis.
        let (checker, key) = (self.clone(), key.clone());
        redis.runtime().spawn(Box::pin(async move {
            checker.run_job(&key, round).await;
            // Leaving the next job to a waiter would lose turns while the application is busy.
            let next = |queue: &mut Queue| queue.next_job(checker.clock.ticks());
            while let Some(Some(round)) = checker.queues.with(&key, next) {
                // In an outage a job waits for nothing, and must not keep the thread to itself.
                tokio::task::yield_now().await;
                checker.run_job(&key, round).await;
            }
        }));
    }

    async fn run_job(self: &Arc<Self>, key: &Op, round: Round) {
        let sent = self.clock.ticks();
        let mut answers = self.run_round(round).await;
        let amounts = self.queues.with(key, |queue| {
            if !answers.is_empty() {
                queue.end_round(&mut answers, sent, self.clock.ticks());
            }
            queue.unknown_turns()
        });
        // This refunds the checks that have left, which the forecast must not count.
        drop(answers);
        if let Some(amounts) = amounts.filter(|amounts| !amounts.is_empty()) {
            self.run_forecast(key, amounts).await;
        }
    }

    async fn run_round(self: &Arc<Self>, round: Round) -> Vec<(u64, Option<Unclaimed>)> {
        let (mut role, mut may_go_on) = (Role::Head, true);
        let attempts = round.into_iter().map(|(number, mut usages)| {
            let turn = self.queues.turn(mem::replace(&mut role, Role::Follower));
            usages.iter_mut().for_each(|usage| usage.op.turn = turn);
            let is_decided = may_go_on.then(|| self.attempt(&mut usages));
            // A cheaper check must not pass one that is refused. In Redis, the script sees to that.
            may_go_on &= is_decided == Some(false) || !usages.iter().any(Usage::refuses);
            async move {
                let answer = match is_decided {
                    Some(true) => Some(Unclaimed::new(self.clone(), usages)),
                    Some(false) => self.ask(usages).await.ok(),
                    None => None,
                };
                (number, answer)
            }
        });
        // The first poll queues the calls, in their order.
        join_all(attempts).await
    }

    async fn run_forecast(&self, key: &Op, amounts: Vec<u64>) {
        let parts = |amount| forecast_parts(key.limit.quota(), amount);
        let ask = |amount: &u64| {
            let (amount, _) = parts(*amount);
            Usage::new(key.then(Action::Forecast { amount }), &[])
        };
        let sent = self.clock.ticks();
        let answers = self.store.apply(amounts.iter().map(ask).collect()).await;
        let wait = |(amount, answer): (u64, Usage)| {
            let wait = answer.verdict().retry_after()?;
            Some((amount, micros(wait) + parts(amount).1))
        };
        let answers = amounts.into_iter().zip(answers.unwrap_or_default());
        let waits: Vec<_> = answers.filter_map(wait).collect();
        let end = |queue: &mut Queue| queue.end_forecast(&waits, sent, self.clock.ticks());
        self.queues.with(key, end);
    }
}
