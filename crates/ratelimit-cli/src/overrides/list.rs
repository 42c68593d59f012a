//! `overrides`: the overrides and blocks in force.

use std::{fmt, time::Duration};

use ratelimit_http::{Block, CallerBlock, Override, OverrideForAll};
use serde::Serialize;

use super::{block::Blocked, for_all::audience, quota::describe};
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    overrides_for_all: Vec<ForAllReport>,
    blocks: Vec<Blocked>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    caller_blocks: Vec<CallerReport>,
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

#[derive(Serialize)]
struct ForAllReport {
    rule: String,
    tier: Option<String>,
    quota: String,
    #[serde(rename = "time_left_seconds", serialize_with = "text::seconds")]
    time_left: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Serialize)]
struct CallerReport {
    handle: String,
    caller: Option<String>,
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
    let for_all = |one: OverrideForAll| ForAllReport {
        rule: one.limit_name().into(),
        tier: one.tier().map(Into::into),
        quota: describe(one.quota()),
        time_left: one.time_left(),
        reason: one.reason().map(Into::into),
    };
    let caller = |block: CallerBlock| CallerReport {
        handle: block.handle().to_string(),
        caller: block.id().map(Into::into),
        time_left: block.time_left(),
        reason: block.reason().map(Into::into),
    };
    Ok(Report {
        overrides_for_all: store::call(limiter, limiter.overrides_for_all())?
            .into_iter()
            .map(for_all)
            .collect(),
        caller_blocks: store::call(limiter, limiter.caller_blocks())?
            .into_iter()
            .map(caller)
            .collect(),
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

/// A table of `rows`, unless there are none. A column that is empty has no heading.
fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
) -> Option<String> {
    let is_used = |column: usize| rows.iter().any(|row| !row[column].is_empty());
    let heading = |column| {
        (
            if is_used(column) {
                headings[column]
            } else {
                ""
            },
            Left,
        )
    };
    let mut table = Table::<COLUMNS>::new(std::array::from_fn(heading));
    rows.iter()
        .for_each(|row| table.row(row.each_ref().map(String::as_str)));
    (!rows.is_empty()).then(|| table.to_string())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left = |left: Option<Duration>| left.map_or("for good".into(), text::wait);
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let for_all = self.overrides_for_all.iter().map(|one| {
            let whom = format!("({})", audience(one.tier.as_deref()));
            [
                one.rule.clone(),
                one.quota.clone(),
                left(one.time_left),
                String::new(),
                whom,
                text(&one.reason),
            ]
        });
        let overrides = self.overrides.iter().map(|one| {
            [
                one.rule.clone(),
                one.quota.clone(),
                left(one.time_left),
                one.handle.clone(),
                text(&one.uid),
                text(&one.reason),
            ]
        });
        let ranges = (self.blocks.iter()).map(|one| {
            [
                one.range.clone(),
                left(one.time_left),
                String::new(),
                text(&one.reason),
            ]
        });
        let callers = self.caller_blocks.iter().map(|one| {
            [
                format!("caller {}", one.handle),
                left(one.time_left),
                text(&one.caller),
                text(&one.reason),
            ]
        });
        let tables = [
            table(
                ["RULE", "QUOTA", "TIME LEFT", "HANDLE", "UID", "REASON"],
                for_all.chain(overrides).collect(),
            ),
            table(
                ["BLOCKED", "TIME LEFT", "ID", "REASON"],
                ranges.chain(callers).collect(),
            ),
        ];
        let tables = Vec::from_iter(tables.into_iter().flatten());
        if tables.is_empty() {
            return writeln!(
                f,
                "No override or block is in force under the prefix {:?}.",
                self.prefix
            );
        }
        f.write_str(&tables.join("\n"))
    }
}
