//! What an application asks apart from checks: peeks, resets, grants, bans and pauses.

use futures_util::future::try_join_all;
use ratelimit_core::{Verdict, engine::Action};

use super::{Checker, Record};
use crate::{
    Error, Limiter, Usage,
    store::{op::PEEK, redis::Redis},
};

impl Record {
    /// Reads its usages, and spends nothing. Each has the verdict that a cost of 1 would get.
    pub async fn peek(mut self, limiter: &Limiter) -> Result<Vec<Usage>, Error> {
        let checker = &limiter.0;
        checker.overrides_loaded().await;
        for usage in &mut self.usages {
            usage.op.action = PEEK;
        }
        checker.apply_overrides(&mut self);
        for usage in &self.usages {
            checker.send_owed(usage);
        }
        let mut usages = checker.read(self.usages).await?;
        checker.fall_back(&mut usages, true);
        if let Some(error) = usages.iter().find_map(Usage::error) {
            return Err(error);
        }
        usages.iter_mut().for_each(Usage::judge_as_peek);
        usages.extend(self.unlimited);
        usages.sort_by_key(|usage| usage.op.position);
        Ok(usages)
    }
}

impl Checker {
    /// Carries out `change`, and reads the account as it then stands.
    pub(crate) async fn adjust(&self, mut change: Usage) -> Result<Usage, Error> {
        self.overrides_loaded().await;
        self.fleet.apply_overrides([&mut change.op].into_iter());
        let (op, has_redis) = (change.op.clone(), self.store.redis().is_some());
        self.send_owed(&change);
        let peek = change.then(PEEK);
        let (reply, sent) = (self.store.apply(vec![change, peek]), self.clock.ticks());
        // Once it is in the queue, so that no check ahead of it there is remembered.
        if has_redis {
            self.accounts.on_adjustment(&op, self.fleet.instances());
        }
        self.queues.on_change(op.account());

        let mut usages = reply.await?;
        // If it had to be sent again, a check may have overtaken it.
        if let Some(peek) = usages
            .last()
            .filter(|peek| has_redis && peek.answer.is_ok())
        {
            self.accounts.replace(peek);
        }
        if let (Action::Pause { length }, true) = (op.action, has_redis) {
            let length = length.saturating_sub(self.clock.ticks().saturating_sub(sent));
            self.accounts.on_change(&op.then(Action::Pause { length }));
        }
        if let Some(error) = usages.iter().find_map(Usage::error) {
            return Err(error);
        }
        let mut usage = usages.pop().ok_or_else(Error::stopped)?;
        if usage.is_unlimited() {
            usage.answer_uncounted(Verdict::Allowed);
        } else {
            usage.judge_as_peek();
        }
        if let (Ok(outcome), Some(change)) = (&mut usage.answer, usages.first()) {
            outcome.taken = change.outcome().taken;
        }
        Ok(usage)
    }

    async fn read(&self, mut peeks: Vec<Usage>) -> Result<Vec<Usage>, Error> {
        let is_one_call = |redis: &Redis| redis.is_one_call(&peeks);
        if !peeks.is_empty() && self.store.redis().is_none_or(is_one_call) {
            peeks = self.store.apply(peeks).await?;
            if !peeks.iter().any(Usage::is_cross_shard) {
                return Ok(peeks);
            }
        }
        // Peeks need not be decided together, so every shard is asked at once.
        peeks.sort_by_key(|peek| peek.op.uid.0);
        let by_uid = peeks.chunk_by(|a, b| a.op.uid == b.op.uid);
        let replies = try_join_all(by_uid.map(|peeks| self.store.apply(peeks.into()))).await?;
        Ok(replies.into_iter().flatten().collect())
    }

    fn send_owed(&self, usage: &Usage) {
        if let Some(outbox) = &self.outbox {
            outbox.send_owed(&usage.op);
        }
    }
}
