//! What processes publish for `status` and `top`, under the hash tag `{fleet}`.
//!
//! | Key | Holds |
//! |---|---|
//! | `process:ID` | A process's document. The sync's `processes` says which are alive |
//! | `policy:ID` | A policy's document, shared by the processes that have it |
//! | `traffic:ID` | One process's busiest and most refused uids in one period |
//! | `traffic` | The ids of those periods |

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::Value;

use super::{Redis, ScriptError, script::Script, sync::PROCESSES};
use crate::transport::{Error, Kind};

static PUBLISH_PROCESS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/publish_process.lua").into()));

static PUBLISH_TRAFFIC: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/publish_traffic.lua").into()));

static READ_IDS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_ids.lua").into()));

static READ_TEXTS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_texts.lua").into()));

/// Few enough that one call does not hold up the fleet's checks.
const TEXTS_PER_CALL: usize = 32;

/// A policy's document, and the id under which it is stored.
pub(crate) struct PolicyText {
    pub(crate) id: String,
    pub(crate) text: String,
}

impl Redis {
    /// Stores a process's document. Its policies are sent only if Redis lacks one.
    pub(crate) async fn publish_process(
        &self,
        process: u64,
        document: &str,
        policies: &[Arc<PolicyText>],
        lifetime: Duration,
    ) -> Result<(), ScriptError> {
        let mut names = vec![format!("process:{process:016x}")];
        names.extend(policies.iter().map(|one| format!("policy:{}", one.id)));
        for with_policies in [false, true] {
            let mut arguments = vec![millis(lifetime), document.into()];
            let texts = policies.iter().map(|policy| &*policy.text);
            arguments.extend(texts.map(|text| if with_policies { text } else { "" }.into()));
            if self.run(&PUBLISH_PROCESS, &names, arguments).await? != Value::Int(0) {
                break;
            }
        }
        Ok(())
    }

    /// Stores a period of a process's traffic, in place of what it had sent for that period.
    pub(crate) async fn publish_traffic(
        &self,
        process: u64,
        period: u64,
        text: &str,
        lifetime: Duration,
    ) -> Result<(), ScriptError> {
        let id = format!("{process:016x}:{period}");
        let names = ["traffic".into(), format!("traffic:{id}")];
        let arguments = vec![id.into(), millis(lifetime), text.into()];
        self.run(&PUBLISH_TRAFFIC, &names, arguments).await?;
        Ok(())
    }

    /// The documents of the processes that are alive.
    pub(crate) async fn read_processes(&self) -> Result<Vec<String>, ScriptError> {
        let (ids, mut documents) = (self.read_ids(PROCESSES).await?, Vec::new());
        self.read_texts("process", &ids, |_, text| documents.push(text))
            .await?;
        Ok(documents)
    }

    /// Calls `each` with the id and the document of each of these policies.
    pub(crate) async fn read_policies(
        &self,
        ids: &[String],
        each: impl FnMut(&str, String),
    ) -> Result<(), ScriptError> {
        self.read_texts("policy", ids, each).await
    }

    /// Calls `each` with every period of traffic that has not expired.
    pub(crate) async fn read_traffic(&self, mut each: impl FnMut(&str)) -> Result<(), ScriptError> {
        let ids = self.read_ids("traffic").await?;
        self.read_texts("traffic", &ids, |_, text| each(&text))
            .await
    }

    async fn read_ids(&self, name: &str) -> Result<Vec<String>, ScriptError> {
        let reply = self.run(&READ_IDS, &[name.into()], Vec::new()).await?;
        Ok(texts(reply)?.flatten().collect())
    }

    async fn read_texts(
        &self,
        kind: &str,
        ids: &[String],
        mut each: impl FnMut(&str, String),
    ) -> Result<(), ScriptError> {
        for ids in ids.chunks(TEXTS_PER_CALL) {
            let names: Vec<_> = ids.iter().map(|id| format!("{kind}:{id}")).collect();
            let reply = self.run(&READ_TEXTS, &names, Vec::new()).await?;
            for (id, text) in ids.iter().zip(texts(reply)?) {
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
    span.as_millis().max(1).to_string().into()
}

/// A list's items, with `None` for a key that has expired.
fn texts(reply: Value) -> Result<impl Iterator<Item = Option<String>>, ScriptError> {
    let Value::Array(items) = reply else {
        return Err(ScriptError::Refused(Error::UnexpectedReply));
    };
    Ok(items.into_iter().map(|item| match item {
        Value::BulkString(bytes) => String::from_utf8(bytes).ok(),
        _ => None,
    }))
}
