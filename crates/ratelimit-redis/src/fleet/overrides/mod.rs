//! The overrides and blocks. Each process keeps all of them in memory, so a check needs no round
//! trip for them, and Redis can lose them without harm.

mod change;
mod format;
pub(crate) mod history;
mod in_force;
pub(crate) mod listed;
mod replacement;
mod replication;
mod table;
mod write;

use std::{
    collections::VecDeque,
    net::IpAddr,
    sync::{
        Arc, Mutex, RwLock, RwLockReadGuard,
        atomic::{
            AtomicU8,
            Ordering::{Acquire, Release},
        },
    },
};

use ratelimit_core::internal::{OnceAMinute, unpoisoned};
use tokio::sync::watch;

use self::{
    history::HistoryEntry,
    in_force::{HAS_BLOCKS, HAS_CALLER_BLOCKS, HAS_OVERRIDES, INCOMPLETE, WAITING},
    replication::Progress,
    table::{Kind, Table},
};
use crate::{
    Error,
    store::{
        op::Op,
        redis::{Redis, ScriptError},
    },
    support::clock::Clock,
    uid::{address::unwrap_ipv4, digest::Digest},
};

pub use self::{
    change::{Change, Setting, Subject},
    in_force::InForce,
};

pub(crate) struct Overrides {
    /// The bits of [`InForce`].
    flags: AtomicU8,
    table: RwLock<Table>,
    /// Wakes the checks that wait while `WAITING` is set.
    is_waiting: watch::Sender<bool>,
    /// Held by the one task that is reading from Redis.
    progress: Arc<tokio::sync::Mutex<Progress>>,
    /// A store in memory has none.
    redis: Option<Redis>,
    /// That of a store in memory.
    history: Mutex<VecDeque<HistoryEntry>>,
    clock: Clock,
    warning: OnceAMinute,
}

impl Overrides {
    pub(super) fn new(redis: Option<&Redis>, has_sync: bool, clock: &Clock) -> Arc<Self> {
        let must_load = has_sync && redis.is_some();
        Arc::new(Self {
            flags: AtomicU8::new(if must_load { INCOMPLETE | WAITING } else { 0 }),
            table: RwLock::default(),
            is_waiting: watch::Sender::new(must_load),
            progress: Arc::default(),
            redis: redis.cloned(),
            history: Mutex::default(),
            clock: clock.clone(),
            warning: OnceAMinute::default(),
        })
    }

    #[inline]
    pub(super) fn in_force(&self) -> InForce {
        InForce(self.flags.load(Acquire))
    }

    pub(super) fn apply<'a>(&self, ops: impl Iterator<Item = &'a mut Op>) {
        let (is_incomplete, table) = (self.has(INCOMPLETE), self.table());
        for op in ops {
            match table.replacement(op, || self.clock.ticks()) {
                Some(replacement) => replacement.apply(op),
                // The quota may be the wrong one, so a refusal must not lead to a ban.
                None if is_incomplete => op.make_quiet(),
                None => {}
            }
        }
    }

    pub(crate) fn is_blocked(&self, ip: IpAddr) -> bool {
        if !self.has(HAS_BLOCKS) {
            return false;
        }
        let table = self.table();
        let holds = |ip| table.blocks_address(ip, || self.clock.ticks());
        let (ip, unwrapped) = (ip.to_canonical(), unwrap_ipv4(ip));
        holds(ip) || (unwrapped != ip && holds(unwrapped))
    }

    pub(crate) fn is_caller_blocked(&self, id: impl FnOnce() -> Digest) -> bool {
        self.has(HAS_CALLER_BLOCKS) && self.table().blocks_caller(id(), || self.clock.ticks())
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.flags.load(Acquire) & flag != 0
    }

    fn set_flag(&self, flag: u8, is_set: bool) {
        match is_set {
            true => self.flags.fetch_or(flag, Release),
            false => self.flags.fetch_and(!flag, Release),
        };
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        unpoisoned(self.table.read())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = unpoisoned(self.table.write());
        let result = change(&mut table);
        let flag = |kind| match kind {
            Kind::Override | Kind::OverrideForAll => HAS_OVERRIDES,
            Kind::Range { .. } => HAS_BLOCKS,
            Kind::Caller => HAS_CALLER_BLOCKS,
            Kind::Unknown => 0,
        };
        let present = table.kinds().fold(0, |flags, kind| flags | flag(kind));
        for flag in [HAS_OVERRIDES, HAS_BLOCKS, HAS_CALLER_BLOCKS] {
            self.set_flag(flag, present & flag != 0);
        }
        result
    }

    /// Holds checks back, or lets them go on with what has been loaded.
    fn set_waiting(&self, is_waiting: bool) {
        self.is_waiting.send_if_modified(|own| {
            self.set_flag(WAITING, is_waiting);
            std::mem::replace(own, is_waiting) != is_waiting
        });
    }

    fn mark_complete(&self) {
        self.set_flag(INCOMPLETE, false);
        self.set_waiting(false);
    }
}

fn failed(verb: &str, error: &ScriptError) -> Error {
    Error::unavailable(format!(
        "the overrides and blocks cannot be {verb}: {error}"
    ))
}
