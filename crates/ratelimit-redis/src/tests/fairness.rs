//! Seeded random timelines of quota changes, refunds, debt, bans, pauses and waits, through whole
//! limiters. Three clients share each limit: one keeps to the rules, one logs in many times at once,
//! and one is greedy.

use std::{collections::HashMap, mem, time::Duration};

use fastrand::Rng;
use ratelimit_core::{
    Algorithm::{self, *},
    Quota, Verdict,
    engine::Micros,
};

use super::{
    property::{seeds, up_to},
    rig::*,
    traffic::{Answered, Traffic},
};
use crate::{Ban, Check, Limit, Receipt, support::clock::micros};

const RATES: [Algorithm; 5] = [
    TokenBucket,
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    Calendar,
];

/// Redis expires keys on whole milliseconds.
const ROUNDING: Micros = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Client {
    Careful,
    Parallel,
    Greedy,
}

#[derive(Debug)]
struct Sent {
    client: Client,
    at: Micros,
    cost: u64,
    period_changes: u64,
}

struct Timeline<'a> {
    seed: u64,
    rng: Rng,
    traffic: Traffic<'a>,
    /// One limit under each of its quotas, and which of them is in force.
    limits: Vec<Limit>,
    current: usize,
    /// Until then, checks may be waiting under another quota.
    mixed_until: Micros,
    /// The number of the first check under the quota in force.
    first_since_change: usize,
    period_changes: u64,
    ban_length: Micros,
    sent: Vec<Sent>,
    /// The careful client's charges that may still count, each with its number and receipt.
    charges: Vec<(usize, Option<Receipt>)>,
    /// What the greedy client has been charged past its quota by settling.
    debt: u64,
    paused_until: Micros,
    seen: HashMap<(Client, &'static str), u32>,
}

on_both_stores! {
    async fn a_client_within_every_quota_is_served_and_no_wait_outlasts_its_cause(rig) {
        let mut seen = HashMap::<_, u32>::new();
        // On Redis each step of the clock is a call.
        for seed in seeds().step_by(if rig.server.is_some() { 3 } else { 1 }) {
            let mut timeline = Timeline::new(&rig, seed);
            for _ in 0..60 {
                timeline.step().await;
            }
            for (case, count) in timeline.seen {
                *seen.entry(case).or_default() += count;
            }
        }
        let cases = [
            (Client::Careful, "allowed"),
            (Client::Parallel, "refused"),
            (Client::Greedy, "waited"),
            (Client::Greedy, "refused"),
            (Client::Greedy, "banned"),
            (Client::Greedy, "retried"),
        ];
        assert!(cases.iter().all(|case| seen.get(case) > Some(&20)), "{seen:?}");
    }
}

impl<'a> Timeline<'a> {
    fn new(rig: &'a Rig, seed: u64) -> Self {
        let (mut rng, algorithm) = (Rng::with_seed(seed), RATES[seed as usize % RATES.len()]);
        let (waits, bans, one_period) = (rng.bool(), rng.bool(), rng.bool());
        let (max_wait, ban_length) = (millis(rng.u64(1..200_000)), secs(rng.u64(1..300)));
        let ban = Ban::lasting(ban_length).after(rng.u32(1..5), secs(600));
        let mut period = secs(60);
        let limits = (0..3).map(|_| {
            if algorithm != Calendar && !one_period {
                period = millis(rng.u64(1_000..120_000));
            }
            let count = 1 + up_to(&mut rng, 1_000);
            let quota = Quota::try_new(algorithm, count, period).unwrap();
            let burst = 1 + up_to(&mut rng, 2 * count);
            let quota = quota.clone().try_burst(burst).unwrap_or(quota);
            let mut limit = Limit::new(format!("seed-{seed}"), quota);
            if waits {
                limit = limit.max_wait(max_wait);
            }
            if bans {
                limit = limit.ban(ban.excuse_unsettled());
            }
            limit
        });
        Self {
            seed,
            limits: limits.collect(),
            traffic: Traffic::new(rig, rng.usize(1..=2)),
            rng,
            current: 0,
            mixed_until: 0,
            first_since_change: 0,
            period_changes: 0,
            ban_length: micros(ban_length),
            sent: Vec::new(),
            charges: Vec::new(),
            debt: 0,
            paused_until: 0,
            seen: HashMap::new(),
        }
    }

    async fn step(&mut self) {
        let capacity = self.limit().quota().capacity();
        let process = self.rng.usize(..2);
        match self.rng.u8(..16) {
            0 => {
                let old_period = period(self.limit().quota());
                self.current = self.rng.usize(..self.limits.len());
                self.period_changes += u64::from(period(self.limit().quota()) != old_period);
                self.first_since_change = self.sent.len();
                self.mixed_until = self.now() + self.limit().longest_wait().unwrap_or(0);
            }
            1 if !self.charges.is_empty() => self.refund_a_charge().await,
            2 if self.limit().longest_wait().is_some() => {
                let length = up_to(&mut self.rng, 300_000_000);
                self.paused_until = self.paused_until.max(self.now() + length);
                let (limiter, length) = (&self.traffic.processes[0], Duration::from_micros(length));
                limiter.pause(self.limit(), "Greedy", length).await.unwrap();
            }
            // A waiting login would be refunded in time, and the test does that only between steps.
            3 if self.limit().longest_wait().is_none() => {
                for _ in 0..8 {
                    self.send(Client::Parallel, 0, capacity.div_ceil(4));
                }
            }
            3..6 => {
                for _ in 0..up_to(&mut self.rng, 8) {
                    let cost = up_to(&mut self.rng, capacity);
                    self.send(Client::Greedy, process, cost);
                }
            }
            6 if self.traffic.processes.len() == 1 && self.now() >= self.mixed_until => {
                self.retry_after_a_refusal().await
            }
            6..11 => {
                let most = self.room_under_every_quota();
                if most > 0 {
                    let cost = [most, up_to(&mut self.rng, most)][self.rng.usize(..2)];
                    self.send(Client::Careful, process, cost);
                }
            }
            _ => {
                let span = self.rng.u64(..60_000_000) >> self.rng.u8(..8);
                self.traffic.run_for(Duration::from_micros(span)).await;
            }
        }
        self.judge_answers().await;
    }

    /// A retry after the reported wait must pass, since nothing else is sent meanwhile.
    async fn retry_after_a_refusal(&mut self) {
        let capacity = self.limit().quota().capacity();
        let cost = up_to(&mut self.rng, capacity);
        let first = self.send(Client::Greedy, 0, cost);
        self.traffic.settle().await;
        let answer = self
            .traffic
            .answers
            .iter()
            .find(|answer| answer.number == first);
        let Some(wait) = answer.and_then(|answer| answer.decision.retry_after()) else {
            return;
        };
        self.traffic.run_for(wait).await;
        let retry = self.send(Client::Greedy, 0, cost);
        let max_wait = self.limit().longest_wait().unwrap_or(0);
        self.traffic.run_for(Duration::from_micros(max_wait)).await;
        let answer = self
            .traffic
            .answers
            .iter()
            .find(|answer| answer.number == retry);
        let is_allowed = answer.is_some_and(|answer| answer.decision.is_allowed());
        assert!(
            is_allowed,
            "{wait:?} is too short, {}",
            self.describe(answer.unwrap())
        );
        *self.seen.entry((Client::Greedy, "retried")).or_default() += 1;
    }

    async fn judge_answers(&mut self) {
        self.traffic.settle().await;
        for answer in mem::take(&mut self.traffic.answers) {
            let (sent, case) = (&self.sent[answer.number], self.describe(&answer));
            let (client, held) = (sent.client, micros(answer.at) - sent.at);
            assert!(
                held <= self.limit().longest_wait().unwrap_or(0),
                "held too long, {case}"
            );
            let kind = match answer.decision.verdict() {
                Verdict::Allowed if held == 0 => "allowed",
                Verdict::Allowed => "waited",
                Verdict::Banned { .. } => "banned",
                _ => "refused",
            };
            assert!(
                client != Client::Careful || kind == "allowed",
                "{kind}, {case}"
            );
            assert!(
                client == Client::Greedy || kind != "banned",
                "{kind}, {case}"
            );
            if let Some(wait) = answer.decision.retry_after() {
                let longest = self.longest_wait(&answer);
                assert!(micros(wait) <= longest, "longer than {longest}, {case}");
            }
            *self.seen.entry((client, kind)).or_default() += 1;

            let cost = sent.cost;
            match (client, answer.decision.into_result()) {
                (Client::Careful, Ok(receipt)) => self.charges.push((answer.number, Some(receipt))),
                (Client::Parallel, Ok(receipt)) => receipt.refund().await.unwrap(),
                (Client::Greedy, Ok(receipt)) if self.rng.u8(..8) == 0 => {
                    let real_cost = self.rng.u64(..=2 * cost);
                    self.debt += real_cost.saturating_sub(cost);
                    receipt
                        .settle(receipt.usages()[0].limit().name(), real_cost)
                        .await
                        .unwrap();
                }
                _ => {}
            }
        }
    }

    /// The longest wait that the quotas, the debt, a queue, a pause or a ban can account for.
    fn longest_wait(&self, answer: &Answered) -> Micros {
        let refill = |quota: &Quota| match quota.algorithm() {
            TokenBucket => (quota.capacity() * period(quota)).div_ceil(quota.count()),
            SlidingCounter => 2 * period(quota),
            _ => period(quota),
        };
        let repayment = |quota: &Quota| match quota.algorithm() {
            TokenBucket => self.debt * (period(quota).div_ceil(quota.count()) + ROUNDING),
            _ => 0,
        };
        let longest = |time: &dyn Fn(&Quota) -> Micros| self.quotas().map(time).max().unwrap();
        let mut wait = longest(&refill) + longest(&repayment) + ROUNDING;
        if let Some(max_wait) = self.limit().longest_wait() {
            // Those ahead pass within `max_wait`, and each other process has a turn.
            let others = self.traffic.processes.len() as u64 - 1;
            wait += max_wait + others * longest(&refill);
            wait += self.paused_until.saturating_sub(micros(answer.at));
        }
        match answer.decision.verdict() {
            Verdict::Banned { .. } => wait.max(self.ban_length),
            _ => wait,
        }
    }

    async fn refund_a_charge(&mut self) {
        let index = self.rng.usize(..self.charges.len());
        let (number, receipt) = &mut self.charges[index];
        let (number, Some(receipt)) = (*number, receipt.take()) else {
            return;
        };
        // A refund goes by the quota of its charge, so it is a change there and back, and may be lost.
        let old_period = period(receipt.usages()[0].limit().quota());
        self.period_changes += 2 * u64::from(old_period != period(self.limit().quota()));
        receipt.refund().await.unwrap();
        if number >= self.first_since_change {
            self.charges.remove(index);
        }
    }

    /// What the careful client can spend now. Usage carries over a change, so it keeps to the least
    /// capacity at the least rate.
    fn room_under_every_quota(&self) -> u64 {
        let (now, algorithm) = (self.now(), self.limit().quota().algorithm());
        let capacity = self.quotas().map(Quota::capacity).min().unwrap();
        let longest = self.quotas().map(period).max().unwrap();
        let regained = |age: Micros, period_changes: u64| match algorithm {
            TokenBucket => {
                let gain = |quota: &Quota| age * quota.count() / period(quota);
                // A new period can lose the progress toward the next token.
                self.quotas()
                    .map(gain)
                    .min()
                    .unwrap()
                    .saturating_sub(period_changes)
            }
            // It stores no times, so a new period takes its counts to be as recent as they can be.
            SlidingCounter if age < 2 * longest * (1 + period_changes) => 0,
            _ if age < longest => 0,
            _ => u64::MAX,
        };
        let (mut spent, mut used) = (0, 0);
        for (number, _) in self.charges.iter().rev() {
            let sent = &self.sent[*number];
            let regained = regained(now - sent.at, self.period_changes - sent.period_changes);
            spent += sent.cost;
            used = used.max(spent - spent.min(regained));
        }
        capacity.saturating_sub(used)
    }

    fn send(&mut self, client: Client, process: usize, cost: u64) -> usize {
        let (at, uid) = (self.now(), format!("{client:?}"));
        self.sent.push(Sent {
            client,
            at,
            cost,
            period_changes: self.period_changes,
        });
        let check = Check::new(&self.limits[self.current], &uid).cost(cost);
        self.traffic.send_all(process, &[check])
    }

    fn describe(&self, answer: &Answered) -> String {
        let (seed, sent) = (self.seed, &self.sent[answer.number]);
        let (limit, max_wait) = (
            answer.decision.usages()[0].limit(),
            self.limit().longest_wait(),
        );
        format!(
            "seed {seed}: {sent:?} {answer:?} under {limit:?} of {:?}, {max_wait:?}",
            self.limits
        )
    }

    fn limit(&self) -> &Limit {
        &self.limits[self.current]
    }

    fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.limits.iter().map(Limit::quota)
    }

    fn now(&self) -> Micros {
        micros(self.traffic.elapsed())
    }
}

fn period(quota: &Quota) -> Micros {
    micros(quota.period().unwrap())
}
