//! Runs a row under callgrind, and reads the profiles.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use test_servers::Redis;

use crate::{
    row::{Row, Work},
    sender,
};

/// The requests of two runs. Their difference leaves out starting and stopping.
const SHORT: u32 = 2_000;
const LONG: u32 = 12_000;

/// A row that is decided in the process still calls Redis a few times a second.
const MOST_LOCAL_CALLS: f64 = 0.01;

const ALLOCATORS: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];

#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    pub instructions: f64,
    pub allocations: f64,
    pub redis_calls: f64,
}

/// The cost of one request, with the framework's own part.
pub fn measure(row: Row, directory: &Path) -> Result<Cost> {
    let (short, long) = (run(row, SHORT, directory)?, run(row, LONG, directory)?);
    let each = |count: fn(&Cost) -> f64| (count(&long) - count(&short)) / f64::from(LONG - SHORT);
    let cost = Cost {
        instructions: each(|cost| cost.instructions),
        allocations: each(|cost| cost.allocations),
        redis_calls: each(|cost| cost.redis_calls),
    };
    ensure!(cost.allocations > 0.0, "the profile names no allocator");
    if row.work == Work::Exact {
        ensure!(
            short.redis_calls >= SHORT.into() && long.redis_calls >= LONG.into(),
            "some requests were decided without Redis"
        );
    } else {
        let calls = short.redis_calls.max(long.redis_calls);
        ensure!(
            calls <= MOST_LOCAL_CALLS * f64::from(LONG),
            "requests that should be decided in the process made {calls} calls to Redis"
        );
    }
    Ok(cost)
}

fn run(row: Row, requests: u32, directory: &Path) -> Result<Cost> {
    let redis = row.work.uses_redis().then(Redis::start);
    let url = redis.as_ref().map(Redis::url).unwrap_or_default();
    let threads = tempfile::tempdir_in(directory)?;
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet"])
        .args(["--separate-threads=yes", "--compress-strings=no"])
        .arg("--zero-before=cost::sender::begin_counting")
        .arg("--callgrind-out-file=thread")
        .arg(env::current_exe()?)
        .env(sender::JOB, format!("{row} {requests} {url}"))
        .current_dir(&threads)
        .output()
        .context("cannot run valgrind; install it")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let mut cost = Cost {
        redis_calls: redis.as_ref().map_or(0.0, script_calls),
        ..Cost::default()
    };
    for entry in fs::read_dir(&threads)? {
        let entry = entry?;
        let file_name = entry.file_name();
        let Some((_, thread)) = file_name.to_str().and_then(|name| name.split_once('-')) else {
            continue;
        };
        // In the other rows, the limiter's thread works by the second and not by the request, and
        // callgrind makes the requests take some fifty times as many seconds.
        if thread == "01" || row.work == Work::Exact {
            add_profile(&mut cost, &fs::read_to_string(entry.path())?)?;
            let name = format!("{row}.{requests}.{thread}").replace('/', ".");
            fs::rename(entry.path(), directory.join(name))?;
        }
    }
    Ok(cost)
}

fn add_profile(cost: &mut Cost, profile: &str) -> Result<()> {
    let mut callee = "";
    for line in profile.lines() {
        if let Some(name) = line.strip_prefix("cfn=") {
            callee = name;
        } else if let Some(calls) = line.strip_prefix("calls=")
            && let Some((count, _position)) = calls.split_once(' ')
            && ALLOCATORS.contains(&callee)
        {
            cost.allocations += count.parse::<f64>()?;
        } else if let Some(total) = line.strip_prefix("totals: ") {
            cost.instructions += total.parse::<f64>()?;
        }
    }
    Ok(())
}

fn script_calls(redis: &Redis) -> f64 {
    let stats: String = redis.query("INFO commandstats");
    let calls = stats.lines().filter_map(|line| {
        let (_, fields) = line.strip_prefix("cmdstat_eval")?.split_once(":calls=")?;
        fields.split(',').next()?.parse::<f64>().ok()
    });
    calls.fold(0.0, |sum, calls| sum + calls)
}
