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
}

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let limiter = context.limiter()?;
    let overrides = store::call(limiter, limiter.overrides())?;
    let blocks = store::call(limiter, limiter.blocks())?;
    let blocked = |block: &Block| Blocked {
        range: block.range(),
        time_left: block.time_left(),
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
        }
    }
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
            let last = if has_names { "UID" } else { "" };
            let headings = ["RULE", "QUOTA", "TIME LEFT", "HANDLE", last];
            let mut table = Table::new(headings.map(|heading| (heading, Left)));
            for one in &self.overrides {
                let (left, uid) = (left(one.time_left), one.uid.as_deref().unwrap_or_default());
                table.row([&one.rule, &one.quota, &left, &one.handle, uid]);
            }
            let gap = if self.blocks.is_empty() { "" } else { "\n" };
            write!(f, "{table}{gap}")?;
        }
        if !self.blocks.is_empty() {
            let mut table = Table::new([("BLOCKED", Left), ("TIME LEFT", Left)]);
            for block in &self.blocks {
                table.row([&block.range, &left(block.time_left)]);
            }
            write!(f, "{table}")?;
        }
        Ok(())
    }
}
