//! Sends Redis what has changed since the last sync. For an idle process that is nothing, but for a
//! renewal now and then.

use std::{
    env, fs, mem,
    sync::{
        Arc, LazyLock, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use ratelimit_core::internal::{OnceAMinute, lock};
use serde::Serialize;
use tokio::sync::Notify;

use super::{
    TRAFFIC,
    direct_limits::DirectLimits,
    periods::Periods,
    recorder::Recorder,
    status::{ProcessStatus, RuleDocument, secret_id},
};
use crate::{
    Limiter,
    fleet::warn_if_refused,
    store::redis::{Redis, ScriptError, script::PUBLISH_TRAFFIC},
    uid::digest::Digester,
};

/// A process renews its keys this often, or at each sync if those are rarer.
pub(crate) const RENEWAL: Duration = Duration::from_secs(30);

/// A key outlasts this many renewals, so that one that is late does no harm.
const RENEWALS_KEPT: u32 = 3;

pub(crate) static HOST_NAME: LazyLock<Option<String>> = LazyLock::new(|| {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let name = name.or_else(|| env::var("HOSTNAME").or(env::var("COMPUTERNAME")).ok())?;
    Some(name.trim().into())
});

/// What the rest of the process hands to its [`Publisher`].
pub(crate) struct Published {
    pub(crate) recorder: Recorder,
    /// How long a key lasts after each renewal.
    pub(crate) lifetime: Duration,
    /// Each sync notifies it.
    pub(crate) due: Notify,
    /// Has everything sent again, as after Redis has restarted empty.
    pub(crate) may_be_lost: AtomicBool,
    policies: Mutex<Vec<Weak<Policy>>>,
}

/// A policy's id and document.
type Policy = (String, String);

impl Published {
    pub(crate) fn new(sync_interval: Duration) -> Self {
        Self {
            recorder: Recorder::new(),
            lifetime: sync_interval.max(RENEWAL) * RENEWALS_KEPT,
            due: Notify::new(),
            may_be_lost: false.into(),
            policies: Mutex::default(),
        }
    }
}

/// Keeps a policy published until it is dropped.
#[derive(Debug, Default)]
pub struct Publication {
    _policy: Option<Arc<Policy>>,
}

impl Publication {
    /// Publishes a policy, if `limiter` syncs. It has to be an object with a list of `rules`, each
    /// with a `name`, `quota`, `uid`, `tiers` and `options`.
    pub fn new(limiter: &Limiter, policy: &impl Serialize) -> Self {
        let _policy = limiter.0.fleet.published().map(|published| {
            let text = serde_json::to_string(policy).unwrap_or_default();
            // Processes that share a key must agree on its lifetime, or one would cut it short.
            let identity = format!("{}\n{text}", published.lifetime.as_millis());
            let digest = Digester::for_names().digest(identity.as_bytes());
            let id = format!("{:016x}", u128::from_le_bytes(digest.0) as u64);
            let (policy, mut policies) = (Arc::new((id, text)), lock(&published.policies));
            policies.retain(|policy| policy.strong_count() > 0);
            policies.push(Arc::downgrade(&policy));
            policy
        });
        Self { _policy }
    }
}

pub(crate) struct Publisher {
    redis: Redis,
    id: String,
    document: ProcessStatus,
    direct_limits: DirectLimits,
    periods: Periods,
    /// When the document is to be renewed. With none, Redis may lack it or hold an older one.
    renew_at: Option<Instant>,
}

impl Publisher {
    pub(crate) fn new(redis: &Redis, id: &str, digester: &Digester) -> Self {
        let document = ProcessStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            host: HOST_NAME.clone(),
            pid: std::process::id(),
            started: SystemTime::now(),
            secret: secret_id(digester),
            shares_secret: true,
            policies: Vec::new(),
            rules: Vec::new(),
        };
        Self {
            redis: redis.clone(),
            id: id.into(),
            document,
            direct_limits: DirectLimits::default(),
            periods: Periods::new(redis.runtime().now()),
            renew_at: None,
        }
    }

    /// Publishes beside each sync, so that it delays none. What fails is tried again at the next.
    pub(crate) async fn run(&mut self, published: &Published) {
        let warning = OnceAMinute::default();
        loop {
            published.due.notified().await;
            self.collect(published);
            let sent = async {
                self.send_documents(published).await?;
                self.send_traffic().await
            };
            if let Err(error) = sent.await {
                let message = "publishing fails, so `status` and `top` may lack this process";
                warn_if_refused(&self.redis, &error, &warning, message);
            }
        }
    }

    /// To be called when the process leaves, so that its last checks count too.
    pub(crate) async fn finish(&mut self, published: &Published) {
        self.collect(published);
        _ = self.send_traffic().await;
    }

    fn collect(&mut self, published: &Published) {
        let now = self.redis.runtime().now();
        self.direct_limits.make_room(now);
        self.periods.advance(now);
        for recorded in published.recorder.drain() {
            if self.direct_limits.add(recorded.limits, now) {
                self.periods.add(recorded.name, recorded.traffic, now);
            }
        }
        if published.may_be_lost.swap(false, Relaxed) {
            self.renew_at = None;
            self.periods.send_all_again(now);
        }
    }

    async fn send_documents(&mut self, published: &Published) -> Result<(), ScriptError> {
        // Each worker of a server may have its own gate for the same policy.
        let mut policies =
            Vec::from_iter(lock(&published.policies).iter().filter_map(Weak::upgrade));
        policies.sort_by(|a, b| a.0.cmp(&b.0));
        policies.dedup_by(|a, b| a.0 == b.0);
        let ids = Vec::from_iter(policies.iter().map(|policy| policy.0.clone()));
        if mem::take(&mut self.direct_limits.has_changed) || ids != self.document.policies {
            let rules = self.direct_limits.iter().map(RuleDocument::of);
            self.document.rules = rules.flat_map(serde_json::to_value).collect();
            (self.document.policies, self.renew_at) = (ids, None);
        }
        let (redis, now) = (&self.redis, self.redis.runtime().now());
        if self.renew_at.is_some_and(|due| now < due) {
            return Ok(());
        }

        let millis = published.lifetime.as_millis().to_string();
        let renew = |key: &str| redis.command::<bool>("PEXPIRE", key, &[&millis]);
        let store = |key: &str, text: &str| redis.command::<()>("SET", key, &[text, "PX", &millis]);
        for policy in policies {
            let key = format!("policy:{}", policy.0);
            if !renew(&key).await? {
                store(&key, &policy.1).await?;
            }
        }
        // The process's own comes last, so that no reader finds it without its policies.
        let key = format!("process:{}", self.id);
        if self.renew_at.is_none() || !renew(&key).await? {
            store(
                &key,
                &serde_json::to_string(&self.document).unwrap_or_default(),
            )
            .await?;
        }
        self.renew_at = Some(now + published.lifetime / RENEWALS_KEPT);
        Ok(())
    }

    async fn send_traffic(&mut self) -> Result<(), ScriptError> {
        for (period, rules) in self.periods.next_batches() {
            let id = format!("{}:{period}", self.id);
            let lifetime = self.periods.expiry(period) - self.redis.runtime().now();
            let keys = [TRAFFIC, &format!("{TRAFFIC}:{id}")];
            let arguments = (&id, lifetime.as_millis().max(1), &rules);
            () = self.redis.eval(&PUBLISH_TRAFFIC, &keys, arguments).await?;
            self.periods.mark_sent(period, rules);
        }
        Ok(())
    }
}
