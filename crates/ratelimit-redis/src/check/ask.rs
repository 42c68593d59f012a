//! Has Redis decide a request.
//!
//! Each reply is taken in where it arrives, in Redis's order, whether or not its caller still waits.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex},
    time::Instant,
};

use futures_util::future::try_join_all;
use ratelimit_core::{Algorithm, engine::Micros, internal::lock};
use tokio::sync::oneshot;

use super::{Checker, Unclaimed};
use crate::{
    Error, Usage,
    store::{
        op::Failure,
        redis::{Recipient, Redis, Request, in_doubt},
    },
};

/// Takes the reply to one call of a check.
struct CheckRecipient {
    checker: Arc<Checker>,
    sent: Micros,
    is_dry: bool,
    state: State,
}

enum State {
    Waiting(oneshot::Sender<Unclaimed>),
    /// The check has gone on without the reply, which is to be put here.
    Overdue(Arc<Mutex<Unclaimed>>),
}

impl Checker {
    /// Gives the final answer of one attempt.
    pub(super) async fn ask(self: &Arc<Self>, mut usages: Vec<Usage>) -> Result<Unclaimed, Error> {
        let redis = self.store.redis().ok_or_else(Error::stopped)?;
        if redis.is_one_call(&usages) {
            self.claim_thresholds(&mut usages);
            let keeps_order =
                |Usage { op, .. }: &Usage| op.turn.is_queued() || op.limit.excuses_unsettled();
            let keeps_order = usages.iter().any(keeps_order);
            let (request, reply) = self.request(usages, false);
            if keeps_order {
                redis.enqueue(request);
            } else if let Some(direct) = redis.0.send(request) {
                direct.await;
            }
            let mut answered = reply.await.map_err(|_| Error::stopped())?;
            if !answered.usages.iter().any(Usage::is_cross_shard) {
                self.conclude(&mut answered.usages);
                return Ok(answered);
            }
            // None of it has run, and this time it goes in parts.
            usages = mem::take(&mut answered.usages);
            for usage in &mut usages {
                (usage.answer, usage.op.claimant) = (Err(Failure::Unavailable), 0);
            }
        }
        let mut answered = Box::pin(self.ask_in_parts(redis, usages, false)).await?;
        self.conclude(&mut answered.usages);
        // A part marks no threshold itself, since what it takes may have to be given back.
        if let Some(outbox) = self.outbox.as_ref().filter(|_| self.on_threshold.is_some()) {
            for usage in answered
                .usages
                .iter()
                .filter(|usage| usage.has_reached_a_threshold())
            {
                outbox.claim(usage, fastrand::u32(1..));
            }
        }
        Ok(answered)
    }

    /// Sends a request in parts, one for each uid, where a call cannot span shards. Once a part has
    /// stopped the request, or from the start if it `is_dry`, the rest are only judged.
    ///
    /// Stock goes last, since a token that is held for a moment in vain could turn away the last buyer.
    pub(super) async fn ask_in_parts(
        self: &Arc<Self>,
        redis: &Redis,
        usages: Vec<Usage>,
        is_dry: bool,
    ) -> Result<Unclaimed, Error> {
        let (start, is_one_call) = (redis.runtime().now(), redis.is_one_call(&usages));
        let (mut answered, mut parts) = (
            Unclaimed::new(self.clone(), Vec::new()),
            BTreeMap::<_, Vec<_>>::new(),
        );
        for mut usage in usages {
            if self.accounts.repeat_if_refused(&mut usage) {
                answered.usages.push(usage);
            } else {
                parts
                    .entry((!is_one_call).then_some(usage.op.uid.0))
                    .or_default()
                    .push(usage);
            }
        }
        let is_stock = |usage: &Usage| usage.limit().quota().algorithm() == Algorithm::Stock;
        let (last, first): (Vec<_>, Vec<_>) = parts
            .into_values()
            .partition(|part| part.iter().any(is_stock));

        for stage in [first]
            .into_iter()
            .chain(last.into_iter().map(|part| vec![part]))
        {
            if has_run_out_of_time(&answered.usages, redis, start) {
                answered.usages.extend(stage.into_iter().flatten());
                continue;
            }
            let is_dry = is_dry
                || answered
                    .usages
                    .iter()
                    .any(|usage| self.stops_request(usage));
            let send = |part| {
                let (request, reply) = self.request(part, is_dry);
                redis.0.enqueue(request, start);
                reply
            };
            let replies = try_join_all(stage.into_iter().map(send)).await;
            for part in replies.map_err(|_| Error::stopped())? {
                answered.append(part);
            }
        }
        answered.usages.sort_by_key(|usage| usage.op.position);
        Ok(answered)
    }

    fn request(
        self: &Arc<Self>,
        usages: Vec<Usage>,
        is_dry: bool,
    ) -> (Request, oneshot::Receiver<Unclaimed>) {
        let (sender, reply) = oneshot::channel();
        let recipient = CheckRecipient {
            checker: self.clone(),
            sent: self.clock.ticks(),
            is_dry,
            state: State::Waiting(sender),
        };
        (Request::new(usages, is_dry, recipient), reply)
    }
}

/// Whether a node that froze has used up the time. The rest must not get as much again.
fn has_run_out_of_time(answered: &[Usage], redis: &Redis, start: Instant) -> bool {
    let is_silent =
        |usage: &Usage| matches!(usage.answer, Err(Failure::Unavailable | Failure::InDoubt));
    answered.iter().any(is_silent) && redis.runtime().now() >= start + redis.timeout()
}

impl Recipient for CheckRecipient {
    fn is_gone(&self) -> bool {
        matches!(&self.state, State::Waiting(sender) if sender.is_closed())
    }

    fn overdue(&mut self, usages: &[Usage]) {
        if let Some(outbox) = &self.checker.outbox {
            usages.iter().for_each(|usage| outbox.on_overdue(usage));
        }
        let mut answered = Unclaimed::new(self.checker.clone(), in_doubt(usages));
        let late = State::Overdue(answered.expect_late_reply());
        if let State::Waiting(sender) = mem::replace(&mut self.state, late) {
            _ = sender.send(answered);
        }
    }

    fn receive(self: Box<Self>, mut usages: Vec<Usage>) {
        let checker = self.checker;
        checker.accounts.learn(&usages, self.is_dry, self.sent);
        if usages.iter().any(|usage| usage.limit().has_extras()) {
            checker.accounts.start_excusing(&mut usages);
            if let Some(outbox) = &checker.outbox {
                usages.iter().for_each(|usage| outbox.on_answer(usage));
            }
        }
        match self.state {
            State::Waiting(sender) => _ = sender.send(Unclaimed::new(checker, usages)),
            State::Overdue(late) => lock(&late).usages = usages,
        }
    }
}
