//! The sync: at each interval a process exchanges a small record with Redis, off the path of any
//! request, and so learns how many processes share its prefix, and whether the overrides have
//! changed.
//!
//! A process that has had no checks only polls whether anything has changed. That takes two
//! commands in place of seven, which matters where Redis is billed by the command.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::{Either, join, select};
use ratelimit_core::{engine::Micros, internal::OnceAMinute};
use tokio::sync::watch;

use super::{
    membership::Membership,
    overrides::Overrides,
    published::{Publisher, RENEWAL},
};
use crate::{
    store::redis::{Errand, Record, Redis, ScriptError, Synced},
    support::clock::{Clock, micros},
    uid::digest::Digester,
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

pub(super) struct Syncer {
    pub(super) membership: Membership,
    pub(super) publisher: Arc<Publisher>,
    redis: Redis,
    phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Joining,
    /// Redis has answered a sync, if only with an error.
    Joined,
    Leaving,
    Left,
}

/// The last full sync, and how many polls have found nothing changed since.
struct Known {
    synced: Synced,
    sent: Instant,
    polls: u32,
}

impl Known {
    /// That of the last poll. Each is done at every second sync, and a full sync does both.
    fn errand(&self) -> Errand {
        match self.polls {
            1 => Errand::Nothing,
            polls if polls % 2 == 0 => Errand::Renew,
            _ => Errand::Count,
        }
    }

    fn did(&self, errand: Errand) -> bool {
        self.polls == 0 || self.errand() == errand
    }

    /// The millisecond on Redis's clock at which a call that leaves at `now` arrives.
    fn time_at(&self, now: Instant) -> u64 {
        self.synced.time + (now - self.sent).as_millis() as u64
    }
}

impl Syncer {
    pub(super) fn start(
        redis: &Redis,
        interval: Duration,
        clock: &Clock,
        digester: &Digester,
        overrides: &Arc<Overrides>,
    ) -> Arc<Self> {
        let syncer = Arc::new(Self {
            membership: Membership::default(),
            publisher: Publisher::new(interval, digester),
            redis: redis.clone(),
            phase: watch::Sender::new(Phase::Joining),
        });
        let run = syncer
            .clone()
            .run(interval, clock.clone(), overrides.clone());
        redis.runtime().spawn(Box::pin(run));
        syncer
    }

    /// Resolves once Redis has answered a sync, or has had the time to.
    pub(super) async fn joined(self: &Arc<Self>) {
        self.wait_for(Phase::Joined, self.redis.timeout() + 2 * RETRY)
            .await;
    }

    pub(super) async fn leave(self: &Arc<Self>) {
        self.advance(Phase::Leaving);
        self.wait_for(Phase::Left, self.redis.timeout()).await;
    }

    async fn wait_for(self: &Arc<Self>, phase: Phase, longest: Duration) {
        let own = self.clone();
        let wait = async move {
            select(pin!(own.reaches(phase)), own.redis.runtime().sleep(longest)).await;
        };
        _ = self.redis.runtime().run(wait).await;
    }

    async fn run(self: Arc<Self>, interval: Duration, clock: Clock, overrides: Arc<Overrides>) {
        let Self {
            redis,
            publisher,
            membership,
            ..
        } = &*self;
        let mut record = Record {
            process: fastrand::u64(..),
            lifetime: interval * INTERVALS_COUNTED,
            keys_lifetime: publisher.lifetime,
        };
        let (mut last, mut counts, warning) = (None, VecDeque::new(), OnceAMinute::default());
        loop {
            let (start, sent) = (redis.runtime().now(), clock.ticks());
            let mut pause = interval;
            last.take_if(|_| publisher.recorder.has_counts());
            publisher.start(redis, record.process);
            let outcome = self.exchange(&record, last.take(), start).await;
            overrides.on_sync(redis, outcome.as_ref().map(|known| &known.synced));
            match outcome {
                Ok(known) => {
                    if known.synced.is_new {
                        publisher.publish_all_again();
                    }
                    counts.push_front(known.did(Errand::Count).then_some(known.synced.processes));
                    counts.truncate(SYNCS_REMEMBERED);
                    membership.set_count(counts.iter().flatten().copied().fold(1, u32::max));
                    if known.did(Errand::Renew) {
                        membership.renew(sent, clock.ticks(), micros(interval));
                    }
                    self.advance(Phase::Joined);
                    pause = pause_after(known.time_at(start) * 1_000, interval);
                    // After a late reply, Redis's time is not known well enough to poll by.
                    last = Some(known).filter(|_| redis.runtime().now() < start + interval / 2);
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
        _ = join(redis.sync(&record), publisher.finish(redis, record.process)).await;
        self.advance(Phase::Left);
    }

    /// Polls, if there is a recent sync to compare with, and syncs in full if anything has changed.
    async fn exchange(
        &self,
        record: &Record,
        last: Option<Known>,
        now: Instant,
    ) -> Result<Known, ScriptError> {
        if let Some(mut known) = last.filter(|known| now < known.sent + RENEWAL) {
            known.polls += 1;
            (known.synced.is_new, known.synced.must_read) = (false, false);
            let poll = self
                .redis
                .poll(record, &known.synced, known.errand(), known.time_at(now));
            if poll.await? {
                return Ok(known);
            }
        }
        let sent = self.redis.runtime().now();
        let synced = self.redis.sync(record).await?;
        Ok(Known {
            synced,
            sent,
            polls: 0,
        })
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
