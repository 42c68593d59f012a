//! The algorithms, as the memory backend runs them. The Lua in `ratelimit-redis` mirrors this
//! module, and a property test holds the two to the same answers.
//!
//! Not a public API: it may change in any release.

mod account;
mod balance;
mod ban;
mod bucket;
mod changes;
mod counter;
mod log;
mod marks;
mod sliding;
mod slots;
mod stock;
mod window;

pub use account::Account;
pub use ban::BanRule;
pub use marks::{mark_id, threshold_amount};

pub use crate::time::{FOREVER, Micros};
use crate::{Quota, Verdict, quota::Refill};

/// The stamp of a grant or a charge that belongs to no earlier window, and so is never too late.
pub const ANY_STAMP: Micros = 1 << 53;

/// A full quota plus the largest debt.
const MAX_USED: u64 = 2 * crate::quota::MAX_AMOUNT;

/// A step back of the clock up to this is waited out.
const SMALL_STEP: Micros = 1_000_000;

/// Tells apart the holders of slots. It is below 2^53.
pub type SlotId = u64;

/// What an account is held to.
#[derive(Debug, Clone, Copy)]
pub struct Terms<'a> {
    /// The quota.
    pub quota: &'a Quota,
    /// When refusals turn into a ban. Without it, bans are not looked for.
    pub ban: Option<&'a BanRule>,
    /// How long a slot lasts without a renewal.
    pub lease: Micros,
    /// Whether takes wait for their turn. Without it, pauses are not looked for.
    pub waits: bool,
    /// Whether every take is charged, even past the limit.
    pub is_soft: bool,
    /// How many tokens a wait queue may take from a bucket before they have come.
    pub overdraft: u64,
    /// Whether the take comes from a wait queue.
    pub is_queued: bool,
}

/// Whether anything is counted. A quota of 0 would never give it back, except that a window ends.
#[inline]
pub fn is_counted(quota: &Quota, is_soft: bool) -> bool {
    quota.count > 0 || (is_soft && quota.algorithm.spec().refill == Refill::AtOnce)
}

/// One thing to do to an account.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum Action {
    /// Spends `cost`, or holds a slot as `slot`. A refusal counts toward a ban if `strike` is set.
    /// A cost of 0 is settled afterwards, so it needs 1 to be left, unless it `is_free`.
    Take {
        cost: u64,
        slot: SlotId,
        strike: bool,
        is_free: bool,
    },
    /// Spends `amount` even past the limit, unless the window that gave `stamp` has ended. It gets a
    /// stamp as a take does.
    Charge { amount: u64, stamp: Micros },
    /// Gives back `amount` of the charge that got `stamp`.
    Refund { amount: u64, stamp: Micros },
    /// Makes the quota whole, and ends a pause.
    Reset,
    /// Frees the slot that a take of `cost` holds.
    Release { cost: u64, slot: SlotId },
    /// Extends the lease of that slot.
    Renew { cost: u64, slot: SlotId },
    /// Bans for `length` from now. A length of 0 lifts a ban.
    Ban { length: Micros },
    /// Counts an earlier refusal toward a ban. The verdict says whether the uid is then banned.
    Strike,
    /// Refuses every take for `length` from now, unless a pause that ends later is in force.
    Pause { length: Micros },
    /// Changes nothing. The verdict says when `amount`, at most the capacity, can be spent.
    Forecast { amount: u64 },
}

impl Action {
    /// What must be left for a take to be admitted.
    #[inline]
    pub fn needed(self) -> u64 {
        match self {
            Self::Take { cost, is_free, .. } => cost.max((!is_free).into()),
            _ => 0,
        }
    }
}

/// What an admitted take, a charge or a grant got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    /// Nothing changed.
    Nothing,
    /// The cost was spent. A refund presents the stamp, so that it cannot land in a later window.
    Spent(Micros),
    /// A slot or a lent token is held.
    Held,
    /// This much of a grant did not fit.
    Surplus(u64),
}

/// The result of an action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outcome {
    /// This account's own answer, whatever the others in the request said.
    pub verdict: Verdict,
    /// What is left afterwards.
    pub remaining: u64,
    /// How far the usage is past the capacity.
    pub overage: u64,
    /// The wait until `remaining` grows.
    pub reset: Option<Micros>,
    /// What a take got.
    pub taken: Taken,
    /// A bit for each threshold that it has [marked](Account::mark) as reached, from the lowest.
    pub marks: u16,
}

impl Outcome {
    /// An outcome that has taken nothing.
    #[inline]
    pub const fn new(verdict: Verdict, remaining: u64, reset: Option<Micros>) -> Self {
        Self {
            verdict,
            remaining,
            overage: 0,
            reset,
            taken: Taken::Nothing,
            marks: 0,
        }
    }

    /// Makes the counts what they are without a charge of `amount`.
    pub fn give_back(&mut self, amount: u64) {
        self.remaining += amount.saturating_sub(self.overage);
        self.overage = self.overage.saturating_sub(amount);
    }
}

/// An algorithm's state. Reads change nothing, so that a refusal spends nothing.
trait Meter {
    /// How much of the capacity is in use. Debt or a lowered count can take it past the capacity.
    fn used(&self, quota: &Quota, now: Micros) -> u64;

    /// The time at which `used` will have fallen by `amount`, which is from 1 to `used`.
    fn frees(&self, quota: &Quota, now: Micros, amount: u64) -> Option<Micros>;

    /// Adds to `used`, and returns the stamp for a refund.
    fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Micros;

    fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros);

    /// The latest time that the state holds.
    fn stamp(&self) -> Micros;

    /// The largest amount stored, where more than the capacity would lengthen a wait.
    #[inline]
    fn peak(&self, _: &Quota, _: Micros) -> Option<u64> {
        None
    }

    /// Lowers the [`peak`](Self::peak) to `most`.
    fn cut(&mut self, _: &Quota, _: Micros, _most: u64) {}

    /// The time from which the state says nothing.
    #[inline]
    fn expires(&self, quota: &Quota, now: Micros) -> Micros {
        match self.used(quota, now) {
            0 => 0,
            used => self.frees(quota, now, used).unwrap_or(Micros::MAX),
        }
    }
}

/// Whether the clock has stepped so far back since `stamp` that a counter is better forgotten.
#[inline]
fn is_ahead(stamp: Micros, quota: &Quota, now: Micros) -> bool {
    stamp > now + SMALL_STEP && {
        let calendar = quota.calendar_period(now);
        stamp - now
            > (if calendar.is_empty() {
                quota.period
            } else {
                calendar.end - calendar.start
            }) / 100
    }
}

/// Redis expires keys on whole milliseconds.
#[inline]
fn expiry(time: Micros) -> Micros {
    time.checked_next_multiple_of(1_000).unwrap_or(Micros::MAX)
}

/// `a * b / c` and its remainder. The quotient stops at [`FOREVER`].
#[inline]
pub fn mul_div(a: u64, b: u64, c: u64) -> (u64, u64) {
    if let Some(product) = a.checked_mul(b) {
        return ((product / c).min(FOREVER), product % c);
    }
    let (product, c) = (u128::from(a) * u128::from(b), u128::from(c));
    (
        (product / c).min(FOREVER.into()) as u64,
        (product % c) as u64,
    )
}
