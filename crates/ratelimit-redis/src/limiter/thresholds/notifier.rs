//! Claims a uid's thresholds in the store, and calls the hook for those that this process wins.

use std::{
    hash::{BuildHasher, RandomState},
    slice,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::select;
use ratelimit_core::{
    engine::{ANY_STAMP, Micros},
    internal::{OnceAMinute, lock},
};
use tokio::{runtime::Handle, sync::watch};

use super::claimed::Claimed;
use crate::{
    Limit, ThresholdEvent,
    answer::events::ThresholdHook,
    limit::{limit_options, threshold},
    limiter::adjust::PEEK,
    store::{
        memory::{Memory, Run},
        op::{Op, Query},
        redis::{Claims, Redis, ScriptError},
    },
    support::clock::{Clock, micros},
};

/// A claim whose reply does not come is sent this many times in all, a pause apart.
const ATTEMPTS: u32 = 10;
const PAUSE: Duration = Duration::from_secs(1);

pub(in crate::limiter) struct Notifier {
    hook: ThresholdHook,
    clock: Clock,
    claimed: Mutex<Claimed>,
    /// Each claim in progress holds a receiver.
    in_progress: watch::Sender<()>,
    failure_warning: OnceAMinute,
}

impl Notifier {
    pub(in crate::limiter) fn new(
        hook: ThresholdHook,
        clock: Clock,
        max_keys: usize,
        has_redis: bool,
    ) -> Self {
        Self {
            hook,
            clock,
            claimed: Mutex::new(Claimed::new(max_keys, has_redis)),
            in_progress: watch::Sender::new(()),
            failure_warning: OnceAMinute::default(),
        }
    }

    /// Holds up [`finish`](Self::finish) until the result is dropped.
    pub(super) fn begin(&self) -> watch::Receiver<()> {
        self.in_progress.subscribe()
    }

    /// Waits for the claims in progress and their hooks, but not for a Redis that is down.
    pub(in crate::limiter) async fn finish(self: &Arc<Self>, redis: &Redis) {
        // A settlement and then its claim may each take the timeout.
        let (own, limit) = (self.clone(), redis.runtime().sleep(2 * redis.timeout()));
        let finished = async move { _ = select(Box::pin(own.in_progress.closed()), limit).await };
        _ = redis.runtime().run(finished).await;
    }

    /// `used` is what an answer showed. The counter is read again, for the exact end of its period.
    pub(super) fn claim_in_memory(&self, memory: &Memory, op: &Op, uid: &[u8], used: u64) {
        if reached(&op.limit, used).next().is_none() {
            return;
        }
        let (mut claimed, now) = (lock(&self.claimed), self.clock.now());
        if reached(&op.limit, used).all(|percent| claimed.contains(op, percent, now)) {
            return;
        }
        let mut peek = Query::from(op.then(PEEK));
        memory.apply(slice::from_mut(&mut peek), Run::whole_quota(now));
        let Ok(outcome) = peek.answer else { return };
        let (used, end) = (op.used(&outcome), now + outcome.reset.unwrap_or(0));
        let is_won = |&percent: &u16| {
            !claimed.contains(op, percent, now) && claimed.set(op, percent, end, now)
        };
        let won: Vec<_> = reached(&op.limit, used).filter(is_won).collect();
        drop(claimed);
        self.call_hook(&op.limit, uid, &won, used);
    }

    /// `used` is what an answer showed. The script reads the counter again, and decides.
    pub(super) fn claim_in_redis(
        self: &Arc<Self>,
        redis: &Redis,
        op: &Op,
        uid: &Arc<[u8]>,
        used: u64,
    ) {
        if reached(&op.limit, used).next().is_none() {
            return;
        }
        let (mut claimed, sent) = (lock(&self.claimed), self.clock.ticks());
        let is_open = |&percent: &u16| !claimed.contains(op, percent, sent);
        let percents: Vec<_> = reached(&op.limit, used).filter(is_open).collect();
        if percents.is_empty() {
            return;
        }
        for &percent in &percents {
            // Until the task below has an answer, other requests leave it to that task.
            claimed.set(op, percent, Micros::MAX, sent);
        }
        drop(claimed);

        let claimant = RandomState::new().hash_one(sent) % ANY_STAMP;
        let first = redis.claim(op, &percents, claimant);
        let (own, in_progress) = (self.clone(), self.begin());
        let (store, op, uid) = (redis.clone(), op.clone(), uid.clone());
        redis.runtime().spawn(Box::pin(async move {
            let mut answer = first.await;
            for _ in 1..ATTEMPTS {
                if !matches!(answer, Err(ScriptError::NoReply)) {
                    break;
                }
                store.runtime().sleep(PAUSE).await;
                answer = store.claim(&op, &percents, claimant).await;
            }
            let Claims { used, claims } = match answer {
                Ok(claims) => claims,
                Err(error) => return own.give_up(&op, &percents, &error, &store),
            };
            let (mut claimed, mut won) = (lock(&own.claimed), Vec::new());
            for (percent, claim) in percents.into_iter().zip(claims) {
                // Counted from sending, so that it ends no later than the claim in Redis.
                claimed.set(&op, percent, sent.saturating_add(claim.lasts), sent);
                won.extend(claim.is_own.then_some(percent));
            }
            drop(claimed);
            if !won.is_empty() {
                // Every check needs this thread, so a slow hook must not hold it.
                Handle::current().spawn_blocking(move || {
                    own.call_hook(&op.limit, &uid, &won, used);
                    drop(in_progress);
                });
            }
        }));
    }

    /// Leaves the claim to a later request of the uid.
    fn give_up(&self, op: &Op, percents: &[u16], error: &ScriptError, redis: &Redis) {
        let (mut claimed, now) = (lock(&self.claimed), self.clock.ticks());
        for &percent in percents {
            claimed.set(op, percent, now + micros(PAUSE), now);
        }
        drop(claimed);
        if let ScriptError::Refused(cause) = error
            && self.failure_warning.allows(redis.runtime().now())
        {
            tracing::warn!(target: "ratelimit_redis", rule = op.limit.name(), %cause, "Redis refused to record a threshold, so it is not reported yet");
        }
    }

    fn call_hook(&self, limit: &Limit, uid: &[u8], percents: &[u16], used: u64) {
        for &percent in percents {
            (self.hook)(&ThresholdEvent {
                uid,
                limit,
                percent,
                used,
            });
        }
    }
}

/// The thresholds that `used` has reached, from the lowest.
fn reached(limit: &Limit, used: u64) -> impl Iterator<Item = u16> {
    let percents = limit_options(limit).notify_at.iter().copied();
    percents.take_while(move |&percent| used >= threshold::amount(limit.quota(), percent))
}
