//! The overrides and blocks. Each process keeps all of them in memory, so a check needs no round
//! trip for them, and Redis can lose them without harm.

pub(crate) mod change;
mod entry;
pub(crate) mod history;
pub(crate) mod listed;
mod replacement;
mod replication;
mod table;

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
use tokio::sync::Notify;

pub(super) use self::replication::{ENTRIES, INDEX, OLD_HEAD};
use self::{history::HistoryEntry, replication::Progress, table::Table};
use crate::{
    store::{op::Op, redis::Redis},
    support::clock::Clock,
    uid::{address::unwrap_ipv4, digest::Digest},
};

/// A process that syncs has yet to load all the entries.
const INCOMPLETE: u8 = 1;
/// They are on their way, and checks wait for them.
const WAITING: u8 = 2;
const HAS_OVERRIDES: u8 = 4;
const HAS_BLOCKS: u8 = 8;
const HAS_CALLER_BLOCKS: u8 = 16;

/// What a request has to look for. It is all that one reads while there are no overrides or blocks.
#[derive(Debug, Clone, Copy)]
pub struct InForce(u8);

impl InForce {
    /// Whether the process is new, and the overrides and blocks are on their way.
    #[inline]
    pub fn is_loading(self) -> bool {
        self.0 & WAITING != 0
    }

    /// Whether any uid has an override, or may turn out to have one.
    #[inline]
    pub fn may_have_overrides(self) -> bool {
        self.0 & (INCOMPLETE | HAS_OVERRIDES) != 0
    }

    /// Whether any address is known to be blocked.
    #[inline]
    pub fn has_blocks(self) -> bool {
        self.0 & HAS_BLOCKS != 0
    }

    /// Whether any caller is known to be blocked.
    #[inline]
    pub fn has_caller_blocks(self) -> bool {
        self.0 & HAS_CALLER_BLOCKS != 0
    }
}

pub(crate) struct Overrides {
    /// The bits of [`InForce`].
    flags: AtomicU8,
    table: RwLock<Table>,
    /// Wakes the checks that wait while `WAITING` is set.
    wait_is_over: Notify,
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
            wait_is_over: Notify::new(),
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

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        unpoisoned(self.table.read())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = unpoisoned(self.table.write());
        let result = change(&mut table);
        let update = |flags| Some(flags & (INCOMPLETE | WAITING) | table.flags());
        _ = self.flags.fetch_update(Release, Acquire, update);
        result
    }

    /// Lets checks go on with what has been loaded.
    fn stop_waiting(&self) {
        self.flags.fetch_and(!WAITING, Release);
        self.wait_is_over.notify_waiters();
    }

    fn mark_complete(&self) {
        self.flags.fetch_and(!INCOMPLETE, Release);
        self.stop_waiting();
    }
}
