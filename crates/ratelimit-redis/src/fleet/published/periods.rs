//! This process's traffic of the last five minutes, in periods that expire one by one.
//!
//! A rule's part of a period is always sent whole, so a call that is lost or repeated miscounts
//! nothing. Each sync has a budget. Where the parts that have changed exceed it, their lists are cut
//! shorter, and then they take turns.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use super::sketch::Traffic;

/// A period is kept for this long after its end.
const WINDOW: Duration = Duration::from_secs(300);

const PERIOD: Duration = Duration::from_secs(30);

/// The bytes of traffic that one sync sends. The last part may pass it.
const BUDGET: usize = 64 * 1024;

/// The lengths that lists are cut to. With 128, no count is off by more than 1/129 of the total.
const LENGTHS: [usize; 5] = [128, 64, 32, 16, 10];

/// Each rule's name and JSON.
type Batch = Vec<(String, String)>;

pub(super) struct Periods {
    /// Periods are numbered from here.
    start: Instant,
    current: u32,
    /// By period and rule.
    parts: BTreeMap<(u32, String), Part>,
}

#[derive(Default)]
struct Part {
    traffic: Traffic,
    /// It takes the place of the traffic when the period is over.
    json: Option<String>,
    /// Since when it has had traffic that Redis lacks, and how many refusals are among that.
    unsent: Option<(Instant, u64)>,
}

impl Periods {
    pub(super) fn new(start: Instant) -> Self {
        Self {
            start,
            current: 0,
            parts: BTreeMap::new(),
        }
    }

    pub(super) fn expiry(&self, period: u32) -> Instant {
        self.start + PERIOD * (period + 1) + WINDOW
    }

    /// Closes the period that has ended, and drops those that have expired.
    pub(super) fn advance(&mut self, now: Instant) {
        let period = ((now - self.start).as_secs() / PERIOD.as_secs()) as u32;
        if mem::replace(&mut self.current, period) == period {
            return;
        }
        let length = self.length();
        let oldest = period.saturating_sub((WINDOW.as_secs() / PERIOD.as_secs()) as u32);
        self.parts
            .retain(|(period, _), Part { traffic, json, .. }| {
                json.get_or_insert_with(|| mem::take(traffic).to_json(length));
                *period >= oldest
            });
    }

    pub(super) fn add(&mut self, rule: String, traffic: Traffic, now: Instant) {
        let part = self.parts.entry((self.current, rule)).or_default();
        part.unsent.get_or_insert((now, 0)).1 += traffic.refusals.total;
        part.traffic.merge(traffic);
    }

    pub(super) fn send_all_again(&mut self, now: Instant) {
        for part in self.parts.values_mut() {
            part.unsent.get_or_insert((now, 0));
        }
    }

    /// What this sync is to send, by period. Half of the budget goes to the parts with the most new
    /// refusals, so that an attack shows at once, and the rest to those that have waited longest.
    pub(super) fn next_batches(&self) -> BTreeMap<u32, Batch> {
        let parts = self.parts.iter();
        let unsent = parts.filter_map(|(key, part)| Some((part.unsent?, key, part)));
        let mut waiting = Vec::from_iter(unsent);
        waiting.sort_by_key(|&((since, refusals), ..)| (refusals, Reverse(since)));
        let (length, mut bytes, mut batches) = (self.length(), 0, BTreeMap::<_, Batch>::new());
        for budget in [BUDGET / 2, BUDGET] {
            while bytes < budget
                && let Some((_, (period, rule), part)) = waiting.pop()
            {
                let json = (part.json.clone()).unwrap_or_else(|| part.traffic.to_json(length));
                bytes += rule.len() + json.len();
                batches
                    .entry(*period)
                    .or_default()
                    .push((rule.clone(), json));
            }
            waiting.sort_by_key(|&((since, _), ..)| Reverse(since));
        }
        batches
    }

    pub(super) fn mark_sent(&mut self, period: u32, batch: Batch) {
        for (rule, _) in batch {
            self.parts.entry((period, rule)).or_default().unsent = None;
        }
    }

    /// The longest lists at which all of the open period fits the budget.
    fn length(&self) -> usize {
        let open = || self.parts.values().filter(|part| part.json.is_none());
        let size = |length| open().map(|part| part.traffic.size(length)).sum::<usize>();
        let [longer @ .., shortest] = LENGTHS;
        let fits = longer.into_iter().find(|length| size(*length) <= BUDGET);
        fits.unwrap_or(shortest)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::top::TopReader, *};
    use crate::{RuleTop, uid::digest::Digest};

    /// A process, and what Redis holds of it.
    struct Published(Periods, BTreeMap<(u32, String), String>);

    impl Published {
        fn new() -> Self {
            Self(Periods::new(Instant::now()), BTreeMap::new())
        }

        /// Returns the bytes sent, and what `top` then shows.
        fn sync(&mut self, rules: Vec<Traffic>, second: u64) -> (usize, Vec<RuleTop>) {
            let Self(periods, stored) = self;
            let (now, mut bytes) = (periods.start + Duration::from_secs(second), 0);
            periods.advance(now);
            for (rule, traffic) in rules.into_iter().enumerate() {
                periods.add(format!("rule-{rule}"), traffic, now);
            }
            for (period, batch) in periods.next_batches() {
                for (rule, json) in batch.clone() {
                    bytes += rule.len() + json.len();
                    stored.insert((period, rule), json);
                }
                periods.mark_sent(period, batch);
            }
            stored.retain(|(period, _), _| now < periods.expiry(*period));
            let mut reader = TopReader::default();
            (stored.iter()).for_each(|((_, rule), json)| reader.add(rule.clone(), json));
            (bytes, reader.finish())
        }
    }

    fn uid(number: u64) -> Digest {
        Digest(u128::from(number).to_le_bytes())
    }

    /// Each rule's checks, of which uid 0 has a fifth, and `uids` others unequal shares of the rest.
    fn traffic(rules: usize, uids: u64) -> Vec<Traffic> {
        let one = |_| {
            let mut traffic: Traffic = Traffic::default();
            for number in 1..=uids {
                (0..=number % 3).for_each(|_| traffic.checks.add(uid(number), None));
            }
            (0..uids / 2).for_each(|_| traffic.checks.add(uid(0), None));
            traffic
        };
        (0..rules).map(one).collect()
    }

    #[test]
    fn a_check_counts_for_five_minutes_and_at_most_a_period_more() {
        let mut published = Published::new();
        let mut syncs_counted = |second: u64, is_busy: bool| {
            let (_, top) = published.sync(traffic(is_busy.into(), 1), second);
            top.first().map_or(0, RuleTop::checks) / 2
        };
        for second in 0..300 {
            assert_eq!(syncs_counted(second, true), second + 1);
        }
        for second in 300..700 {
            assert!((300..=330).contains(&syncs_counted(second, true)));
        }
        assert_eq!(syncs_counted(1_019, false), 10);
        assert_eq!(syncs_counted(1_020, false), 0);
        assert!(published.0.parts.is_empty());
    }

    #[test]
    fn a_few_busy_rules_are_sent_whole_at_each_sync() {
        let (_, top) = Published::new().sync(traffic(10, 126), 0);
        assert_eq!(top.len(), 10);
        let mut entries = top.iter().flat_map(RuleTop::busiest);
        assert!(entries.all(|entry| entry.is_exact()));
    }

    #[test]
    fn a_thousand_busy_rules_keep_to_the_budget_and_an_attack_shows_at_once() {
        let mut published = Published::new();
        for sync in 0..20 {
            let mut rules = traffic(if sync < 10 { 1_000 } else { 0 }, 24);
            if sync == 5 {
                rules[700].refusals.add(uid(7), None);
            }
            // This passes the end of a period.
            let (bytes, top) = published.sync(rules, 4 * sync);
            assert!(bytes < BUDGET + 1_000, "{bytes}");
            if sync == 5 {
                assert_eq!(top[0].most_refused()[0].handle().0, uid(7));
            }
        }
        let (bytes, top) = published.sync(Vec::new(), 80);
        assert_eq!((bytes, top.len()), (0, 1_000));
        for rule in top {
            let first = &rule.busiest()[0];
            assert_eq!(
                (rule.checks(), first.handle().0, first.count()),
                (600, uid(0), 120)
            );
        }
    }
}
