//! Reads what the fleet has published.

use std::collections::{BTreeSet, HashMap};

use crate::{
    Error, FleetStatus, Limiter, ProcessStatus, RuleTop,
    fleet::{
        monitor::{Publication, secret_id},
        monitoring::{Fields, TopReader, policies_of},
    },
    store::redis::{Redis, ScriptError},
};

impl Limiter {
    /// The processes that [sync](crate::LimiterBuilder::sync_interval) under this limiter's prefix,
    /// with their versions and rules.
    ///
    /// A process appears within two syncs, and a limit of the direct API within two syncs of its
    /// first check. A memory limiter has no fleet, and fails as [`Invalid`](crate::ErrorKind).
    pub async fn status(&self) -> Result<FleetStatus, Error> {
        let redis = self.fleet_redis()?;
        let processes = redis.read_processes().await.map_err(unreadable)?;
        let ids: BTreeSet<_> = processes.iter().flat_map(|one| policies_of(one)).collect();
        let mut policies = HashMap::new();
        let keep = |id: &str, text| _ = policies.insert(id.into(), text);
        let ids = Vec::from_iter(ids);
        redis.read_policies(&ids, keep).await.map_err(unreadable)?;
        Ok(FleetStatus::parse(&processes, &policies))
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
        let mut reader = TopReader::default();
        let read = self.fleet_redis()?.read_traffic(|text| reader.add(text));
        read.await.map_err(unreadable)?;
        Ok(reader.finish())
    }

    fn fleet_redis(&self) -> Result<&Redis, Error> {
        self.0.store.redis().ok_or_else(|| {
            Error::invalid(
                "a memory limiter has no fleet to report on; use Redis, or watch it with on_decision",
            )
        })
    }
}

fn unreadable(error: ScriptError) -> Error {
    Error::unavailable(error.to_string())
}

/// Publishes a policy's shared settings and its rules, if the limiter syncs.
pub fn publish(limiter: &Limiter, describe: impl FnOnce() -> (Fields, Vec<Fields>)) -> Publication {
    let _policy = limiter.0.fleet.monitor().map(|monitor| {
        let (shared, rules) = describe();
        monitor.add_policy(&shared, rules)
    });
    Publication { _policy }
}

/// Whether `process` makes the same digest of a uid as `limiter` does.
pub fn shares_secret(limiter: &Limiter, process: &ProcessStatus) -> bool {
    process.secret == secret_id(&limiter.0.digester)
}
