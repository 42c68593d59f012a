//! What this process last heard from Redis of each account, in one bounded table.
//!
//! A view repeats a refusal for a moment, so that a flood costs Redis nothing, and lets an outage
//! start from the truth. It never admits by itself.

mod repeat;
mod shard;
mod view;

use ratelimit_core::{
    Algorithm, Verdict,
    engine::{Action, Micros, Outcome, Taken},
};
use smallvec::SmallVec;

use self::{repeat::Repeat, shard::Shard};
use crate::{
    store::op::{Op, Queries, Query},
    support::clock::Clock,
};

pub(crate) use self::view::Share;

const SHARDS: usize = 64;
const VIEWS_PER_SHARD: usize = 2_048;

pub(crate) struct Views(Box<[Shard; SHARDS]>);

impl Views {
    pub(super) fn new() -> Self {
        Self::with_capacity(VIEWS_PER_SHARD)
    }

    pub(crate) fn with_capacity(per_shard: usize) -> Self {
        Self(Box::new(std::array::from_fn(|_| Shard::new(per_shard))))
    }

    /// Answers `queries` and returns true, if Redis has just refused the same.
    #[inline]
    pub(super) fn repeat_refusal(&self, queries: &mut Queries, clock: &Clock) -> bool {
        if !queries
            .iter()
            .any(|query| self.shard(&query.op).may_repeat())
        {
            return false;
        }
        match &mut queries[..] {
            [query] => self.repeat_if_refused(query, clock.ticks()),
            _ => self.repeat_together(queries, clock.ticks()),
        }
    }

    /// Parts the takes that Redis has just refused from the rest, which then need not spend.
    pub(super) fn split_refused(&self, mut queries: Queries, now: Micros) -> (Queries, Queries) {
        queries
            .iter_mut()
            .for_each(|query| _ = self.repeat_if_refused(query, now));
        queries.into_iter().partition(Query::refuses)
    }

    #[inline]
    fn repeat_if_refused(&self, query: &mut Query, now: Micros) -> bool {
        match self.shard(&query.op).repeat(&query.op, now) {
            Some(outcome) if query.op.is_refused_by(&outcome) => query.answer = Ok(outcome),
            _ => return false,
        }
        true
    }

    fn repeat_together(&self, queries: &mut Queries, now: Micros) -> bool {
        let known = |query: &Query| self.shard(&query.op).repeat(&query.op, now);
        let outcomes: SmallVec<[_; 4]> = queries.iter().map(known).collect();
        let mut refusals = queries
            .iter()
            .zip(&outcomes)
            .filter_map(|(Query { op, .. }, known)| {
                Some((op, known.filter(|outcome| op.is_refused_by(outcome))?))
            });
        if outcomes.iter().all(Option::is_some) {
            let is_refused = refusals.next().is_some();
            if is_refused {
                let pairs = queries.iter_mut().zip(outcomes.into_iter().flatten());
                pairs.for_each(|(query, outcome)| query.answer = Ok(outcome));
            }
            return is_refused;
        }

        // A wait is the longest of all the limits', so it takes them all. Being sold out has none.
        let is_sold_out = |(op, outcome): &(&Op, Outcome)| {
            op.limit.quota().algorithm() == Algorithm::Stock
                && outcome.verdict == Verdict::Later { wait: None }
        };
        let may_ban = queries.iter().any(|query| query.op.limit.counts_refusals());
        let Some((stock, outcome)) = refusals.find(is_sold_out).filter(|_| !may_ban) else {
            return false;
        };
        let (op, answer) = (stock.clone(), Ok(outcome));
        *queries = vec![Query { op, answer }];
        true
    }

    /// Takes note of Redis's answers to a request that left at `sent`. It `was_refused` if a part
    /// that was not sent has refused it.
    #[inline]
    pub(crate) fn learn(&self, queries: &[Query], was_refused: bool, sent: Micros, clock: &Clock) {
        let is_refused = was_refused || queries.iter().any(Query::refuses);
        // A wait must not end too soon. An admission has none, and is not worth a look at the clock.
        let received = if is_refused { clock.ticks() } else { sent };
        for Query { op, answer } in queries {
            let Ok(outcome) = answer else { continue };
            self.shard(op).change(op, received, |view| {
                if view.is_newer_than(sent) {
                    return;
                }
                view.update(op, outcome, sent, received);
                match is_refused
                    .then(|| Repeat::of(op, outcome, sent, received))
                    .flatten()
                {
                    Some(repeat) => view.add_repeat(op, repeat, received),
                    None if is_refused || outcome.taken != Taken::Nothing => {
                        view.outdate_repeats(outcome, received);
                    }
                    None => {}
                }
            });
        }
    }

    /// Takes note of a change that this process has sent, so that its next check goes to Redis.
    pub(super) fn on_change(&self, op: &Op, clock: &Clock) {
        if !matches!(op.action, Action::Release { .. }) {
            let now = clock.ticks();
            self.shard(op)
                .change(op, now, |view| view.on_change(op, now));
        }
    }

    /// Takes what a peek has found right after a change.
    pub(super) fn replace(&self, peek: &Op, outcome: &Outcome, clock: &Clock) {
        let now = clock.ticks();
        self.shard(peek).change(peek, now, |view| {
            view.update(peek, outcome, now, now);
            view.on_change(peek, now);
        });
    }

    /// Takes `op`'s cost from this process's share of what Redis last said was left.
    pub(crate) fn take_share(
        &self,
        op: &Op,
        instances: u32,
        outage_start: Micros,
        now: Micros,
    ) -> Share {
        let mut table = self.shard(op).write();
        let view = table.get_mut(op);
        view.map_or(Share::Unknown, |view| {
            view.take_share(op, instances, outage_start, now)
        })
    }

    /// Adds to what this process has spent of that share, or gives some back.
    pub(super) fn change_share(&self, op: &Op, spent: i64) {
        if let Some(view) = self.shard(op).write().get_mut(op) {
            view.change_share(spent);
        }
    }

    #[inline]
    fn shard(&self, op: &Op) -> &Shard {
        &self.0[usize::from(op.account().0[0]) % SHARDS]
    }
}
