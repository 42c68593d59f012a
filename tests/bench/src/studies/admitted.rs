//! What four instances admit together, when each is given the same limit for the same uid.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};

use super::Study;
use crate::{
    contender::{ActixLayer, AxumLayer, Contender},
    options::Options,
    ours::Variant,
    report::{Findings, Table, whole},
    scenario::{ACTIX, AXUM, DIRECT, FLOOD_LIMIT, LOG, PEERS},
    store::{Store, Topology},
    subject::{Load, Sample, Setup},
    targets::{Bound, Target},
};

pub const STUDY: Study = Study {
    name: "admitted",
    title: "Admitted by four instances that share a limit of 1,000",
    run,
};

const INSTANCES: usize = 4;
const LOAD: Load = Load::uniform(1, 64);
const CHECKS_EACH: u64 = 5_000;

/// Well short of the 86 s in which a bucket gains a token.
const MAX_TIME: Duration = Duration::from_secs(20);

fn contenders() -> impl Iterator<Item = Contender> {
    let middleware = [
        Contender::Axum(AxumLayer::Governor),
        Contender::Actix(ActixLayer::Extensible),
    ];
    [DIRECT, AXUM, ACTIX]
        .into_iter()
        .flatten()
        .flat_map(|contender| contender.in_variants(Variant::TOLERANT_AND_EXACT))
        .chain([LOG])
        .chain(PEERS)
        .chain(middleware)
}

fn run(options: &Options, findings: &mut Findings) -> Result<Table> {
    let mut table = Table::new(&["contender"], &["requests", "admitted"]);
    for contender in contenders() {
        if !options.wants(contender) {
            continue;
        }
        let Some(samples) =
            findings.keep(&format!("{}, {contender}", STUDY.name), flood(contender))
        else {
            continue;
        };
        let requests = samples.iter().map(Sample::decisions).sum::<u64>() as f64;
        let admitted = samples.iter().map(|sample| sample.allowed).sum::<u64>() as f64;
        table.row([contender.to_string(), whole(requests), whole(admitted)]);
        if let Some(variant) = contender.variant() {
            let limit = f64::from(FLOOD_LIMIT);
            findings.targets.push(Target {
                scenario: STUDY.name,
                contender,
                measure: "admitted".to_owned(),
                measured: admitted,
                spread: None,
                bound: Bound::Between(limit, variant.most_admitted(limit)),
            });
        }
    }
    table.note("Each instance has its own runtime, limiter and connections. All four run at once.");
    Ok(table)
}

fn flood(contender: Contender) -> Result<Vec<Sample>> {
    let store = Store::start(Topology::Standalone);
    let setup = Setup {
        endpoint: store.endpoint(),
        count: FLOOD_LIMIT,
    };
    let instances = (0..INSTANCES)
        .map(|_| contender.start(&setup))
        .collect::<Result<Vec<_>>>()?;
    let samples = thread::scope(|scope| {
        let threads: Vec<_> = instances
            .iter()
            .map(|instance| scope.spawn(|| instance.sweep(LOAD, CHECKS_EACH, MAX_TIME)))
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
