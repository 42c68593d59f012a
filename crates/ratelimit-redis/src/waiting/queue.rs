//! The checks that wait for one account. This does no I/O, and takes the time as an argument.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeBounds,
    sync::Arc,
};

use foldhash::HashMap;
use ratelimit_core::{Verdict, engine::Micros};
use tokio::sync::{Notify, oneshot};

use super::{
    entry::{Ending, Entry, Prospect},
    schedule::{Schedule, TurnTime, advance_to_turn},
};
use crate::{
    Usage, answer::decision::overall, check::Unclaimed, store::op::Op, uid::digest::Digest,
};

const MAX_LENGTH: usize = 1_000;

/// The most checks that are sent together, and the most whose turns are asked for in one call.
const MAX_ROUND: usize = 512;
const MAX_FORECASTS: usize = 32;

pub(crate) struct Queue {
    /// By order of arrival, which is not always the order in which refusals are seen.
    entries: BTreeMap<u64, Entry>,
    /// Those that are admitted already, in the order of their turns.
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
    /// A job is running. There is one at a time.
    is_busy: bool,
    /// Forecasts and rounds take turns, so that neither holds up the other for long.
    was_forecast_last: bool,
    /// Whether the process has room for another waiting check.
    pub(super) may_grow: bool,
    /// To be sent once the queue is unlocked.
    pub(super) endings: Vec<(oneshot::Sender<Ending>, Ending)>,
}

struct Booked {
    number: u64,
    turn: Micros,
    reply: oneshot::Sender<Ending>,
    ending: Ending,
}

/// What a waiter is to do next.
pub(super) enum Step {
    Run(Job),
    Sleep(Micros),
    Idle,
}

/// A call to the store for some of the checks, each with its number.
pub(crate) enum Job {
    /// Decide these, in order.
    Round(Vec<(u64, Vec<Usage>)>),
    /// Find the turns of these amounts.
    Forecast(Vec<(u64, u64)>),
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
            was_forecast_last: false,
            may_grow: true,
            endings: Vec::new(),
        }
    }

    /// Whether `op`, which is on its account, has its terms too.
    pub(super) fn is_for(&self, op: &Op) -> bool {
        self.schedule.limit().has_terms_of(&op.limit)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.booked.len()
    }

    pub(super) fn contains(&self, number: u64) -> bool {
        self.entries.contains_key(&number)
    }

    pub(super) fn is_done(&self) -> bool {
        self.len() == 0 && !self.is_busy
    }

    /// Whether every check has been sent, with enough left for them and for `op`. Without this, steady
    /// traffic within the quota would keep a queue going for good.
    pub(super) fn has_room_for_all_and(&self, op: &Op) -> bool {
        self.entries
            .values()
            .next_back()
            .is_none_or(|last| last.is_sent)
            && self.booked.is_empty()
            && self.schedule.spare() >= self.total + op.needed()
    }

    /// Adds a check that has just arrived, or refuses it if its turn is too late or there is no room.
    pub(super) fn push(&mut self, number: u64, mut entry: Entry, now: Micros) {
        let amount = self.expected + entry.op().needed();
        let turn = self.schedule.turn(entry.op(), amount);
        if entry.misses(turn) || !(self.has_room() || self.displace_doubtful(now)) {
            return self.refuse(entry, amount, turn, now);
        }
        entry.needs_forecast &= turn.is_none();
        self.insert(number, entry);
        self.forget_forecasts_behind(number);
    }

    /// Adds a check that the store has refused, ahead of those that arrived after it.
    pub(super) fn join(&mut self, number: u64, entry: Entry, now: Micros) {
        if !self.has_room() {
            return self.push(number, entry, now);
        }
        self.insert(number, entry);
        self.refuse_late(now);
        self.forget_forecasts_behind(number);
    }

    /// Takes what a check's other limits said when they were asked at `sent`.
    pub(crate) fn judge(&mut self, number: u64, usages: &[Usage], sent: Micros, now: Micros) {
        let is_unknown = |entry: &&mut Entry| entry.prospect == Prospect::Unknown;
        let Some(entry) = self.entries.get_mut(&number).filter(is_unknown) else {
            return;
        };
        let account = entry.op().account();
        let is_other =
            |usage: &&Usage| usage.op.account() != account && usage.limit().is_enforced();
        let mut others = usages.iter().filter(is_other);
        if !entry.is_sent
            && others
                .clone()
                .any(|usage| entry.cannot_outwait(usage, sent))
        {
            if let Some(entry) = self.remove(number) {
                self.endings
                    .push((entry.reply, Ending::Refused(others.cloned().collect())));
            }
            return;
        }
        let has_room = |usage: &Usage| {
            let expected = self.expected_elsewhere.get(&usage.op.account());
            !usage.refuses() && expected.unwrap_or(&0) + usage.op.needed() <= usage.remaining()
        };
        let is_likely = others.all(has_room);
        entry.prospect = Prospect::Doubtful;
        // It may have a forecast to start.
        entry.signal.notify_one();
        if is_likely && let Some(mut entry) = self.remove(number) {
            entry.prospect = Prospect::Likely;
            entry.forget_forecast();
            self.insert(number, entry);
            self.refuse_late_from(number, now);
            self.forget_forecasts_behind(number);
        }
    }

    pub(super) fn leave(&mut self, number: u64) {
        self.remove(number);
        let index = self
            .booked
            .iter()
            .position(|booked| booked.number == number);
        // Its ending gives back what it took, once the queue is unlocked.
        let booked = index.and_then(|index| self.booked.remove(index));
        self.endings
            .extend(booked.map(|booked| (booked.reply, booked.ending)));
    }

    /// Has the first check sent at once, since the account has been adjusted.
    pub(super) fn make_due(&mut self) {
        self.is_due = true;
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

    /// When it next has something to do, unless it is doing something now.
    #[cfg(test)]
    pub(super) fn idle_until(&self) -> Option<Micros> {
        let turn = self.booked.front().map_or(Micros::MAX, |first| first.turn);
        if self.entries.is_empty() && !self.is_busy {
            return Some(turn);
        }
        let (_, timer) = self.timer().filter(|_| self.forecast().is_none())?;
        if self
            .entries
            .values()
            .any(|entry| entry.prospect == Prospect::Unknown)
        {
            return None;
        }
        let deadlines = self.entries.values().map(|entry| entry.deadline);
        Some(deadlines.fold(timer.min(turn), Micros::min))
    }

    pub(super) fn first_signal(&self) -> Option<Arc<Notify>> {
        Some(self.entries.values().next()?.signal.clone())
    }

    pub(super) fn step(&mut self, number: u64, now: Micros) -> Step {
        self.release_booked(now);
        if let Some(booked) = self.booked.iter().find(|booked| booked.number == number) {
            return Step::Sleep(booked.turn);
        }
        let Some(entry) = self.entries.get(&number).filter(|entry| !entry.is_sent) else {
            return Step::Idle;
        };
        let deadline = entry.deadline;
        if let Some(job) = self.next_job(now) {
            return Step::Run(job);
        }
        if now < deadline {
            let own_timer = self.timer().filter(|(first, _)| *first == number);
            return Step::Sleep(own_timer.map_or(deadline, |(_, time)| time.min(deadline)));
        }
        self.turn_away(number, now);
        Step::Idle
    }

    /// Begins the job that is due, if there is one. The caller must run it, and end it.
    pub(crate) fn next_job(&mut self, now: Micros) -> Option<Job> {
        let is_due = self.timer()?.1 <= now;
        let forecast = (!is_due || !self.was_forecast_last).then(|| self.forecast());
        let job = forecast
            .flatten()
            .or_else(|| is_due.then(|| self.round()))?;
        self.is_busy = true;
        self.was_forecast_last = matches!(job, Job::Forecast(_));
        Some(job)
    }

    /// Takes the checks that are likely to fit, and one more. Its refusal tells the next turn.
    fn round(&mut self) -> Job {
        let first_cost = self
            .entries
            .values()
            .next()
            .map_or(0, |first| first.op().needed());
        let likely = self.schedule.spare() + 2 * self.last_answered + first_cost;
        let (mut checks, mut amount) = (Vec::new(), 0);
        for (number, entry) in self.entries.iter_mut().take(MAX_ROUND) {
            if amount > likely {
                break;
            }
            amount += entry.op().needed();
            entry.is_sent = true;
            checks.push((*number, entry.usages.clone()));
        }
        self.is_due = false;
        Job::Round(checks)
    }

    fn forecast(&self) -> Option<Job> {
        let mut ahead = 0;
        let asked = self.entries.iter().filter_map(|(number, entry)| {
            let amount = ahead + entry.op().needed();
            ahead += entry.expected_cost();
            (entry.needs_forecast && entry.prospect != Prospect::Unknown)
                .then_some((*number, amount))
        });
        let asked: Vec<_> = asked.take(MAX_FORECASTS).collect();
        (!asked.is_empty()).then_some(Job::Forecast(asked))
    }

    /// Takes a round's answers, and leaves those of the checks that stay or have gone. A check has
    /// none if the round stopped before it.
    pub(crate) fn end_round(
        &mut self,
        answers: &mut [(u64, Option<Unclaimed>)],
        sent: Micros,
        now: Micros,
    ) {
        let (mut is_held_up, mut admitted, mut answered) = (false, 0, 0);
        for (number, answer) in answers {
            let Some(entry) = self.entries.get_mut(number) else {
                continue;
            };
            entry.is_sent = false;
            let (account, cost) = (entry.op().account(), entry.op().needed());
            let is_decided = |usages: &&[Usage]| usages.iter().all(|usage| usage.answer.is_ok());
            let decision = answer
                .as_ref()
                .map(|answer| &answer.usages[..])
                .filter(is_decided);
            let is_own = |usage: &&Usage| usage.op.account() == account;
            let usage = decision.and_then(|decision| decision.iter().find(is_own));
            let can_wait = |verdict| matches!(verdict, Verdict::Later { wait: Some(_) });
            // Its other limits are judged when its turn has come, unless one of them has banned it.
            let stays = decision.zip(usage).is_some_and(|(decision, usage)| {
                can_wait(usage.verdict()) && can_wait(overall(decision))
            });
            let is_news = |usage: &&Usage| !is_held_up && (stays || !usage.refuses());
            if let Some(usage) = usage.filter(is_news) {
                self.schedule = Schedule::new(usage.clone(), sent, now);
            }
            if answer.as_ref().is_some_and(Unclaimed::is_allowed) {
                admitted += cost;
            }
            if stays || answer.is_none() {
                is_held_up |= stays;
                // Its timer was off while it was sent, and may have run out.
                entry.signal.notify_one();
            } else if let Some((entry, answer)) = self.remove(*number).zip(answer.take()) {
                answered += cost;
                self.end(*number, entry, answer, sent, now);
            }
        }
        self.is_busy = false;
        self.is_due |= !is_held_up;
        self.last_answered = answered;
        if !is_held_up {
            return;
        }
        if admitted == 0 && self.schedule.outlasts_refill() {
            self.entries.values_mut().for_each(Entry::forget_forecast);
        }
        self.refuse_late(now);
    }

    /// Hands a check its answer, at its turn and after those before it.
    fn end(&mut self, number: u64, entry: Entry, mut usages: Unclaimed, sent: Micros, now: Micros) {
        let early = usages
            .usages
            .iter_mut()
            .map(advance_to_turn)
            .max()
            .unwrap_or(0);
        let behind = self
            .booked
            .back()
            .filter(|_| usages.is_allowed())
            .map(|last| last.turn);
        let (reply, ending) = (entry.reply, Ending::Answered { usages, sent });
        if early == 0 && behind.is_none() {
            return self.endings.push((reply, ending));
        }
        let turn = (now + early).min(entry.deadline).max(behind.unwrap_or(0));
        self.booked.push_back(Booked {
            number,
            turn,
            reply,
            ending,
        });
        entry.signal.notify_one();
    }

    fn release_booked(&mut self, now: Micros) {
        let due = self
            .booked
            .iter()
            .take_while(|booked| booked.turn <= now)
            .count();
        let due = self.booked.drain(..due);
        self.endings
            .extend(due.map(|booked| (booked.reply, booked.ending)));
    }

    /// Takes each check's amount and turn, in the queue's order. It has no turn if the store did not
    /// answer.
    pub(crate) fn end_forecast(&mut self, turns: &[(u64, u64, Option<TurnTime>)], now: Micros) {
        self.is_busy = false;
        let (mut ahead, mut previous) = (0, 0);
        for &(number, amount, turn) in turns {
            ahead += self.expected_in(previous..number);
            previous = number;
            let Some(entry) = self.entries.get_mut(&number) else {
                continue;
            };
            // A check has got in ahead meanwhile, so the rest are asked for again.
            if ahead + entry.op().needed() > amount {
                return;
            }
            entry.needs_forecast = false;
            if let Some(time) = turn.filter(|_| entry.misses(turn)) {
                self.schedule.add_forecast(amount, time);
                if let Some(entry) = self.remove(number) {
                    self.refuse(entry, amount, turn, now);
                }
                // The amounts of the rest include its cost.
                return self.refuse_late(now);
            }
        }
    }

    /// Has the turns behind a check found again, if it has stayed to put them off. Its waiter's next
    /// step starts that.
    fn forget_forecasts_behind(&mut self, number: u64) {
        let mut rest = self.entries.range_mut(number..);
        if rest.next().is_some_and(|(first, _)| *first == number) {
            rest.for_each(|(_, entry)| entry.forget_forecast());
        }
    }

    /// Refuses the checks whose turns are known to come after their deadlines.
    fn refuse_late(&mut self, now: Micros) {
        self.refuse_late_from(0, now);
    }

    fn refuse_late_from(&mut self, first: u64, now: Micros) {
        let (mut late, mut ahead) = (Vec::new(), self.expected_before(first));
        for (number, entry) in self.entries.range_mut(first..) {
            let amount = ahead + entry.op().needed();
            let turn = self.schedule.turn(entry.op(), amount);
            entry.needs_forecast &= turn.is_none();
            if entry.misses(turn) {
                late.push((*number, amount, turn));
            } else {
                ahead += entry.expected_cost();
            }
        }
        for (number, amount, turn) in late {
            if let Some(entry) = self.remove(number) {
                self.refuse(entry, amount, turn, now);
            }
        }
    }

    /// Makes room in a full queue by refusing its last doubtful check, if it has one.
    fn displace_doubtful(&mut self, now: Micros) -> bool {
        if self.expected == self.total {
            return false;
        }
        let is_doubtful = |entry: &Entry| entry.prospect == Prospect::Doubtful && !entry.is_sent;
        let last = self.entries.iter().rfind(|(_, entry)| is_doubtful(entry));
        let Some((&number, _)) = last else {
            return false;
        };
        self.turn_away(number, now);
        true
    }

    /// Refuses a check that is in the queue, until the turn that it would have had.
    fn turn_away(&mut self, number: u64, now: Micros) {
        if let Some(entry) = self.remove(number) {
            let amount = self.expected_before(number) + entry.op().needed();
            let turn = self.schedule.turn(entry.op(), amount);
            self.refuse(entry, amount, turn, now);
        }
    }

    fn expected_before(&self, number: u64) -> u64 {
        self.expected - self.expected_in(number..)
    }

    fn expected_in(&self, numbers: impl RangeBounds<u64>) -> u64 {
        let entries = self.entries.range(numbers);
        entries.map(|(_, entry)| entry.expected_cost()).sum()
    }

    fn refuse(&mut self, entry: Entry, amount: u64, turn: Option<TurnTime>, now: Micros) {
        let usage = self.schedule.refusal(entry.op(), amount, turn, now);
        self.endings
            .push((entry.reply, Ending::Refused(vec![usage])));
    }

    fn has_room(&self) -> bool {
        self.may_grow && self.entries.len() < MAX_LENGTH
    }

    fn insert(&mut self, number: u64, entry: Entry) {
        self.total += entry.op().needed();
        self.expected += entry.expected_cost();
        if entry.prospect == Prospect::Likely {
            for op in entry.other_ops() {
                *self.expected_elsewhere.entry(op.account()).or_default() += op.needed();
            }
        }
        self.entries.insert(number, entry);
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.remove(&number)?;
        self.total -= entry.op().needed();
        self.expected -= entry.expected_cost();
        if entry.prospect == Prospect::Likely {
            for op in entry.other_ops() {
                let all = self.expected_elsewhere.remove(&op.account()).unwrap_or(0);
                if all > op.needed() {
                    self.expected_elsewhere
                        .insert(op.account(), all - op.needed());
                }
            }
        }
        Some(entry)
    }
}
