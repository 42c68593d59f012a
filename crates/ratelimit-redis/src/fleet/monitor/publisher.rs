//! Sends Redis what has changed since the last sync. For an idle process that is nothing, but for a
//! renewal now and then.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ratelimit_core::internal::OnceAMinute;

use super::{direct_limits::DirectLimits, history::History, recorder::Recorder};
use crate::{
    fleet::monitoring::{Fields, document},
    store::redis::{PolicyText, Redis, ScriptError},
};

pub(super) struct Publisher {
    settings: Fields,
    direct_limits: DirectLimits,
    history: History,
    /// The policies that the process's document in Redis names.
    policy_ids: Vec<String>,
    /// When that document is to be renewed. With none, Redis may lack it.
    renew_at: Option<Instant>,
    renewal: Duration,
    lifetime: Duration,
    warning: OnceAMinute,
}

impl Publisher {
    pub(super) fn new(settings: Fields, renewal: Duration, lifetime: Duration) -> Self {
        Self {
            settings,
            direct_limits: DirectLimits::default(),
            history: History::default(),
            policy_ids: Vec::new(),
            renew_at: None,
            renewal,
            lifetime,
            warning: OnceAMinute::default(),
        }
    }

    pub(super) fn forget_what_was_sent(&mut self) {
        self.renew_at = None;
        self.history.periods().for_each(|one| one.is_sent = false);
    }

    pub(super) fn collect(&mut self, recorder: &Recorder, now: Instant) {
        self.direct_limits.make_room(now);
        let mut rules = Vec::new();
        for (name, recorded) in recorder.drain() {
            for limit in recorded.limits {
                self.direct_limits.add(limit, now);
            }
            if !recorded.is_direct || self.direct_limits.has(name) {
                rules.push((name, recorded.traffic));
            }
        }
        self.history.add(rules, now);
    }

    /// What fails is tried again at the next sync.
    pub(super) async fn publish(
        &mut self,
        redis: &Redis,
        process: u64,
        policies: &[Arc<PolicyText>],
    ) {
        let result = match self.publish_rules(redis, process, policies).await {
            Ok(()) => self.publish_traffic(redis, process).await,
            failure => failure,
        };
        if let Err(ScriptError::Refused(cause)) = result
            && !cause.is_outage()
            && self.warning.allows(redis.runtime().now())
        {
            let cause = cause.to_string();
            tracing::warn!(target: "ratelimit_redis", cause, "publishing fails, so `status` and `top` may lack this process");
        }
    }

    async fn publish_rules(
        &mut self,
        redis: &Redis,
        process: u64,
        policies: &[Arc<PolicyText>],
    ) -> Result<(), ScriptError> {
        let ids: Vec<_> = policies.iter().map(|policy| policy.id.clone()).collect();
        if mem::take(&mut self.direct_limits.has_changed) || ids != self.policy_ids {
            (self.policy_ids, self.renew_at) = (ids, None);
        }
        let now = redis.runtime().now();
        if self.renew_at.is_none_or(|due| due <= now) {
            let mut settings = self.settings.clone();
            settings.push_all("policy", &self.policy_ids);
            let document = document(&settings, self.direct_limits.describe());
            redis
                .publish_process(process, &document, policies, self.lifetime)
                .await?;
            self.renew_at = Some(now + self.renewal);
        }
        Ok(())
    }

    pub(super) async fn publish_traffic(
        &mut self,
        redis: &Redis,
        process: u64,
    ) -> Result<(), ScriptError> {
        for period in self.history.periods() {
            if !period.is_sent {
                let lifetime = period.expires - redis.runtime().now();
                redis
                    .publish_traffic(process, period.number, &period.text, lifetime)
                    .await?;
                period.is_sent = true;
            }
        }
        Ok(())
    }
}
