//! Tells Redis what was admitted on credit.

use std::{
    iter,
    pin::pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::select;
use ratelimit_core::{
    Quota,
    engine::{Micros, Taken},
    internal::lock,
};

use super::{Credits, shard::Shard};
use crate::{
    charge::{Charge, Fate},
    store::{
        Reply,
        op::{Failure, Op, Queries},
    },
    support::clock::micros,
};

/// A charge is sent within this time, or within a tenth of its quota's period.
const MAX_DELAY: Micros = 1_000_000;

/// Due times are rounded down to this part of the delay, so that charges share calls.
const TICKS_PER_DELAY: u64 = 8;

/// Due charges leave in rounds of this many from each shard. An exact check waits behind one round.
const ROUND_PER_SHARD: usize = 8;

/// A charge that has left, and awaits its reply.
struct Sent {
    charge: Arc<Charge>,
    amount: u64,
    at: Micros,
    reply: Reply,
}

/// When to send a charge that opens at `now`.
pub(super) fn due(quota: &Quota, now: Micros) -> Micros {
    let tenth = quota
        .period()
        .map_or(MAX_DELAY, |period| micros(period) / 10);
    let delay = tenth.clamp(TICKS_PER_DELAY, MAX_DELAY);
    now + delay - (now + delay) % (delay / TICKS_PER_DELAY)
}

impl Credits {
    /// Queues what `op`'s account owes, ahead of whatever this thread queues next.
    pub(in crate::limiter) fn send_owed(self: &Arc<Self>, op: &Op) {
        if op.limit.excess().is_none() {
            return;
        }
        let shard = self.shard(op);
        let charge = shard.accounts.get(op).and_then(|own| own.charge.clone());
        drop(shard);
        charge.into_iter().for_each(|charge| self.send(charge));
    }

    /// Sends all that is owed, and waits for the replies.
    pub(in crate::limiter) async fn flush(&self) {
        self.send_due(self.clock.ticks() + MAX_DELAY).await;
    }

    /// Queues all that is owed, for a limiter that will hear no reply.
    pub(in crate::limiter) fn abandon(&self) {
        self.begin_due(Micros::MAX, usize::MAX);
    }

    pub(super) fn schedule(&self, shard: &mut Shard, charge: Arc<Charge>, due: Micros) {
        shard.schedule(charge, due);
        if due < self.next_due.load(SeqCst) && due < self.next_due.fetch_min(due, SeqCst) {
            self.sooner.notify_one();
        }
    }

    /// Sends a charge before it is due.
    pub(super) fn send(self: &Arc<Self>, charge: Arc<Charge>) {
        if let Some(sent) = self.begin(charge, self.clock.ticks()) {
            let credits = self.clone();
            let finish = async move { credits.finish(sent).await };
            self.redis.runtime().spawn(Box::pin(finish));
        }
    }

    pub(super) async fn send_when_due(self: Arc<Self>) {
        loop {
            self.send_due(self.clock.ticks()).await;
            // From here on, a charge that is due sooner is either seen below or wakes this task.
            self.next_due.store(Micros::MAX, SeqCst);
            let times = self.shards.iter().map(|shard| lock(&shard.0).next_due());
            let sooner = pin!(self.sooner.notified());
            match times.flatten().min() {
                Some(due) => {
                    self.next_due.fetch_min(due, SeqCst);
                    let span = Duration::from_micros(due.saturating_sub(self.clock.ticks()));
                    select(sooner, self.redis.runtime().sleep(span)).await;
                }
                None => sooner.await,
            }
        }
    }

    async fn send_due(&self, time: Micros) {
        while let Some(round) = self.begin_due(time, ROUND_PER_SHARD) {
            for sent in round {
                self.finish(sent).await;
            }
        }
    }

    /// Queues up to `most` charges of each shard that are due by `time`, unless there are none.
    fn begin_due(&self, time: Micros, most: usize) -> Option<Vec<Sent>> {
        let mut charges = Vec::new();
        for shard in &*self.shards {
            let mut shard = lock(&shard.0);
            charges.extend(iter::from_fn(|| shard.pop_due(time)).take(most));
        }
        let now = self.clock.ticks();
        let begin = |charge| self.begin(charge, now);
        (!charges.is_empty()).then(|| charges.into_iter().filter_map(begin).collect())
    }

    fn begin(&self, charge: Arc<Charge>, at: Micros) -> Option<Sent> {
        let (op, amount) = charge.begin_sending()?;
        Some(Sent {
            reply: self.redis.enqueue(vec![op.into()]),
            charge,
            amount,
            at,
        })
    }

    async fn finish(&self, sent: Sent) {
        let (charge, amount) = (sent.charge, sent.amount);
        let queries = sent.reply.await.unwrap_or_else(|_| Queries::new());
        self.views.learn(&queries, false, sent.at, &self.clock);
        let answer = queries.first().map(|query| query.answer);
        let (take, now) = (&charge.take, self.clock.ticks());
        let quota = take.limit.quota();
        let until_whole = || self.refill_time(quota, quota.capacity());
        // Later than any time that `flush` sends by, or it would never end in an outage.
        let retry = now + MAX_DELAY + 1;

        let mut shard = self.shard(take);
        let refunds = match (answer, shard.accounts.get_mut(take)) {
            (Some(Ok(outcome)), Some(account)) => {
                // Under one lock, or the freed credit could be spent on the old balance.
                account.learn(&take.limit, &outcome, sent.at, now);
                account.free(amount);
                charge.end(match outcome.taken {
                    Taken::Spent(stamp) => Fate::Counted(stamp),
                    Taken::Nothing | Taken::Held => Fate::Lost,
                })
            }
            (Some(Err(Failure::Unavailable | Failure::Overloaded)), _)
                if retry < charge.opened + until_whole() =>
            {
                self.schedule(&mut shard, charge.clone(), retry);
                charge.owe_again(amount)
            }
            (_, account) => {
                if let Some(account) = account {
                    account.lose(amount, now + until_whole());
                }
                charge.end(Fate::Lost)
            }
        };
        drop(shard);
        for refund in refunds {
            self.apply_refund(&charge, refund);
        }
    }
}
