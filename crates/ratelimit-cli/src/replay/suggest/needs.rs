//! The count that each client needs under each rule to have no request refused.
//!
//! The requests go to the rules with their limits lifted. The charges are then sorted by client, so
//! that only one client is in memory at a time.

use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    io,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, quality::FixedState};
use ratelimit_http::{
    Algorithm, Gate, ManualClock, Policy, Quota,
    internal::{Internals, MAX_AMOUNT, RuleSummary, admit, with_rules},
};

use super::{bucket::BucketNeed, own_burst, share::Share, with_count};
use crate::{
    failure::{Exit, Failure},
    replay::{
        Replay,
        sort::{Sorted, Sorter, temporary_file_failure},
    },
};

/// How many clients need each count, under one rule.
#[derive(Clone, Default)]
pub(super) struct Needs(BTreeMap<u64, u64>);

impl Needs {
    pub(super) fn clients(&self) -> u64 {
        self.0.values().sum()
    }

    /// The least count that is enough for a share of the clients.
    pub(super) fn count_for(&self, share: Share) -> u64 {
        let (wanted, mut spared) = (share.of(self.clients()), 0);
        let enough = self.0.iter().find(|(_, clients)| {
            spared += *clients;
            spared >= wanted
        });
        enough.map_or(0, |(count, _)| *count)
    }
}

/// What one rule charged one request.
#[derive(Default)]
struct Charge {
    /// A hash of the rule and the uid.
    client: u64,
    rule: usize,
    cost: u64,
    /// What the counter held with this charge.
    used: u64,
    micros: u64,
    is_refunded: bool,
}

/// The needs under each of `rules`, and whether there was room for every counter.
pub(super) fn measure(
    replay: &mut Replay<'_>,
    policy: &Policy,
    rules: &[RuleSummary<'_>],
) -> Result<(Vec<Needs>, bool), Failure> {
    let (mut charges, is_complete) = sorted_charges(replay, policy, rules)?;
    let mut needs = vec![Needs::default(); rules.len()];
    let mut next = Charge::read(&mut charges)?;
    while let Some(Charge { client, rule, .. }) = next {
        let quota = rules[rule].quota;
        let period = quota.period().filter(|_| is_bucket(quota));
        let mut bucket = period.map(|period| BucketNeed::new(period.as_micros(), own_burst(quota)));
        let mut need = 0;
        while let Some(charge) = next.take_if(|charge| charge.client == client) {
            need = need.max(match &mut bucket {
                Some(bucket) => bucket.add(charge.micros, charge.cost, charge.is_refunded),
                // What the other algorithms hold does not depend on the count.
                None => charge.used,
            });
            next = Charge::read(&mut charges)?;
        }
        *needs[rule].0.entry(need).or_default() += 1;
    }
    Ok((needs, is_complete))
}

fn is_bucket(quota: &Quota) -> bool {
    quota.algorithm() == Algorithm::TokenBucket
}

fn sorted_charges(
    replay: &mut Replay<'_>,
    policy: &Policy,
    rules: &[RuleSummary<'_>],
) -> Result<(Sorted, bool), Failure> {
    let indexes: HashMap<String, _> = rules.iter().map(|rule| rule.name.into()).zip(0..).collect();
    let charges = Arc::<Mutex<Vec<Charge>>>::default();
    let (clock, decided) = (ManualClock::at(SystemTime::UNIX_EPOCH), charges.clone());
    let limiter = replay
        .limiter()
        .clock(clock.clone())
        .on_decision(move |event| {
            let usage = event.usage();
            let rule = indexes[usage.limit().name()];
            let mut charges = decided.lock().unwrap_or_else(PoisonError::into_inner);
            charges.push(Charge {
                client: FixedState::default().hash_one((rule, event.uid())),
                rule,
                cost: usage.cost(),
                used: usage.used().unwrap_or(0),
                ..Charge::default()
            });
        });
    let lifted = rules.iter().map(|rule| {
        let largest = with_count(rule.quota, MAX_AMOUNT).filter(|_| !is_bucket(rule.quota));
        rule.counting_only(largest.unwrap_or_else(|| Quota::per_second(MAX_AMOUNT)))
    });
    let gate = limiter
        .memory()
        .and_then(|limiter| Gate::new(limiter, with_rules(policy, lifted.collect())))
        .map_err(|error| Exit::BadFile.because(error))?;

    let mut sorter = Sorter::new();
    replay.for_each("Measuring", |request| {
        let (time, status) = (request.entry.time.instant, request.entry.status);
        let micros = time.as_microsecond().unsigned_abs();
        clock.set(SystemTime::UNIX_EPOCH + Duration::from_micros(micros));
        if let (Ok(Ok(guard)), Some(status)) = (admit(&gate, request).try_ready(), status) {
            guard.on_status(status);
        }
        let mut charges = charges.lock().unwrap_or_else(PoisonError::into_inner);
        charges.drain(..).try_for_each(|mut charge| {
            charge.micros = micros;
            charge.is_refunded = status.is_some_and(|status| rules[charge.rule].refunds(status));
            charge.write(&mut sorter)
        })
    })?;
    sorter.end_log().map_err(temporary_file_failure)?;
    Ok((sorter.finish(), Internals(gate.limiter()).evictions() == 0))
}

impl Charge {
    fn write(&self, sorter: &mut Sorter) -> io::Result<()> {
        let (rule, is_refunded) = (self.rule as u64, self.is_refunded.into());
        let words = [
            self.client,
            rule,
            self.cost,
            self.used,
            self.micros,
            is_refunded,
        ];
        sorter.add(
            self.client.cast_signed(),
            words.map(u64::to_le_bytes).as_flattened(),
        )
    }

    fn read(charges: &mut Sorted) -> Result<Option<Self>, Failure> {
        let record = charges.next().map_err(temporary_file_failure)?;
        let words = record.and_then(|record| record.as_chunks().0.first_chunk());
        Ok(words.map(|words| {
            let [client, rule, cost, used, micros, is_refunded] = words.map(u64::from_le_bytes);
            Self {
                client,
                rule: rule as usize,
                cost,
                used,
                micros,
                is_refunded: is_refunded != 0,
            }
        }))
    }
}
