//! This process's traffic of the last five minutes, in periods that expire one by one.
//!
//! A period is always sent whole, so a call that is lost or repeated miscounts nothing.

use std::{
    collections::{VecDeque, hash_map::Entry, vec_deque::IterMut},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::{fleet::monitoring::Traffic, uid::digest::Digest};

/// A period is kept for this long after its end.
const WINDOW: Duration = Duration::from_secs(300);

const PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct History {
    periods: VecDeque<Period>,
    /// The traffic of the last period while that lasts, and its text unless that is out of date.
    current: HashMap<Digest, (Traffic, Option<String>)>,
    next_number: u64,
}

pub(super) struct Period {
    pub(super) number: u64,
    pub(super) text: String,
    pub(super) expires: Instant,
    pub(super) is_sent: bool,
    ends: Instant,
}

impl History {
    /// Adds the traffic since the last call, by the digest of each rule's name.
    pub(super) fn add(&mut self, rules: Vec<(Digest, Traffic)>, now: Instant) {
        self.periods.retain(|period| now < period.expires);
        let is_over = self.periods.back().is_none_or(|period| period.ends <= now);
        if is_over {
            self.current = HashMap::default();
        }
        if rules.is_empty() {
            return;
        }
        for (name, traffic) in rules {
            match self.current.entry(name) {
                Entry::Occupied(entry) => {
                    let (sum, text) = entry.into_mut();
                    sum.merge(traffic);
                    *text = None;
                }
                Entry::Vacant(entry) => _ = entry.insert((traffic, None)),
            }
        }
        let (number, ends) = match self.periods.back().filter(|_| !is_over) {
            Some(period) => (period.number, period.ends),
            None => (self.next_number, now + PERIOD),
        };
        self.next_number = number + 1;
        self.periods.retain(|period| period.number != number);
        let rules = self.current.values_mut();
        let texts = rules.map(|(sum, text)| &**text.get_or_insert_with(|| sum.to_string()));
        self.periods.push_back(Period {
            number,
            text: texts.collect(),
            expires: ends + WINDOW,
            is_sent: false,
            ends,
        });
    }

    pub(super) fn periods(&mut self) -> IterMut<'_, Period> {
        self.periods.iter_mut()
    }
}

#[cfg(test)]
mod tests {
    use ratelimit_core::Quota;

    use super::*;
    use crate::{Limit, fleet::monitoring::TopReader};

    #[test]
    fn a_check_counts_for_five_minutes_and_at_most_a_period_more() {
        let (mut history, start) = (History::default(), Instant::now());
        let limit = Limit::new("api", Quota::per_day(1));
        let mut checks_at = |second: u64, is_busy: bool| {
            let mut traffic = Traffic::of(&limit);
            traffic.checks.add(Digest([0; 16]), None);
            let rules = is_busy.then_some((limit.name_digest(), traffic));
            history.add(Vec::from_iter(rules), start + Duration::from_secs(second));
            let mut reader = TopReader::default();
            history.periods().for_each(|one| reader.add(&one.text));
            reader.finish().first().map_or(0, |rule| rule.checks())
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
}
