//! `overrides`: the overrides and blocks in force.

use std::time::Duration;

use serde_json::json;

use super::{audience, describe};
use crate::{
    context::Context,
    failure::Failure,
    report::{Report, Row},
    store, text,
};

pub(crate) fn run(context: &Context) -> Result<Report, Failure> {
    let limiter = context.limiter()?;
    let mut report = Report::new(json!({ "prefix": limiter.prefix() }));

    let (mut for_all, mut overrides) = (Vec::new(), Vec::new());
    for one in store::call(limiter, limiter.overrides_for_all())? {
        let row = Row::default()
            .field("RULE", "rule", one.limit_name())
            .field("QUOTA", "quota", describe(one.quota()));
        let row = with_time_left(row, one.time_left())
            .text("HANDLE", "")
            .text("UID", format!("({})", audience(one.tier())))
            .json("tier", one.tier());
        for_all.push(row.field("REASON", "reason", one.reason()));
    }
    for one in store::call(limiter, limiter.overrides())? {
        let row = Row::default()
            .field("RULE", "rule", one.limit_name())
            .field("QUOTA", "quota", describe(one.quota()));
        let row = with_time_left(row, one.time_left())
            .field("HANDLE", "handle", one.handle().to_string())
            .field("UID", "uid", one.uid().map(String::from_utf8_lossy));
        overrides.push(row.field("REASON", "reason", one.reason()));
    }
    report.set("overrides_for_all", &for_all);
    report.set("overrides", &overrides);
    report.table(&[for_all, overrides].concat());

    let (mut ranges, mut callers) = (Vec::new(), Vec::new());
    for one in store::call(limiter, limiter.blocks())? {
        let row = Row::default().field("BLOCKED", "range", one.range());
        let row = with_time_left(row, one.time_left()).text("ID", "");
        ranges.push(row.field("REASON", "reason", one.reason()));
    }
    for one in store::call(limiter, limiter.caller_blocks())? {
        let row = Row::default()
            .text("BLOCKED", format!("caller {}", one.handle()))
            .json("handle", one.handle().to_string());
        let row = with_time_left(row, one.time_left()).field("ID", "caller", one.id());
        callers.push(row.field("REASON", "reason", one.reason()));
    }
    report.set("blocks", &ranges);
    report.set("caller_blocks", &callers);
    report.table(&[ranges, callers].concat());

    if report.text().is_empty() {
        let prefix = limiter.prefix();
        report.line(format!(
            "No override or block is in force under the prefix {prefix:?}."
        ));
    }
    Ok(report)
}

fn with_time_left(row: Row, time_left: Option<Duration>) -> Row {
    row.text("TIME LEFT", time_left.map_or("for good".into(), text::wait))
        .json("time_left_seconds", text::seconds(time_left))
}
