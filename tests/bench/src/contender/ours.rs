//! This project's contenders.

use std::time::Duration;

use anyhow::{Result, ensure};
use ratelimit_redis::{CalendarUnit, Check, Decision, Limit, Limiter, Quota};

use super::{PERIOD, TIMEOUT};
use crate::driver::{Library, Uid};

pub const TOLERANCE_PERCENT: f64 = 5.0;

/// A new process is exact until the others have had time to count it.
const UNTIL_CREDIT: Duration = Duration::from_millis(1_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    FixedWindow,
    TokenBucket,
    SlidingLog,
    SlidingCounter,
    Calendar,
    Concurrency,
    Stock,
}

pub struct OneRule(Limiter, Limit);

pub struct ThreeRules(Limiter, [Limit; 3]);

pub async fn exact(url: &str, algorithm: Algorithm, count: u32) -> Result<OneRule> {
    Ok(OneRule(limiter(url).await?, limit("api", algorithm, count)))
}

pub async fn tolerant(url: &str, algorithm: Algorithm, count: u32) -> Result<OneRule> {
    let OneRule(limiter, limit) = exact(url, algorithm, count).await?;
    tokio::time::sleep(UNTIL_CREDIT).await;
    Ok(OneRule(limiter, limit.tolerance(TOLERANCE_PERCENT)))
}

pub async fn three_rules(url: &str, algorithm: Algorithm, count: u32) -> Result<ThreeRules> {
    // Real rules differ in their quotas, so these must not be able to share one on the wire.
    let rules = [("api", 0), ("search", 100), ("export", 200)];
    let limits = rules.map(|(name, extra)| limit(name, algorithm, count + extra));
    Ok(ThreeRules(limiter(url).await?, limits))
}

pub async fn limiter(url: &str) -> Result<Limiter> {
    let builder = Limiter::builder().prefix("ratelimit").timeout(TIMEOUT);
    let limiter = builder.redis(url)?;
    limiter.ready().await?;
    Ok(limiter)
}

pub fn is_allowed(decision: &Decision) -> Result<bool> {
    ensure!(!decision.is_degraded(), "a decision was degraded");
    Ok(decision.is_allowed())
}

fn limit(name: &str, algorithm: Algorithm, count: u32) -> Limit {
    let count = u64::from(count);
    let quota = match algorithm {
        Algorithm::FixedWindow => Quota::fixed_window(count, PERIOD),
        Algorithm::TokenBucket => Quota::token_bucket(count, PERIOD),
        Algorithm::SlidingLog => Quota::sliding_log(count, PERIOD),
        Algorithm::SlidingCounter => Quota::sliding_counter(count, PERIOD),
        Algorithm::Calendar => Quota::calendar(count, CalendarUnit::Day),
        Algorithm::Concurrency => Quota::concurrency(count),
        Algorithm::Stock => Quota::stock(count),
    };
    Limit::new(name, quota)
}

impl Library for OneRule {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        let Self(limiter, limit) = self;
        is_allowed(&limiter.check(limit, uid.as_str()).await?)
    }
}

impl Library for ThreeRules {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        let Self(limiter, limits) = self;
        let checks = limits
            .each_ref()
            .map(|limit| Check::new(limit, uid.as_str()));
        is_allowed(&limiter.check_all(checks).await?)
    }
}
