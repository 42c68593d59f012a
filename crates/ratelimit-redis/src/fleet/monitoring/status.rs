//! The processes of a fleet and their rules.
//!
//! A process publishes a document of its own, and one for each of its policies. A document's first
//! line holds settings, and each further line a rule. The process's own names its policies, and
//! lists the limits that it has checked directly.

use std::{
    cmp::Reverse,
    collections::HashMap,
    env, fs,
    sync::{Arc, LazyLock},
    time::{Duration, SystemTime},
};

use indexmap::IndexMap;

use super::{Fields, RuleStatus};
use crate::support::clock::since_epoch;

pub(crate) static HOST_NAME: LazyLock<Option<String>> = LazyLock::new(|| {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let name = name.or_else(|| env::var("HOSTNAME").or(env::var("COMPUTERNAME")).ok())?;
    Some(name.trim().into())
});

/// The processes that share a prefix, and their rules. See [`Limiter::status`](crate::Limiter::status).
#[derive(Debug, Clone)]
pub struct FleetStatus {
    processes: Vec<ProcessStatus>,
    rules: Vec<RuleStatus>,
}

/// One process of a [`FleetStatus`]. A process that has several limiters appears once for each.
#[derive(Debug, Clone)]
pub struct ProcessStatus {
    version: String,
    host: Option<String>,
    pid: u32,
    started: SystemTime,
    policies: Vec<String>,
    /// Tells its secret from others, if it has one.
    pub(crate) secret: Option<String>,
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

    /// Reads the processes' documents, and those of their policies by id.
    pub(crate) fn parse(documents: &[String], policies: &HashMap<String, String>) -> Self {
        let mut processes: Vec<_> = documents
            .iter()
            .filter_map(|document| Some((ProcessStatus::parse(document)?, &**document)))
            .collect();
        processes.sort_by_key(|(process, _)| process.started);

        // The newest process comes first, so that its rules win a tie.
        let mut users = IndexMap::<&String, usize>::new();
        let newest_first = || processes.iter().rev();
        for id in newest_first().flat_map(|(process, _)| &process.policies) {
            *users.entry(id).or_default() += 1;
        }
        users.sort_by_key(|_, users| Reverse(*users));
        let policies = users
            .into_iter()
            .filter_map(|(id, users)| Some((&**policies.get(id)?, users)));

        let mut rules = IndexMap::<&str, Option<RuleStatus>>::new();
        for (document, users) in policies.chain(newest_first().map(|(_, own)| (*own, 1))) {
            let shared = Arc::new(settings(document));
            for line in document.lines().skip(1) {
                let parse = || RuleStatus::parse(line, &shared);
                if let Some(rule) = rules.entry(line).or_insert_with(parse) {
                    rule.processes = (rule.processes + users).min(processes.len());
                }
            }
        }
        Self {
            rules: rules.into_values().flatten().collect(),
            processes: processes.into_iter().map(|(process, _)| process).collect(),
        }
    }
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

    fn parse(document: &str) -> Option<Self> {
        let fields = settings(document);
        let started = Duration::from_micros(fields.parsed("started")?);
        Some(Self {
            version: fields.parsed("version")?,
            host: fields.parsed("host"),
            pid: fields.parsed("pid")?,
            started: SystemTime::UNIX_EPOCH.checked_add(started)?,
            policies: fields.all("policy").map(Into::into).collect(),
            secret: fields.parsed("secret"),
        })
    }
}

/// An id for each of a process's policies. Processes that publish the same rules have the same id.
pub fn policy_ids(process: &ProcessStatus) -> &[String] {
    &process.policies
}

/// Whether all the processes make the same digest of a uid.
pub fn has_one_secret(fleet: &FleetStatus) -> bool {
    let mut pairs = fleet.processes.windows(2);
    pairs.all(|pair| pair[0].secret == pair[1].secret)
}

/// The settings of this process that never change.
pub(crate) fn describe_process(secret_id: Option<String>) -> Fields {
    let mut fields = Fields::default();
    fields.push("version", env!("CARGO_PKG_VERSION"));
    fields.push_all("host", HOST_NAME.as_ref());
    fields.push("pid", std::process::id());
    fields.push("started", since_epoch(SystemTime::now()));
    fields.push_all("secret", secret_id);
    fields
}

pub(crate) fn document(settings: &Fields, rules: impl IntoIterator<Item = Fields>) -> String {
    let rules = rules.into_iter().map(|rule| format!("{rule}\n"));
    std::iter::once(format!("{settings}\n"))
        .chain(rules)
        .collect()
}

/// The ids of the policies that a process's document names.
pub(crate) fn policies_of(document: &str) -> Vec<String> {
    settings(document).all("policy").map(Into::into).collect()
}

fn settings(document: &str) -> Fields {
    Fields::parse(document.lines().next().unwrap_or_default())
}
