//! The processes of a fleet and their rules.

use std::{cmp::Reverse, collections::HashMap, fmt, sync::Arc, time::SystemTime};

use indexmap::{IndexMap, IndexSet};
use ratelimit_core::Quota;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{
    Publication,
    document::{PolicyDocument, ProcessDocument, RuleDocument, secret_id},
};
use crate::{
    Limit,
    limit::limit_with,
    store::redis::{Redis, ScriptError},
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
#[derive(Debug, Clone)]
pub struct ProcessStatus {
    document: ProcessDocument,
    shares_secret: bool,
}

/// A rule, or a limit of the direct API, as processes have published it.
#[derive(Clone)]
pub struct RuleStatus {
    limit: Limit,
    tiers: Vec<(String, Option<Quota>)>,
    uid: String,
    processes: usize,
    document: Value,
    /// The settings that the rules of its policy share.
    shared: Arc<Value>,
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
        pairs.all(|pair| pair[0].document.secret == pair[1].document.secret)
    }

    pub(crate) async fn read(redis: &Redis, digester: &Digester) -> Result<Self, ScriptError> {
        let texts = redis.read_processes().await?;
        let documents = texts
            .iter()
            .flat_map(|text| serde_json::from_str::<ProcessDocument>(text));
        let mut documents: Vec<ProcessDocument> = documents.collect();
        documents.sort_by_key(|document| document.started);
        let ids: IndexSet<_> = documents
            .iter()
            .flat_map(|one| one.policies.clone())
            .collect();
        let mut policies = HashMap::<String, PolicyDocument>::new();
        let keep = |id: &str, text: String| {
            policies.extend(serde_json::from_str(&text).map(|one| (id.into(), one)))
        };
        redis.read_policies(&Vec::from_iter(ids), keep).await?;

        let secret = secret_id(digester);
        let process = |document: ProcessDocument| ProcessStatus {
            shares_secret: document.secret == secret,
            document,
        };
        Ok(Self {
            rules: rules_of(&documents, policies),
            unreadable: texts.len() - documents.len(),
            processes: documents.into_iter().map(process).collect(),
        })
    }
}

/// Each form of each rule, and how many of `processes` have it. The newest process comes first, so
/// that its rules win a tie.
fn rules_of(
    processes: &[ProcessDocument],
    mut policies: HashMap<String, PolicyDocument>,
) -> Vec<RuleStatus> {
    let mut users = IndexMap::<&String, usize>::new();
    for id in processes.iter().rev().flat_map(|process| &process.policies) {
        *users.entry(id).or_default() += 1;
    }
    users.sort_by_key(|_, users| Reverse(*users));

    let mut rules = IndexMap::<Value, Option<RuleStatus>>::new();
    let mut add = |documents: Vec<Value>, shared: Value, users: usize| {
        let shared = Arc::new(shared);
        for document in documents {
            let rule = rules
                .entry(document)
                .or_insert_with_key(|one| RuleStatus::parse(one, &shared));
            if let Some(rule) = rule {
                rule.processes = (rule.processes + users).min(processes.len());
            }
        }
    };
    for (id, users) in users {
        if let Some(policy) = policies.remove(id) {
            add(policy.rules, policy.shared.into(), users);
        }
    }
    processes
        .iter()
        .rev()
        .for_each(|process| add(process.rules.clone(), Value::Null, 1));
    rules.into_values().flatten().collect()
}

impl ProcessStatus {
    /// Its version of this crate.
    pub fn version(&self) -> &str {
        &self.document.version
    }

    /// The name of its machine or container, if it could find one.
    pub fn host(&self) -> Option<&str> {
        self.document.host.as_deref()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.document.pid
    }

    /// When it made its limiter, by its own clock.
    pub fn started(&self) -> SystemTime {
        self.document.started
    }

    /// An id for each of its policies. Processes that publish the same rules have the same id.
    pub fn policies(&self) -> &[String] {
        &self.document.policies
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
            limit: limit_with(rule.name, rule.quota, rule.options).ok()?,
            tiers: rule.tiers,
            uid: rule.uid,
            processes: 0,
            document: document.clone(),
            shared: shared.clone(),
        })
    }
}

impl fmt::Debug for RuleStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleStatus")
            .field("limit", &self.limit)
            .field("uid_source", &self.uid)
            .field("processes", &self.processes)
            .finish_non_exhaustive()
    }
}

impl Publication {
    /// A rule as it was published, and its policy without the rules.
    pub fn read(rule: &RuleStatus) -> [impl Deserializer<'_>; 2] {
        [&rule.document, &rule.shared]
    }
}
