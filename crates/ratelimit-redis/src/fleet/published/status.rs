//! The processes of a fleet and their rules.

use std::{cmp::Reverse, sync::Arc, time::SystemTime};

use indexmap::IndexMap;
use ratelimit_core::Quota;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Publication, read_keys};
use crate::{
    Limit,
    fleet::sync::PROCESSES,
    limit::LimitOptions,
    store::redis::{Redis, ScriptError, script::READ_IDS},
    uid::digest::Digester,
};

/// The processes that share a prefix, and their rules. See [`Limiter::status`](crate::Limiter::status).
#[derive(Debug, Clone)]
pub struct FleetStatus {
    processes: Vec<ProcessStatus>,
    rules: Vec<RuleStatus>,
    unreadable: usize,
}

/// One process of a [`FleetStatus`]. A process that has several limiters appears once for each.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessStatus {
    pub(super) version: String,
    pub(super) host: Option<String>,
    pub(super) pid: u32,
    pub(super) started: SystemTime,
    pub(super) secret: u32,
    #[serde(skip)]
    pub(super) shares_secret: bool,
    pub(super) policies: Vec<String>,
    /// The limits that it has checked directly.
    pub(super) rules: Vec<Value>,
}

/// A rule, or a limit of the direct API, as processes have published it.
#[derive(Debug, Clone)]
pub struct RuleStatus {
    limit: Limit,
    tiers: Vec<(String, Option<Quota>)>,
    uid: String,
    processes: usize,
    document: Value,
    /// The settings that the rules of its policy share.
    shared: Arc<Value>,
}

/// What this crate knows of a rule. The HTTP layer writes these fields among its own.
#[derive(Serialize, Deserialize)]
pub(super) struct RuleDocument {
    name: String,
    quota: Quota,
    uid: String,
    tiers: Vec<(String, Option<Quota>)>,
    options: LimitOptions,
}

#[derive(Default, Deserialize)]
struct PolicyDocument {
    rules: Vec<Value>,
    /// Only the HTTP layer reads these.
    #[serde(flatten)]
    shared: Value,
}

impl FleetStatus {
    /// The processes, oldest first.
    pub fn processes(&self) -> &[ProcessStatus] {
        &self.processes
    }

    /// The rules. A name appears once for each of its settings, as during a deploy.
    pub fn rules(&self) -> &[RuleStatus] {
        &self.rules
    }

    /// The rule of this name, with the settings that most processes have.
    pub fn rule(&self, name: &str) -> Option<&RuleStatus> {
        let named = self.rules.iter().filter(|rule| rule.limit().name() == name);
        named.min_by_key(|rule| Reverse(rule.processes))
    }

    /// How many more processes there are, whose version describes them in a form that this one cannot
    /// read.
    pub fn unreadable(&self) -> usize {
        self.unreadable
    }

    /// Whether all the processes have the same [secret](crate::LimiterBuilder::secret). If not, each
    /// uid has a quota for each secret.
    pub fn has_one_secret(&self) -> bool {
        let mut pairs = self.processes.windows(2);
        pairs.all(|pair| pair[0].secret == pair[1].secret)
    }

    pub(crate) async fn read(redis: &Redis, digester: &Digester) -> Result<Self, ScriptError> {
        let ids: Vec<String> = redis.eval(&READ_IDS, &[PROCESSES], None::<u8>).await?;
        let mut texts = Vec::<String>::new();
        read_keys(redis, "GET", "process", &ids, |text: Option<_>| {
            texts.extend(text)
        })
        .await?;
        let documents = texts.iter().flat_map(|text| serde_json::from_str(text));
        let mut processes: Vec<ProcessStatus> = documents.collect();
        processes.sort_by_key(|process| process.started);

        // The newest process comes first, so that its rules win a tie.
        let (mut users, mut direct) = (IndexMap::<String, usize>::new(), Vec::new());
        for process in processes.iter_mut().rev() {
            process.shares_secret = process.secret == secret_id(digester);
            direct.append(&mut process.rules);
            for id in &process.policies {
                *users.entry(id.clone()).or_default() += 1;
            }
        }
        users.sort_by_key(|_, users| Reverse(*users));

        // Each form of each rule, unless it cannot be read.
        let mut rules = IndexMap::<Value, Option<RuleStatus>>::new();
        let mut add = |documents: Vec<Value>, shared: Arc<Value>, users: usize| {
            for document in documents {
                let parse = |document: &_| RuleStatus::parse(document, &shared);
                if let Some(rule) = rules.entry(document).or_insert_with_key(parse) {
                    rule.processes = (rule.processes + users).min(processes.len());
                }
            }
        };
        for (id, users) in users {
            let text: Option<String> = redis.command("GET", &format!("policy:{id}"), &[]).await?;
            let policy = serde_json::from_str(&text.unwrap_or_default());
            let PolicyDocument { rules, shared } = policy.unwrap_or_default();
            add(rules, shared.into(), users);
        }
        add(direct, Arc::default(), 1);
        Ok(Self {
            rules: rules.into_values().flatten().collect(),
            unreadable: texts.len() - processes.len(),
            processes,
        })
    }
}

/// Tells a secret from others. It shows less of one than the key of any uid does.
pub(super) fn secret_id(digester: &Digester) -> u32 {
    // No uid is empty, so this is a part of no uid's digest.
    u128::from_le_bytes(digester.digest(b"").0) as u32
}

impl ProcessStatus {
    /// Its version of this crate.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The name of its machine or container, if it could find one.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// When it made its limiter, by its own clock.
    pub fn started(&self) -> SystemTime {
        self.started
    }

    /// An id for each of its policies. Processes that publish the same rules have the same id.
    pub fn policies(&self) -> &[String] {
        &self.policies
    }

    /// Whether it has the same [secret](crate::LimiterBuilder::secret) as the limiter that asked, so
    /// that a uid leads to the same counter in both.
    pub fn shares_secret(&self) -> bool {
        self.shares_secret
    }
}

impl RuleStatus {
    /// The name, quota and options. Pass it to the limiter to peek at, reset or ban a uid.
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// Each tier and its quota. An unlimited tier has none.
    pub fn tiers(&self) -> impl Iterator<Item = (&str, Option<&Quota>)> {
        let tiers = self.tiers.iter();
        tiers.map(|(name, quota)| (&**name, quota.as_ref()))
    }

    /// Where its uid comes from, such as `caller or ip`. It is `app` for a limit of the direct API.
    pub fn uid_source(&self) -> &str {
        &self.uid
    }

    /// How many processes have it with these settings.
    pub fn processes(&self) -> usize {
        self.processes
    }

    fn parse(document: &Value, shared: &Arc<Value>) -> Option<Self> {
        let rule = RuleDocument::deserialize(document).ok()?;
        Some(Self {
            limit: rule.options.build(&rule.name, rule.quota).ok()?,
            tiers: rule.tiers,
            uid: rule.uid,
            processes: 0,
            document: document.clone(),
            shared: shared.clone(),
        })
    }
}

impl RuleDocument {
    pub(super) fn of(limit: &Limit) -> Self {
        Self {
            name: limit.name().into(),
            quota: limit.quota().clone(),
            uid: "app".into(),
            tiers: Vec::new(),
            options: LimitOptions::of(limit).clone(),
        }
    }
}

impl Publication {
    /// A rule as it was published, and its policy without the rules.
    pub fn read(rule: &RuleStatus) -> [impl Deserializer<'_>; 2] {
        [&rule.document, &rule.shared]
    }
}
