//! Sends Redis what has changed since the last sync. For an idle process that is nothing, but for a
//! renewal now and then.

use std::{
    mem,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use ratelimit_core::internal::{OnceAMinute, lock};
use serde::Serialize;

use super::{
    direct_limits::DirectLimits,
    document::{ProcessDocument, RuleDocument, short_digest},
    periods::Periods,
    recorder::Recorder,
};
use crate::{
    store::redis::{PolicyText, Redis, ScriptError},
    uid::digest::Digester,
};

/// A process renews its keys this often, or at each sync if those are rarer.
pub(crate) const RENEWAL: Duration = Duration::from_secs(30);

/// A key outlasts this many renewals, so that one that is late does no harm.
const RENEWALS_KEPT: u32 = 3;

pub(crate) struct Publisher {
    pub(crate) recorder: Recorder,
    /// How long a key lasts after each renewal.
    pub(crate) lifetime: Duration,
    policies: Mutex<Vec<Weak<PolicyText>>>,
    /// It is locked for as long as calls are in flight.
    state: tokio::sync::Mutex<State>,
    may_be_lost: AtomicBool,
    warning: OnceAMinute,
}

struct State {
    document: ProcessDocument,
    direct_limits: DirectLimits,
    periods: Periods,
    /// When the document is to be renewed. With none, Redis may lack it or hold an older one.
    renew_at: Option<Instant>,
}

/// Keeps a policy published until it is dropped.
#[derive(Debug, Default)]
pub struct Publication {
    _policy: Option<Arc<PolicyText>>,
}

impl Publisher {
    pub(crate) fn new(sync_interval: Duration, digester: &Digester) -> Arc<Self> {
        let state = State {
            document: ProcessDocument::new(digester),
            direct_limits: DirectLimits::default(),
            periods: Periods::default(),
            renew_at: None,
        };
        Arc::new(Self {
            recorder: Recorder::new(),
            lifetime: sync_interval.max(RENEWAL) * RENEWALS_KEPT,
            policies: Mutex::default(),
            state: state.into(),
            may_be_lost: false.into(),
            warning: OnceAMinute::default(),
        })
    }

    pub(crate) fn add_policy(&self, policy: &impl Serialize) -> Publication {
        let text = serde_json::to_string(policy).unwrap_or_default();
        // Processes that share a key must agree on its lifetime, or one would cut it short.
        let identity = format!("{}\n{text}", self.lifetime.as_millis());
        let id = short_digest::<8>(&Digester::for_names(), identity.as_bytes());
        let policy = Arc::new(PolicyText { id, text });
        let mut policies = lock(&self.policies);
        policies.retain(|policy| policy.strong_count() > 0);
        policies.push(Arc::downgrade(&policy));
        Publication {
            _policy: Some(policy),
        }
    }

    /// To be called just before each sync, so that the two share a write. It runs apart, so that it
    /// delays no sync. What fails is tried again at the next.
    pub(crate) fn start(self: &Arc<Self>, redis: &Redis, process: u64) {
        let (own, own_redis) = (self.clone(), redis.clone());
        redis.runtime().spawn(Box::pin(async move {
            if let Ok(mut state) = own.state.try_lock()
                && let Err(ScriptError::Refused(cause)) = own.publish(&mut state, &own_redis, process).await
                && !cause.is_outage()
                && own.warning.allows(own_redis.runtime().now())
            {
                let cause = cause.to_string();
                tracing::warn!(target: "ratelimit_redis", cause, "publishing fails, so `status` and `top` may lack this process");
            }
        }));
    }

    /// Has the next sync send everything, as after Redis has restarted empty.
    pub(crate) fn publish_all_again(&self) {
        self.may_be_lost.store(true, Relaxed);
    }

    /// To be called when the process leaves, so that its last checks count too.
    pub(crate) async fn finish(&self, redis: &Redis, process: u64) {
        let mut state = self.state.lock().await;
        state.collect(&self.recorder, redis.runtime().now());
        _ = state.publish_traffic(redis, process).await;
    }

    async fn publish(
        &self,
        state: &mut State,
        redis: &Redis,
        process: u64,
    ) -> Result<(), ScriptError> {
        let now = redis.runtime().now();
        state.collect(&self.recorder, now);
        if self.may_be_lost.swap(false, Relaxed) {
            state.renew_at = None;
            state.periods.send_all_again(now);
        }
        let policies = self.policies();
        let ids = Vec::from_iter(policies.iter().map(|policy| policy.id.clone()));
        if mem::take(&mut state.direct_limits.has_changed) || ids != state.document.policies {
            (state.document.policies, state.renew_at) = (ids, None);
        }
        if state.renew_at.is_none_or(|due| due <= now) {
            let is_renewed = state.renew_at.is_some()
                && redis
                    .publish_process(process, None, &policies, self.lifetime)
                    .await?;
            if !is_renewed {
                redis
                    .publish_process(process, Some(&state.describe()), &policies, self.lifetime)
                    .await?;
            }
            state.renew_at = Some(now + self.lifetime / RENEWALS_KEPT);
        }
        state.publish_traffic(redis, process).await
    }

    /// The policies in force. Each worker of a server may have its own gate for the same one.
    fn policies(&self) -> Vec<Arc<PolicyText>> {
        let mut policies = Vec::from_iter(lock(&self.policies).iter().filter_map(Weak::upgrade));
        policies.sort_by(|a, b| a.id.cmp(&b.id));
        policies.dedup_by(|a, b| a.id == b.id);
        policies
    }
}

impl State {
    fn collect(&mut self, recorder: &Recorder, now: Instant) {
        self.direct_limits.make_room(now);
        let mut rules = Vec::new();
        for (name, recorded) in recorder.drain() {
            for limit in recorded.limits {
                self.direct_limits.add(limit, now);
            }
            if !recorded.is_direct || self.direct_limits.has(name) {
                rules.push(recorded.traffic);
            }
        }
        self.periods.add(rules, now);
    }

    fn describe(&self) -> String {
        let rules = self.direct_limits.iter().map(RuleDocument::of);
        let document = ProcessDocument {
            rules: rules.flat_map(serde_json::to_value).collect(),
            ..self.document.clone()
        };
        serde_json::to_string(&document).unwrap_or_default()
    }

    async fn publish_traffic(&mut self, redis: &Redis, process: u64) -> Result<(), ScriptError> {
        for batch in self.periods.next_batches() {
            let lifetime = batch.expires - redis.runtime().now();
            redis
                .publish_traffic(process, batch.period, &batch.rules, lifetime)
                .await?;
            self.periods.mark_sent(&batch);
        }
        Ok(())
    }
}
