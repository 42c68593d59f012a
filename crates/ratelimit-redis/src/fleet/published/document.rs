//! The JSON in which a process describes itself and its policies. A reader skips the fields that it
//! does not know, and leaves out a document or a rule that it cannot read.

use std::{env, fs, sync::LazyLock, time::SystemTime};

use ratelimit_core::Quota;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Limit,
    limit::{LimitOptions, limit_options},
    uid::digest::Digester,
};

pub(crate) static HOST_NAME: LazyLock<Option<String>> = LazyLock::new(|| {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let name = name.or_else(|| env::var("HOSTNAME").or(env::var("COMPUTERNAME")).ok())?;
    Some(name.trim().into())
});

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ProcessDocument {
    pub(super) version: String,
    pub(super) host: Option<String>,
    pub(super) pid: u32,
    pub(super) started: SystemTime,
    /// Tells its secret from others. It shows less of one than the key of any uid does.
    pub(super) secret: String,
    /// The ids of its policies, which processes share.
    pub(super) policies: Vec<String>,
    /// The limits that it has checked directly.
    pub(super) rules: Vec<Value>,
}

#[derive(Deserialize)]
pub(super) struct PolicyDocument {
    pub(super) rules: Vec<Value>,
    /// Only the HTTP layer reads these.
    #[serde(flatten)]
    pub(super) shared: Map<String, Value>,
}

/// What this crate knows of a rule. The HTTP layer writes these fields among its own.
#[derive(Serialize, Deserialize)]
pub(super) struct RuleDocument {
    pub(super) name: String,
    pub(super) quota: Quota,
    pub(super) uid: String,
    pub(super) tiers: Vec<(String, Option<Quota>)>,
    pub(super) options: LimitOptions,
}

impl ProcessDocument {
    pub(super) fn new(digester: &Digester) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            host: HOST_NAME.clone(),
            pid: std::process::id(),
            started: SystemTime::now(),
            secret: secret_id(digester),
            policies: Vec::new(),
            rules: Vec::new(),
        }
    }
}

impl RuleDocument {
    pub(super) fn of(limit: &Limit) -> Self {
        Self {
            name: limit.name().into(),
            quota: limit.quota().clone(),
            uid: "app".into(),
            tiers: Vec::new(),
            options: limit_options(limit).clone(),
        }
    }
}

pub(super) fn secret_id(digester: &Digester) -> String {
    // No uid is empty, so this is a part of no uid's digest.
    short_digest::<4>(digester, b"")
}

pub(super) fn short_digest<const BYTES: usize>(digester: &Digester, bytes: &[u8]) -> String {
    let digest = digester.digest(bytes);
    let bytes = digest.0[..BYTES].iter();
    bytes.map(|byte| format!("{byte:02x}")).collect()
}
