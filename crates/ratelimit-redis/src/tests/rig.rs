//! A limiter on either store, under a clock that the test sets.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use futures_util::{FutureExt, future::BoxFuture};
use ratelimit_core::{Quota, Verdict};
use tokio::task::unconstrained;

use crate::{
    Check, Decision, Error, Limit, Limiter, LimiterBuilder, ManualClock, OnOutage,
    check::Record,
    store::Store,
    support::clock::{Clock, since_epoch},
};

pub(super) const UID: &str = "ada";

pub(super) struct Rig {
    pub(super) limiter: Limiter,
    pub(super) server: Option<test_servers::Redis>,
    pub(super) clock: ManualClock,
}

/// Makes two tests of each function, one for each store.
macro_rules! on_both_stores {
    ($(async fn $name:ident($rig:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn run($rig: Rig) $body

            #[tokio::test]
            async fn memory() {
                run(Rig::memory()).await;
            }

            #[tokio::test]
            async fn redis() {
                run(Rig::redis()).await;
            }
        }
    )*};
}
pub(super) use on_both_stores;

pub(super) fn settings() -> LimiterBuilder {
    let builder = Limiter::builder().prefix("ratelimit").timeout(secs(30));
    // These tests look at every key in Redis.
    builder
        .on_outage(OnOutage::Deny)
        .sync_interval(None)
        .instances(1)
}

impl Rig {
    pub(super) fn memory() -> Self {
        Self::memory_with(settings())
    }

    pub(super) fn memory_with(settings: LimiterBuilder) -> Self {
        let clock = ManualClock::new();
        Self {
            limiter: settings.clock(clock.clone()).memory().unwrap(),
            server: None,
            clock,
        }
    }

    pub(super) fn redis() -> Self {
        let mut rig = Self::memory();
        rig.server = Some(test_servers::Redis::start());
        rig.limiter = rig.another_process();
        rig.at(0.0);
        rig
    }

    /// A limiter on the same Redis, or the same one in memory.
    pub(super) fn another_process(&self) -> Limiter {
        match self.server {
            Some(_) => self.process_with(settings()),
            None => self.limiter.clone(),
        }
    }

    /// A new limiter on the same clock, and on the same Redis if there is one.
    pub(super) fn process_with(&self, settings: LimiterBuilder) -> Limiter {
        let clock = self.clock.clone();
        match &self.server {
            Some(server) => settings
                .connect(&server.url(), Clock::Manual(clock))
                .unwrap(),
            None => settings.clock(clock).memory().unwrap(),
        }
    }

    pub(super) fn server(&self) -> &test_servers::Redis {
        self.server.as_ref().unwrap()
    }

    /// Sets the time, in seconds from the start of the test: midnight on a Monday the 1st.
    pub(super) fn at(&self, seconds: f64) -> &Self {
        let offset = Duration::from_micros((seconds * 1e6).round() as u64);
        self.set(ManualClock::new().now() + offset)
    }

    pub(super) fn advance(&self, span: Duration) -> &Self {
        self.set(self.clock.now() + span)
    }

    fn set(&self, time: SystemTime) -> &Self {
        if let Some(server) = &self.server {
            server.run(&format!("SET test:now {}", since_epoch(time)));
        }
        self.clock.set(time);
        self
    }

    /// Whether a check is asleep, and due to wake no later than `span` from now.
    pub(super) fn has_sleeper_within(&self, span: Duration) -> bool {
        self.clock
            .next_wake()
            .is_some_and(|wake| wake <= self.clock.now() + span)
    }

    pub(super) async fn check(&self, limit: &Limit) -> Decision {
        self.spend(limit, 1).await
    }

    pub(super) async fn spend(&self, limit: &Limit, cost: u64) -> Decision {
        let check = Check::new(limit, UID).cost(cost);
        self.limiter.check_all([check]).await.unwrap()
    }

    /// How many of `checks` checks, one after another, are allowed.
    pub(super) async fn admitted(&self, limit: &Limit, checks: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..checks {
            admitted += usize::from(self.check(limit).await.is_allowed());
        }
        admitted
    }

    pub(super) async fn remaining(&self, limit: &Limit) -> u64 {
        self.limiter.peek(limit, UID).await.unwrap().remaining()
    }

    pub(super) fn counts_in_memory(&self) -> usize {
        match &self.limiter.0.store {
            Store::Memory(memory, _) => memory.len(),
            Store::Redis(_) => self.limiter.0.accounts.local_counts(),
        }
    }

    /// How often the deciding script has run. It reads this key, and the probe does not.
    pub(super) fn script_calls(&self) -> u64 {
        let stats = self.server().info("cmdstat_get").unwrap_or_default();
        let calls = stats
            .strip_prefix("calls=")
            .and_then(|rest| rest.split(',').next());
        calls.map_or(0, |calls| calls.parse().unwrap())
    }
}

/// A check that has begun.
pub(super) enum Checking {
    Ready(Result<Decision, Error>),
    Pending(BoxFuture<'static, Result<Decision, Error>>),
}

impl Future for Checking {
    type Output = Result<Decision, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut *self {
            Self::Pending(answer) => answer.as_mut().poll(cx),
            Self::Ready(answer) => Poll::Ready(mem::replace(answer, Err(Error::stopped()))),
        }
    }
}

/// Begins a check. If it needs Redis, it has been sent when this returns.
pub(super) fn start(limiter: &Limiter, checks: &[Check<'_>]) -> Checking {
    let (mut record, limiter) = (
        Record::of(checks, &limiter.0.digester).unwrap(),
        limiter.clone(),
    );
    let mut answer = async move { record.check(&limiter).await }.boxed();
    match unconstrained(&mut answer).now_or_never() {
        Some(answer) => Checking::Ready(answer),
        None => Checking::Pending(answer),
    }
}

pub(super) fn limit(quota: Quota) -> Limit {
    Limit::new("api", quota)
}

pub(super) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(super) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) fn later(wait: Duration) -> Verdict {
    Verdict::Later { wait: Some(wait) }
}

/// A quota of `count` a minute in each algorithm that refills.
pub(super) fn each_rate(count: u64) -> [Limit; 5] {
    [
        Quota::per_minute(count),
        Quota::fixed_window(count, secs(60)),
        Quota::sliding_log(count, secs(60)),
        Quota::sliding_counter(count, secs(60)),
        Quota::calendar(count, crate::CalendarUnit::Minute),
    ]
    .map(|quota| Limit::new(quota.algorithm().to_string(), quota))
}
