use super::{
    Meter, Micros, Terms, bucket::Bucket, changes::Changes, expiry, is_ahead, is_counted, log::Log,
    sliding::SlidingCounter, stock::Stock, window::Window,
};
use crate::{Algorithm, Quota};

/// A state whose peak is within its quota expires this much later than it is whole. So a peak past
/// the capacity is a larger quota's if its expiry has the margin, and otherwise debt.
const MARGIN: Micros = 1_000;

/// One algorithm's state with its expiry: the twin of a Redis key.
#[derive(Debug)]
pub(super) struct Counter {
    pub(super) algorithm: Algorithm,
    pub(super) expires: Micros,
    state: State,
    /// The twin of its second key.
    changes: Option<Box<Changes>>,
    /// It has been [adopted](Self::adopted) for the operation in hand.
    is_adopted: bool,
    is_written: bool,
}

#[derive(Debug, Clone)]
pub(super) enum State {
    Bucket(Bucket),
    Window(Window<false>),
    Log(Log),
    Sliding(SlidingCounter),
    Calendar(Window<true>),
    Stock(Stock),
    /// Concurrency spends nothing.
    Unmetered,
}

/// Runs the closure on whichever meter the state holds. Unlike a `dyn Meter`, this is inlined.
macro_rules! with_meter {
    ($state:expr, |$meter:ident| $body:expr) => {
        match $state {
            State::Bucket($meter) => Some($body),
            State::Window($meter) => Some($body),
            State::Log($meter) => Some($body),
            State::Sliding($meter) => Some($body),
            State::Calendar($meter) => Some($body),
            State::Stock($meter) => Some($body),
            State::Unmetered => None,
        }
    };
}

impl State {
    pub(super) fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::TokenBucket => Self::Bucket(Bucket::default()),
            Algorithm::FixedWindow => Self::Window(Window::default()),
            Algorithm::SlidingLog => Self::Log(Log::default()),
            Algorithm::SlidingCounter => Self::Sliding(SlidingCounter::default()),
            Algorithm::Calendar => Self::Calendar(Window::default()),
            Algorithm::Stock => Self::Stock(Stock::default()),
            Algorithm::Concurrency => Self::Unmetered,
        }
    }

    #[inline(always)]
    pub(super) fn used(&self, quota: &Quota, now: Micros) -> u64 {
        with_meter!(self, |meter| meter.used(quota, now)).unwrap_or(0)
    }

    #[inline]
    pub(super) fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Option<Micros> {
        with_meter!(self, |meter| meter.charge(quota, now, amount))
    }

    pub(super) fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros) {
        with_meter!(self, |meter| meter.refund(quota, now, amount, stamp));
    }

    pub(super) fn cut(&mut self, quota: &Quota, now: Micros, most: u64) {
        with_meter!(self, |meter| meter.cut(quota, now, most));
    }

    #[inline]
    pub(super) fn stamp(&self) -> Micros {
        with_meter!(self, |meter| meter.stamp()).unwrap_or(0)
    }

    #[inline]
    pub(super) fn peak(&self, quota: &Quota, now: Micros) -> Option<u64> {
        with_meter!(self, |meter| meter.peak(quota, now)).flatten()
    }

    /// Whether `expires` is an expiry that `quota` would have given it. That is all that a key tells
    /// of the quota that wrote it.
    #[inline(always)]
    pub(super) fn is_own(&self, quota: &Quota, now: Micros, expires: Micros) -> bool {
        match (self, self.expiries(quota, now)) {
            (Self::Sliding(counter), _) if !counter.is_aligned(quota) => false,
            (_, [0, _]) => expires <= expiry(now) + MARGIN,
            (_, expiries) => expiries.contains(&expires),
        }
    }

    /// When `quota` is whole again, and the expiry that it gives this state. Both are 0 if it is whole.
    #[inline(always)]
    pub(super) fn expiries(&self, quota: &Quota, now: Micros) -> [Micros; 2] {
        let whole = expiry(with_meter!(self, |meter| meter.expires(quota, now)).unwrap_or(0));
        let is_within = |peak| whole > 0 && peak + quota.floor <= quota.capacity;
        [
            whole,
            whole + MARGIN * u64::from(self.peak(quota, now).is_some_and(is_within)),
        ]
    }
}

impl Counter {
    pub(super) fn new(algorithm: Algorithm) -> Self {
        Self {
            algorithm,
            expires: 0,
            state: State::new(algorithm),
            changes: None,
            is_adopted: false,
            is_written: false,
        }
    }

    /// The counter as `terms` see it, if another quota or a later clock has written it.
    #[inline(always)]
    pub(super) fn adopted(&self, terms: Terms<'_>, now: Micros) -> Option<Self> {
        let quota = terms.quota;
        if self.expires == 0 || !self.algorithm.refills() || !is_counted(quota, terms.is_soft) {
            return None;
        }
        let is_ahead = is_ahead(self.state.stamp(), quota, now);
        // A log's entries are the same under every quota.
        if !is_ahead
            && (self.algorithm == Algorithm::SlidingLog
                || self.state.is_own(quota, now, self.expires))
        {
            return None;
        }
        let changes = self.changes.as_deref();
        let (state, changes) = Changes::adopt(changes, &self.state, self.expires, terms, now);
        Some(Self {
            state,
            changes: Some(Box::new(changes)),
            is_adopted: true,
            ..Self::new(self.algorithm)
        })
    }

    /// Ends an operation on an adopted counter. If that has only read it, `stored` is put back.
    pub(super) fn commit_or_restore(&mut self, stored: Self) {
        if self.is_adopted && !self.is_written {
            *self = stored;
        }
        self.is_adopted = false;
    }

    /// Whether the record of an earlier quota has more in it than `most`.
    pub(super) fn was_lowered(&self, quota: &Quota, now: Micros, most: u64) -> bool {
        let changes = self.changes.as_ref().filter(|_| self.is_adopted);
        changes.is_some_and(|changes| changes.any_exceeds(quota, now, most))
    }

    #[inline]
    pub(super) fn used(&self, quota: &Quota, now: Micros) -> u64 {
        self.state.used(quota, now)
    }

    /// The wait until `used` has fallen by `amount`.
    #[inline]
    pub(super) fn wait(&self, quota: &Quota, now: Micros, amount: u64) -> Option<Micros> {
        Some(with_meter!(&self.state, |meter| meter.frees(quota, now, amount))?? - now)
    }

    /// Returns the stamp for a refund, unless nothing is metered.
    #[inline]
    pub(super) fn charge(&mut self, quota: &Quota, now: Micros, amount: u64) -> Option<Micros> {
        self.write(quota, now, 0, |state| state.charge(quota, now, amount))
    }

    pub(super) fn refund(&mut self, quota: &Quota, now: Micros, amount: u64, stamp: Micros) {
        if self.algorithm == Algorithm::Stock || self.used(quota, now) > 0 {
            self.write(quota, now, stamp, |state| {
                state.refund(quota, now, amount, stamp)
            });
        }
    }

    /// Keeps the state until the wait that `quota` has just reported is over.
    #[inline]
    pub(super) fn keep(&mut self, quota: &Quota, now: Micros) {
        if self.is_adopted
            || (self.algorithm == Algorithm::SlidingLog
                && !self.state.is_own(quota, now, self.expires))
        {
            self.charge(quota, now, 0);
        }
    }

    /// Changes the state and sets its expiry. The records of other quotas follow the change.
    #[inline(always)]
    fn write<T>(
        &mut self,
        quota: &Quota,
        now: Micros,
        stamp: Micros,
        change: impl FnOnce(&mut State) -> T,
    ) -> T {
        let changes = self.changes.take().filter(|_| self.is_adopted);
        let changes = changes.map(|changes| (changes, self.used(quota, now)));
        if let State::Log(log) = &mut self.state
            && self.expires > expiry(log.expires(quota, now)).max(expiry(now) + MARGIN)
        {
            log.kept_until = self.expires;
        }
        let result = change(&mut self.state);
        (self.expires, self.is_written) = (self.state.expiries(quota, now)[1], true);
        if let State::Log(log) = &mut self.state {
            log.trim(quota, now);
            self.expires = self.expires.max(log.kept_until);
        } else if let Some((mut changes, before)) = changes.filter(|(all, _)| !all.is_empty()) {
            changes.follow(self.used(quota, now) as i64 - before as i64, stamp, now);
            self.expires = changes.save(self.expires);
            self.changes = Some(changes);
        }
        result
    }
}
