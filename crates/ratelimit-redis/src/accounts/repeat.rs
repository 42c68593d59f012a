//! An answer of Redis's that may be given again for a moment, so that a flood costs Redis nothing.

use std::time::Duration;

use ratelimit_core::{
    Algorithm, Verdict,
    engine::{Micros, Outcome, Taken},
};

use super::{Accounts, entry::Entry};
use crate::{
    Limit, Usage,
    store::op::{Failure, Op},
    support::clock::micros,
};

/// How long another process's reset, grant or refund can go unseen.
pub(super) const MAX_AGE: Micros = 250_000;

/// A flood may mix costs or tiers on one account.
const MAX_REPEATS: usize = 4;

/// One limit's answer in a refused request. Those that had room are kept too, for the headers.
#[derive(Clone)]
pub(super) struct Repeat {
    limit: Limit,
    needed: u64,
    outcome: Outcome,
    received: Micros,
    pub(super) until: Micros,
}

impl Accounts {
    /// Answers `usages` and returns true, if Redis has just refused the same.
    #[inline]
    pub(crate) fn repeat_refusal(&self, usages: &mut Vec<Usage>) -> bool {
        match &mut usages[..] {
            [usage] => self.repeat_if_refused(usage),
            _ => {
                usages
                    .iter()
                    .any(|usage| self.shard(&usage.op).may_repeat())
                    && self.repeat_together(usages)
            }
        }
    }

    /// The same for one of a request's usages.
    #[inline]
    pub(crate) fn repeat_if_refused(&self, usage: &mut Usage) -> bool {
        let shard = self.shard(&usage.op);
        match shard
            .may_repeat()
            .then(|| shard.repeat(&usage.op, self.clock.ticks()))
        {
            Some(Some(outcome)) if usage.op.is_refused_by(&outcome) => usage.answer = Ok(outcome),
            _ => return false,
        }
        true
    }

    fn repeat_together(&self, usages: &mut Vec<Usage>) -> bool {
        let now = self.clock.ticks();
        for Usage { op, answer, .. } in usages.iter_mut() {
            *answer = self.shard(op).repeat(op, now).ok_or(Failure::Unavailable);
        }
        if usages.iter().all(|usage| usage.answer.is_ok()) && usages.iter().any(Usage::refuses) {
            return true;
        }
        // A wait is the longest of all the limits', so it takes them all. Being sold out has none.
        let is_sold_out = |usage: &Usage| {
            usage.refuses()
                && usage.limit().quota().algorithm() == Algorithm::Stock
                && usage.verdict() == Verdict::Later { wait: None }
        };
        let may_ban = usages.iter().any(|usage| usage.limit().counts_refusals());
        if !may_ban && usages.iter().any(is_sold_out) {
            usages.retain(is_sold_out);
            return true;
        }
        usages
            .iter_mut()
            .for_each(|usage| usage.answer = Err(Failure::Unavailable));
        false
    }
}

impl Entry {
    #[inline]
    pub(super) fn repeats(&self) -> &[Repeat] {
        self.rest.as_ref().map_or(&[], |rest| &rest.repeats)
    }

    pub(super) fn add_repeat(&mut self, op: &Op, repeat: Repeat, now: Micros) {
        let repeats = &mut self.rest().repeats;
        repeats.retain(|old| old.until > now && !old.is_for(op));
        if repeats.len() < MAX_REPEATS {
            repeats.reserve_exact(1);
            repeats.push(repeat);
        }
    }

    /// Drops the refusals that a newer `outcome` may contradict. An answer that had room stays, or
    /// other uids' traffic on a shared limit would send one uid's flood to Redis.
    #[inline]
    pub(super) fn outdate_repeats(&mut self, outcome: &Outcome, now: Micros) {
        let Some(rest) = &mut self.rest else { return };
        rest.repeats.retain_mut(|repeat| {
            let own = &mut repeat.outcome;
            own.remaining = own.remaining.min(outcome.remaining);
            let has_room = repeat.needed <= own.remaining || repeat.limit.is_soft();
            repeat.until > now && own.verdict.is_allowed() && has_room
        });
        rest.repeats.shrink_to_fit();
    }
}

impl Repeat {
    pub(super) fn of(op: &Op, outcome: &Outcome, sent: Micros, received: Micros) -> Option<Self> {
        let can_repeat = match outcome.verdict {
            Verdict::Banned { .. } => true,
            // Redis has to see each refusal that counts toward a ban.
            _ if op.limit.counts_refusals() => false,
            // A slot can come free at any moment.
            Verdict::Later { .. } => !op.limit.lends(),
            _ => true,
        };
        // Counted from sending, so that it lapses no later than Redis's answer changes.
        let changes = [outcome.verdict.retry_after().map(micros), outcome.reset];
        (can_repeat && outcome.taken == Taken::Nothing).then(|| Self {
            limit: op.limit.clone(),
            needed: op.needed(),
            outcome: *outcome,
            received,
            until: sent + changes.into_iter().flatten().fold(MAX_AGE, Micros::min),
        })
    }

    #[inline]
    fn is_for(&self, op: &Op) -> bool {
        self.needed == op.needed() && self.limit.has_terms_of(&op.limit)
    }

    #[inline]
    pub(super) fn outcome_for(&self, op: &Op, now: Micros) -> Option<Outcome> {
        // Redis has to see a waiting check, to keep its turn.
        (self.until > now && self.is_for(op) && !op.turn.is_queued())
            .then(|| aged(self.outcome, now.saturating_sub(self.received)))
    }
}

/// `outcome` as it stands `age` later. No wait falls to zero.
#[inline]
fn aged(mut outcome: Outcome, age: Micros) -> Outcome {
    let left = |span: Micros| span.saturating_sub(age).max(1);
    outcome.reset = outcome.reset.map(left);
    if let Verdict::Later { wait: Some(wait) } | Verdict::Banned { wait } = &mut outcome.verdict {
        *wait = Duration::from_micros(left(micros(*wait)));
    }
    outcome
}
