//! The fleet sync: at each interval a process exchanges a small record with Redis, off the path of
//! any request, and so learns how many processes share its prefix, and whether the overrides have
//! changed.

mod membership;
pub(crate) mod monitor;
pub(crate) mod monitoring;
pub(crate) mod overrides;
pub(crate) mod status;

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::{Either, join, select};
use ratelimit_core::{engine::Micros, internal::OnceAMinute};
use tokio::sync::watch;

use self::{membership::Membership, monitor::Monitor, overrides::Overrides};
use crate::{
    LimiterBuilder,
    store::redis::{Record, Redis, ScriptError},
    support::clock::{Clock, micros},
};

/// A process is counted for this many intervals after its last sync, so one that is late stays.
const INTERVALS_COUNTED: u32 = 3;

/// After an outage or a restart of Redis, the first processes to sync find few others. So the count
/// is the highest of this many syncs: it rises at once, and falls once all have had their turn.
const SYNCS_REMEMBERED: usize = 3;

/// A sync that had no reply is tried again this soon, so that it follows Redis's return closely.
const RETRY: Duration = Duration::from_millis(100);

/// Syncs reach Redis at this many moments in an interval, since waking for each call of a large
/// fleet costs it as much as running them. Fewer moments would keep checks behind longer bursts.
const MOMENTS: u32 = 50;

pub(crate) struct Fleet {
    /// The number of processes that the application has set, or 0 to go by `counted`.
    configured: AtomicU32,
    counted: AtomicU32,
    /// There is none without a sync.
    membership: Option<Membership>,
    phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Joining,
    /// Redis has answered a sync, if only with an error.
    Joined,
    Leaving,
    /// It has left, or never syncs.
    Absent,
}

impl Fleet {
    pub(crate) fn start(
        settings: &LimiterBuilder,
        redis: Option<&Redis>,
        clock: &Clock,
        overrides: &Arc<Overrides>,
        monitor: Option<Arc<Monitor>>,
    ) -> Arc<Self> {
        let sync = redis.zip(settings.sync_interval);
        let fleet = Arc::new(Self {
            configured: settings.instances.unwrap_or(0).into(),
            counted: 1.into(),
            membership: sync.map(|_| Membership::default()),
            phase: watch::Sender::new(sync.map_or(Phase::Absent, |_| Phase::Joining)),
        });
        if let Some(((redis, interval), monitor)) = sync.zip(monitor) {
            redis.runtime().spawn(Box::pin(fleet.clone().run(
                redis.clone(),
                clock.clone(),
                overrides.clone(),
                interval,
                monitor,
            )));
        }
        fleet
    }

    /// The number of processes that share each quota in an outage.
    pub(crate) fn instances(&self) -> u32 {
        match self.configured.load(Relaxed) {
            0 => self.counted.load(Relaxed),
            configured => configured,
        }
    }

    /// The number of processes that share each tolerance, unless that cannot be relied on at `now`.
    #[inline]
    pub(crate) fn sharing_credit(&self, now: Micros) -> Option<u32> {
        let processes = self
            .configured
            .load(Relaxed)
            .max(self.counted.load(Relaxed));
        let is_known = match &self.membership {
            Some(membership) => membership.holds_at(now),
            // 1 is the default, which says nothing of the fleet.
            None => processes > 1,
        };
        is_known.then_some(processes)
    }

    pub(crate) fn set_instances(&self, instances: Option<u32>) {
        self.configured
            .store(instances.map_or(0, |instances| instances.max(1)), Relaxed);
    }

    /// Resolves once Redis has answered a sync, or has had the time to.
    pub(crate) async fn first_sync(self: &Arc<Self>, redis: &Redis) {
        let (fleet, own) = (self.clone(), redis.clone());
        let joining = async move {
            let deadline = own.runtime().sleep(own.timeout() + 2 * RETRY);
            select(pin!(fleet.reaches(Phase::Joined)), deadline).await;
        };
        _ = redis.runtime().run(joining).await;
    }

    /// Ends the sync, and has the others stop counting this process. It waits for that no longer
    /// than for a check.
    pub(crate) async fn leave(self: &Arc<Self>, redis: &Redis) {
        self.advance(Phase::Leaving);
        let (fleet, own) = (self.clone(), redis.clone());
        let leaving = async move {
            select(
                pin!(fleet.reaches(Phase::Absent)),
                own.runtime().sleep(own.timeout()),
            )
            .await;
        };
        _ = redis.runtime().run(leaving).await;
    }

    async fn run(
        self: Arc<Self>,
        redis: Redis,
        clock: Clock,
        overrides: Arc<Overrides>,
        interval: Duration,
        monitor: Arc<Monitor>,
    ) {
        let mut record = Record {
            process: fastrand::u64(..),
            lifetime: interval * INTERVALS_COUNTED,
        };
        let (mut counts, warning) = (VecDeque::new(), OnceAMinute::default());
        loop {
            let (start, sent) = (redis.runtime().now(), clock.ticks());
            let mut pause = interval;
            monitor.start_publishing(&redis, record.process);
            let synced = redis.sync(&record).await;
            overrides.on_sync(&redis, &synced);
            match synced {
                Ok(reply) => {
                    if reply.is_new {
                        monitor.publish_all_again();
                    }
                    counts.push_front(reply.processes.max(1));
                    counts.truncate(SYNCS_REMEMBERED);
                    self.counted
                        .store(counts.iter().copied().fold(1, u32::max), Relaxed);
                    if let Some(membership) = &self.membership {
                        membership.renew(sent, clock.ticks(), micros(interval));
                    }
                    self.advance(Phase::Joined);
                    pause = pause_after(reply.time, interval);
                }
                Err(ScriptError::Refused(cause)) => {
                    if !cause.is_outage() && warning.allows(start) {
                        let cause = cause.to_string();
                        tracing::warn!(target: "ratelimit_redis", cause, "the fleet sync fails, so the last known number of processes stays in force");
                    }
                    self.advance(Phase::Joined);
                }
                Err(ScriptError::NoReply) => pause = pause.min(RETRY),
            }
            let sleep = redis
                .runtime()
                .sleep((start + pause) - redis.runtime().now());
            if let Either::Left(_) = select(pin!(self.reaches(Phase::Leaving)), sleep).await {
                break;
            }
        }
        record.lifetime = Duration::ZERO;
        _ = join(redis.sync(&record), monitor.finish(&redis, record.process)).await;
        self.advance(Phase::Absent);
    }

    fn advance(&self, phase: Phase) {
        self.phase
            .send_if_modified(|own| std::mem::replace(own, phase.max(*own)) < phase);
    }

    async fn reaches(&self, phase: Phase) {
        _ = self.phase.subscribe().wait_for(|own| *own >= phase).await;
    }
}

/// The pause that brings the next sync to the last of the `MOMENTS` within `interval` of this one,
/// which came at `time` on Redis's clock.
fn pause_after(time: Micros, interval: Duration) -> Duration {
    let late = time.checked_rem(micros(interval / MOMENTS));
    interval - Duration::from_micros(late.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syncs_gather_at_the_same_moments_and_none_comes_late() {
        let interval = Duration::from_secs(1);
        for time in (1_700_000_000_000_000..).step_by(1_000).take(1_000) {
            let pause = micros(pause_after(time, interval));
            assert!((980_001..=1_000_000).contains(&pause), "{time}: {pause}");
            assert_eq!((time + pause) % 20_000, 0);
        }
    }
}
