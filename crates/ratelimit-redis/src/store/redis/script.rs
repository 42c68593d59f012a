//! The Lua scripts, and how they are called.

use std::sync::LazyLock;

use redis::Cmd;

use crate::transport::By;

const DECIDE_SOURCE: &str = concat!(
    include_str!("lua/prelude.lua"),
    include_str!("lua/expiry.lua"),
    include_str!("lua/bucket.lua"),
    include_str!("lua/window.lua"),
    include_str!("lua/express.lua"),
    include_str!("lua/meters.lua"),
    include_str!("lua/calendar.lua"),
    include_str!("lua/sliding.lua"),
    include_str!("lua/changes.lua"),
    include_str!("lua/stock.lua"),
    include_str!("lua/log.lua"),
    include_str!("lua/slots.lua"),
    include_str!("lua/ban.lua"),
    include_str!("lua/queue.lua"),
    include_str!("lua/marks.lua"),
    include_str!("lua/account.lua"),
    include_str!("lua/batch.lua"),
);

/// Lets this crate's unit tests set Redis's time. No other build holds it.
#[cfg(test)]
const PREAMBLE: &str = include_str!("../../tests/virtual_time.lua");
#[cfg(not(test))]
const PREAMBLE: &str = "";

pub(crate) static DECIDE: LazyLock<Script> =
    LazyLock::new(|| Script::new([PREAMBLE, DECIDE_SOURCE].concat()));

pub(crate) static PROBE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/probe.lua").into()));

pub(crate) static SPREAD: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/spread.lua").into()));

pub(crate) static SYNC: LazyLock<Script> =
    LazyLock::new(|| Script::new([PREAMBLE, include_str!("lua/sync.lua")].concat()));

pub(crate) static OVERRIDES: LazyLock<Script> = LazyLock::new(|| {
    let parts = [
        PREAMBLE,
        include_str!("lua/overrides/prelude.lua"),
        include_str!("lua/overrides/import.lua"),
        include_str!("lua/overrides/actions.lua"),
    ];
    Script::new(parts.concat())
});

pub(crate) static PUBLISH_TRAFFIC: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/publish_traffic.lua").into()));

pub(crate) static READ_IDS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_ids.lua").into()));

pub(crate) struct Script {
    source: String,
    hash: String,
}

impl Script {
    fn new(source: String) -> Self {
        let hash = redis::Script::new(&source).get_hash().into();
        Self { source, hash }
    }

    #[cfg(all(test, feature = "cluster"))]
    pub(crate) fn is_named_by(&self, hash_or_source: &[u8]) -> bool {
        [self.hash.as_bytes(), self.source.as_bytes()].contains(&hash_or_source)
    }

    /// Begins a call, to which the caller adds `keys` keys and then the arguments.
    pub(crate) fn call(&self, by: By, keys: usize, bytes: usize) -> Cmd {
        let mut command = Cmd::with_capacity(keys + 8, bytes + 64);
        match by {
            By::Hash => command.arg("EVALSHA").arg(&self.hash).arg(keys),
            By::Source => command.arg("EVAL").arg(&self.source).arg(keys),
        };
        command
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs, io, path::Path};

    use super::*;

    fn commands_after<'a>(lead: &str, source: &'a str) -> BTreeSet<&'a str> {
        let rests = source.split(lead).skip(1);
        rests.filter_map(|rest| rest.split('\'').next()).collect()
    }

    #[test]
    fn the_probe_tries_every_command_in_use() {
        let probed = commands_after("{ '", &PROBE.source);
        let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store/redis/lua");
        let files = [scripts.join("overrides"), scripts].map(|path| fs::read_dir(path).unwrap());
        let files = files.into_iter().flatten().map(|file| file.unwrap().path());
        let sources: io::Result<String> = files
            .filter(|path| path.is_file())
            .map(fs::read_to_string)
            .collect();
        let used = commands_after("call('", sources.as_ref().unwrap());
        assert!(used.contains("MGET"));
        assert!(used.is_subset(&probed), "{:?}", used.difference(&probed));
    }
}
