//! The busiest and most refused uids of a fleet.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    TRAFFIC, read_keys,
    sketch::{Rows, Sketch, Traffic},
};
use crate::{
    UidHandle,
    store::redis::{Redis, ScriptError, script::READ_IDS},
};

/// How many uids a list has, unless more of them may have 1% of the total.
const LISTED: usize = 100;

/// The most uids that are held for one list while the fleet's summaries are added up.
const CAPACITY: usize = 20_000;

/// One rule's last five minutes, on all processes. See [`Limiter::top`](crate::Limiter::top).
///
/// Each list has the first 100 uids, and any other that may have 1% of the total.
#[derive(Debug, Clone)]
pub struct RuleTop {
    limit_name: String,
    is_shadow: bool,
    checks: u64,
    refusals: u64,
    busiest: Vec<TopEntry>,
    most_refused: Vec<TopEntry>,
}

/// A uid in a list of a [`RuleTop`].
#[derive(Debug, Clone)]
pub struct TopEntry {
    handle: UidHandle,
    uid: Option<Box<[u8]>>,
    count: u64,
    at_most: u64,
}

impl RuleTop {
    /// The name of the limit or rule.
    pub fn limit_name(&self) -> &str {
        &self.limit_name
    }

    /// Whether the rule was a [shadow](crate::Limit::shadow) throughout, so that it refused nobody.
    pub fn is_shadow(&self) -> bool {
        self.is_shadow
    }

    /// How many checks there were, whatever they cost and however they were answered.
    pub fn checks(&self) -> u64 {
        self.checks
    }

    /// How many of them this rule refused, or would have refused if it were no shadow.
    pub fn refusals(&self) -> u64 {
        self.refusals
    }

    /// The uids with the most checks.
    pub fn busiest(&self) -> &[TopEntry] {
        &self.busiest
    }

    /// The uids with the most refusals.
    pub fn most_refused(&self) -> &[TopEntry] {
        &self.most_refused
    }
}

impl TopEntry {
    /// Pass it to the limiter in place of the uid.
    pub fn handle(&self) -> UidHandle {
        self.handle
    }

    /// The uid, if its rule [reveals uids](crate::Limit::reveal_uids). One that is over 128 bytes is
    /// cut short. A client chose this text, so escape it before you show it.
    pub fn uid(&self) -> Option<&[u8]> {
        self.uid.as_deref()
    }

    /// The uid had at least this many.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The uid had at most this many. It is less than 1% of the total above [`count`](Self::count),
    /// unless a process had so many busy rules that it cut its lists short.
    pub fn at_most(&self) -> u64 {
        self.at_most
    }

    /// Whether [`count`](Self::count) is known to be the true number.
    pub fn is_exact(&self) -> bool {
        self.count == self.at_most
    }
}

pub(crate) async fn read_top(redis: &Redis) -> Result<Vec<RuleTop>, ScriptError> {
    let mut reader = TopReader::default();
    let ids: Vec<String> = redis.eval(&READ_IDS, &[TRAFFIC], None::<u8>).await?;
    let add = |rules: BTreeMap<_, String>| {
        (rules.into_iter()).for_each(|(rule, json)| reader.add(rule, &json));
    };
    read_keys(redis, "HGETALL", TRAFFIC, &ids, add).await?;
    Ok(reader.finish())
}

/// Adds up what the processes have published.
#[derive(Default)]
pub(super) struct TopReader(BTreeMap<String, Traffic>);

impl TopReader {
    pub(super) fn add(&mut self, rule: String, json: &str) {
        if let Ok(traffic) = serde_json::from_str::<Traffic<Rows>>(json) {
            let sum = self.0.entry(rule).or_default();
            sum.is_shadow = traffic.is_shadow && (sum.is_shadow || sum.checks.total == 0);
            sum.checks
                .merge(Sketch::from_rows(traffic.checks), CAPACITY);
            sum.refusals
                .merge(Sketch::from_rows(traffic.refusals), CAPACITY);
        }
    }

    /// The rules, by refusals and then by checks.
    pub(super) fn finish(self) -> Vec<RuleTop> {
        let rules = self.0.into_iter().map(|(limit_name, traffic)| RuleTop {
            limit_name,
            is_shadow: traffic.is_shadow,
            checks: traffic.checks.total,
            refusals: traffic.refusals.total,
            busiest: ranking(traffic.checks),
            most_refused: ranking(traffic.refusals),
        });
        let mut rules: Vec<_> = rules.collect();
        rules.sort_by_key(|rule| Reverse((rule.refusals, rule.checks)));
        rules
    }
}

fn ranking(sketch: Sketch) -> Vec<TopEntry> {
    let entries = sketch.entries.into_iter().map(|(uid, entry)| TopEntry {
        handle: UidHandle(uid),
        uid: sketch.names.get(&uid).map(|name| name[..].into()),
        count: entry.count,
        at_most: entry.weight.saturating_add(sketch.error),
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_unstable_by_key(|entry| (Reverse(entry.count), entry.handle.0.0));
    let is_listed = |(rank, entry): &(usize, TopEntry)| {
        *rank < LISTED || entry.at_most.saturating_mul(100) >= sketch.total
    };
    let listed = entries.into_iter().enumerate().filter(is_listed);
    listed.map(|(_, entry)| entry).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::uid::digest::Digest;

    fn digest(uid: u64) -> Digest {
        Digest(u128::from(uid).to_le_bytes())
    }

    /// Spreads `uids` over threads, processes and periods, as a fleet would.
    fn top_of(uids: &[u64], random: &mut fastrand::Rng) -> RuleTop {
        let mut reader = TopReader::default();
        for period in uids.chunks(uids.len().div_ceil(random.usize(1..40))) {
            let mut sum: Traffic = Traffic::default();
            for thread in period.chunks(period.len().div_ceil(random.usize(1..30))) {
                let mut traffic: Traffic = Traffic::default();
                for uid in thread {
                    traffic.checks.add(digest(*uid), None);
                }
                sum.merge(traffic);
            }
            reader.add("api".into(), &sum.to_json(128));
        }
        reader.finish().remove(0)
    }

    #[track_caller]
    fn assert_true_to(uids: &[u64], top: &RuleTop) {
        let mut truth = HashMap::<Digest, u64>::new();
        for uid in uids {
            *truth.entry(digest(*uid)).or_default() += 1;
        }
        assert_eq!(top.checks, uids.len() as u64);
        for entry in &top.busiest {
            let count = truth.remove(&entry.handle.0).unwrap();
            assert!((entry.count..=entry.at_most).contains(&count), "{entry:?}");
            assert!((entry.at_most - entry.count) * 100 < top.checks);
        }
        assert!(truth.values().all(|count| count * 100 < top.checks));
    }

    #[test]
    fn a_uid_with_one_percent_is_found_among_a_million_others() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut uids: Vec<_> = (1..=1_000_000).chain([0; 10_102]).collect();
        random.shuffle(&mut uids);
        let top = top_of(&uids, &mut random);
        assert_eq!(top.busiest[0].handle.0, digest(0));
        assert_true_to(&uids, &top);
    }

    #[test]
    fn the_bounds_hold_and_nobody_with_one_percent_is_missed() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (heavy, others) = (random.u64(1..60), 1 << random.u32(6..16));
            let mut uids: Vec<_> = (0..heavy * 200).map(|event| event % heavy).collect();
            uids.resize_with(20_000, || random.u64(100..100 + others));
            uids.rotate_left(random.usize(..20_000));
            if seed % 2 == 0 {
                random.shuffle(&mut uids);
            }
            assert_true_to(&uids, &top_of(&uids, &mut random));
        }
    }

    #[test]
    fn counts_are_exact_while_the_uids_are_few() {
        let uids: Vec<_> = (0..10_000).map(|event| event % 128).collect();
        let top = top_of(&uids, &mut fastrand::Rng::with_seed(1));
        assert!(top.busiest.iter().all(TopEntry::is_exact));
        assert_eq!(top.busiest[0].count, 79);
    }

    #[test]
    fn a_name_of_any_bytes_reads_back() {
        let name = b"a\"],[%0A\n\\\xff\xe6\x9d\xb1";
        let (mut traffic, mut reader) = <(Traffic, TopReader)>::default();
        traffic.refusals.add(digest(1), Some(name));
        reader.add("api".into(), "not JSON");
        reader.add("api".into(), &traffic.to_json(128));
        assert_eq!(reader.finish()[0].most_refused[0].uid(), Some(&name[..]));
    }
}
