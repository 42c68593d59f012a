//! Keeps the table and Redis alike.
//!
//! A sync brings Redis's head. If that has moved, the process reads the changes since its own. If
//! Redis's log does not hold that head, then the process is new or far behind, or Redis has lost
//! writes. The process then scans all the entries, and writes back those of its own that are later.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Release},
    time::Duration,
};

use futures_util::future::{Either, select};
use redis::{FromRedisValue, ToRedisArgs, Value};

use super::{
    INCOMPLETE, Overrides, WAITING,
    entry::{Entry, Id},
};
use crate::{
    Error,
    fleet::warn_if_refused,
    store::redis::{Redis, ScriptError, UNEXPECTED, script::OVERRIDES},
};

// The script's prelude describes these keys.
pub(crate) const ENTRIES: &str = "overrides:entries";
pub(crate) const INDEX: &str = "overrides:index";
pub(super) const HISTORY: &str = "history";
pub(crate) const OLD_HEAD: &str = "overrides";

/// The last six are for `import.lua`.
const KEYS: [&str; 9] = [
    ENTRIES,
    INDEX,
    HISTORY,
    OLD_HEAD,
    "overrides:log",
    "overrides:versions",
    "overrides:ends",
    "overrides:removals",
    "overrides:taken",
];

/// Few enough that one call does not hold up the fleet's checks.
const RESTORED_PER_CALL: usize = 1_000;

/// How soon a process looks again while another writes lost entries back.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Progress {
    /// The table has all that Redis held at this head, once any scan is over. It is empty while
    /// Redis holds nothing.
    head: Option<String>,
    /// Where the scan goes on, or nothing.
    scan: String,
    /// A scan has begun, and what it did not find has yet to be written back.
    must_restore: bool,
}

impl Overrides {
    /// Follows up a sync, which has brought Redis's head unless the entries must be read in any case.
    /// It reads in a task of its own, so that a long load delays no further sync.
    pub(crate) fn on_sync(self: &Arc<Self>, sync: Result<Option<&str>, &ScriptError>) {
        let now = self.clock.ticks();
        while let Some(key) = { self.table().newly_ended(now) } {
            self.change(|table| table.end(key));
        }
        let turn = self.progress.clone().try_lock_owned();
        let (Ok(mut progress), Some(redis)) = (turn, self.redis.clone()) else {
            return;
        };
        match sync {
            Ok(Some(head)) if !progress.must_restore => {
                let table = self.table();
                if head.is_empty() && table.entries.is_empty() && table.horizon == 0 {
                    progress.head = Some(String::new());
                }
                if progress.head.as_deref() == Some(head)
                    && (head.is_empty() || !self.has(INCOMPLETE))
                {
                    return self.mark_complete();
                }
            }
            Err(ScriptError::NoReply) => return self.stop_waiting(),
            // A Redis that refuses to write, as when it is out of memory, can still be read.
            _ => {}
        }
        let (own, has_synced) = (self.clone(), sync.is_ok());
        if has_synced && self.has(INCOMPLETE) {
            self.flags.fetch_or(WAITING, Release);
        }
        redis.clone().runtime().spawn(Box::pin(async move {
            if let Err(error) = own.catch_up(&redis, &mut progress).await
                && has_synced
            {
                let message =
                    "the overrides and blocks cannot be read, so the last known ones stay in force";
                warn_if_refused(&redis, &error, &own.warning, message);
            }
            own.stop_waiting();
        }));
    }

    /// Resolves once a process that syncs has all that Redis holds.
    pub(crate) async fn ready(self: &Arc<Self>) -> Result<(), Error> {
        match self.has(INCOMPLETE) {
            true => self.refresh(None).await,
            false => Ok(()),
        }
    }

    /// Catches up with Redis now, or only as far as a change that this process has `written`.
    pub(super) async fn refresh(self: &Arc<Self>, written: Option<Entry>) -> Result<(), Error> {
        let Some(redis) = &self.redis else {
            return Ok(());
        };
        let (own, own_redis) = (self.clone(), redis.clone());
        // It runs apart, or a caller that stopped polling would keep the lock from the sync.
        let task = redis.runtime().run(async move {
            let mut progress = own.progress.lock().await;
            let Some(entry) = written else {
                let result = own.catch_up(&own_redis, &mut progress).await;
                own.stop_waiting();
                return result;
            };
            // Without a sync, a process that has not asked for the entries knows only its own.
            if progress.head.is_some() && own.table().stamp(&entry.id) < entry.stamp {
                _ = own.catch_up(&own_redis, &mut progress).await;
            }
            // If the log did not bring it, only a scan can tell whether Redis has kept it.
            if own.change(|table| table.merge(entry)) {
                progress.head = None;
            }
            Ok(())
        });
        task.await?.map_err(|error| failed("read", &error))
    }

    /// The wait for the first load, unless that is over or has failed. It lasts for as long as
    /// entries arrive, but only for the timeout if Redis has never answered.
    pub(crate) fn loading(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let redis = self.redis.as_ref().filter(|_| self.has(WAITING))?;
        let (own, own_redis) = (self.clone(), redis.clone());
        let task = redis.runtime().run(async move {
            let mut over = pin!(own.wait_is_over.notified());
            let timeout = own_redis.runtime().sleep(own_redis.timeout());
            if own.has(WAITING)
                && let Either::Right(_) = select(over.as_mut(), timeout).await
            {
                match own_redis.has_answered() {
                    true => over.await,
                    false => own.stop_waiting(),
                }
            }
        });
        Some(async { _ = task.await })
    }

    /// After an error, the next call goes on from where this one stopped.
    async fn catch_up(&self, redis: &Redis, progress: &mut Progress) -> Result<(), ScriptError> {
        loop {
            let (horizon, is_restoring) = self.read_page(redis, progress).await?;
            if !progress.scan.is_empty() {
                continue;
            }
            if progress.must_restore {
                self.restore(redis, horizon, progress).await?;
            }
            let must_wait = progress.must_restore || (is_restoring && self.has(INCOMPLETE));
            if !must_wait {
                self.mark_complete();
                return Ok(());
            }
            redis.runtime().sleep(PAUSE).await;
        }
    }

    /// Takes what has changed, and the next page of a scan. Returns Redis's horizon, and whether
    /// entries that it has lost are on their way back.
    async fn read_page(
        &self,
        redis: &Redis,
        progress: &mut Progress,
    ) -> Result<(u64, bool), ScriptError> {
        type Fields = Vec<(String, Vec<u8>)>;
        let since = progress.head.as_deref().unwrap_or_default();
        let reply: (u64, String, u64, bool, bool, String, Fields, Fields) =
            act(redis, ("read", since, &progress.scan)).await?;
        let (millis, head, horizon, is_in_log, is_restoring, scan, changed, scanned) = reply;

        let (now, mut entries, mut deleted) = (self.clock.ticks(), Vec::new(), Vec::new());
        for (field, text) in changed.into_iter().chain(scanned) {
            match field.strip_prefix('=').and_then(Id::parse) {
                Some(id) if text.is_empty() => deleted.push(id),
                Some(id) => entries.push(Entry::parse(id, &text, millis, now).ok_or(UNEXPECTED)?),
                None => {}
            }
        }
        self.change(|table| {
            if !is_in_log {
                // A scan begins, which shows what Redis holds.
                (table.entries.values_mut()).for_each(|entry| entry.is_stored = false);
            } else if !progress.must_restore {
                table.horizon = horizon;
            }
            deleted.iter().for_each(|id| _ = table.delete(id, horizon));
            entries.into_iter().for_each(|entry| _ = table.merge(entry));
        });
        progress.must_restore |= !is_in_log;
        (progress.head, progress.scan) = (Some(head), scan);
        Ok((horizon, is_restoring))
    }

    /// Writes back what a scan did not find, unless another process is doing so.
    async fn restore(
        &self,
        redis: &Redis,
        redis_horizon: u64,
        progress: &mut Progress,
    ) -> Result<(), ScriptError> {
        self.change(|table| table.advance_horizon(redis_horizon));
        let fields = |one: &Entry| (one.id.to_string(), one.stamp, one.end, one.value.to_vec());
        let lost = |one: &Entry| (!one.is_stored).then(|| fields(one));
        let lost = Vec::from_iter(self.table().entries.values().filter_map(lost));
        let (horizon, process) = (self.table().horizon, fastrand::u64(..));
        if !lost.is_empty() || horizon > redis_horizon {
            // An empty page is the last.
            for page in Vec::from_iter(lost.chunks(RESTORED_PER_CALL).chain([&[][..]])) {
                if !act::<bool>(redis, ("restore", process, horizon, page)).await? {
                    return Ok(());
                }
            }
            tracing::warn!(target: "ratelimit_redis", lost = lost.len(), "Redis had lost changes to the overrides and blocks, and this process has written them back");
            // Redis may have lost them again meanwhile, which only another scan can tell.
            progress.head = None;
        }
        progress.must_restore = false;
        Ok(())
    }
}

/// Runs one of the script's actions. It does none until it has imported all that version 0.1 stored.
pub(super) async fn act<T: FromRedisValue>(
    redis: &Redis,
    action: impl ToRedisArgs,
) -> Result<T, ScriptError> {
    loop {
        match redis.eval(&OVERRIDES, &KEYS, &action).await? {
            Value::BulkString(reply) if reply == b"again" => {}
            reply => return T::from_redis_value(reply).or(Err(UNEXPECTED)),
        }
    }
}

pub(super) fn failed(verb: &str, error: &ScriptError) -> Error {
    Error::unavailable(format!(
        "the overrides and blocks cannot be {verb}: {error}"
    ))
}
