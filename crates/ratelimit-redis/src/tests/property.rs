//! Seeded random timelines, fed to the Rust algorithms, the real Lua and a naive model.

use std::{collections::HashMap, time::Duration};

use fastrand::Rng;
use ratelimit_core::{
    Algorithm::{self, *},
    Quota, Verdict,
    engine::{ANY_STAMP, Account, Action, Micros, Outcome, Taken, Terms},
    internal::MAX_AMOUNT,
};

use super::{
    model::{Event, Model},
    rig::secs,
};
use crate::{
    Ban, Limit, Usage,
    store::{
        op::{Failure, Op},
        redis::blocking,
    },
    support::clock::micros,
    uid::digest::Digest,
};

const ALGORITHMS: [Algorithm; 7] = [
    TokenBucket,
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    Calendar,
    Stock,
    Concurrency,
];
const START: Micros = 1_800_000_000_000_000;
const LONGEST: Micros = 400 * 86_400 * 1_000_000;

/// `PROPERTY_SEEDS=20000` makes for a longer search, and `PROPERTY_SEEDS=900..1000` repeats a part.
pub(super) fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("PROPERTY_SEEDS").unwrap_or("210".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Both implementations, fed alike.
struct Twins {
    redis: redis::Connection,
    accounts: HashMap<Digest, Account>,
    now: Micros,
    seed: u64,
}

impl Twins {
    fn new(server: &test_servers::Redis, seed: u64, rng: &mut Rng) -> Self {
        server.run("FLUSHALL");
        Self {
            redis: server.connection(),
            accounts: HashMap::new(),
            now: START + rng.u64(..LONGEST),
            seed,
        }
    }

    /// Applies requests that arrive in one instant, and returns their answers once both agree.
    fn apply(&mut self, mut requests: Vec<Request>) -> Vec<Vec<Usage>> {
        blocking::apply(&mut self.redis, &mut requests, self.now);
        let in_rust = |(usages, is_dry): Request| {
            let mut all_fit = !is_dry;
            let ops = usages.iter().map(|usage| &usage.op);
            for op in ops.filter(|op| op.is_take() && op.limit.is_enforced()) {
                let account = self.accounts.entry(op.account()).or_default();
                all_fit &= account.fits(terms(&op.limit), self.now, op.needed());
            }
            for Usage { op, answer, .. } in &usages {
                let account = self.accounts.entry(op.account()).or_default();
                let mut outcome = account.apply(terms(&op.limit), self.now, op.action, all_fit);
                if op.claimant > 0 {
                    outcome.marks = account.mark(terms(&op.limit), self.now, op.limit.thresholds());
                }
                let (seed, now) = (self.seed, self.now);
                assert_eq!(
                    *answer,
                    Ok(outcome),
                    "Lua and Rust, seed {seed} at {now}: {op:?}"
                );
            }
            usages
        };
        requests.into_iter().map(in_rust).collect()
    }

    fn apply_one(&mut self, op: Op) -> Usage {
        self.apply(vec![request([op])]).remove(0).remove(0)
    }
}

/// Its usages, and whether they are only to be judged.
type Request = (Vec<Usage>, bool);

fn request(ops: impl IntoIterator<Item = Op>) -> Request {
    (
        ops.into_iter().map(|op| Usage::new(op, &[])).collect(),
        false,
    )
}

fn terms(limit: &Limit) -> Terms<'_> {
    Terms {
        quota: limit.quota(),
        ban: limit.ban_rule(),
        lease: limit.quota().lease_micros(),
        waits: limit.longest_wait().is_some(),
        is_soft: limit.is_soft(),
        overdraft: limit.overdraft(),
        is_queued: false,
    }
}

/// From 1 to `most`, with every order of magnitude as likely as any other.
pub(super) fn up_to(rng: &mut Rng, most: u64) -> u64 {
    let bits = rng.u32(1..=most.max(1).ilog2() + 1);
    rng.u64(1..1 << bits).min(most.max(1))
}

fn span(rng: &mut Rng, most: Micros) -> Duration {
    Duration::from_micros(up_to(rng, most).clamp(1_000, LONGEST))
}

/// A quota near `scale`, which is a count and a period.
fn quota(rng: &mut Rng, algorithm: Algorithm, scale: (u64, Micros)) -> Quota {
    let count = rng.u64(scale.0.div_ceil(2)..=scale.0);
    let period = match algorithm {
        Calendar => Duration::from_secs(if rng.bool() { 60 } else { 3_600 }),
        Stock | Concurrency => Duration::ZERO,
        _ => Duration::from_micros(rng.u64(scale.1 / 2..=scale.1).max(1_000)),
    };
    let mut quota = Quota::try_new(algorithm, count, period).unwrap();
    // An option that the algorithm or the bounds do not allow is left out.
    if rng.bool() {
        quota = (quota.clone().try_burst(up_to(rng, 2 * count))).unwrap_or(quota);
    }
    if rng.u8(..3) == 0 {
        quota = (quota.clone().try_floor(up_to(rng, count.min(4)))).unwrap_or(quota);
    }
    (quota.clone().try_lease(span(rng, scale.1))).unwrap_or(quota)
}

fn scale(rng: &mut Rng, algorithm: Algorithm) -> (u64, Micros) {
    let most = if rng.bool() { 30 } else { MAX_AMOUNT };
    let period = match algorithm {
        Calendar => 200_000_000,
        _ if rng.u8(..4) == 0 => LONGEST,
        _ => micros(span(rng, LONGEST)),
    };
    (up_to(rng, most), period)
}

/// Often lands on the very microsecond at which an answer changes, or the one before.
fn step(rng: &mut Rng, period: Micros, last: Option<&Usage>) -> Micros {
    let wait = last.and_then(|usage| {
        usage
            .verdict()
            .retry_after()
            .map(micros)
            .or(usage.outcome().reset)
    });
    match (rng.u8(..8), wait.filter(|wait| *wait <= 2 * period)) {
        (0, _) => 0,
        (1, Some(wait)) => wait,
        (2, Some(wait)) => wait - 1,
        (3, _) => rng.u64(..period),
        _ => up_to(rng, period / 4),
    }
}

fn cost(rng: &mut Rng, scale: u64) -> u64 {
    match rng.u8(..16) {
        0 => 0,
        1 => (scale + 1).min(MAX_AMOUNT),
        2..6 => rng.u64(..=scale / 2) + 1,
        _ => up_to(rng, scale),
    }
}

fn take(limit: &Limit, uid: u8, cost: u64, slot: u64) -> Op {
    let (strike, is_free) = (true, cost == 0 && slot.is_multiple_of(2));
    let slot = if limit.lends() { slot } else { 0 };
    Op::new(
        limit.clone(),
        Digest([uid; 16]),
        Action::Take {
            cost,
            slot,
            strike,
            is_free,
        },
    )
}

#[test]
fn rust_and_lua_keep_the_promises_of_the_naive_model() {
    let server = test_servers::Redis::start();
    let mut verdicts = HashMap::<_, u32>::new();
    for seed in seeds() {
        let (rng, algorithm) = (&mut Rng::with_seed(seed), ALGORITHMS[seed as usize % 7]);
        let scale = scale(rng, algorithm);
        let limit = Limit::new("api", quota(rng, algorithm, scale));
        let (mut twins, mut model) = (
            Twins::new(&server, seed, rng),
            Model::new(limit.quota().clone()),
        );
        let mut takes: Vec<Usage> = Vec::new();
        for slot in 0..80 {
            twins.now += step(rng, scale.1, takes.last());
            let op = take(&limit, 0, cost(rng, scale.0), slot);
            if algorithm.is_bucket() && rng.u8(..5) == 0 {
                let (amount, stamp) = (op.cost(), ANY_STAMP);
                twins.apply_one(op.then(Action::Refund { amount, stamp }));
                model.history.push((twins.now, Event::Grant(amount)));
            } else if let Some(held) = rng
                .choice(&takes)
                .filter(|take| take.holds_slot() && rng.u8(..4) == 0)
            {
                twins.apply_one(held.op.then(held.settlement(0).unwrap()));
                model.slots.retain(|(slot, ..)| *slot != held.op.slot());
            } else {
                let take = twins.apply_one(op);
                follow(&mut model, &take, twins.now, seed);
                *verdicts.entry((algorithm, take.refuses())).or_default() += 1;
                takes.push(take);
            }
        }
    }
    assert!(
        verdicts.len() == 14 && verdicts.values().all(|seen| *seen > 50),
        "{verdicts:?}"
    );
}

/// Holds a take's outcome against the model, and then tells the model of it.
fn follow(model: &mut Model, take: &Usage, now: Micros, seed: u64) {
    let (op, outcome) = (&take.op, take.outcome());
    let (cost, case) = (
        op.needed(),
        format!("seed {seed} at {now}: {op:?} {outcome:?}"),
    );
    assert_eq!(
        outcome.verdict.is_allowed(),
        model.fits(now, cost),
        "{case}"
    );
    assert_eq!(
        outcome.verdict == Verdict::NeverFits,
        cost > model.quota.capacity(),
        "{case}"
    );
    if let Some(wait) = outcome.verdict.retry_after().map(micros) {
        assert!(
            model.fits(now + wait, cost),
            "the wait is too short, {case}"
        );
        // A lent token may come back sooner than a new one.
        assert!(
            op.limit.lends() || !model.fits(now + wait - 1, cost),
            "the wait is too long, {case}"
        );
    }
    let cost = op.cost();
    if model.fits(now, cost) && cost > model.spendable(now) {
        let lapse = now + model.quota.lease_micros();
        model
            .slots
            .push((op.slot(), model.slot_weight(cost), lapse));
    } else if model.fits(now, cost) && cost > 0 {
        model.history.push((now, Event::Spend(cost)));
    }
    assert_eq!(
        outcome.remaining,
        model.spendable(now) + model.lendable(now),
        "{case}"
    );
}

/// One of the quotas that take turns, with only what it has admitted itself.
struct Turn {
    limit: Limit,
    model: Model,
    /// Its last admitted take, and when that was.
    last: Option<(Outcome, Micros)>,
}

/// Quotas that are whole this close together are taken for one.
const EXPIRY_GRAIN: Micros = 3_000;

#[test]
fn quotas_that_take_turns_keep_their_promises() {
    let server = test_servers::Redis::start();
    let mut seen = HashMap::<_, u32>::new();
    for seed in seeds() {
        let (rng, algorithm) = (&mut Rng::with_seed(seed), ALGORITHMS[seed as usize % 7]);
        let shared_period = rng.bool().then(|| rng.u64(1..200));
        let mut turns = [(); 2].map(|()| {
            let period = match algorithm {
                Calendar => [60, 3_600][rng.usize(..2)],
                Stock | Concurrency => 0,
                _ => shared_period.unwrap_or_else(|| up_to(rng, 4_000)),
            };
            let quota = Quota::try_new(algorithm, up_to(rng, 1_000), secs(period)).unwrap();
            let quota = quota.clone().try_burst(up_to(rng, 1_000)).unwrap_or(quota);
            let mut limit = Limit::new("api", quota.clone());
            if algorithm == Calendar {
                limit = limit.notify_at([50]);
            }
            Turn {
                limit,
                model: Model::new(quota),
                last: None,
            }
        });
        let mut twins = Twins::new(&server, seed, rng);
        let (mut admitted, mut current, mut last) = (Vec::<(Micros, u64)>::new(), 0, None);
        let mut alerts = Vec::new();
        let in_stock = turns[0].model.quota.capacity();
        if algorithm == Stock {
            twins.apply_one(take(&turns[0].limit, 0, 0, 0).then(Action::Reset));
        }
        for slot in 1..100 {
            current ^= usize::from(rng.u8(..4) == 0);
            let turn = &mut turns[current];
            let (limit, capacity) = (turn.limit.clone(), turn.model.quota.capacity());
            // The first two checks are in one instant, and no slot's lease runs out.
            if let Some(period) = limit.quota().period().filter(|_| slot > 2) {
                twins.now += step(rng, micros(period), last.as_ref());
            }
            let (now, case) = (
                twins.now,
                format!("seed {seed}, check {slot} under {limit:?}"),
            );
            let left = twins.apply_one(take(&limit, 0, 0, 0)).remaining();

            let total: u64 = admitted.iter().map(|(_, cost)| cost).sum();
            if algorithm == Stock {
                assert_eq!(
                    left,
                    capacity.min(in_stock - total),
                    "stock is lost, {case}"
                );
            } else if algorithm == Concurrency || slot <= 2 {
                assert_eq!(
                    left,
                    capacity.saturating_sub(total),
                    "usage is lost, {case}"
                );
            } else {
                assert!(
                    left >= capacity.saturating_sub(total),
                    "usage is made up, {case}"
                );
                assert!(
                    left <= turn.left_alone(now + EXPIRY_GRAIN),
                    "usage is erased, {case}"
                );
            }

            let cost = match algorithm.refills() {
                true => [left.max(1), up_to(rng, capacity)][rng.usize(..2)],
                false => up_to(rng, capacity / 8),
            };
            let mut op = take(&limit, 0, cost, slot);
            op.claimant = if limit.notifies() { slot as u32 } else { 0 };
            let usage = twins.apply_one(op);
            if let Some(wait) = usage.verdict().retry_after() {
                let longest =
                    wait_when_used_up(&limit, now, cost) + Duration::from_micros(EXPIRY_GRAIN);
                assert!(
                    wait <= longest,
                    "{wait:?} is longer than {longest:?}, {case}"
                );
            }
            if usage.has_taken() {
                admitted.push((now, cost));
                turn.model.history.push((now, Event::Spend(cost)));
                turn.last = Some((*usage.outcome(), now));
            }
            if limit.notifies() {
                let period = (limit.quota().clone(), limit.quota().calendar_period(now));
                let is_due = usage.has_reached_a_threshold() && !alerts.contains(&period);
                assert_eq!(usage.outcome().marks, u16::from(is_due), "alerts, {case}");
                alerts.extend(is_due.then_some(period));
            }
            *seen.entry((algorithm, usage.refuses())).or_default() += 1;
            last = Some(usage);
        }
        if algorithm == TokenBucket {
            assert_nothing_is_minted(
                turns.each_ref().map(|turn| &turn.model.quota),
                &admitted,
                seed,
            );
        }
    }
    assert!(
        seen.len() == 14 && seen.values().all(|seen| *seen > 50),
        "{seen:?}"
    );
}

impl Turn {
    /// The most that can be left, had no other quota spent since.
    fn left_alone(&self, now: Micros) -> u64 {
        match &self.last {
            // Another quota may have opened its window.
            Some((last, then)) if self.model.quota.algorithm() == FixedWindow => {
                let is_open = last.reset > Some(now - then);
                if is_open { last.remaining } else { u64::MAX }
            }
            _ => self.model.spendable(now),
        }
    }
}

fn wait_when_used_up(limit: &Limit, now: Micros, cost: u64) -> Duration {
    let mut account = Account::default();
    let mut spend = |cost| account.apply(terms(limit), now, take(limit, 0, cost, 0).action, true);
    spend(limit.quota().capacity());
    spend(cost).verdict.retry_after().unwrap()
}

/// In no span do two buckets admit more than the larger burst, plus the faster rate.
fn assert_nothing_is_minted(quotas: [&Quota; 2], admitted: &[(Micros, u64)], seed: u64) {
    let burst = quotas[0].capacity().max(quotas[1].capacity());
    for (first, (start, _)) in admitted.iter().enumerate() {
        let mut sum = 0;
        for (time, cost) in &admitted[first..] {
            let gain = |quota: &Quota| {
                ((time - start + EXPIRY_GRAIN) * quota.count())
                    .div_ceil(micros(quota.period().unwrap()))
            };
            let most = burst + gain(quotas[0]).max(gain(quotas[1]));
            sum += cost;
            assert!(
                sum <= most,
                "seed {seed}: {sum} pass in place of {most} under {quotas:?}"
            );
        }
    }
}

/// Adds what the model leaves out: batches, several limits at once, quotas that change, shadows,
/// soft limits, bans, pauses, thresholds, settlements, late charges, renewals, and a clock that steps back.
#[test]
fn rust_and_lua_agree_on_everything() {
    let server = test_servers::Redis::start();
    for seed in seeds() {
        let (rng, algorithm) = (&mut Rng::with_seed(seed), ALGORITHMS[seed as usize % 7]);
        let scale = scale(rng, algorithm);
        let other = *rng.choice(&ALGORITHMS).unwrap();
        let limits = [
            ("a", algorithm),
            ("a", algorithm),
            ("a", other),
            ("b", other),
        ]
        .map(|(name, algorithm)| {
            let limit = Limit::new(name, quota(rng, algorithm, scale));
            let ban = Ban::lasting(span(rng, scale.1)).after(rng.u32(1..6), span(rng, scale.1));
            let limit = if algorithm.refills() && rng.u8(..3) == 0 {
                limit.max_wait(span(rng, scale.1))
            } else {
                limit
            };
            let limit = if matches!(algorithm, FixedWindow | Calendar) && rng.bool() {
                limit.notify_at([rng.u16(1..100), 50, 100])
            } else {
                limit
            };
            match rng.u8(..8) {
                0 => limit.shadow(),
                1 | 2 => limit.ban(ban),
                3 if algorithm.refills() && !limit.lends() => limit.soft(),
                _ => limit,
            }
        });
        // A lapsed slot is cleared at a different moment in each, which only a step back shows.
        let steps_back = rng.bool() && !limits.iter().any(Limit::lends);
        let (mut twins, mut takes, mut slot) =
            (Twins::new(&server, seed, rng), Vec::<Usage>::new(), 0);
        for _ in 0..60 {
            twins.now += step(rng, scale.1, takes.last());
            if steps_back && rng.u8(..8) == 0 {
                // Expiry is lazy on both sides, and what is due must go before time turns back.
                let peeks = |limit| [0, 1].map(|uid| request([take(limit, uid, 0, 0)]));
                twins.apply(limits.iter().flat_map(peeks).collect());
                twins.now -= up_to(rng, scale.1);
            }
            let mut requests = Vec::new();
            for _ in 0..up_to(rng, 6) {
                if !takes.is_empty() && rng.u8(..3) == 0 {
                    let earlier =
                        takes.swap_remove(rng.usize(takes.len().saturating_sub(9)..takes.len()));
                    requests.extend(
                        adjustment(rng, &earlier, scale)
                            .map(|action| request([earlier.op.then(action)])),
                    );
                    continue;
                }
                let first = &limits[[0, 0, 0, 0, 0, 1, 1, 2][rng.usize(..8)]];
                let mut parts = vec![(first, rng.u8(..2), cost(rng, scale.0))];
                if rng.u8(..3) == 0 {
                    parts.push((&limits[3], rng.u8(..2), cost(rng, scale.0)));
                }
                for _ in 0..up_to(rng, 4) {
                    slot += 1;
                    let is_dry = rng.u8(..16) == 0;
                    let op = |&(limit, uid, cost): &(&Limit, _, _)| {
                        let mut op = take(limit, uid, cost, slot);
                        op.claimant = if limit.notifies() && !is_dry {
                            slot as u32
                        } else {
                            0
                        };
                        Usage::new(op, &[])
                    };
                    requests.push((parts.iter().map(op).collect(), is_dry));
                }
            }
            if !requests.is_empty() {
                takes.extend(
                    twins
                        .apply(requests)
                        .into_iter()
                        .flatten()
                        .filter(|usage| usage.op.is_take()),
                );
            }
        }
    }
}

/// The usual batch takes a way of its own through the script, which the test above seldom finds.
#[test]
fn rust_and_lua_agree_on_batches_of_plain_takes() {
    let server = test_servers::Redis::start();
    let mut split_requests = 0;
    for seed in seeds() {
        let rng = &mut Rng::with_seed(seed);
        let scale = scale(rng, TokenBucket);
        let plain = |rng: &mut Rng, name: &str, algorithm| {
            let mut quotas = std::iter::repeat_with(|| quota(rng, algorithm, scale));
            Limit::new(name, quotas.find(|quota| quota.lent() == 0).unwrap())
        };
        let mut limits = ["a", "b", "c"].map(|name| {
            let algorithm = [TokenBucket, FixedWindow][rng.usize(..2)];
            plain(rng, name, algorithm)
        });
        let (mut twins, mut last) = (Twins::new(&server, seed, rng), None);
        for _ in 0..20 {
            // A counter of another quota is left to the long way.
            if rng.u8(..4) == 0 {
                let limit = &mut limits[rng.usize(..3)];
                *limit = plain(rng, limit.name(), limit.quota().algorithm());
            }
            twins.now += step(rng, scale.1, last.as_ref());
            let (mut requests, mut parts, mut times) = (Vec::new(), Vec::new(), 1);
            for uid in 0..4 {
                // Half of the time, it has the shape of the request before.
                if uid == 0 || rng.bool() {
                    times = up_to(rng, 5) as usize;
                    parts = (limits[rng.usize(..3)..].iter())
                        .map(|limit| (limit, up_to(rng, limit.quota().capacity())))
                        .collect();
                }
                let takes = parts.iter().map(|(limit, cost)| take(limit, uid, *cost, 0));
                requests.extend(std::iter::repeat_n(request(takes), times));
            }
            let answered = twins.apply(requests);
            let is_refused = |usages: &[Usage]| usages.iter().any(Usage::refuses);
            split_requests += (answered.windows(2))
                .filter(|pair| pair[0].len() > 1 && pair[0][0].op.uid == pair[1][0].op.uid)
                .filter(|pair| !is_refused(&pair[0]) && is_refused(&pair[1]))
                .count();
            last = answered.into_iter().flatten().last();
        }
    }
    assert!(split_requests > 100, "{split_requests}");
}

#[test]
fn a_foreign_key_leaves_the_other_takes_of_its_request_decided() {
    let server = test_servers::Redis::start();
    let mut redis = server.connection();
    let (theirs, hour) = (Limit::new("theirs", Quota::per_day(9)), secs(3_600));
    // The first goes the short way through the script, and the second the long way.
    for quota in [Quota::fixed_window(2, hour), Quota::sliding_log(2, hour)] {
        let ours = Limit::new("ours", quota);
        let both = || request([take(&theirs, 0, 1, 0), take(&ours, 0, 1, 0)]);
        server.run("FLUSHALL");
        blocking::apply(&mut redis, &mut [request([take(&theirs, 0, 1, 0)])], START);
        let key = server.query::<Vec<String>>("KEYS *theirs*").remove(0);
        server.run(&format!("SET {key} text"));

        let mut answered = [both(), both(), both()];
        blocking::apply(&mut redis, &mut answered, START);
        assert!(
            answered
                .iter()
                .all(|(both, _)| both[0].answer == Err(Failure::Foreign))
        );
        let ours = answered
            .iter()
            .map(|(both, _)| (both[1].refuses(), both[1].answer.unwrap().remaining));
        assert!(ours.eq([(false, 1), (false, 0), (true, 0)]), "{answered:?}");
        assert_eq!(server.query::<String>(&format!("GET {key}")), "text");
    }
}

fn adjustment(rng: &mut Rng, earlier: &Usage, scale: (u64, Micros)) -> Option<Action> {
    let (amount, limit) = (cost(rng, scale.0), earlier.limit());
    Some(match rng.u8(..16) {
        0 => Action::Reset,
        1 | 2 if limit.ban_rule().is_some() => Action::Ban {
            length: rng.u64(..2) * limit.ban_rule()?.length,
        },
        3..6 if earlier.outcome().taken == Taken::Held => Action::Renew {
            cost: earlier.cost(),
            slot: earlier.op.slot(),
        },
        3..7 if limit.quota().algorithm().is_bucket() => Action::Refund {
            amount,
            stamp: ANY_STAMP,
        },
        12 if limit.counts_refusals() => Action::Strike,
        13 | 14 if limit.longest_wait().is_some() => Action::Pause {
            length: rng.u64(..3) * micros(span(rng, scale.1)),
        },
        15 if limit.longest_wait().is_some() => Action::Forecast {
            amount: amount.min(limit.quota().capacity()),
        },
        11 if earlier.has_taken() && !earlier.holds_slot() => match earlier.settlement(0)? {
            Action::Refund { stamp, .. } => Action::Charge { amount, stamp },
            other => other,
        },
        7..11 => earlier.settlement(0)?,
        _ => earlier.settlement(amount)?,
    })
}
