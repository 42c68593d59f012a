//! The checks that wait for one account. This does no I/O, and takes the time as an argument.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use ratelimit_core::{Verdict, engine::Micros};

use super::{
    entry::{Ending, Entry, Prospect},
    schedule::{Schedule, advance_to_turn, needs_forecast},
};
use crate::{
    Usage, answer::decision::overall, check::Unclaimed, store::op::Op, uid::digest::Digest,
};

const MAX_LENGTH: usize = 1_000;

/// The most checks that are sent together, and the most turns that are asked for in one call.
const MAX_ROUND: usize = 512;
const MAX_FORECASTS: usize = 32;

/// The checks that the store is to decide in order, each with its number.
pub(crate) type Round = Vec<(u64, Vec<Usage>)>;

pub(crate) struct Queue {
    /// By order of arrival, which is not always the order in which refusals are seen.
    entries: BTreeMap<u64, Entry>,
    /// Those that are answered already, in the order of their turns.
    booked: VecDeque<Booked>,
    /// The sum of the entries' costs.
    total: u64,
    /// The same for the likely ones, which are all that a turn is reckoned by.
    expected: u64,
    /// What the likely ones will spend of their other accounts.
    expected_elsewhere: HashMap<Digest, u64>,
    schedule: Schedule,
    /// The cost that left with the last round, as a guess at what will with the next.
    last_answered: u64,
    /// The schedule may be out of date, so the first check is to be sent at once.
    is_due: bool,
    /// A job is running: a round, and then a forecast. There is one at a time.
    is_busy: bool,
}

pub(super) struct Booked {
    number: u64,
    turn: Micros,
    entry: Entry,
    ending: Ending,
}

/// What a waiter is to do next.
pub(crate) enum Step {
    /// Run the job of this round to its end.
    Run(Round),
    /// Wait for a signal, or until this time.
    Sleep(Option<Micros>),
}

impl Queue {
    pub(super) fn new(schedule: Schedule) -> Self {
        Self {
            entries: BTreeMap::new(),
            booked: VecDeque::new(),
            total: 0,
            expected: 0,
            expected_elsewhere: HashMap::default(),
            schedule,
            last_answered: 0,
            is_due: false,
            is_busy: false,
        }
    }

    /// Whether `op`, which is on its account, has its terms too.
    pub(super) fn is_for(&self, op: &Op) -> bool {
        self.schedule.limit().has_terms_of(&op.limit)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.booked.len()
    }

    pub(super) fn is_done(&self) -> bool {
        self.len() == 0 && !self.is_busy
    }

    /// Whether every check has been sent, with enough left for them and for `op`. Without this, steady
    /// traffic within the quota would keep a queue going for good.
    pub(super) fn has_room_for_all_and(&self, op: &Op) -> bool {
        self.booked.is_empty()
            && self.entries.values().rev().all(|entry| entry.is_sent)
            && self.schedule.spare() >= self.total + op.needed()
    }

    /// Adds a check, or refuses it if its turn is too late. In a full queue it takes the place of the
    /// last doubtful check, and without one it is refused.
    pub(super) fn add(&mut self, number: u64, entry: Entry, may_grow: bool, now: Micros) {
        let length = self.entries.len();
        self.insert(number, entry);
        self.review(number, now);
        if self.entries.len() > length && (!may_grow || length >= MAX_LENGTH) {
            let is_doubtful =
                |entry: &Entry| entry.prospect == Prospect::Doubtful && !entry.is_sent;
            let find = || self.entries.iter().rfind(|(_, entry)| is_doubtful(entry));
            let last = (self.expected < self.total).then(find).flatten();
            self.turn_away(last.map_or(number, |(last, _)| *last), now);
        }
    }

    /// A check's other limits, if the queue has yet to hear from them.
    pub(crate) fn unjudged(&self, number: u64) -> Option<Vec<Usage>> {
        let entry = self.entries.get(&number)?;
        (entry.prospect == Prospect::Unknown).then(|| entry.others().cloned().collect())
    }

    /// Takes what a check's other limits said when they were asked at `sent`.
    pub(crate) fn judge(&mut self, number: u64, usages: &[Usage], sent: Micros, now: Micros) {
        let is_unknown = |entry: &&Entry| entry.prospect == Prospect::Unknown;
        let Some(entry) = self.entries.get(&number).filter(is_unknown) else {
            return;
        };
        let account = entry.op().account();
        let is_other =
            |usage: &&Usage| usage.op.account() != account && usage.limit().is_enforced();
        let others: Vec<_> = usages.iter().filter(is_other).cloned().collect();
        if !entry.is_sent && others.iter().any(|usage| entry.cannot_outwait(usage, sent)) {
            if let Some(entry) = self.remove(number) {
                entry.end(Ending::Refused(others));
            }
            return;
        }
        let has_room = |usage: &Usage| {
            let expected = self.expected_elsewhere.get(&usage.op.account());
            !usage.refuses() && expected.unwrap_or(&0) + usage.op.needed() <= usage.remaining()
        };
        let prospect = match others.iter().all(has_room) {
            true => Prospect::Likely,
            false => Prospect::Doubtful,
        };
        if let Some(mut entry) = self.remove(number) {
            entry.prospect = prospect;
            self.insert(number, entry);
        }
        self.review(number, now);
    }

    /// Removes a check. Dropping its booking gives back what it took, which needs the queue unlocked.
    pub(super) fn leave(&mut self, number: u64) -> Option<Booked> {
        self.remove(number);
        let index = self.booked.iter().position(|one| one.number == number)?;
        self.booked.remove(index)
    }

    /// Has the first check sent at once, since the account has been adjusted.
    pub(super) fn make_due(&mut self) {
        self.is_due = true;
        self.signal_first();
    }

    /// The first check's number and the time for the next round, unless a job is running. That check
    /// keeps the timer, so it must be signalled when either changes.
    pub(super) fn timer(&self) -> Option<(u64, Micros)> {
        let (number, first) = self.entries.first_key_value().filter(|_| !self.is_busy)?;
        if self.is_due {
            return Some((*number, 0));
        }
        Some((*number, self.schedule.retry_at(first.op())))
    }

    pub(super) fn signal_first(&self) {
        if let Some(first) = self.entries.values().next() {
            first.signal.notify_one();
        }
    }

    /// When it next has something to do, unless it is doing something now.
    #[cfg(test)]
    pub(super) fn idle_until(&self) -> Option<Micros> {
        let is_asking = |entry: &Entry| entry.needs_forecast || entry.prospect == Prospect::Unknown;
        if self.is_busy || self.entries.values().any(is_asking) {
            return None;
        }
        let deadlines = self.entries.values().map(|entry| entry.deadline);
        let turns = self.booked.iter().map(|booked| booked.turn);
        deadlines
            .chain(turns)
            .chain(self.timer().map(|(_, time)| time))
            .min()
    }

    pub(crate) fn step(&mut self, number: u64, now: Micros) -> Step {
        self.release_booked(now);
        let Some(entry) = self.entries.get(&number).filter(|entry| !entry.is_sent) else {
            let booked = self.booked.iter().find(|booked| booked.number == number);
            return Step::Sleep(booked.map(|booked| booked.turn));
        };
        let own_timer = self.timer().filter(|(first, _)| *first == number);
        let until = own_timer.map_or(entry.deadline, |(_, time)| time.min(entry.deadline));
        if let Some(round) = self.next_job(now) {
            return Step::Run(round);
        }
        if until <= now {
            self.turn_away(number, now);
        }
        Step::Sleep(Some(until))
    }

    /// Begins the job that is due, if there is one. Its round is empty if it needs only a forecast.
    pub(crate) fn next_job(&mut self, now: Micros) -> Option<Round> {
        let is_due = self.timer()?.1 <= now;
        self.is_busy = is_due || self.entries.values().any(|entry| entry.needs_forecast);
        self.is_busy
            .then(|| if is_due { self.round() } else { vec![] })
    }

    /// Takes the checks that are likely to fit, and one more. Its refusal tells the next turn.
    fn round(&mut self) -> Round {
        let first_cost = self.entries.values().next().map_or(0, |first| first.cost);
        let likely = self.schedule.spare() + 2 * self.last_answered + first_cost;
        let (mut checks, mut amount) = (Vec::new(), 0);
        for (number, entry) in self.entries.iter_mut().take(MAX_ROUND) {
            if amount > likely {
                break;
            }
            amount += entry.cost;
            entry.is_sent = true;
            checks.push((*number, entry.usages.clone()));
        }
        self.is_due = false;
        checks
    }

    /// Takes a round's answers, and leaves those of the checks that stay or have gone. A check has
    /// none if the round stopped before it.
    pub(crate) fn end_round(
        &mut self,
        answers: &mut [(u64, Option<Unclaimed>)],
        sent: Micros,
        now: Micros,
    ) {
        let (mut is_held_up, mut has_admitted) = (false, false);
        self.last_answered = 0;
        for (number, answer) in answers {
            let Some(entry) = self.entries.get_mut(number) else {
                continue;
            };
            entry.is_sent = false;
            // Its timer was off while it was sent.
            entry.signal.notify_one();
            let Some(Unclaimed { usages, .. }) = answer else {
                continue;
            };
            let is_decided = usages.iter().all(|usage| usage.answer.is_ok());
            let is_own = |usage: &&Usage| usage.op.account() == entry.op().account();
            if let Some(usage) = usages.iter().find(is_own).filter(|_| is_decided) {
                // Its other limits are judged when its turn has come, unless one has banned it.
                let can_wait = |verdict| matches!(verdict, Verdict::Later { wait: Some(_) });
                let stays = can_wait(usage.verdict()) && can_wait(overall(usages));
                if !is_held_up && (stays || !usage.refuses()) {
                    self.schedule = Schedule::new(usage.clone(), sent, now);
                }
                if stays {
                    is_held_up = true;
                    continue;
                }
            }
            if let Some((entry, answer)) = self.remove(*number).zip(answer.take()) {
                has_admitted |= answer.is_allowed();
                self.last_answered += entry.cost;
                self.book(*number, entry, answer, sent, now);
            }
        }
        self.release_booked(now);
        if !is_held_up {
            self.is_due = true;
            return;
        }
        // A pause has put off every turn, so none of the forecasts holds.
        if !has_admitted && self.schedule.outlasts_refill() {
            self.entries.values_mut().for_each(|entry| entry.amount = 0);
        }
        self.review(0, now);
    }

    /// Keeps a check's answer until its turn, and until those before it have left.
    fn book(
        &mut self,
        number: u64,
        entry: Entry,
        mut usages: Unclaimed,
        sent: Micros,
        now: Micros,
    ) {
        let early = usages.usages.iter_mut().map(advance_to_turn).max();
        let last = self.booked.back().map_or(0, |last| last.turn);
        self.booked.push_back(Booked {
            number,
            turn: (now + early.unwrap_or(0)).min(entry.deadline).max(last),
            entry,
            ending: Ending::Answered { usages, sent },
        });
    }

    fn release_booked(&mut self, now: Micros) {
        let due = self.booked.partition_point(|booked| booked.turn <= now);
        for booked in self.booked.drain(..due) {
            booked.entry.end(booked.ending);
        }
    }

    /// The amounts whose turns the store is to be asked for.
    pub(crate) fn unknown_turns(&mut self) -> Vec<u64> {
        let unknown = self.entries.values().filter(|entry| entry.needs_forecast);
        let amounts = unknown.map(|entry| entry.amount);
        let mut amounts: Vec<_> = amounts.take(MAX_FORECASTS).collect();
        amounts.dedup();
        // With none, the job is over.
        self.is_busy = !amounts.is_empty();
        amounts
    }

    /// Takes the wait for each amount, and ends the job. There are none if the store did not answer.
    pub(crate) fn end_forecast(&mut self, waits: &[(u64, Micros)], sent: Micros, now: Micros) {
        self.is_busy = false;
        self.schedule.set_forecasts(waits, sent, now);
        for entry in self.entries.values_mut() {
            entry.needs_forecast &= !waits.is_empty();
        }
        self.review(0, now);
    }

    /// Works out the turns from number `first` on, and refuses the checks that would miss theirs.
    fn review(&mut self, first: u64, now: Micros) {
        let (mut late, mut ahead) = (Vec::new(), self.expected_before(first));
        for (number, entry) in self.entries.range_mut(first..) {
            let amount = ahead + entry.cost;
            let turn = self.schedule.turn(entry.op(), amount);
            // A turn that was in time still is, unless a check has got in ahead.
            entry.needs_forecast |= amount > entry.amount && needs_forecast(entry.op());
            entry.needs_forecast &= turn.is_none();
            entry.amount = amount;
            if !entry.is_sent && turn.is_some_and(|turn| turn > entry.deadline) {
                late.push((*number, amount));
            } else {
                ahead += entry.expected_cost();
            }
        }
        for (number, amount) in late {
            self.refuse(number, amount, now);
        }
    }

    /// Refuses a check until the turn that it would have had.
    fn turn_away(&mut self, number: u64, now: Micros) {
        let cost = self.entries.get(&number).map_or(0, |entry| entry.cost);
        self.refuse(number, self.expected_before(number) + cost, now);
    }

    fn refuse(&mut self, number: u64, amount: u64, now: Micros) {
        if let Some(entry) = self.remove(number) {
            let usage = self.schedule.refusal(entry.op(), amount, now);
            entry.end(Ending::Refused(vec![usage]));
        }
    }

    fn expected_before(&self, number: u64) -> u64 {
        let rest = self.entries.range(number..);
        self.expected - rest.map(|(_, entry)| entry.expected_cost()).sum::<u64>()
    }

    fn insert(&mut self, number: u64, entry: Entry) {
        self.total += entry.cost;
        self.expected += entry.expected_cost();
        for op in entry.expected_elsewhere() {
            *self.expected_elsewhere.entry(op.account()).or_default() += op.needed();
        }
        self.entries.insert(number, entry);
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.remove(&number)?;
        self.total -= entry.cost;
        self.expected -= entry.expected_cost();
        for op in entry.expected_elsewhere() {
            let all = self.expected_elsewhere.remove(&op.account()).unwrap_or(0);
            if all > op.needed() {
                self.expected_elsewhere
                    .insert(op.account(), all - op.needed());
            }
        }
        Some(entry)
    }
}
