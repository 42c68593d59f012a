//! Whether a sliding log gets slower as it gets longer, and what its entries weigh.
//!
//! One task checks a short log and a long one in turn. Each log's period is its length times the
//! pace of those checks, so that every check adds an entry and, on average, drops one.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratelimit_redis::{Limit, Limiter, Quota};
use tokio::runtime::Builder;

use super::Scenario;
use crate::{
    contender::{LOG, PERIOD, UNREACHABLE, ours},
    options::Options,
    report::{Findings, Table, figure, whole},
    stats::{Bound, Estimate},
    store::{Store, Usage},
};

pub const SCENARIO: Scenario = Scenario {
    name: "log-depth",
    title: "Sliding log, short and long",
    run,
};

const SHORT: u32 = 100;
const LONG: u32 = 100_000;

struct Log {
    limiter: Limiter,
    limit: Limit,
    store: Store,
    /// The length of the log at the end of each round.
    lengths: Vec<f64>,
    /// The mean time of a script call in each round.
    script_micros: Vec<f64>,
}

fn run(options: &Options, findings: &mut Findings) -> Result<Table> {
    // With one thread, no check has to wake another.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(measure(options, findings))
}

async fn measure(options: &Options, findings: &mut Findings) -> Result<Table> {
    let (mut short, mut long) = (Log::new().await?, Log::new().await?);

    // One request at a time, as requests in the same microsecond may share an entry.
    for _ in 0..SHORT {
        short.check().await?;
    }
    let short_bytes = short.store.key_bytes()? / f64::from(SHORT);
    short.set_period(Duration::from_millis(10));
    let started = Instant::now();
    for _ in 0..LONG {
        short.check().await?;
        long.check().await?;
    }
    let pace = started.elapsed() / LONG;
    let long_bytes = long.store.key_bytes()? / f64::from(LONG);
    short.set_period(pace * SHORT);
    long.set_period(pace * LONG);

    let mut ratios = Vec::new();
    let (ratio, note) = loop {
        let before = [short.store.usage()?, long.store.usage()?];
        let started = Instant::now();
        while started.elapsed() < options.round {
            short.check().await?;
            long.check().await?;
        }
        let short_micros = short.end_round(before[0]).await?;
        ratios.push(long.end_round(before[1]).await? / short_micros);
        let ratio = Estimate::median(ratios.iter().copied());
        if let Some(note) = options.stop_after(ratios.len() as u32, &[ratio]) {
            break (ratio, note);
        }
    };

    // The worst case for one call: all of the long log has expired but its newest entries.
    long.set_period(Duration::from_millis(100));
    let before = long.store.usage()?;
    long.check().await?;
    let trim_micros = long.store.usage()?.since(before).call_micros;

    let mut table = Table::new(
        &[],
        &[
            "entries",
            "bytes/entry",
            "entries while timed",
            "script µs/check",
        ],
    );
    for (log, entries, bytes) in [(short, SHORT, short_bytes), (long, LONG, long_bytes)] {
        let entries = whole(entries.into());
        let measure = format!("bytes an entry, of {entries}");
        findings.target(LOG, &measure, Estimate::exact(bytes), Bound::AtMost(20.0));
        table.row([
            entries,
            figure(bytes),
            whole(Estimate::median(log.lengths).value),
            Estimate::median(log.script_micros).to_string(),
        ]);
    }
    findings.target(LOG, "script time, long / short", ratio, Bound::AtMost(2.0));
    table.note(note);
    table.note(format!(
        "One check that dropped nearly all of the long log took {} µs in Redis.",
        whole(trim_micros)
    ));
    Ok(table)
}

impl Log {
    async fn new() -> Result<Self> {
        let store = Store::start();
        Ok(Self {
            limiter: ours::limiter(&store.url()).await?,
            limit: limit(PERIOD),
            store,
            lengths: Vec::new(),
            script_micros: Vec::new(),
        })
    }

    /// The entries that are still within the new period stay.
    fn set_period(&mut self, period: Duration) {
        self.limit = limit(Duration::from_millis(period.as_millis().max(1) as u64));
    }

    /// Adds an entry, and returns how many there are.
    async fn check(&self) -> Result<u64> {
        let decision = self.limiter.check(&self.limit, "user-0000000").await?;
        ensure!(
            ours::is_allowed(&decision)?,
            "refused a request within the limit"
        );
        Ok(u64::from(UNREACHABLE) - decision.usages()[0].remaining())
    }

    /// Notes the round that began at `before`, and returns the mean time of its script calls.
    async fn end_round(&mut self, before: Usage) -> Result<f64> {
        self.lengths.push(self.check().await? as f64);
        let usage = self.store.usage()?.since(before);
        let micros = usage.call_micros / usage.calls;
        self.script_micros.push(micros);
        Ok(micros)
    }
}

fn limit(period: Duration) -> Limit {
    Limit::new("api", Quota::sliding_log(UNREACHABLE.into(), period))
}
