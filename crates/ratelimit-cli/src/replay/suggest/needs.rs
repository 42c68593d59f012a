//! The count that each client needs under each rule to have no request refused.
//!
//! The requests go to the rules with their limits lifted. The charges are then sorted by client, so
//! that only one client is in memory at a time.

use std::collections::BTreeMap;

use ratelimit_http::{
    Algorithm, Quota,
    internal::{MAX_AMOUNT, RuleSettings},
};
use serde::{Deserialize, Serialize};

use super::{bucket::BucketNeed, obstacle, own_burst, share::Share, with_count};
use crate::{
    failure::Failure,
    replay::{
        Replay,
        simulation::{self, Event},
        sort::{BUFFER_BYTES, Sorter, temporary_file_failure},
    },
};

/// How many clients need each count, under one rule.
#[derive(Clone, Default)]
pub(super) struct Needs(BTreeMap<u64, u64>);

impl Needs {
    pub(super) fn clients(&self) -> u64 {
        self.0.values().sum()
    }

    /// The least that is enough for a share of the clients. There is none if the rule has no client,
    /// or if its burst refuses too many at any rate.
    pub(super) fn quota_for(&self, rule: &RuleSettings, share: Share) -> Option<Quota> {
        // Every client is on the counters of a shared rule.
        let share = if rule.is_shared() { Share::ALL } else { share };
        let (wanted, mut spared) = (share.of(self.clients()), 0);
        let (count, _) = self.0.iter().find(|(_, clients)| {
            spared += *clients;
            spared >= wanted
        })?;
        with_count(&rule.quota, *count)
    }
}

/// What one rule charged one request.
#[derive(Serialize, Deserialize)]
struct Charge {
    counter: u64,
    rule: usize,
    cost: u64,
    /// What the counter held with this charge.
    used: u64,
    micros: i64,
    is_refunded: bool,
}

/// A counter, its rule, and the count that it has needed so far.
type Client = (u64, usize, u64);

/// The needs under each of the plan's rules, and whether there was room for every counter.
pub(super) fn measure(replay: &Replay<'_>) -> Result<(Vec<Needs>, bool), Failure> {
    let (charges, had_room) = sorted_charges(replay)?;
    let mut needs = vec![Needs::default(); replay.plan.rules.len()];
    let mut count = |(_, rule, need): Client| *needs[rule].0.entry(need).or_default() += 1;
    let (mut client, mut bucket) = (None::<Client>, None);
    let measured = charges.for_each(|charge| {
        if let Some(done) = client.take_if(|(counter, ..)| *counter != charge.counter) {
            count(done);
        }
        let (.., need) = client.get_or_insert_with(|| {
            let quota = &replay.plan.rules[charge.rule].rule.quota;
            let period = quota.period().filter(|_| is_bucket(quota));
            bucket = period.map(|period| BucketNeed::new(period.as_micros(), own_burst(quota)));
            (charge.counter, charge.rule, 0)
        });
        *need = (*need).max(match &mut bucket {
            Some(bucket) => bucket.add(charge.micros, charge.cost, charge.is_refunded),
            // What the other algorithms hold does not depend on the count.
            None => charge.used,
        });
        Ok(())
    });
    measured.map_err(temporary_file_failure)?;
    client.into_iter().for_each(count);
    Ok((needs, had_room))
}

fn is_bucket(quota: &Quota) -> bool {
    quota.algorithm() == Algorithm::TokenBucket
}

fn sorted_charges(replay: &Replay<'_>) -> Result<(Sorter<Charge>, bool), Failure> {
    let rules = &replay.plan.rules;
    let measured = rules.iter().filter(|one| obstacle(one.rule).is_none());
    let lifted = measured.map(|one| {
        let quota = &one.rule.quota;
        let largest = with_count(quota, MAX_AMOUNT).filter(|_| !is_bucket(quota));
        let mut rule = one.adapt(largest.unwrap_or_else(|| Quota::per_second(MAX_AMOUNT)));
        // It charges the requests of its own quota, and does nothing else.
        rule.tiers.iter_mut().for_each(|(_, quota)| *quota = None);
        rule.options = Default::default();
        rule
    });
    let mut sorter = Sorter::new(BUFFER_BYTES);
    let had_room = simulation::run(replay, lifted.collect(), "Measuring", |outcome| {
        let entry = outcome.request.entry;
        for (rule, event) in outcome.events {
            let Event::Check(check) = event else { continue };
            let charge = Charge {
                counter: check.counter,
                rule,
                cost: check.cost,
                used: check.used,
                micros: entry.time.micros,
                is_refunded: (entry.status).is_some_and(|status| rules[rule].rule.refunds(status)),
            };
            sorter.add(check.counter.cast_signed(), &charge)?;
        }
        Ok(())
    })?;
    sorter.end_log().map_err(temporary_file_failure)?;
    Ok((sorter, had_room))
}
