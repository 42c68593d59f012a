//! `overrides`: the overrides and blocks in force.

use std::{fmt, time::Duration};

use ratelimit_http::{Block, Override};
use serde::Serialize;

use super::{block::Blocked, quota::describe};
use crate::{
    context::Context,
    failure::Failure,
    store,
    text::{self, Align::Left, Table},
};

#[derive(Serialize)]
pub(crate) struct Report {
    prefix: String,
    overrides: Vec<OverrideReport>,
    blocks: Vec<Blocked>,
}

#[derive(Serialize)]
struct OverrideReport {
    rule: String,
    handle: String,
    uid: Option<String>,
    quota: String,
    #[serde(rename = "time_left_seconds", serialize_with = "text::seconds")]
    time_left: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let limiter = context.limiter()?;
    let overrides = store::call(limiter, limiter.overrides())?;
    let blocks = store::call(limiter, limiter.blocks())?;
    let blocked = |block: &Block| Blocked {
        range: block.range(),
        time_left: block.time_left(),
        reason: block.reason().map(Into::into),
    };
    Ok(Report {
        prefix: limiter.prefix().into(),
        overrides: overrides.iter().map(OverrideReport::new).collect(),
        blocks: blocks.iter().map(blocked).collect(),
    })
}

impl OverrideReport {
    fn new(one: &Override) -> Self {
        Self {
            rule: one.limit_name().into(),
            handle: one.handle().to_string(),
            uid: one.uid().map(|uid| String::from_utf8_lossy(uid).into()),
            quota: describe(one.quota()),
            time_left: one.time_left(),
            reason: one.reason().map(Into::into),
        }
    }
}

fn heading_if(is_needed: bool, heading: &str) -> &str {
    if is_needed { heading } else { "" }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left = |left: Option<Duration>| left.map_or("for good".into(), text::wait);
        if self.overrides.is_empty() && self.blocks.is_empty() {
            let prefix = &self.prefix;
            return writeln!(
                f,
                "No override or block is in force under the prefix {prefix:?}."
            );
        }
        if !self.overrides.is_empty() {
            let has_names = self.overrides.iter().any(|one| one.uid.is_some());
            let has_reasons = self.overrides.iter().any(|one| one.reason.is_some());
            let headings = [
                "RULE",
                "QUOTA",
                "TIME LEFT",
                "HANDLE",
                heading_if(has_names, "UID"),
                heading_if(has_reasons, "REASON"),
            ];
            let mut table = Table::new(headings.map(|heading| (heading, Left)));
            for one in &self.overrides {
                let [uid, reason] =
                    [&one.uid, &one.reason].map(|text| text.as_deref().unwrap_or_default());
                table.row([
                    &one.rule,
                    &one.quota,
                    &left(one.time_left),
                    &one.handle,
                    uid,
                    reason,
                ]);
            }
            let gap = if self.blocks.is_empty() { "" } else { "\n" };
            write!(f, "{table}{gap}")?;
        }
        if !self.blocks.is_empty() {
            let has_reasons = self.blocks.iter().any(|one| one.reason.is_some());
            let headings = ["BLOCKED", "TIME LEFT", heading_if(has_reasons, "REASON")];
            let mut table = Table::new(headings.map(|heading| (heading, Left)));
            for block in &self.blocks {
                table.row([
                    &block.range,
                    &left(block.time_left),
                    block.reason.as_deref().unwrap_or_default(),
                ]);
            }
            write!(f, "{table}")?;
        }
        Ok(())
    }
}
