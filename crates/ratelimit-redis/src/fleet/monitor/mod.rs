//! Collects what this process publishes at each sync: its rules, and its traffic by uid.

mod direct_limits;
mod history;
mod publisher;
mod recorder;

use std::{
    fmt,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ratelimit_core::internal::lock;

pub(crate) use self::recorder::Recording;
use self::{publisher::Publisher, recorder::Recorder};
use crate::{
    fleet::monitoring::{Fields, describe_process, document},
    store::redis::{PolicyText, Redis},
    uid::digest::Digester,
};

/// A process renews its documents this often, or at each sync if those are rarer.
pub(super) const RENEWAL: Duration = Duration::from_secs(30);

/// A document outlasts this many renewals, so that one that is late does no harm.
const RENEWALS_KEPT: u32 = 3;

pub(crate) struct Monitor {
    pub(crate) recorder: Recorder,
    policies: Mutex<Vec<Weak<PolicyText>>>,
    /// It is locked for as long as its calls are in flight.
    publisher: tokio::sync::Mutex<Publisher>,
    may_be_lost: AtomicBool,
    /// How long its keys last after each renewal.
    pub(super) lifetime: Duration,
}

/// Keeps a policy published until it is dropped.
#[derive(Default)]
pub struct Publication {
    pub(crate) _policy: Option<Arc<PolicyText>>,
}

impl Monitor {
    pub(crate) fn new(sync_interval: Duration, digester: &Digester) -> Arc<Self> {
        let renewal = sync_interval.max(RENEWAL);
        let settings = describe_process(secret_id(digester));
        let lifetime = renewal * RENEWALS_KEPT;
        Arc::new(Self {
            recorder: Recorder::new(),
            policies: Mutex::default(),
            publisher: Publisher::new(settings, renewal, lifetime).into(),
            may_be_lost: false.into(),
            lifetime,
        })
    }

    /// To be called just before each sync, so that the two share a write. It runs apart, so that it
    /// delays no sync.
    pub(crate) fn start_publishing(self: &Arc<Self>, redis: &Redis, process: u64) {
        let (monitor, own) = (self.clone(), redis.clone());
        redis.runtime().spawn(Box::pin(async move {
            let Ok(mut publisher) = monitor.publisher.try_lock() else {
                return;
            };
            if monitor.may_be_lost.swap(false, Relaxed) {
                publisher.forget_what_was_sent();
            }
            publisher.collect(&monitor.recorder, own.runtime().now());
            publisher.publish(&own, process, &monitor.policies()).await;
        }));
    }

    /// Has the next sync send everything, as after Redis has restarted empty.
    pub(crate) fn publish_all_again(&self) {
        self.may_be_lost.store(true, Relaxed);
    }

    /// To be called when the process leaves, so that its last checks count too.
    pub(crate) async fn finish(&self, redis: &Redis, process: u64) {
        let mut publisher = self.publisher.lock().await;
        publisher.collect(&self.recorder, redis.runtime().now());
        _ = publisher.publish_traffic(redis, process).await;
    }

    pub(crate) fn add_policy(&self, shared: &Fields, rules: Vec<Fields>) -> Arc<PolicyText> {
        let text = document(shared, rules);
        // Processes that share a key must agree on its lifetime, or one would cut it short.
        let identity = format!("{}\n{text}", self.lifetime.as_millis());
        let id = short_digest::<8>(&Digester::for_names(), identity.as_bytes());
        let policy = Arc::new(PolicyText { id, text });
        let mut policies = lock(&self.policies);
        policies.retain(|policy| policy.strong_count() > 0);
        policies.push(Arc::downgrade(&policy));
        policy
    }

    /// The policies in force. Each worker of a server may have its own gate for the same one.
    fn policies(&self) -> Vec<Arc<PolicyText>> {
        let mut policies: Vec<_> = lock(&self.policies)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        policies.sort_by(|a, b| a.id.cmp(&b.id));
        policies.dedup_by(|a, b| a.id == b.id);
        policies
    }
}

impl fmt::Debug for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publication").finish_non_exhaustive()
    }
}

/// Tells secrets apart. It shows less of one than the key of any uid does.
pub(crate) fn secret_id(digester: &Digester) -> Option<String> {
    // No uid is empty, so this is a part of no uid's digest.
    let id = |digester| short_digest::<4>(digester, b"");
    let no_secret = Digester::for_uids(None);
    Some(id(digester)).filter(|own| *own != id(&no_secret))
}

fn short_digest<const BYTES: usize>(digester: &Digester, bytes: &[u8]) -> String {
    let digest = digester.digest(bytes);
    let bytes = digest.0[..BYTES].iter();
    bytes.map(|byte| format!("{byte:02x}")).collect()
}
