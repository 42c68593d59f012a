//! What one uid costs in Redis's memory.

use anyhow::{Result, ensure};

use super::{LIMIT, Scenario};
use crate::{
    contender::{BUCKET, Contender, WINDOW},
    driver::Load,
    options::Options,
    report::{Findings, Table, whole},
    stats::{Bound, Estimate},
    store::Store,
};

pub const SCENARIO: Scenario = Scenario {
    name: "key-size",
    title: "Memory for one uid",
    run,
};

const CHECKS: u64 = 500;

fn run(_: &Options, findings: &mut Findings) -> Result<Table> {
    let mut table = Table::new(&["contender"], &["bytes"]);
    for contender in [WINDOW, BUCKET, Contender::Baseline, Contender::Extensible] {
        let store = Store::start();
        let subject = contender.start(&store, LIMIT)?;
        let allowed = subject.sweep(Load { uids: 1, tasks: 1 }, CHECKS)?.allowed;
        ensure!(
            allowed == CHECKS,
            "{contender} allowed {allowed} of {CHECKS}"
        );

        let bytes = store.key_bytes()?;
        table.row([contender.to_string(), whole(bytes)]);
        if let Contender::Exact(_) = contender {
            let bytes = Estimate::exact(bytes);
            findings.target(contender, "bytes a key", bytes, Bound::AtMost(130.0));
        }
    }
    table.note(format!("MEMORY USAGE after {CHECKS} requests. Only this project's keys hold a prefix and the limit's name."));
    Ok(table)
}
