//! Makes a queue's calls to the store.

use futures_util::FutureExt;
use ratelimit_core::engine::Action;
use tokio::task::unconstrained;

use super::{
    queue::{Job, Queue},
    schedule::{TurnTime, forecast_parts},
};
use crate::{
    Limiter,
    store::{
        Store,
        memory::Run,
        op::{Op, Queries, Query},
        turn::Role,
    },
    support::clock::micros,
};

impl Limiter {
    /// Runs a job of `key`'s queue to its end, whichever waiters leave meanwhile.
    pub(super) fn start_job(&self, key: &Op, job: Job) {
        let Some(redis) = self.0.store.redis() else {
            // A store in memory answers at once, unless Tokio makes the task yield.
            unconstrained(self.run_job(key, job)).now_or_never();
            return;
        };
        // On the limiter's thread, a whole round is queued before any of it is written to Redis.
        let (limiter, key) = (self.clone(), key.clone());
        redis.runtime().spawn(Box::pin(async move {
            let next = |queue: &mut Queue| queue.next_job(limiter.0.clock.ticks());
            let mut job = Some(job);
            while let Some(current) = job {
                let has_waited = limiter.run_job(&key, current).await;
                // Otherwise this could keep the thread from the connections. A waiter goes on instead.
                job = has_waited
                    .then(|| limiter.0.wait_queues.with(&key, next)?)
                    .flatten();
            }
        }));
    }

    /// Finds what the `others` limits of a check in `key`'s queue say now, and spends nothing. This
    /// runs beside the queue's jobs, so that it does not slow them.
    pub(super) fn start_judging(&self, key: &Op, number: u64, mut others: Queries) {
        for query in &mut others {
            query.op.make_quiet();
        }
        let (limiter, key, sent) = (self.clone(), key.clone(), self.0.clock.ticks());
        let end = move |answered| {
            let (usages, now) = (limiter.fall_back_dry(answered), limiter.0.clock.ticks());
            let judge = |queue: &mut Queue| queue.judge(number, &usages, sent, now);
            limiter.0.wait_queues.with(&key, judge);
        };
        match &self.0.store {
            Store::Memory(memory, clock) => {
                let mut run = Run::whole_quota(clock.now());
                run.others_fit = false;
                memory.apply(&mut others, run);
                end(others);
            }
            Store::Redis(redis) if others.iter().all(|query| redis.is_down_for(&query.op)) => {
                end(others)
            }
            Store::Redis(redis) => {
                let (own, start) = (redis.clone(), redis.runtime().now());
                redis.runtime().spawn(Box::pin(async move {
                    let answered = own.send_in_stages(others, true, |_| true, start);
                    end(answered.await.unwrap_or_default());
                }));
            }
        }
    }

    /// Returns whether it had to wait for the store.
    async fn run_job(&self, key: &Op, job: Job) -> bool {
        match job {
            Job::Round(checks) => self.run_round(key, checks).await,
            Job::Forecast(amounts) => {
                self.run_forecast(key, &amounts).await;
                true
            }
        }
    }

    async fn run_round(&self, key: &Op, checks: Vec<(u64, Queries)>) -> bool {
        let sent = self.0.clock.ticks();
        let (mut role, mut is_stopped, mut has_waited) = (Role::Head, false, false);
        let mut started = Vec::with_capacity(checks.len());
        for (number, queries) in checks {
            let checking = (!is_stopped).then(|| self.attempt_as(role, queries));
            // A cheaper check must not pass one that is refused. In Redis, the script sees to that.
            match checking.as_ref().map(|checking| checking.peek()) {
                Some(Some(Ok(decision))) => is_stopped = !decision.is_allowed(),
                Some(None) => has_waited = true,
                Some(Some(Err(_))) | None => {}
            }
            role = Role::Follower;
            started.push((number, checking));
        }
        let mut answers = Vec::with_capacity(started.len());
        for (number, checking) in started {
            let answer = match checking {
                Some(checking) => Some(checking.await),
                None => None,
            };
            answers.push((number, answer));
        }
        let end = |queue: &mut Queue| queue.end_round(&mut answers, sent, self.0.clock.ticks());
        self.0.wait_queues.with(key, end);
        has_waited
    }

    async fn run_forecast(&self, key: &Op, amounts: &[(u64, u64)]) {
        let parts = |amount| forecast_parts(key.limit.quota(), amount);
        let ask = |&(_, amount): &(u64, u64)| {
            let (amount, _) = parts(amount);
            Query::from(key.then(Action::Forecast { amount }))
        };
        let sent = self.0.clock.ticks();
        let reply = self.0.store.apply(amounts.iter().map(ask).collect());
        let answers = reply.await.unwrap_or_default();
        let now = self.0.clock.ticks();
        let turn = |index: usize, amount| {
            let wait = answers.get(index)?.answer.ok()?.verdict.retry_after()?;
            Some(TurnTime::new(micros(wait) + parts(amount).1, sent, now))
        };
        let turns = amounts.iter().enumerate();
        let turns: Vec<_> = turns
            .map(|(index, &(number, amount))| (number, amount, turn(index, amount)))
            .collect();
        let end = |queue: &mut Queue| queue.end_forecast(&turns, now);
        self.0.wait_queues.with(key, end);
    }
}
