//! The overrides and blocks, which each process keeps in memory.
//!
//! A sync brings Redis's head. If that has moved, the process reads the changes since its own
//! version. If its checksum then differs, it has missed a removal or Redis has lost a write, and it
//! reads all the entries into a new table, while the old one stays in force.

mod commands;
pub(crate) mod listed;
mod table;

use std::{
    mem,
    pin::pin,
    sync::{
        Arc, RwLock, RwLockReadGuard,
        atomic::{
            AtomicU8,
            Ordering::{Acquire, Release},
        },
    },
    time::Duration,
};

use futures_util::future::select;
use ratelimit_core::internal::{OnceAMinute, unpoisoned};
use tokio::sync::{Mutex, watch};

use self::table::Table;
use crate::{
    Error,
    store::{
        op::Op,
        redis::{Change, Head, MAX_ENTRIES, Redis, ScriptError, Synced, Written},
    },
    support::clock::Clock,
    uid::digest::Digest,
};

/// The bits of `Overrides::flags`.
const LOADING: u8 = 1;
const HAS_OVERRIDES: u8 = 2;
const HAS_BLOCKS: u8 = 4;

/// What a request has to look for.
#[derive(Debug, Clone, Copy)]
pub struct InForce(u8);

impl InForce {
    /// Whether the process is new, and may not know them all yet.
    #[inline]
    pub fn is_loading(self) -> bool {
        self.0 & LOADING != 0
    }

    /// Whether any uid has an override, or may turn out to have one.
    #[inline]
    pub fn may_have_overrides(self) -> bool {
        self.0 & (LOADING | HAS_OVERRIDES) != 0
    }

    /// Whether any address is known to be blocked.
    #[inline]
    pub fn has_blocks(self) -> bool {
        self.0 & HAS_BLOCKS != 0
    }
}

pub(crate) struct Overrides {
    /// All that a check reads while there are none.
    flags: AtomicU8,
    table: RwLock<Table>,
    /// Whether checks have stopped waiting for the first load.
    is_open: watch::Sender<bool>,
    /// Held by the one task that is reading from Redis.
    progress: Arc<Mutex<Progress>>,
    /// A store in memory has none.
    redis: Option<Redis>,
    is_synced: bool,
    clock: Clock,
    warning: OnceAMinute,
}

#[derive(Default)]
struct Progress {
    /// The head that the table last caught up with.
    head: Option<Head>,
    /// That of the last change that was read.
    version: u64,
    /// The new table, while all the entries are being read again.
    replacement: Option<Table>,
}

impl Overrides {
    pub(crate) fn new(redis: Option<&Redis>, has_sync: bool, clock: &Clock) -> Arc<Self> {
        let is_synced = has_sync && redis.is_some();
        Arc::new(Self {
            flags: AtomicU8::new(if is_synced { LOADING } else { 0 }),
            table: RwLock::default(),
            is_open: watch::Sender::new(!is_synced),
            progress: Arc::default(),
            redis: redis.cloned(),
            is_synced,
            clock: clock.clone(),
            warning: OnceAMinute::default(),
        })
    }

    /// Follows up a sync in a task of its own, so that a long load delays no further sync.
    pub(crate) fn on_sync(self: &Arc<Self>, redis: &Redis, sync: &Result<Synced, ScriptError>) {
        let synced = match sync {
            Ok(synced) => Some(synced),
            // A Redis that refuses to write, as when it is out of memory, can still be read.
            Err(ScriptError::Refused(_)) => None,
            Err(ScriptError::NoReply) => return self.open(),
        };
        let Ok(mut progress) = self.progress.clone().try_lock_owned() else {
            return;
        };
        let must_remove = synced.is_some_and(|synced| synced.has_ended_override);
        if let Some(synced) = synced.filter(|_| !must_remove && progress.replacement.is_none()) {
            if progress.version == 0 && synced.overrides == Head::default() {
                progress.head = Some(synced.overrides);
            }
            if progress.head == Some(synced.overrides) {
                return self.open();
            }
        }
        let (own, redis, has_synced) = (self.clone(), redis.clone(), synced.is_some());
        redis.clone().runtime().spawn(Box::pin(async move {
            if let Err(ScriptError::Refused(cause)) = own.catch_up(&redis, &mut progress).await
                && has_synced
                && !cause.is_outage()
                && own.warning.allows(redis.runtime().now())
            {
                let cause = cause.to_string();
                tracing::warn!(target: "ratelimit_redis", cause, "the overrides and blocks cannot be read, so the last known ones stay in force");
            }
            own.open();
            if must_remove {
                _ = redis.remove_ended_overrides().await;
            }
        }));
    }

    /// Resolves once a process that syncs has all that Redis holds.
    pub(crate) async fn ready(self: &Arc<Self>) -> Result<(), Error> {
        if self.is_synced {
            self.refresh(|progress| progress.head.is_none()).await?;
        }
        Ok(())
    }

    /// Catches up with Redis, if that `is_needed` once it is this task's turn.
    async fn refresh(
        self: &Arc<Self>,
        is_needed: impl FnOnce(&Progress) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        let Some(redis) = &self.redis else {
            return Ok(());
        };
        let (own, own_redis) = (self.clone(), redis.clone());
        // A caller that stopped polling would otherwise keep the lock from the sync.
        let task = redis.runtime().run(async move {
            let mut progress = own.progress.lock().await;
            if is_needed(&progress) {
                own.catch_up(&own_redis, &mut progress).await?;
            }
            own.open();
            Ok(())
        });
        task.await?.map_err(|error| failed("read", &error))
    }

    /// After an error, the next call goes on from where this one stopped.
    async fn catch_up(&self, redis: &Redis, progress: &mut Progress) -> Result<(), ScriptError> {
        loop {
            let page = redis.read_overrides(progress.version).await?;
            let now = self.clock.ticks();
            let updates = table::read(&page.changes, now);
            let apply = |table: &mut Table| {
                for update in updates {
                    table.update(update, now);
                }
            };
            match &mut progress.replacement {
                Some(replacement) => apply(replacement),
                None => self.change(apply),
            }
            if let Some(last) = page.changes.last().filter(|_| !page.is_last) {
                progress.version = last.version;
                continue;
            }

            if let Some(replacement) = progress.replacement.take() {
                let old = self.change(|table| mem::replace(table, replacement));
                let lost = old.count_in_force(now);
                if page.head == Head::default() && lost > 0 {
                    tracing::warn!(target: "ratelimit_redis", lost, "Redis has lost the overrides and blocks, so they no longer apply; set them again");
                }
            } else if self.table().checksum() != page.head.checksum {
                (progress.replacement, progress.version) = (Some(Table::default()), 0);
                continue;
            }
            (progress.head, progress.version) = (Some(page.head), page.head.version);
            return Ok(());
        }
    }

    /// Sets an entry, or removes it if `value` is empty. Returns whether it was in force before.
    async fn write(
        self: &Arc<Self>,
        id: String,
        value: Vec<u8>,
        duration: Option<Duration>,
    ) -> Result<bool, Error> {
        let change = |version| Change {
            version,
            id: id.clone(),
            value: value.clone(),
            time_left: duration,
        };
        let Some(redis) = &self.redis else {
            return self.write_in_memory(change(0));
        };
        let written = redis.write_override(&id, &value, duration).await;
        let Written::Done {
            version,
            was_in_force,
        } = written.map_err(|error| failed("changed", &error))?
        else {
            return Err(full());
        };
        // Without a sync, a process that has not asked for the entries knows only its own.
        let is_synced = self.is_synced;
        if !is_synced {
            _ = self.write_in_memory(change(version));
        }
        let is_behind = move |progress: &Progress| match progress.head {
            Some(head) => head.version < version,
            None => is_synced,
        };
        // The change is stored, so if this fails the next sync brings it.
        _ = self.refresh(is_behind).await;
        Ok(was_in_force)
    }

    fn write_in_memory(&self, change: Change) -> Result<bool, Error> {
        let (now, mut was_in_force) = (self.clock.ticks(), false);
        for update in table::read(&[change], now) {
            let has_room = self.change(|table| {
                let has_room = table.makes_room(&update, MAX_ENTRIES, now);
                was_in_force = has_room && table.update(update, now);
                has_room
            });
            if !has_room {
                return Err(full());
            }
        }
        Ok(was_in_force)
    }

    #[inline]
    pub(super) fn in_force(&self) -> InForce {
        InForce(self.flags.load(Acquire))
    }

    pub(super) fn apply<'a>(&self, ops: impl Iterator<Item = &'a mut Op>) {
        let table = self.table();
        ops.for_each(|op| table.apply(op, || self.clock.ticks()));
    }

    pub(crate) fn has_override(&self, account: impl FnOnce() -> Digest) -> bool {
        self.has_any_of(HAS_OVERRIDES)
            && self
                .table()
                .overrides_account(account(), || self.clock.ticks())
    }

    #[inline]
    fn has_any_of(&self, flags: u8) -> bool {
        self.flags.load(Acquire) & flags != 0
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        unpoisoned(self.table.read())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = unpoisoned(self.table.write());
        let result = change(&mut table);
        for (flag, is_set) in [
            (HAS_OVERRIDES, table.has_overrides()),
            (HAS_BLOCKS, table.has_blocks()),
        ] {
            if is_set {
                self.flags.fetch_or(flag, Release);
            } else {
                self.flags.fetch_and(!flag, Release);
            }
        }
        result
    }

    /// Lets checks go on with what has been loaded.
    fn open(&self) {
        if self.has_any_of(LOADING) {
            self.flags.fetch_and(!LOADING, Release);
            self.is_open.send_replace(true);
        }
    }

    /// The wait for the first load, unless that is over. Once one check has waited for the whole
    /// timeout, no other waits.
    pub(super) fn loading(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let redis = self.redis.as_ref().filter(|_| self.has_any_of(LOADING))?;
        let (own, own_redis) = (self.clone(), redis.clone());
        let task = redis.runtime().run(async move {
            let mut is_open = own.is_open.subscribe();
            let opened = async { _ = is_open.wait_for(|is_open| *is_open).await };
            select(pin!(opened), own_redis.runtime().sleep(own_redis.timeout())).await;
            own.open();
        });
        Some(async { _ = task.await })
    }
}

fn failed(verb: &str, error: &ScriptError) -> Error {
    let cause = match error {
        ScriptError::NoReply => "Redis is not answering".into(),
        ScriptError::Refused(cause) => cause.to_string(),
    };
    Error::unavailable(format!(
        "the overrides and blocks cannot be {verb}: {cause}"
    ))
}

fn full() -> Error {
    Error::invalid(format_args!(
        "there are {MAX_ENTRIES} overrides and blocks already, which is the most; remove some, or give these uids a tier"
    ))
}
