//! The sync: at each interval a process exchanges a small record with Redis, off the path of any
//! request, and so learns how many processes share its prefix, and whether the overrides have
//! changed.
//!
//! A process that has had no checks only polls whether anything has changed. That takes two
//! commands in place of seven, which matters where Redis is billed by the command.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::{join, select, try_join};
use ratelimit_core::{engine::Micros, internal::OnceAMinute};
use tokio::sync::watch;

use super::{
    overrides::{ENTRIES, INDEX, OLD_HEAD, Overrides},
    published::{Published, Publisher, RENEWAL},
    warn_if_refused,
};
use crate::{
    store::redis::{Redis, ScriptError, script::SYNC},
    support::clock::{Clock, micros},
    uid::digest::Digester,
};

/// The key that lists each process's id, by the millisecond at which it stops being counted.
pub(super) const PROCESSES: &str = "processes";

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
    pub(super) published: Published,
    redis: Redis,
    id: String,
    interval: Duration,
    phase: watch::Sender<Phase>,
    processes: AtomicU32,
    /// The ticks between which this process counts the others, and they count it.
    counted_from: AtomicU64,
    counted_until: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Joining,
    /// Redis has answered a sync, if only with an error.
    Joined,
    Leaving,
    Left,
}

/// What the last full sync found.
struct Known {
    processes: u32,
    /// It changes when a process joins or leaves.
    roster: String,
    /// That of the overrides and blocks, unless they must be read in any case.
    head: Option<String>,
    /// When it left, and the millisecond on Redis's clock at which it arrived.
    sent: Instant,
    time: u64,
    /// How many polls have found nothing changed since. An even one has this process counted for
    /// longer, and an odd one looks whether another has fallen silent. A full sync does both.
    polls: u32,
}

impl Known {
    /// The millisecond on Redis's clock at which a call that leaves at `now` arrives.
    fn time_at(&self, now: Instant) -> u64 {
        self.time + (now - self.sent).as_millis() as u64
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
            published: Published::new(interval),
            redis: redis.clone(),
            id: format!("{:016x}", fastrand::u64(..)),
            interval,
            phase: watch::Sender::new(Phase::Joining),
            processes: 1.into(),
            counted_from: 0.into(),
            counted_until: 0.into(),
        });
        let (own, clock, overrides) = (syncer.clone(), clock.clone(), overrides.clone());
        let mut publisher = Publisher::new(redis, &syncer.id, digester);
        redis.runtime().spawn(Box::pin(async move {
            let work = join(own.run(&clock, &overrides), publisher.run(&own.published));
            select(pin!(own.reaches(Phase::Leaving)), Box::pin(work)).await;
            let (last, ()) = join(own.sync(Duration::ZERO), publisher.finish(&own.published)).await;
            // It may be the first to be answered, and checks would wait for the overrides for ever.
            overrides.on_sync(last.as_ref().map(|known| known.head.as_deref()));
            own.advance(Phase::Left);
        }));
        syncer
    }

    #[inline]
    pub(super) fn processes(&self) -> u32 {
        self.processes.load(Relaxed)
    }

    /// Whether this process can rely on counting the others, and on being counted by them.
    #[inline]
    pub(super) fn is_counted_at(&self, now: Micros) -> bool {
        (self.counted_from.load(Relaxed)..self.counted_until.load(Relaxed)).contains(&now)
    }

    /// Resolves once Redis has answered a sync, or has had the time to.
    pub(super) async fn joined(self: &Arc<Self>) {
        let longest = self.redis.timeout() + 2 * RETRY;
        self.wait_for(Phase::Joined, longest).await;
    }

    pub(super) async fn leave(self: &Arc<Self>) {
        self.advance(Phase::Leaving);
        self.wait_for(Phase::Left, self.redis.timeout()).await;
    }

    async fn run(&self, clock: &Clock, overrides: &Arc<Overrides>) {
        let (runtime, warning) = (self.redis.runtime(), OnceAMinute::default());
        let (mut last, mut counts) = (None, [0; SYNCS_REMEMBERED]);
        loop {
            let (start, sent, mut pause) = (runtime.now(), clock.ticks(), self.interval);
            last.take_if(|_| self.published.recorder.has_counts());
            // It shares a write with the sync.
            self.published.due.notify_one();
            let outcome = self.exchange(last.take(), start).await;
            overrides.on_sync(outcome.as_ref().map(|known| known.head.as_deref()));
            match outcome {
                Ok(known) => {
                    let has_renewed = known.polls % 2 == 0;
                    let has_counted = known.polls == 0 || !has_renewed;
                    counts.rotate_right(1);
                    counts[0] = if has_counted { known.processes } else { 0 };
                    let highest = counts.into_iter().fold(1, u32::max);
                    self.processes.store(highest, Relaxed);
                    if has_renewed {
                        self.on_renewal(sent, clock.ticks());
                    }
                    self.advance(Phase::Joined);
                    pause = pause_after(known.time_at(start) * 1_000, self.interval);
                    // After a late reply, Redis's time is not known well enough to poll by.
                    last = Some(known).filter(|_| runtime.now() < start + self.interval / 2);
                }
                Err(ScriptError::NoReply) => pause = pause.min(RETRY),
                Err(error) => {
                    let message = "the fleet sync fails, so the last known number of processes stays in force";
                    warn_if_refused(&self.redis, &error, &warning, message);
                    self.advance(Phase::Joined);
                }
            }
            runtime.sleep((start + pause) - runtime.now()).await;
        }
    }

    /// Polls, if there is a recent sync to compare with, and syncs in full if anything has changed.
    async fn exchange(&self, last: Option<Known>, now: Instant) -> Result<Known, ScriptError> {
        if let Some(mut known) = last.filter(|known| now < known.sent + RENEWAL) {
            known.polls += 1;
            if self.is_unchanged(&known, known.time_at(now)).await? {
                return Ok(known);
            }
        }
        self.sync(self.interval * INTERVALS_COUNTED).await
    }

    /// Has this process counted for `lifetime`. With zero, it leaves.
    async fn sync(&self, lifetime: Duration) -> Result<Known, ScriptError> {
        let (keys, sent) = (
            [PROCESSES, ENTRIES, INDEX, OLD_HEAD],
            self.redis.runtime().now(),
        );
        let kept = self.published.lifetime;
        let arguments = (&self.id, lifetime.as_millis(), kept.as_millis());
        let reply = self.redis.eval(&SYNC, &keys, arguments).await?;
        let (processes, time, is_new, roster, head, must_read): (_, _, bool, _, _, bool) = reply;
        // Redis was not counting this process, so it may have lost what that has published.
        self.published.may_be_lost.fetch_or(is_new, Relaxed);
        Ok(Known {
            processes,
            roster,
            head: (!must_read).then_some(head),
            sent,
            time,
            polls: 0,
        })
    }

    /// Polls, in two plain commands. `now` is the millisecond on Redis's clock.
    async fn is_unchanged(&self, known: &Known, now: u64) -> Result<bool, ScriptError> {
        let redis = &self.redis;
        let state = redis.command::<[Option<String>; 2]>("HMGET", ENTRIES, &["head", "roster"]);
        let (other, expected) = if known.polls.is_multiple_of(2) {
            let until = u128::from(now) + (self.interval * INTERVALS_COUNTED).as_millis();
            let arguments = ["XX", "CH", &until.to_string(), &self.id];
            (redis.command::<u32>("ZADD", PROCESSES, &arguments), 1)
        } else {
            let count = redis.command("ZCOUNT", PROCESSES, &[&format!("({now}"), "+inf"]);
            (count, known.processes)
        };
        let ([head, roster], other) = try_join(state, other).await?;
        // Where there are no overrides, the roster expires.
        let has_same_roster = roster.is_none_or(|roster| roster == known.roster);
        Ok(other == expected && has_same_roster && Some(head.unwrap_or_default()) == known.head)
    }

    /// Takes note of a renewal that left at `sent` and was answered at `now`.
    fn on_renewal(&self, sent: Micros, now: Micros) {
        let interval = micros(self.interval);
        if now >= self.counted_until.load(Relaxed) {
            // The others learn of this process at their own next sync, which may be a little late.
            self.counted_from.store(now + interval * 5 / 4, Relaxed);
        }
        // One sync may fail. The others count this process for three intervals.
        self.counted_until.store(sent + interval * 5 / 2, Relaxed);
    }

    fn advance(&self, phase: Phase) {
        self.phase
            .send_if_modified(|own| std::mem::replace(own, phase.max(*own)) < phase);
    }

    async fn reaches(&self, phase: Phase) {
        _ = self.phase.subscribe().wait_for(|own| *own >= phase).await;
    }

    async fn wait_for(self: &Arc<Self>, phase: Phase, longest: Duration) {
        let own = self.clone();
        let wait = async move {
            select(pin!(own.reaches(phase)), own.redis.runtime().sleep(longest)).await;
        };
        _ = self.redis.runtime().run(wait).await;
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
