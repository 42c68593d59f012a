//! A simulated Redis, alone or as a Cluster. It reads the real calls and writes real replies, but
//! decides with the Rust algorithms, which the property tests hold to the same answers as the Lua.

use std::collections::{HashMap, HashSet};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::{Buf, BufMut};
use fastrand::Rng;
use ratelimit_core::{
    Verdict,
    engine::{Action, Micros, Outcome, Taken},
};
use redis::{Arg, Cmd, Pipeline, Value};

use super::fleet::FleetKeys;
use crate::{
    Check, Limit, Usage,
    store::{
        memory::{Memory, Run},
        op::Op,
        redis::script::{DECIDE, SYNC, Script},
    },
    support::clock::micros,
    transport::{
        Address,
        simulation::{HASH_SLOTS, SlotRange, hash_slot},
    },
    uid::digest::{Digest, Digester},
};

pub(super) struct Server {
    /// One is a lone server. Shard `n` listens on port `n + 1`.
    pub(super) shards: usize,
    /// Each move hands every range of slots to the next shard.
    pub(super) moves: usize,
    /// The next move has begun.
    pub(super) is_migrating: bool,
    /// The slots whose keys have gone to the next shard, by the move in which they went.
    migrated: HashSet<(usize, u16)>,
    /// The pairs of shard and script that are cached.
    pub(super) scripts: HashSet<(usize, Option<usize>)>,
    /// How many takes have run on each account, admitted or not.
    pub(super) takes: HashMap<Digest, u64>,
    /// What has been spent on each account, less the refunds that were asked for.
    spent: HashMap<Digest, u64>,
    limits: Vec<Limit>,
    counters: Memory,
    pub(super) fleet: FleetKeys,
    rng: Rng,
}

impl Server {
    pub(super) fn new(shards: usize, limits: &[Limit], rng: Rng) -> Self {
        Self {
            shards,
            moves: 0,
            is_migrating: false,
            migrated: HashSet::new(),
            scripts: HashSet::new(),
            takes: HashMap::new(),
            spent: HashMap::new(),
            limits: limits.to_vec(),
            counters: Memory::new(2_000),
            fleet: FleetKeys::modelled(),
            rng,
        }
    }

    pub(super) fn slot_map(&self) -> Vec<SlotRange> {
        let size = usize::from(HASH_SLOTS).div_ceil(self.shards);
        let range = |index: usize| SlotRange {
            slots: (index * size) as u16..=((index + 1) * size - 1) as u16,
            primary: Address::Tcp {
                host: "redis".into(),
                port: ((index + self.moves) % self.shards + 1) as u16,
            },
        };
        (0..self.shards).map(range).collect()
    }

    /// What is left for `uid` at the time of day `now`.
    pub(super) fn remaining(&self, limit: &Limit, uid: &str, now: Micros) -> u64 {
        let peek = Check::new(limit, uid)
            .cost(0)
            .take(&Digester::for_uids(None));
        let mut usages = [peek];
        self.counters.apply(&mut usages, Run::whole_quota(now));
        usages[0].answer.unwrap().remaining
    }

    /// What `uid` has been charged so far, whatever has been refilled since.
    pub(super) fn charged(&self, uid: &str, limit: &Limit) -> u64 {
        let take = Check::new(limit, uid).take(&Digester::for_uids(None));
        let spent = self.spent.get(&take.op.account());
        spent.copied().unwrap_or(0)
    }

    pub(super) fn has_taken(&self, uid: &str, limit: &Limit) -> bool {
        let take = Check::new(limit, uid).take(&Digester::for_uids(None));
        self.takes.contains_key(&take.op.account())
    }

    pub(super) fn run(&mut self, shard: usize, pipeline: &Pipeline, now: Micros) -> Vec<Value> {
        let mut is_asking = false;
        let run = |command: &Cmd| {
            let words = command.args_iter().map(|word| match word {
                Arg::Simple(word) => word,
                _ => unreachable!("no command has a cursor"),
            });
            let words: Vec<_> = words.collect();
            let was_asking = std::mem::replace(&mut is_asking, words[0] == b"ASKING");
            if is_asking {
                return Value::Okay;
            }
            let is_script = words[0].starts_with(b"EVAL");
            let (keys, arguments) = match is_script {
                true => words[3..].split_at(text(words[2]).parse().unwrap()),
                false => words[1..].split_at(1),
            };
            if let Some(redirect) = self.redirect(shard, keys, was_asking) {
                return error(&redirect);
            }
            let is = |script: &Script| script.is_named_by(words[1]);
            let name = [&DECIDE, &SYNC].iter().position(|script| is(script));
            let cached = (shard, name);
            if words[0] == b"EVAL" {
                self.scripts.insert(cached);
            } else if is_script && !self.scripts.contains(&cached) {
                return error("NOSCRIPT No matching script");
            }
            match name {
                Some(0) => Value::BulkString(self.decide(keys, arguments, now)),
                name => self.fleet.run(&words, name.is_some(), now),
            }
        };
        pipeline.cmd_iter().map(run).collect()
    }

    fn redirect(&mut self, shard: usize, keys: &[&[u8]], is_asking: bool) -> Option<String> {
        if self.shards == 1 {
            return None;
        }
        let slot = hash_slot(tag(keys[0]).as_bytes());
        assert!(keys.iter().all(|key| tag(key) == tag(keys[0])), "CROSSSLOT");
        let index = usize::from(slot) / usize::from(HASH_SLOTS).div_ceil(self.shards);
        let owner = (index + self.moves) % self.shards;
        let next = (owner + 1) % self.shards;
        if shard == owner && self.is_migrating {
            if self.rng.u8(..3) == 0 {
                self.migrated.insert((self.moves, slot));
            }
            if self.migrated.contains(&(self.moves, slot)) {
                return Some(format!("ASK {slot} redis:{}", next + 1));
            }
            return self.rng.bool().then(|| "TRYAGAIN later".into());
        }
        let is_served = shard == owner || (shard == next && self.is_migrating && is_asking);
        (!is_served).then(|| format!("MOVED {slot} redis:{}", owner + 1))
    }

    fn decide(&mut self, keys: &[&[u8]], arguments: &[&[u8]], now: Micros) -> Vec<u8> {
        let (mut bytes, mut reply) = (arguments[0], (now as f64).to_le_bytes().to_vec());
        let mut keys_in_turn = keys.iter();
        while !bytes.is_empty() {
            if arguments.len() > 1 {
                let (usages, times, is_dry) = self.read_request(&mut bytes, keys);
                let (admitted, rows) = self.apply(&usages, times, is_dry, now);
                rows.iter()
                    .flatten()
                    .for_each(|usage| put(usage, admitted, &mut reply));
                continue;
            }
            let [length, times, width] = [(); 3].map(|()| bytes.get_u16_le());
            let mut read_cost = |_| {
                let cost = (&bytes[1..]).get_f64_le() as u64;
                bytes.advance(1 + 4 * 8);
                cost
            };
            let costs: Vec<_> = (0..width).map(&mut read_cost).collect();
            for _ in 0..length {
                let take = |&cost| Usage::new(self.take(keys_in_turn.next().unwrap(), cost), &[]);
                let usages: Vec<_> = costs.iter().map(take).collect();
                let (admitted, rows) = self.apply(&usages, times, false, now);
                for index in 0..costs.len() {
                    rows.iter()
                        .for_each(|row| put(&row[index], admitted, &mut reply));
                }
            }
        }
        reply
    }

    fn read_request(&self, bytes: &mut &[u8], keys: &[&[u8]]) -> (Vec<Usage>, u16, bool) {
        let mut usages = Vec::new();
        loop {
            let (next, times, code) = (bytes.get_u8(), bytes.get_u16_le(), bytes.get_u8());
            let (_terms, key) = (bytes.get_u16_le(), usize::from(bytes.get_u16_le()));
            let [amount, detail] = [(); 2].map(|()| bytes.get_f64_le() as u64);
            let (_claimant, needs_one) = (bytes.get_u32_le(), bytes.get_u8() == 1);
            let mut op = self.take(keys[key - 1], amount);
            let (cost, slot, stamp) = (amount, detail, detail);
            match (code, &mut op.action) {
                (0 | 1, Action::Take { slot, is_free, .. }) => {
                    (*slot, *is_free) = (detail, cost == 0 && !needs_one)
                }
                (2, action) => *action = Action::Charge { amount, stamp },
                (3, action) => *action = Action::Refund { amount, stamp },
                (5, action) => *action = Action::Release { cost, slot },
                (6, action) => *action = Action::Renew { cost, slot },
                _ => unreachable!("no schedule sends the action {code}"),
            }
            usages.push(Usage::new(op, &[]));
            if next != 1 {
                return (usages, times, next == 2);
            }
        }
    }

    /// Returns how many were admitted, and the answers to the last of those and to the first refused.
    fn apply(
        &mut self,
        usages: &[Usage],
        times: u16,
        is_dry: bool,
        now: Micros,
    ) -> (u16, Vec<Vec<Usage>>) {
        for Usage { op, .. } in usages.iter().filter(|usage| usage.op.is_take()) {
            *self.takes.entry(op.account()).or_default() += u64::from(times);
        }
        let mut last_admitted = None;
        for admitted in 0..times {
            let (mut row, mut run) = (usages.to_vec(), Run::whole_quota(now));
            run.others_fit = !is_dry;
            self.counters.apply(&mut row, run);
            if is_dry || row.iter().any(Usage::refuses) {
                return (admitted, last_admitted.into_iter().chain([row]).collect());
            }
            for Usage { op, .. } in &row {
                let spent = self.spent.entry(op.account()).or_default();
                match op.action {
                    Action::Charge { amount, .. } => *spent += amount,
                    Action::Refund { amount, .. } => *spent -= amount,
                    _ => *spent += op.cost(),
                }
            }
            last_admitted = Some(row);
        }
        (times, last_admitted.into_iter().collect())
    }

    fn take(&self, key: &[u8], cost: u64) -> Op {
        let name = text(key).rsplit(':').nth(1).unwrap();
        let limit = self
            .limits
            .iter()
            .find(|limit| limit.name() == name)
            .unwrap();
        let uid = Digest(
            URL_SAFE_NO_PAD
                .decode(tag(key))
                .unwrap()
                .try_into()
                .unwrap(),
        );
        let take = Check::new(limit, "any")
            .cost(cost)
            .take(&Digester::for_names());
        Op { uid, ..take.op }
    }
}

fn put(usage: &Usage, admitted: u16, reply: &mut Vec<u8>) {
    let Outcome {
        verdict,
        remaining,
        reset,
        taken,
        ..
    } = usage.answer.unwrap();
    let (code, value) = match (verdict, taken) {
        (_, Taken::Spent(stamp)) => (1, Some(stamp)),
        (_, Taken::Held) => (2, Some(0)),
        (Verdict::Allowed, _) => (0, Some(0)),
        (Verdict::NeverFits, _) => (5, None),
        (verdict, _) => (3, verdict.retry_after().map(micros)),
    };
    reply.put_u8(code);
    reply.put_u16_le(admitted);
    for number in [value, Some(remaining), reset] {
        reply.put_f64_le(number.map_or(-1.0, |number| number as f64));
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn tag(key: &[u8]) -> &str {
    text(key).split(['{', '}']).nth(1).unwrap()
}

fn error(text: &str) -> Value {
    redis::parse_redis_value(format!("-{text}\r\n").as_bytes()).unwrap()
}
