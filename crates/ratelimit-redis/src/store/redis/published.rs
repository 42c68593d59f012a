//! What processes publish for `status` and `top`, under the hash tag `{fleet}`.
//!
//! | Key | Holds |
//! |---|---|
//! | `process:ID` | A process's document. The sync's `processes` says which are alive |
//! | `policy:ID` | A policy's document, shared by the processes that have it |
//! | `top:ID` | One process's busiest and most refused uids in one period, as a hash by rule |
//! | `top` | The ids of those periods |

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::Value;

use super::{
    Redis, ScriptError,
    script::Script,
    sync::{PROCESSES, argument, fields},
};
use crate::transport::Kind;

static PUBLISH_PROCESS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/publish_process.lua").into()));

static PUBLISH_TRAFFIC: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/publish_traffic.lua").into()));

static READ_IDS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_ids.lua").into()));

static READ_TEXTS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_texts.lua").into()));

static READ_TRAFFIC: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_traffic.lua").into()));

/// Few enough that one call does not hold up the fleet's checks.
const KEYS_PER_CALL: usize = 16;

/// A policy's document, and the id under which it is stored.
#[derive(Debug)]
pub(crate) struct PolicyText {
    pub(crate) id: String,
    pub(crate) text: String,
}

impl Redis {
    /// Stores a process's document, and its policies if Redis lacks one. With no document, it only
    /// renews the keys, and returns whether Redis had them all.
    pub(crate) async fn publish_process(
        &self,
        process: u64,
        document: Option<&str>,
        policies: &[Arc<PolicyText>],
        lifetime: Duration,
    ) -> Result<bool, ScriptError> {
        let mut names = vec![format!("process:{process:016x}")];
        names.extend(policies.iter().map(|one| format!("policy:{}", one.id)));
        let mut arguments = vec![millis(lifetime), document.unwrap_or_default().into()];
        let is_stored: bool = fields(
            self.run(&PUBLISH_PROCESS, &names, arguments.clone())
                .await?,
        )?;
        if is_stored || document.is_none() {
            return Ok(is_stored);
        }
        arguments.extend(policies.iter().map(|policy| argument(&policy.text)));
        fields(self.run(&PUBLISH_PROCESS, &names, arguments).await?)
    }

    /// Stores some rules' traffic in one period of a process, in place of what it had sent for them.
    pub(crate) async fn publish_traffic(
        &self,
        process: u64,
        period: u64,
        rules: &[(Box<str>, String)],
        lifetime: Duration,
    ) -> Result<(), ScriptError> {
        let id = format!("{process:016x}:{period}");
        let names = ["top".into(), format!("top:{id}")];
        let mut arguments = vec![id.into(), millis(lifetime)];
        arguments.extend(
            rules
                .iter()
                .flat_map(|(rule, text)| [argument(rule), argument(text)]),
        );
        self.run(&PUBLISH_TRAFFIC, &names, arguments)
            .await
            .map(drop)
    }

    /// The documents of the processes that are alive.
    pub(crate) async fn read_processes(&self) -> Result<Vec<String>, ScriptError> {
        let (ids, mut documents) = (self.read_ids(PROCESSES).await?, Vec::new());
        self.read_texts(&READ_TEXTS, "process", &ids, |_, text| documents.push(text))
            .await?;
        Ok(documents)
    }

    /// Calls `each` with the id and the document of each of these policies.
    pub(crate) async fn read_policies(
        &self,
        ids: &[String],
        each: impl FnMut(&str, String),
    ) -> Result<(), ScriptError> {
        self.read_texts(&READ_TEXTS, "policy", ids, each).await
    }

    /// Calls `each` with every period of traffic that has not expired.
    pub(crate) async fn read_traffic(&self, mut each: impl FnMut(&str)) -> Result<(), ScriptError> {
        let ids = self.read_ids("top").await?;
        self.read_texts(&READ_TRAFFIC, "top", &ids, |_, text| each(&text))
            .await
    }

    async fn read_ids(&self, name: &str) -> Result<Vec<String>, ScriptError> {
        fields(self.run(&READ_IDS, &[name.into()], Vec::new()).await?)
    }

    async fn read_texts(
        &self,
        script: &'static Script,
        kind: &str,
        ids: &[String],
        mut each: impl FnMut(&str, String),
    ) -> Result<(), ScriptError> {
        for ids in ids.chunks(KEYS_PER_CALL) {
            let names: Vec<_> = ids.iter().map(|id| format!("{kind}:{id}")).collect();
            let reply = self.run(script, &names, Vec::new()).await?;
            // A key may have expired since it was listed.
            for (id, text) in ids.iter().zip(fields::<Vec<Option<String>>>(reply)?) {
                if let Some(text) = text {
                    each(id, text);
                }
            }
        }
        Ok(())
    }

    async fn run(
        &self,
        script: &'static Script,
        names: &[String],
        arguments: Vec<Vec<u8>>,
    ) -> Result<Value, ScriptError> {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        self.call(script, Kind::Background, &names, arguments).await
    }
}

fn millis(span: Duration) -> Vec<u8> {
    argument(span.as_millis().max(1))
}
