//! The stage that admits a check with a tolerance ahead of Redis.
//!
//! A process may have one *credit* of an account unacknowledged: the tolerance, divided by the
//! number of processes. Once Redis has passed the quota, the next reply to each process says so, and
//! the process admits no more. So the fleet admits at most the tolerance more than the quota.

mod account;
mod charging;
mod settling;
mod shard;

use std::sync::{Arc, Mutex, MutexGuard, Once, atomic::AtomicU64};

use ratelimit_core::{
    Quota, Verdict,
    engine::{Micros, Outcome, Taken},
    internal::lock,
};
use smallvec::SmallVec;
use tokio::sync::Notify;

use self::shard::Shard;
use super::views::Views;
use crate::{
    Usage,
    answer::usage::{Source, Usages},
    charge::Charge,
    fleet::Fleet,
    store::{
        op::{Op, Query},
        redis::Redis,
    },
    support::clock::{Clock, micros},
};

const SHARDS: usize = 64;

pub(super) struct Credits {
    shards: Box<[Padded; SHARDS]>,
    redis: Redis,
    clock: Clock,
    views: Arc<Views>,
    /// When the task that sends charges will next look for due ones.
    next_due: AtomicU64,
    /// Tells that task that `next_due` has become sooner.
    sooner: Notify,
    no_credit_warning: Once,
}

#[repr(align(128))]
struct Padded(Mutex<Shard>);

impl Credits {
    /// With no room for its account among `max_keys`, a check is exact.
    pub(super) fn start(
        redis: &Redis,
        clock: &Clock,
        views: &Arc<Views>,
        max_keys: usize,
    ) -> Arc<Self> {
        let shard = |_| Padded(Mutex::new(Shard::new(max_keys.div_ceil(SHARDS))));
        let credits = Arc::new(Self {
            shards: Box::new(std::array::from_fn(shard)),
            redis: redis.clone(),
            clock: clock.clone(),
            views: views.clone(),
            next_due: Micros::MAX.into(),
            sooner: Notify::new(),
            no_credit_warning: Once::new(),
        });
        redis
            .runtime()
            .spawn(Box::pin(credits.clone().send_when_due()));
        credits
    }

    /// Admits a request on credit if all of its takes fit. Otherwise it sends what their accounts
    /// owe, so that the exact check comes behind that.
    pub(super) fn admit(self: &Arc<Self>, queries: &[Query], fleet: &Fleet) -> Option<Usages> {
        let usages = self.spend_all(queries, fleet);
        if usages.is_none() {
            queries.iter().for_each(|query| self.send_owed(&query.op));
        }
        usages
    }

    /// Takes note of Redis's answer to a check or an adjustment that left at `sent`.
    pub(super) fn learn(&self, op: &Op, outcome: &Outcome, sent: Micros) {
        let now = self.clock.ticks();
        if let Some(account) = self.shard(op).account(op, now) {
            account.learn(&op.limit, outcome, sent, now);
        }
    }

    #[inline]
    fn spend_all(self: &Arc<Self>, queries: &[Query], fleet: &Fleet) -> Option<Usages> {
        let now = self.clock.ticks();
        let processes = u64::from(fleet.sharing_credit(now)?);
        let credit = |take: &Op| take.limit.excess().unwrap_or(0) / processes;
        // A take of nothing is a question, which only Redis can answer.
        let may_fit = |Query { op, .. }: &Query| {
            (1..=credit(op)).contains(&op.cost()) && !self.redis.is_down_for(op)
        };
        if !queries.iter().all(may_fit) {
            let has_none =
                |op: &&Op| op.limit.excess().is_some() && op.can_fit() && credit(op) == 0;
            if let Some(take) = queries.iter().map(|query| &query.op).find(has_none) {
                self.no_credit_warning.call_once(|| {
                    tracing::warn!(target: "ratelimit_redis", rule = take.limit.name(), processes, "a tolerance comes to less than 1 for each process, so checks under that quota wait for Redis; raise the tolerance");
                });
            }
            return None;
        }

        let (mut usages, mut half_spent) = (Usages::new(), SmallVec::<[_; 2]>::new());
        for Query { op, .. } in queries {
            let Some((outcome, charge, owed)) = self.spend(op, credit(op), now) else {
                usages.iter().for_each(|usage| self.cancel(usage));
                return None;
            };
            if 2 * owed >= credit(op) {
                half_spent.push(charge.clone());
            }
            usages.push(Usage::new(op.clone(), outcome, Source::Credit(charge)));
        }
        half_spent.into_iter().for_each(|charge| self.send(charge));
        Some(usages)
    }

    /// Returns the take's outcome, the charge that it has joined, and what that comes to.
    #[inline]
    fn spend(&self, take: &Op, credit: u64, now: Micros) -> Option<(Outcome, Arc<Charge>, u64)> {
        let mut shard = self.shard(take);
        let account = shard.account(take, now)?;
        let left = account.spend(take, credit, now)?;
        let joined = account
            .charge
            .as_ref()
            .filter(|charge| charge.take.limit.has_terms_of(&take.limit))
            .and_then(|charge| Some((charge.clone(), charge.add(take.cost())?)));
        let (charge, owed) = match joined {
            Some(joined) => joined,
            None => {
                let charge = Arc::new(Charge::new(take.clone(), now));
                account.charge = Some(charge.clone());
                let due = charging::due(take.limit.quota(), now);
                self.schedule(&mut shard, charge.clone(), due);
                (charge, take.cost())
            }
        };
        drop(shard);

        let first_refill = || self.refill_time(take.limit.quota(), 1);
        let outcome = Outcome {
            verdict: Verdict::Allowed,
            remaining: left.remaining,
            overage: 0,
            reset: Some(left.reset.unwrap_or_else(first_refill)),
            // The charge gets the real stamp, from Redis.
            taken: Taken::Spent(0),
        };
        Some((outcome, charge, owed))
    }

    /// The longest that `amount`, spent now, takes to come back.
    fn refill_time(&self, quota: &Quota, amount: u64) -> Micros {
        if quota.algorithm().is_bucket() {
            return super::balance::refill_time(quota, amount);
        }
        let time_of_day = self.clock.now();
        match quota.calendar_period(time_of_day) {
            calendar if calendar.is_empty() => quota.period().map_or(0, micros),
            calendar => calendar.end - time_of_day,
        }
    }

    #[inline]
    fn shard(&self, op: &Op) -> MutexGuard<'_, Shard> {
        lock(&self.shards[usize::from(op.account().0[0]) % SHARDS].0)
    }
}
