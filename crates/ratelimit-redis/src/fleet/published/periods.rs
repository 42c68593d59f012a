//! This process's traffic of the last five minutes, in periods that expire one by one.
//!
//! A rule's part of a period is always sent whole, so a call that is lost or repeated miscounts
//! nothing. Each sync has a budget. Where the parts that have changed exceed it, their lists are cut
//! shorter, and then they take turns.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::traffic::Traffic;

/// A period is kept for this long after its end.
const WINDOW: Duration = Duration::from_secs(300);

const PERIOD: Duration = Duration::from_secs(30);

/// The bytes of traffic that one sync sends. The last part may pass it.
const BUDGET: usize = 64 * 1024;

/// The lengths that lists are cut to. With 128, no count is off by more than 1/129 of the total.
const LENGTHS: [usize; 5] = [128, 64, 32, 16, 10];

#[derive(Default)]
pub(super) struct Periods {
    /// Oldest first.
    periods: VecDeque<Period>,
    /// That of the first.
    first_number: u64,
    /// The traffic of the last period while that lasts, by rule.
    current: HashMap<Box<str>, Traffic>,
}

struct Period {
    ends: Instant,
    parts: HashMap<Box<str>, Part>,
}

#[derive(Default)]
struct Part {
    /// It is made when the period is over.
    text: Option<String>,
    unsent: Option<Unsent>,
}

#[derive(Clone, Copy)]
struct Unsent {
    since: Instant,
    refusals: u64,
    checks: u64,
}

/// Some rules' parts of one period.
pub(super) struct Batch {
    pub(super) period: u64,
    pub(super) expires: Instant,
    /// Each rule's name and text.
    pub(super) rules: Vec<(Box<str>, String)>,
}

impl Periods {
    /// Adds the traffic since the last call.
    pub(super) fn add(&mut self, rules: Vec<Traffic>, now: Instant) {
        let length = self.length();
        if let Some(last) = self.periods.back_mut().filter(|last| last.ends <= now) {
            for (rule, traffic) in std::mem::take(&mut self.current) {
                last.parts.entry(rule).or_default().text = Some(traffic.to_text(length));
            }
        }
        while self
            .periods
            .front()
            .is_some_and(|first| first.ends + WINDOW <= now)
        {
            self.periods.pop_front();
            self.first_number += 1;
        }
        if self.current.is_empty() && !rules.is_empty() {
            self.periods.push_back(Period {
                ends: now + PERIOD,
                parts: HashMap::default(),
            });
        }
        let Some(period) = self.periods.back_mut() else {
            return;
        };
        for traffic in rules {
            let unsent = period
                .parts
                .entry(traffic.rule.clone())
                .or_default()
                .mark_unsent(now);
            unsent.refusals += traffic.refusals.total;
            unsent.checks += traffic.checks.total;
            match self.current.get_mut(&traffic.rule) {
                Some(sum) => sum.merge(traffic),
                None => _ = self.current.insert(traffic.rule.clone(), traffic),
            }
        }
    }

    pub(super) fn send_all_again(&mut self, now: Instant) {
        let parts = self
            .periods
            .iter_mut()
            .flat_map(|period| period.parts.values_mut());
        parts.for_each(|part| _ = part.mark_unsent(now));
    }

    /// What this sync is to send. Half of the budget goes to the parts with the most new refusals,
    /// so that an attack shows at once, and the rest to those that have waited longest.
    pub(super) fn next_batches(&self) -> Vec<Batch> {
        let mut waiting = Vec::new();
        for (number, period) in (self.first_number..).zip(&self.periods) {
            let unsent = period
                .parts
                .iter()
                .filter_map(|(rule, part)| Some((part.unsent?, rule, part)));
            waiting.extend(
                unsent.map(|(unsent, rule, part)| (unsent, number, period.ends, rule, part)),
            );
        }
        let (length, mut bytes, mut batches) = (self.length(), 0, BTreeMap::new());
        waiting.sort_by_key(|(unsent, ..)| (unsent.refusals, unsent.checks));
        for budget in [BUDGET / 2, BUDGET] {
            while bytes < budget
                && let Some((_, period, ends, rule, part)) = waiting.pop()
            {
                let current = || Some(self.current.get(rule)?.to_text(length));
                let text = part.text.clone().or_else(current).unwrap_or_default();
                bytes += rule.len() + text.len();
                let batch = Batch {
                    period,
                    expires: ends + WINDOW,
                    rules: Vec::new(),
                };
                batches
                    .entry(period)
                    .or_insert(batch)
                    .rules
                    .push((rule.clone(), text));
            }
            waiting.sort_by_key(|(unsent, ..)| Reverse(unsent.since));
        }
        batches.into_values().collect()
    }

    pub(super) fn mark_sent(&mut self, batch: &Batch) {
        let parts = &mut self.periods[(batch.period - self.first_number) as usize].parts;
        for (rule, _) in &batch.rules {
            parts.entry(rule.clone()).or_default().unsent = None;
        }
    }

    /// The longest lists at which all of the current period fits the budget.
    fn length(&self) -> usize {
        let fits = |length: &usize| {
            self.current
                .values()
                .map(|one| one.size(*length))
                .sum::<usize>()
                <= BUDGET
        };
        let [longer @ .., shortest] = LENGTHS;
        longer.into_iter().find(fits).unwrap_or(shortest)
    }
}

impl Part {
    fn mark_unsent(&mut self, now: Instant) -> &mut Unsent {
        self.unsent.get_or_insert(Unsent {
            since: now,
            refusals: 0,
            checks: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{super::top::TopReader, *};
    use crate::{RuleTop, uid::digest::Digest};

    /// A process, and what Redis holds of it.
    #[derive(Default)]
    struct Published {
        periods: Periods,
        stored: BTreeMap<(u64, Box<str>), (String, Instant)>,
    }

    impl Published {
        /// Returns the bytes sent.
        fn sync(&mut self, rules: Vec<Traffic>, now: Instant) -> usize {
            self.periods.add(rules, now);
            self.stored.retain(|_, (_, expires)| now < *expires);
            let mut bytes = 0;
            for batch in self.periods.next_batches() {
                self.periods.mark_sent(&batch);
                for (rule, text) in batch.rules {
                    bytes += rule.len() + text.len();
                    self.stored
                        .insert((batch.period, rule), (text, batch.expires));
                }
            }
            bytes
        }

        fn top(&self) -> Vec<RuleTop> {
            let mut reader = TopReader::default();
            self.stored.values().for_each(|(text, _)| reader.add(text));
            reader.finish()
        }
    }

    fn uid(number: u64) -> Digest {
        Digest(u128::from(number).to_le_bytes())
    }

    /// A rule's checks, of which uid 0 has a fifth, and `uids` others unequal shares of the rest.
    fn traffic(rule: usize, uids: u64) -> Traffic {
        let mut traffic = Traffic::new(&format!("rule-{rule}"), false);
        for number in 1..=uids {
            (0..=number % 3).for_each(|_| traffic.checks.add(uid(number), None));
        }
        (0..uids / 2).for_each(|_| traffic.checks.add(uid(0), None));
        traffic
    }

    #[test]
    fn a_check_counts_for_five_minutes_and_at_most_a_period_more() {
        let (mut published, start) = (Published::default(), Instant::now());
        let mut checks_at = |second: u64, is_busy: bool| {
            let mut traffic = Traffic::new("api", false);
            traffic.checks.add(uid(0), None);
            published.sync(
                Vec::from_iter(is_busy.then_some(traffic)),
                start + Duration::from_secs(second),
            );
            published.top().first().map_or(0, RuleTop::checks)
        };
        for second in 0..300 {
            assert_eq!(checks_at(second, true), second + 1);
        }
        for second in 300..700 {
            assert!((300..=330).contains(&checks_at(second, true)));
        }
        assert_eq!(checks_at(1_019, false), 10);
        assert_eq!(checks_at(1_020, false), 0);
    }

    #[test]
    fn a_few_busy_rules_are_sent_whole_at_each_sync() {
        let mut published = Published::default();
        published.sync(
            (0..10).map(|rule| traffic(rule, 126)).collect(),
            Instant::now(),
        );
        let top = published.top();
        assert_eq!(top.len(), 10);
        assert!(
            top.iter()
                .flat_map(RuleTop::busiest)
                .all(|entry| entry.is_exact())
        );
    }

    #[test]
    fn a_thousand_busy_rules_keep_to_the_budget_and_an_attack_shows_at_once() {
        let (mut published, start) = (Published::default(), Instant::now());
        for second in 0..20 {
            let is_busy = second < 10;
            let mut rules =
                Vec::from_iter((0..1_000).filter(|_| is_busy).map(|rule| traffic(rule, 24)));
            if second == 5 {
                rules[700].refusals.add(uid(7), None);
            }
            // This passes the end of a period.
            let bytes = published.sync(rules, start + Duration::from_secs(4 * second));
            assert!(bytes < BUDGET + 1_000, "{bytes}");
            if second == 5 {
                assert_eq!(published.top()[0].most_refused()[0].handle().0, uid(7));
            }
        }
        let top = published.top();
        assert_eq!(top.len(), 1_000);
        for rule in top {
            let first = &rule.busiest()[0];
            assert_eq!(
                (rule.checks(), first.handle().0, first.count()),
                (600, uid(0), 120)
            );
        }
    }
}
