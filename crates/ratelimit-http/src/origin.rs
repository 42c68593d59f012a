//! What a policy file says beyond its rules, and what code has added to it.

use std::{
    fmt::{self, Display},
    path::{Path, PathBuf},
    time::Duration,
};

use ratelimit_redis::{Limiter, LimiterBuilder, OnOutage};

use crate::Policy;

/// What a policy that was read from text has beyond its rules.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    pub(crate) store: Store,
    pub(crate) digest: u64,
    pub(crate) path: Option<PathBuf>,
    /// The file's own [`single_values`].
    stated: Vec<(&'static str, String)>,
    /// What code has added since.
    pub(crate) added: Box<Policy>,
}

impl Origin {
    pub(crate) fn new(policy: &Policy, store: Store, digest: u64, path: Option<&Path>) -> Self {
        Self {
            store,
            digest,
            path: path.map(Path::to_owned),
            stated: single_values(policy).collect(),
            added: Box::new(Policy::new([])),
        }
    }

    /// How many processes the file says that there are, at least.
    pub(crate) fn least_processes(&self) -> u32 {
        self.store.fixed_instances().unwrap_or(1)
    }

    /// The file, for a message.
    pub(crate) fn place(&self) -> String {
        self.path
            .as_ref()
            .map_or("the policy's text".into(), |path| format!("{path:?}"))
    }

    /// The first thing that code has added to `policy` against what the file says.
    pub(crate) fn conflict(&self, policy: &Policy) -> Option<Conflict> {
        let from_file = &policy.rules[..policy.rules.len().saturating_sub(self.added.rules.len())];
        let of_rules = self.added.rules.iter().find_map(|added| {
            let own = from_file
                .iter()
                .find(|own| own.name.eq_ignore_ascii_case(&added.name))?;
            Some(Conflict::new(
                format!("the rule {:?}", own.name),
                &own.quota,
                &added.quota,
            ))
        });
        of_rules.or_else(|| {
            single_values(&self.added).find_map(|(key, in_code)| {
                let differs = |(own, value): &&(_, String)| *own == key && *value != in_code;
                let (_, in_file) = self.stated.iter().find(differs)?;
                Some(Conflict::new(format!("[http] {key}"), in_file, &in_code))
            })
        })
    }
}

/// Something that both the file and the code say.
pub(crate) struct Conflict {
    pub(crate) what: String,
    pub(crate) in_file: String,
    pub(crate) in_code: String,
}

impl Conflict {
    pub(crate) fn new(what: String, in_file: impl Display, in_code: impl Display) -> Self {
        Self {
            what,
            in_file: in_file.to_string(),
            in_code: in_code.to_string(),
        }
    }
}

/// The shared settings that are stated, and that a second statement would replace.
fn single_values(policy: &Policy) -> impl Iterator<Item = (&'static str, String)> {
    let values = [
        ("headers", policy.headers.map(|style| format!("{style:?}"))),
        (
            "trusted_hops",
            policy.trusted_hops.map(|hops| hops.to_string()),
        ),
        (
            "client_ip_header",
            policy
                .client_ip_header
                .as_ref()
                .map(|name| name.to_ascii_lowercase()),
        ),
    ];
    values
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
}

impl Policy {
    /// Adds what code had added to an earlier version of the file.
    pub(crate) fn with_added(self, added: Self) -> Self {
        let mut policy = added.rules.into_iter().fold(self, Self::rule);
        policy = added.headers.into_iter().fold(policy, Self::headers);
        policy = added
            .trusted_hops
            .into_iter()
            .fold(policy, Self::trusted_hops);
        policy = added
            .client_ip_header
            .into_iter()
            .fold(policy, Self::client_ip_header);
        policy
            .trusted_proxies(added.trusted_proxies)
            .block(added.block)
            .exempt(added.exempt)
            .except(added.except)
    }
}

/// The `[store]` table.
#[derive(Debug, Clone, Default)]
pub(crate) struct Store {
    pub(crate) prefix: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) on_outage: Option<OnOutage>,
    pub(crate) instances: Option<Instances>,
    pub(crate) sync_interval: Option<SyncInterval>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Instances {
    Fixed(u32),
    Auto,
}

impl fmt::Debug for Instances {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(instances) => write!(f, "{instances}"),
            Self::Auto => f.write_str("auto"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncInterval {
    Every(Duration),
    Off,
}

impl Store {
    pub(crate) fn builder(&self) -> LimiterBuilder {
        let mut builder = Limiter::builder();
        if let Some(prefix) = &self.prefix {
            builder = builder.prefix(prefix);
        }
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout);
        }
        if let Some(on_outage) = self.on_outage {
            builder = builder.on_outage(on_outage);
        }
        builder = match self.sync_interval {
            Some(SyncInterval::Every(interval)) => builder.sync_interval(interval),
            Some(SyncInterval::Off) => builder.sync_interval(None),
            None => builder,
        };
        self.fixed_instances()
            .into_iter()
            .fold(builder, LimiterBuilder::instances)
    }

    pub(crate) fn fixed_instances(&self) -> Option<u32> {
        match self.instances? {
            Instances::Fixed(instances) => Some(instances),
            Instances::Auto => None,
        }
    }
}
