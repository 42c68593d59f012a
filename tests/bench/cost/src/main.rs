//! Counts the instructions and allocations that a rate limiter adds to one request.
//!
//! Run it with `tests/bench/run cost`. It fails when a row could not be measured. A missed target is
//! a result, not a failure.

mod actix_app;
mod axum_app;
mod callgrind;
mod report;
mod row;
mod sender;

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::row::{Row, Work};

/// Counts what a rate limiter adds to one request. Needs valgrind and a Redis server: REDIS_SERVER
/// names the binary when the one on PATH will not do.
#[derive(Debug, Parser)]
#[command(bin_name = "tests/bench/run cost")]
struct Options {
    /// Run only these rows, and those that they are judged against. A row answers to its framework,
    /// its work, or both, as in axum/memory
    rows: Vec<String>,

    /// Keep the profiles in this directory, for callgrind_annotate
    #[arg(long, value_name = "DIRECTORY")]
    keep: Option<PathBuf>,
}

fn main() -> Result<()> {
    if let Ok(job) = env::var(sender::JOB) {
        return sender::run(&job);
    }
    let options = Options::parse();
    let scratch = tempfile::tempdir()?;
    let directory = options.keep.as_deref().unwrap_or(scratch.path());
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;

    let mut costs = BTreeMap::new();
    for row in chosen(&options.rows)? {
        eprintln!("{row}");
        let cost = callgrind::measure(row, directory).with_context(|| format!("{row} failed"))?;
        costs.insert(row, cost);
    }
    report::print(&costs);
    Ok(())
}

fn chosen(names: &[String]) -> Result<Vec<Row>> {
    for name in names {
        ensure!(
            Row::all().any(|row| row.answers_to(name)),
            "no row is called {name:?}; choose from {:?}",
            Row::all().map(|row| row.to_string()).collect::<Vec<_>>(),
        );
    }
    let is_named = |row: &Row| names.is_empty() || names.iter().any(|name| row.answers_to(name));
    let is_needed = |row: &Row| {
        Row::all().filter(is_named).any(|named| {
            [Some(named), Some(named.with(Work::Bare)), named.rival()].contains(&Some(*row))
        })
    };
    Ok(Row::all().filter(is_needed).collect())
}
