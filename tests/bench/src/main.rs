//! Measures this rate limiter beside its peers, and prints Markdown tables.
//!
//! Run it with `tests/bench/run`. It exits with 1 when a contender could not be measured. A missed
//! target is a result, not a failure.

mod contender;
mod driver;
mod options;
mod report;
mod scenarios;
mod stats;
mod store;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::{options::Options, report::Findings};

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut findings = Findings::default();
    println!("{}\n", report::conditions(&options)?);

    for scenario in scenarios::ALL {
        if !options.wants(scenario.name) {
            continue;
        }
        eprintln!("{}", scenario.name);
        findings.scenario = scenario.name;
        match (scenario.run)(&options, &mut findings) {
            Ok(table) => println!("### {} (`{}`)\n\n{table}", scenario.title, scenario.name),
            Err(error) => findings.fail(&error),
        }
    }
    print!("{findings}");

    Ok(if findings.is_complete() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
