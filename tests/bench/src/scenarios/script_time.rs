//! How long one script call keeps Redis from everyone else, when batches are as full as they get.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{LIMIT, Scenario};
use crate::{
    contender::{
        Contender,
        ours::Algorithm::{self, *},
    },
    driver::Load,
    options::Options,
    report::{Findings, Table, whole},
    stats::{Bound, Estimate},
    store::Store,
};

pub const SCENARIO: Scenario = Scenario {
    name: "script-time",
    title: "Script calls under the heaviest batches",
    run,
};

const ALGORITHMS: [Algorithm; 7] = [
    FixedWindow,
    TokenBucket,
    SlidingLog,
    SlidingCounter,
    Calendar,
    Concurrency,
    Stock,
];

const MAX_CALL_MICROS: f64 = 2_000.0;

/// Enough clients to fill every batch. The uids are few enough to be met again, so that batches
/// both create and update keys, and many enough to be distinct within a batch.
const LOAD: Load = Load {
    uids: 20_000,
    tasks: 2_048,
};

/// Long enough for the 368 calls that the interval of a p99 needs.
const TIME: Duration = Duration::from_millis(1_500);

/// SLOWLOG also records the commands within a script. With no threshold that would slow it down.
const THRESHOLD: Duration = Duration::from_micros(100);

fn run(_: &Options, findings: &mut Findings) -> Result<Table> {
    let mut table = Table::new(
        &["contender"],
        &["calls", "decisions/call", "p50 µs", "p99 µs", "longest µs"],
    );
    let contenders = ALGORITHMS.map(|algorithm| {
        [
            Contender::Exact(algorithm),
            Contender::ThreeRules(algorithm),
        ]
    });
    for contender in contenders.into_iter().flatten() {
        let (decisions, calls) = measure(contender).context(contender)?;
        let [p50, p99] = [0.5, 0.99].map(|share| Estimate::quantile(calls.iter().copied(), share));
        let count = calls.len() as f64;
        table.row([
            contender.to_string(),
            whole(count),
            whole(decisions as f64 / count),
            p50.to_string(),
            p99.to_string(),
            whole(calls.into_iter().fold(0.0, f64::max)),
        ]);
        findings.target(
            contender,
            "p99 of a call, µs",
            p99,
            Bound::AtMost(MAX_CALL_MICROS),
        );
    }
    table.note(format!(
        "From SLOWLOG, with {} tasks for {TIME:?}. A shorter call counts as {THRESHOLD:?}. These are wall-clock \
         times, so the longest may include time for which the scheduler pre-empted Redis. The stock is empty, and refuses.",
        whole(LOAD.tasks as f64),
    ));
    Ok(table)
}

/// The decisions made, and the microseconds of every script call.
fn measure(contender: Contender) -> Result<(u64, Vec<f64>)> {
    let store = Store::start();
    let subject = contender.start(&store, LIMIT)?;
    store.start_slow_log(THRESHOLD);
    let before = store.usage()?;
    let decisions = subject.drive(LOAD, TIME)?.decisions();
    let count = store.usage_once_quiet()?.since(before).calls as usize;

    let mut calls = store.slow_script_micros()?;
    ensure!(
        (1..=count).contains(&calls.len()),
        "SLOWLOG has {} of {count} script calls",
        calls.len()
    );
    calls.resize(count, THRESHOLD.as_micros() as f64);
    Ok((decisions, calls))
}
