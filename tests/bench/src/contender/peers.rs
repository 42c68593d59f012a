//! Other crates, each set up as its own documentation shows.

use std::{num::NonZeroU32, sync::Arc};

use actix_extensible_rate_limit::backend::{Backend, SimpleInput, redis::RedisBackend};
use anyhow::{Context, Result};
use governor::DefaultKeyedRateLimiter;
use redis::aio::ConnectionManagerConfig;
use trypema::{
    BucketSize, RateLimit, RateLimitDecision, RateLimiterBuilder, WindowSize,
    hybrid::HybridRateLimiterProvider,
    redis::{RedisKey, RedisKeyRef},
};

use super::{PERIOD, TIMEOUT};
use crate::driver::{Library, Uid};

/// The backend of actix-extensible-rate-limit: a fixed window, one transaction for each check.
pub struct Extensible {
    backend: RedisBackend,
    count: u32,
}

impl Extensible {
    pub async fn new(url: &str, count: u32) -> Result<Self> {
        let client = redis_026::Client::open(url)?;
        let manager = redis_026::aio::ConnectionManager::new(client).await?;
        let backend = RedisBackend::builder(manager).build();
        Ok(Self { backend, count })
    }
}

impl Library for Extensible {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        let input = SimpleInput {
            interval: PERIOD,
            max_requests: self.count.into(),
            key: uid.as_str().to_owned(),
        };
        let (decision, ..) = self.backend.request(input).await?;
        Ok(decision.is_allowed())
    }
}

/// trypema's hybrid provider: decides in the process, and reports to Redis from time to time.
pub struct TrypemaHybrid {
    provider: Arc<HybridRateLimiterProvider>,
    rate: RateLimit,
}

impl TrypemaHybrid {
    pub async fn new(url: &str, count: u32) -> Result<Self> {
        let config = ConnectionManagerConfig::new().set_response_timeout(Some(TIMEOUT));
        let client = redis::Client::open(url)?;
        let connection = client.get_connection_manager_with_config(config).await?;
        let provider = HybridRateLimiterProvider::builder(connection)
            .window_size(WindowSize::seconds(PERIOD.as_secs())?)
            .bucket_size(BucketSize::milliseconds(10)?)
            .build()?;
        let rate = RateLimit::per_second(f64::from(count) / PERIOD.as_secs_f64())?;
        Ok(Self { provider, rate })
    }
}

impl Library for TrypemaHybrid {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        let limiter = self.provider.absolute();
        let decision = match limiter.try_inc(RedisKeyRef::try_from(uid.as_str())?, 1)? {
            Some(decision) => decision,
            None => {
                limiter
                    .inc(&RedisKey::try_from(uid.as_str())?, &self.rate, 1)
                    .await?
            }
        };
        Ok(matches!(decision, RateLimitDecision::Allowed))
    }
}

/// governor's default keyed limiter: a token bucket in the process.
pub struct Governor(DefaultKeyedRateLimiter<Uid>);

impl Governor {
    pub async fn new(count: u32) -> Result<Self> {
        let burst = NonZeroU32::new(count).context("governor needs a count above 0")?;
        let quota = governor::Quota::with_period(PERIOD / count)
            .context("the count is too high for governor")?;
        Ok(Self(governor::RateLimiter::keyed(quota.allow_burst(burst))))
    }
}

impl Library for Governor {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        Ok(self.0.check_key(uid).is_ok())
    }
}
