//! The `ratelimit` binary, run as an operator would.

mod check;
mod counters;
mod fleet;
mod formats;
mod history;
mod logs;
mod overrides;
mod proxies;
mod replay;
mod suggest;
mod time_order;
mod topologies;

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
    thread,
};

use serde_json::Value;
use tempfile::TempDir;
use test_servers::Redis;

/// A folder in which the command runs. If it has a `policy.toml`, the command is given that.
struct Operator {
    folder: TempDir,
    has_policy: bool,
    environment: Vec<(&'static str, String)>,
}

#[derive(Debug)]
struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Operator {
    fn new(policy: &str) -> Self {
        let operator = Self::without_policy();
        fs::write(operator.folder.path().join("policy.toml"), policy).unwrap();
        Self {
            has_policy: true,
            ..operator
        }
    }

    fn without_policy() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            has_policy: false,
            environment: Vec::new(),
        }
    }

    fn with(mut self, variable: &'static str, value: impl Into<String>) -> Self {
        self.environment.push((variable, value.into()));
        self
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ratelimit"));
        command
            .args(arguments.split(' '))
            .args(self.has_policy.then_some("--policy=policy.toml"))
            .current_dir(&self.folder)
            .env_remove("REDIS_URL")
            .env_remove("RATELIMIT_PREFIX")
            .env_remove("RATELIMIT_SECRET")
            .env_remove("SUDO_USER")
            .envs(self.environment.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &str) -> Run {
        self.pipe(arguments, b"")
    }

    fn pipe(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(arguments).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        // The command may refuse its input without reading it all.
        thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        Run {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        self.run(&format!("--json {arguments}")).json()
    }

    #[track_caller]
    fn replay(&self, log: impl AsRef<[u8]>) -> Value {
        self.pipe("replay - --json", log).json()
    }
}

impl Run {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!((self.code, &*self.stderr), (0, ""), "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    fn assert(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, code, "{self:?}");
        for word in words {
            assert!(self.says(word), "no {word:?} in {self:?}");
        }
    }

    fn says(&self, word: &str) -> bool {
        self.stdout.contains(word) || self.stderr.contains(word)
    }
}

/// A policy of one rule, `api`.
fn api(settings: &str) -> Operator {
    Operator::new(&format!("[[rule]]\nname = 'api'\n{settings}"))
}

/// Every key but the probe's, which a limiter writes on connecting. Those of a command that exits
/// meanwhile are left to expire.
fn stored_keys(redis: &Redis) -> Vec<String> {
    let mut keys: Vec<String> = redis.query("KEYS *");
    keys.retain(|key| !key.ends_with(":probe"));
    keys
}

/// A line in the common format, this many seconds after 12:00 UTC.
fn line(client: &str, second: u32, request: &str, status: u16) -> String {
    let (hour, minute, second) = (12 + second / 3_600, second / 60 % 60, second % 60);
    let time = format!("10/Oct/2026:{hour}:{minute:02}:{second:02} +0000");
    format!("{client} - - [{time}] \"{request} HTTP/1.1\" {status} 5\n")
}

fn hit(client: &str, second: u32) -> String {
    line(client, second, "GET /", 200)
}
