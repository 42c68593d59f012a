//! What four instances admit together, when each is given the same limit for the same uid.

use std::thread;

use anyhow::{Context, Result, ensure};

use super::{LIMIT, Scenario};
use crate::{
    contender::{
        BUCKET,
        Contender::{self, *},
        LOG, WINDOW,
        ours::{Algorithm, TOLERANCE_PERCENT},
    },
    driver::{Load, Sample},
    options::Options,
    report::{Findings, Table, whole},
    stats::{Bound, Estimate},
    store::Store,
};

pub const SCENARIO: Scenario = Scenario {
    name: "admitted",
    title: "Admitted by four instances that share a limit of 1,000",
    run,
};

const CONTENDERS: [Contender; 9] = [
    WINDOW,
    BUCKET,
    LOG,
    Tolerant(Algorithm::FixedWindow),
    Tolerant(Algorithm::TokenBucket),
    Baseline,
    Extensible,
    TrypemaHybrid,
    Governor,
];

const INSTANCES: usize = 4;
const LOAD: Load = Load { uids: 1, tasks: 64 };
const CHECKS_EACH: u64 = 5_000;

fn run(_: &Options, findings: &mut Findings) -> Result<Table> {
    let mut table = Table::new(&["contender"], &["requests", "admitted"]);
    for contender in CONTENDERS {
        let samples = flood(contender).context(contender)?;
        let requests = samples.iter().map(Sample::decisions).sum::<u64>() as f64;
        let admitted = samples.iter().map(|sample| sample.allowed).sum::<u64>() as f64;
        table.row([contender.to_string(), whole(requests), whole(admitted)]);

        let limit = f64::from(LIMIT);
        let most = match contender {
            Exact(_) => limit,
            Tolerant(_) => limit + limit * TOLERANCE_PERCENT / 100.0,
            _ => continue,
        };
        let bound = Bound::Between(limit, most);
        findings.target(contender, "admitted", Estimate::exact(admitted), bound);
    }
    table.note("Each instance has its own runtime, limiter and connections. All four run at once.");
    Ok(table)
}

fn flood(contender: Contender) -> Result<Vec<Sample>> {
    let store = Store::start();
    let instances = (0..INSTANCES)
        .map(|_| contender.start(&store, LIMIT))
        .collect::<Result<Vec<_>>>()?;
    let samples = thread::scope(|scope| {
        let threads: Vec<_> = instances
            .iter()
            .map(|instance| scope.spawn(|| instance.sweep(LOAD, CHECKS_EACH)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("the load panicked"))
            .collect::<Result<Vec<_>>>()
    })?;
    ensure!(
        samples.iter().all(|sample| sample.refused > 0),
        "an instance never reached its limit"
    );
    Ok(samples)
}
