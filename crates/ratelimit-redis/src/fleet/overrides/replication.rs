//! Keeps the table and Redis alike.
//!
//! A sync brings Redis's head. If that has moved, the process reads the changes since its own. If
//! Redis's log does not hold that head, then the process is new or far behind, or Redis has lost
//! writes. The process then scans all the entries, and writes back those of its own that are later.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{Either, select};
use tokio::sync::OwnedMutexGuard;

use super::{
    Overrides, failed,
    in_force::{INCOMPLETE, WAITING},
    replacement::Quotas,
    table::Row,
};
use crate::{
    Error,
    store::redis::{Head, Page, Redis, ScriptError, Synced, Written},
};

/// How soon a process looks again while another writes lost entries back.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Progress {
    /// The table has all that Redis held at this head, once any scan is over.
    head: Option<Head>,
    /// Where the scan goes on.
    scan: Option<String>,
    /// A scan has begun, and what it did not find has yet to be written back.
    must_restore: bool,
}

impl Overrides {
    /// Follows up a sync in a task of its own, so that a long load delays no further sync.
    pub(crate) fn on_sync(self: &Arc<Self>, redis: &Redis, sync: Result<&Synced, &ScriptError>) {
        let now = self.clock.ticks();
        if self.table().has_newly_ended(now) {
            self.change(|table| table.expire(now, true));
        }
        let Ok(mut progress) = self.progress.clone().try_lock_owned() else {
            return;
        };
        match sync {
            Ok(synced) if !synced.must_read && !progress.must_restore => {
                if synced.head.is_empty() && self.table().is_empty() {
                    progress.head = Some(Head::new());
                }
                if progress.head.as_ref() == Some(&synced.head)
                    && (synced.head.is_empty() || !self.has(INCOMPLETE))
                {
                    return self.mark_complete();
                }
            }
            Err(ScriptError::NoReply) => return self.set_waiting(false),
            // A Redis that refuses to write, as when it is out of memory, can still be read.
            _ => {}
        }
        let (own, redis, has_synced) = (self.clone(), redis.clone(), sync.is_ok());
        if has_synced && self.has(INCOMPLETE) {
            self.set_waiting(true);
        }
        redis.clone().runtime().spawn(Box::pin(async move {
            if let Err(ScriptError::Refused(cause)) = own.catch_up(&redis, &mut progress).await
                && has_synced
                && !cause.is_outage()
                && own.warning.allows(redis.runtime().now())
            {
                let cause = cause.to_string();
                tracing::warn!(target: "ratelimit_redis", cause, "the overrides and blocks cannot be read, so the last known ones stay in force");
            }
            own.set_waiting(false);
        }));
    }

    /// Resolves once a process that syncs has all that Redis holds.
    pub(crate) async fn ready(self: &Arc<Self>) -> Result<(), Error> {
        self.in_turn(async |own, redis, mut progress| match own.has(INCOMPLETE) {
            true => own.catch_up(&redis, &mut progress).await,
            false => Ok(()),
        })
        .await
    }

    /// Catches up with Redis now.
    pub(super) async fn refresh(self: &Arc<Self>) -> Result<(), Error> {
        self.in_turn(async |own, redis, mut progress| own.catch_up(&redis, &mut progress).await)
            .await
    }

    /// Puts a change that Redis has taken in force here.
    pub(super) async fn adopt(self: &Arc<Self>, Written { entry, now, .. }: Written) {
        let row = Row::read(entry, now, self.clock.ticks(), &mut Quotas::default());
        let adopted = self.in_turn(async move |own, redis, mut progress| {
            // Without a sync, a process that has not asked for the entries knows only its own.
            if progress.head.is_some() && own.table().stamp(&row.entry.id) < row.entry.stamp {
                _ = own.catch_up(&redis, &mut progress).await;
            }
            // If the log did not bring it, only a scan can tell whether Redis has kept it.
            if own.change(|table| table.merge(row)) {
                progress.head = None;
            }
            Ok(())
        });
        _ = adopted.await;
    }

    /// The wait for the first load, unless that is over or has failed. It lasts for as long as
    /// entries arrive, but only for the timeout if Redis has never answered.
    pub(crate) fn loading(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let redis = self.redis.as_ref().filter(|_| self.has(WAITING))?;
        let (own, own_redis) = (self.clone(), redis.clone());
        let task = redis.runtime().run(async move {
            let mut flags = own.is_waiting.subscribe();
            let mut done = pin!(async { _ = flags.wait_for(|is_waiting| !is_waiting).await });
            let timeout = own_redis.runtime().sleep(own_redis.timeout());
            if let Either::Right(_) = select(done.as_mut(), timeout).await {
                if !own_redis.has_answered() {
                    return own.set_waiting(false);
                }
                done.await;
            }
        });
        Some(async { _ = task.await })
    }

    /// Runs `work` once no other task is reading from Redis. It runs apart, or a caller that stopped
    /// polling would keep the lock from the sync.
    async fn in_turn<F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>, Redis, OwnedMutexGuard<Progress>) -> F + Send + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), ScriptError>> + Send,
    {
        let Some(redis) = &self.redis else {
            return Ok(());
        };
        let (own, own_redis) = (self.clone(), redis.clone());
        let task = redis.runtime().run(async move {
            let progress = own.progress.clone().lock_owned().await;
            let result = work(own.clone(), own_redis, progress).await;
            result.inspect_err(|_| own.set_waiting(false))
        });
        task.await?.map_err(|error| failed("read", &error))
    }

    /// After an error, the next call goes on from where this one stopped.
    async fn catch_up(&self, redis: &Redis, progress: &mut Progress) -> Result<(), ScriptError> {
        loop {
            let since = progress.head.as_deref().unwrap_or_default();
            let page = redis
                .read_overrides(since, progress.scan.as_deref())
                .await?;
            let (horizon, is_restoring) = (page.horizon, page.is_restoring);
            self.merge(page, progress);
            if progress.scan.is_some() {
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

    fn merge(&self, page: Page, progress: &mut Progress) {
        let (now, mut quotas) = (self.clock.ticks(), Quotas::default());
        let read = |entry| Row::read(entry, page.now, now, &mut quotas);
        let rows = Vec::from_iter(page.entries.into_iter().map(read));
        self.change(|table| {
            if !page.is_continued {
                table.begin_scan();
            } else if !progress.must_restore {
                table.horizon = page.horizon;
            }
            (page.deleted.iter()).for_each(|id| _ = table.delete(id, page.horizon));
            rows.into_iter().for_each(|row| _ = table.merge(row));
        });
        progress.must_restore |= !page.is_continued;
        (progress.head, progress.scan) = (Some(page.head), page.scan);
    }

    /// Writes back what a scan did not find, unless another process is doing so.
    async fn restore(
        &self,
        redis: &Redis,
        redis_horizon: u64,
        progress: &mut Progress,
    ) -> Result<(), ScriptError> {
        let horizon = self.change(|table| table.end_scan(redis_horizon));
        let lost = Vec::from_iter(self.table().lost().map(|row| row.entry.clone()));
        if !lost.is_empty() || horizon > redis_horizon {
            if !redis.restore_overrides(&lost, horizon).await? {
                return Ok(());
            }
            tracing::warn!(target: "ratelimit_redis", lost = lost.len(), "Redis had lost changes to the overrides and blocks, and this process has written them back");
            // Redis may have lost them again meanwhile, which only another scan can tell.
            progress.head = None;
        }
        progress.must_restore = false;
        Ok(())
    }
}
