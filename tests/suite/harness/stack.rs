use std::{
    fs,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use test_servers::{Redis, complete_policy};
use tower_ratelimit_redis::{Gate, Limiter, LimiterBuilder, Policy};

use super::{App, PATIENCE, Process, direct};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framework {
    Axum,
    Actix,
}

#[derive(Clone, Copy)]
pub(crate) enum Backend {
    Memory,
    Redis,
}

/// A framework and a backend for one test. All the servers that it starts share its Redis.
pub(crate) struct Stack {
    pub(crate) framework: Framework,
    redis: Option<Redis>,
}

impl Stack {
    pub(crate) fn new(framework: Framework, backend: Backend) -> Self {
        let redis = matches!(backend, Backend::Redis).then(Redis::start);
        Self { framework, redis }
    }

    pub(crate) fn redis(&self) -> &Redis {
        self.redis.as_ref().expect("a test that runs on Redis")
    }

    /// Starts test-server on this policy.
    pub(crate) fn serve(&self, policy: &str) -> Server {
        self.serve_on(self.framework, policy)
    }

    /// Starts test-server on the framework that the test is not about.
    pub(crate) fn serve_on_other_framework(&self, policy: &str) -> Server {
        match self.framework {
            Framework::Axum => self.serve_on(Framework::Actix, policy),
            Framework::Actix => self.serve_on(Framework::Axum, policy),
        }
    }

    pub(crate) fn serve_on(&self, framework: Framework, policy: &str) -> Server {
        Server::start(self.command(framework), policy)
    }

    /// Starts test-server with another way to Redis, such as a proxy.
    pub(crate) fn serve_through(&self, framework: Framework, policy: &str, url: &str) -> Server {
        let mut command = Self::new(framework, Backend::Memory).command(framework);
        command.args(["--redis", url]);
        Server::start(command, policy)
    }

    pub(crate) fn serve_file(&self, policy: &Path) -> Process {
        Process::start(self.command(self.framework).arg("--policy").arg(policy))
    }

    /// Completes a policy, with a timeout long enough that a loaded machine does not look like an outage.
    pub(crate) fn patient(policy: &str) -> String {
        if policy.contains("[store]") {
            complete_policy(policy)
        } else {
            complete_policy(&format!(
                "{policy}\n[store]\ntimeout = \"{}s\"\n",
                PATIENCE.as_secs()
            ))
        }
    }

    pub(crate) fn command(&self, framework: Framework) -> Command {
        self.command_listening_on(framework, "127.0.0.1:0")
    }

    pub(crate) fn command_listening_on(&self, framework: Framework, address: &str) -> Command {
        let framework = match framework {
            Framework::Axum => "axum",
            Framework::Actix => "actix",
        };
        let mut command = Command::new(env!("CARGO_BIN_EXE_test-server"));
        command.args(["--framework", framework, "--listen", address]);
        if let Some(redis) = &self.redis {
            command.arg("--redis").arg(redis.url());
        }
        command
    }

    pub(crate) fn limiter(&self) -> Limiter {
        self.limiter_from(Limiter::builder())
    }

    pub(crate) fn limiter_from(&self, builder: LimiterBuilder) -> Limiter {
        let builder = builder.prefix("ratelimit").timeout(PATIENCE);
        match &self.redis {
            Some(redis) => builder.redis(redis.url()).unwrap(),
            None => builder.memory().unwrap(),
        }
    }

    pub(crate) fn gate(&self, policy: impl Into<Policy>) -> Gate {
        Gate::new(self.limiter(), direct(policy)).unwrap()
    }

    /// Serves rules that were built in code, from this process.
    pub(crate) fn app(&self, policy: impl Into<Policy>) -> App {
        App::start(self.framework, self.gate(policy))
    }
}

/// A running test-server and the policy file that it watches.
pub(crate) struct Server {
    process: Process,
    pub(crate) policy: PathBuf,
    _directory: TempDir,
}

impl Server {
    fn start(mut command: Command, policy: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("policy.toml");
        fs::write(&path, Stack::patient(policy)).unwrap();
        Self {
            process: Process::start(command.arg("--policy").arg(&path)),
            policy: path,
            _directory: directory,
        }
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
