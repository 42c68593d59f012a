//! The Redis server of one contender, and what it reports of its own work.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use redis::{InfoDict, Value};
use test_servers::Redis;

/// The commands that stand for one call of a contender, outermost first.
const CALLS: [&str; 4] = [
    "cmdstat_evalsha",
    "cmdstat_eval",
    "cmdstat_exec",
    "cmdstat_bitfield",
];

pub struct Store(Redis);

#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub cpu_micros: f64,
    /// Scripts and transactions, and the time spent in them.
    pub calls: f64,
    pub call_micros: f64,
}

impl Usage {
    pub fn since(self, before: Self) -> Self {
        Self {
            cpu_micros: self.cpu_micros - before.cpu_micros,
            calls: self.calls - before.calls,
            call_micros: self.call_micros - before.call_micros,
        }
    }
}

impl Store {
    pub fn start() -> Self {
        Self(Redis::start())
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    pub fn version(&self) -> Result<String> {
        let redis = &self.0;
        let valkey = redis
            .info("valkey_version")
            .map(|version| format!("Valkey {version}"));
        let version = valkey.or_else(|| Some(format!("Redis {}", redis.info("redis_version")?)));
        version.context("the server gives no version")
    }

    pub fn usage(&self) -> Result<Usage> {
        let cpu: InfoDict = self.0.query("INFO cpu");
        let seconds = |field| cpu.get::<f64>(field).context("INFO gives no CPU time");
        let commands: InfoDict = self.0.query("INFO commandstats");
        // The first kind that is in use, as a transaction holds further commands.
        let stats = CALLS
            .iter()
            .find_map(|command| commands.get::<String>(command));
        let field = |name| match &stats {
            Some(stats) => stats
                .split(',')
                .find_map(|field| field.strip_prefix(name)?.parse::<f64>().ok())
                .with_context(|| format!("there is no {name} in {stats}")),
            None => Ok(0.0),
        };
        Ok(Usage {
            cpu_micros: 1e6 * (seconds("used_cpu_user")? + seconds("used_cpu_sys")?),
            calls: field("calls=")?,
            call_micros: field("usec=")?,
        })
    }

    /// Waits for what a contender sends in the background, which would slow the next one down.
    pub fn usage_once_quiet(&self) -> Result<Usage> {
        let (started, mut usage) = (Instant::now(), self.usage()?);
        while started.elapsed() < Duration::from_secs(20) {
            thread::sleep(Duration::from_millis(50));
            let before = std::mem::replace(&mut usage, self.usage()?);
            if usage.since(before).cpu_micros < 2_500.0 {
                break;
            }
        }
        Ok(usage)
    }

    /// The size of the one counter in the server.
    pub fn key_bytes(&self) -> Result<f64> {
        let redis = &self.0;
        let mut keys: Vec<String> = redis.query("KEYS *");
        keys.retain(|key| !key.contains("{fleet}"));
        ensure!(keys.len() == 1, "expected one key, and found {keys:?}");
        Ok(redis.query(&format!("MEMORY USAGE {} SAMPLES 0", keys[0])))
    }

    pub fn start_slow_log(&self, threshold: Duration) {
        let redis = &self.0;
        redis.run("CONFIG SET slowlog-max-len 1000000");
        redis.run(&format!(
            "CONFIG SET slowlog-log-slower-than {}",
            threshold.as_micros()
        ));
        redis.run("SLOWLOG RESET");
    }

    pub fn slow_script_micros(&self) -> Result<Vec<f64>> {
        let mut micros = Vec::new();
        for entry in self.0.query::<Vec<Vec<Value>>>("SLOWLOG GET 1000000") {
            let [_, _, time, Value::Array(words), ..] = &entry[..] else {
                bail!("cannot read the SLOWLOG entry {entry:?}");
            };
            if words.first() == Some(&Value::BulkString(b"EVALSHA".into())) {
                micros.push(redis::from_redis_value_ref(time)?);
            }
        }
        Ok(micros)
    }
}
