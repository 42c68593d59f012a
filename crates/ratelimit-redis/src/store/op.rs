//! What a store is asked, and what it answers.

use ratelimit_core::engine::{Action, Outcome, SlotId};

use crate::{Error, ErrorKind, Limit, store::turn::Turn, uid::digest::Digest};

/// One action on one account, which is a pair of limit name and uid.
#[derive(Debug, Clone)]
pub(crate) struct Op {
    pub(crate) limit: Limit,
    pub(crate) uid: Digest,
    /// The position of the check that it came from.
    pub(crate) position: u16,
    pub(crate) action: Action,
    pub(crate) turn: Turn,
    pub(crate) overridden: Overridden,
    /// The id under which it marks the thresholds that it finds reached, or 0 if it marks none.
    pub(crate) claimant: u32,
}

/// A take of nothing, which reads without writing.
pub(crate) const PEEK: Action = Action::Take {
    cost: 0,
    slot: 0,
    strike: false,
    is_free: true,
};

/// What the account's override has made of an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overridden {
    No,
    /// It counts only if it turns out to have an override.
    Required,
    /// Its limit has the override's quota.
    Limited,
    /// Its limit is unchanged, but neither counts nor refuses it.
    Unlimited,
}

pub(crate) type Answer = Result<Outcome, Failure>;

/// Why an operation has no outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It has not run, because Redis cannot be used or has yet to be asked.
    Unavailable,
    /// It was sent and may have run, but no reply came in time.
    InDoubt,
    /// It has not run, for lack of room or time.
    Overloaded,
    /// It has not run, because its request has several uids and Redis has turned out to be sharded.
    CrossShard,
    /// A key holds another program's value.
    Foreign,
}

impl Op {
    #[inline]
    pub(crate) fn new(limit: Limit, uid: Digest, action: Action) -> Self {
        Self {
            limit,
            uid,
            position: 0,
            action,
            overridden: Overridden::No,
            turn: Turn::default(),
            claimant: 0,
        }
    }

    /// Another action on the same account.
    pub(crate) fn then(&self, action: Action) -> Self {
        Self {
            overridden: self.overridden,
            ..Self::new(self.limit.clone(), self.uid, action)
        }
    }

    /// Stands for the pair of limit name and uid.
    #[inline]
    pub(crate) fn account(&self) -> Digest {
        self.uid ^ self.limit.name_digest()
    }

    pub(crate) fn is_take(&self) -> bool {
        matches!(self.action, Action::Take { .. })
    }

    /// Keeps a take's refusal from counting toward a ban.
    pub(crate) fn make_quiet(&mut self) {
        if let Action::Take { strike, .. } = &mut self.action {
            *strike = false;
        }
    }

    /// Has it mark the thresholds that it finds reached, if its limit has any.
    pub(crate) fn claim_thresholds(&mut self) {
        if self.limit.notifies() {
            self.claimant = fastrand::u32(1..);
        }
    }

    /// A take's cost.
    #[inline]
    pub(crate) fn cost(&self) -> u64 {
        match self.action {
            Action::Take { cost, .. } => cost,
            _ => 0,
        }
    }

    /// What must be left for a take to be admitted.
    #[inline]
    pub(crate) fn needed(&self) -> u64 {
        self.action.needed()
    }

    /// The id under which a take may hold a slot.
    pub(crate) fn slot(&self) -> SlotId {
        match self.action {
            Action::Take { slot, .. } => slot,
            _ => 0,
        }
    }

    /// Frees the slot that this take holds, if it holds one.
    pub(crate) fn release(&self) -> Action {
        let (cost, slot) = (self.cost(), self.slot());
        Action::Release { cost, slot }
    }

    /// Whether the full quota could ever admit it.
    pub(crate) fn can_fit(&self) -> bool {
        let quota = self.limit.quota();
        quota.count() > 0 && self.cost() <= quota.capacity()
    }

    /// How much of the quota `outcome` shows to be spent or held.
    pub(crate) fn used(&self, outcome: &Outcome) -> u64 {
        let capacity = self.limit.quota().capacity();
        capacity.saturating_sub(outcome.remaining) + outcome.overage
    }

    /// Whether this outcome of it refuses the whole request.
    #[inline]
    pub(crate) fn is_refused_by(&self, outcome: &Outcome) -> bool {
        !outcome.verdict.is_allowed() && !self.limit.is_shadow()
    }
}

impl Failure {
    /// What the application is told of an operation on `limit`.
    pub(crate) fn error(self, limit: &Limit) -> Error {
        match self {
            Self::Unavailable | Self::InDoubt | Self::CrossShard => Error::no_answer(),
            Self::Foreign => Error::unavailable(format!(
                "a Redis key of the limit {:?} holds another program's value; delete it, or choose another prefix",
                limit.name()
            )),
            Self::Overloaded => Error::new(
                ErrorKind::Overloaded,
                "the limiter is overloaded: Redis cannot keep up, or the table of keys is full",
            ),
        }
    }
}
