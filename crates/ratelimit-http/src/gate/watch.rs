//! Reloads a policy when its file changes.
//!
//! It reads the path again and again. Unlike a watch on an inode, that follows renames and swapped
//! symlinks, and works on network and container mounts.

use std::{
    path::{self, Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use ratelimit_redis::{
    ConfigError,
    internal::{config_error, lock},
};

use super::Gate;
use crate::{
    Policy,
    file::{digest, parse, read},
};

const INTERVAL: Duration = Duration::from_millis(250);

impl Gate {
    /// [Replaces](Self::replace) the policy with the file's whenever that changes, within about half
    /// a second, until the last clone of this gate is dropped.
    ///
    /// A bad, empty or missing file logs one error and leaves the old policy in force. Only what came
    /// from a file is replaced: the rules and settings that code added stay. Of `[store]`,
    /// `instances` and `on_outage` apply at once, and the other keys need a restart.
    ///
    /// It fails only if the system cannot start a thread.
    pub fn watch(&self, path: impl AsRef<Path>) -> Result<(), ConfigError> {
        self.watch_on(thread::Builder::new(), path.as_ref())
    }

    fn watch_on(&self, thread: thread::Builder, path: &Path) -> Result<(), ConfigError> {
        let mut watcher = Watcher::new(path, self);
        let gate = Arc::downgrade(&self.0);
        let watch = move || {
            while let Some(gate) = gate.upgrade() {
                watcher.poll(&Gate(gate, None));
                thread::sleep(INTERVAL);
            }
        };
        let started = thread.name("ratelimit-watch".into()).spawn(watch);
        started.map(drop).map_err(|error| {
            config_error(format!("cannot start a thread to watch {path:?}: {error}"))
        })
    }
}

/// A digest of the file, or why it cannot be read.
type FileState = Result<u64, ConfigError>;

struct Watcher {
    path: PathBuf,
    previous: Option<FileState>,
    handled: Option<FileState>,
}

impl Watcher {
    fn new(path: &Path, gate: &Gate) -> Self {
        let file = lock(&gate.0.history).latest_file.clone();
        Self {
            // The process may change its directory later.
            path: path::absolute(path).unwrap_or_else(|_| path.into()),
            previous: None,
            // Not the file as it is now, which may have changed since the policy was read.
            handled: file.map(|file| Ok(file.digest)),
        }
    }

    /// Acts on a change once it has been seen twice, so as not to catch a file being written.
    fn poll(&mut self, gate: &Gate) {
        let bytes = read(&self.path);
        let state = Some(bytes.as_deref().map(digest).map_err(Clone::clone));
        if state == self.previous && state != self.handled {
            self.handled.clone_from(&state);
            let policy = bytes.and_then(|bytes| parse(&bytes, Some(&self.path)));
            let code = lock(&gate.0.history).code.clone();
            match policy.and_then(|Policy { file, .. }| gate.replace(Policy { code, file })) {
                Ok(()) => {
                    let path = &self.path;
                    tracing::info!(target: "ratelimit_redis", ?path, "reloaded the policy");
                }
                Err(error) => {
                    tracing::error!(
                        target: "ratelimit_redis",
                        "the old policy stays in force: {error}"
                    );
                }
            }
        }
        self.previous = state;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Limiter;

    #[cfg(target_pointer_width = "64")]
    #[test]
    fn a_thread_that_cannot_start_is_an_error() {
        let gate = Gate::new(Limiter::memory(), Policy::new([])).unwrap();
        let too_large = thread::Builder::new().stack_size(1 << 60);
        let error = gate
            .watch_on(too_large, "policy.toml".as_ref())
            .unwrap_err();
        assert!(
            error.to_string().starts_with("cannot start a thread"),
            "{error}"
        );
    }

    #[test]
    fn a_file_that_is_still_being_written_is_not_applied() {
        let rule = |name| format!("[[rule]]\nname = '{name}'\nquota = '1/s'\nuid = 'global'\n");
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("policy.toml");
        let policy: Policy = rule("old").parse().unwrap();
        let gate = Gate::new(Limiter::memory(), policy).unwrap();
        let mut watcher = Watcher::new(&path, &gate);

        for text in [rule("a"), rule("a") + &rule("b")] {
            fs::write(&path, text).unwrap();
            watcher.poll(&gate);
            assert!(gate.limit("old").is_some());
        }
        watcher.poll(&gate);
        assert!(gate.limit("b").is_some() && gate.limit("old").is_none());
    }
}
