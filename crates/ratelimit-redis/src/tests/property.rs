//! Seeded random timelines, fed to the Rust algorithms, the real Lua and a naive model.

use std::{collections::HashMap, time::Duration};

use fastrand::Rng;
use ratelimit_core::{
    Algorithm::{self, *},
    Quota, Verdict,
    engine::{ANY_STAMP, Account, Action, Micros, Taken, Terms},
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

/// `PROPERTY_SEEDS=20000` makes for a longer search.
pub(super) fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PROPERTY_SEEDS").map_or(210, |seeds| seeds.parse().unwrap())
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
                    outcome.marks = account.mark(op.limit.quota(), self.now, op.limit.thresholds());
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
        let limits = ["a", "b", "c"].map(|name| {
            let algorithm = [TokenBucket, FixedWindow][rng.usize(..2)];
            let mut quotas = std::iter::repeat_with(|| quota(rng, algorithm, scale));
            Limit::new(name, quotas.find(|quota| quota.lent() == 0).unwrap())
        });
        let (mut twins, mut last) = (Twins::new(&server, seed, rng), None);
        for _ in 0..20 {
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
            length: rng.u64(..2) * micros(span(rng, scale.1)),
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
