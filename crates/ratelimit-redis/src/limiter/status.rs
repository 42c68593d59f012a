//! Reads what the fleet has published.

use crate::{
    Error, FleetStatus, Limiter, RuleTop, fleet::published::read_top, store::redis::Redis,
};

impl Limiter {
    /// What its Redis keys [start with](crate::LimiterBuilder::prefix). In memory it may be empty.
    pub fn prefix(&self) -> &str {
        self.0.settings.prefix.as_deref().unwrap_or_default()
    }

    /// The processes that [sync](crate::LimiterBuilder::sync_interval) under this limiter's prefix,
    /// with their versions and rules.
    ///
    /// A process appears within two syncs, and a limit of the direct API within two syncs of its
    /// first check. A memory limiter has no fleet, and fails as [`Invalid`](crate::ErrorKind).
    pub async fn status(&self) -> Result<FleetStatus, Error> {
        Ok(FleetStatus::read(self.fleet_redis()?, &self.0.digester).await?)
    }

    /// Each rule's busiest and most refused uids of the last five minutes, on all the processes that
    /// [sync](crate::LimiterBuilder::sync_interval). The rule with the most refusals comes first.
    ///
    /// A check appears within two syncs. This reads every process's summaries, so call it for a
    /// dashboard and not for each request. A memory limiter fails as [`Invalid`](crate::ErrorKind).
    ///
    /// ```no_run
    /// # async fn show(limiter: ratelimit_redis::Limiter) -> Result<(), ratelimit_redis::Error> {
    /// for rule in limiter.top().await? {
    ///     for entry in rule.most_refused() {
    ///         println!("{} refused {} {} times", rule.limit_name(), entry.handle(), entry.count());
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn top(&self) -> Result<Vec<RuleTop>, Error> {
        Ok(read_top(self.fleet_redis()?).await?)
    }

    fn fleet_redis(&self) -> Result<&Redis, Error> {
        self.0.store.redis().ok_or_else(|| {
            Error::invalid(
                "a memory limiter has no fleet to report on; use Redis, or watch it with on_decision",
            )
        })
    }
}
