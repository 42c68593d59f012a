use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::binary::server_binary;
use crate::port::Port;
use crate::process::Process;
use crate::roster::note_test;
use crate::security::{self, Security};
use crate::wait::{PATIENCE, wait_until};

/// The name and password of the user that fixtures, replicas and sentinels log in as, so that a
/// test may do what it likes to the other users.
pub(crate) const ADMIN: &str = "fixture";

/// One server process, with no snapshots, killed on drop.
#[derive(Debug)]
pub struct Redis {
    process: Mutex<Option<Process>>,
    args: Vec<String>,
    security: Security,
    port: Port,
    dir: TempDir,
}

impl Redis {
    /// Starts a server and waits until it answers.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// Starts a server with more arguments, such as `["--maxmemory", "2mb"]`.
    pub fn with_args(args: &[&str]) -> Self {
        Self::configured(&Security::none(), "", args)
    }

    /// Starts a server that asks for a password or speaks TLS.
    pub fn secured(security: &Security) -> Self {
        Self::configured(security, "", &[])
    }

    pub(crate) fn configured(security: &Security, config: &str, args: &[&str]) -> Self {
        note_test();
        let mut log = String::new();
        // A program that knows nothing of our claim can still take the port first.
        for _ in 0..5 {
            let server = Self {
                process: Mutex::new(None),
                args: args.iter().map(ToString::to_string).collect(),
                security: security.clone(),
                port: Port::claim(),
                dir: TempDir::new().expect("a temporary directory"),
            };
            server.write_config(config);
            if server.launch() {
                return server;
            }
            log = server.log();
            if !log.contains("Address already in use") {
                break;
            }
        }
        panic!("{} did not start:\n{log}", server_binary().display());
    }

    /// The URL for a limiter.
    pub fn url(&self) -> String {
        self.security.url("", &self.address(), Vec::new())
    }

    /// The URL of the server's Unix socket.
    pub fn unix_url(&self) -> String {
        let query = security::join(&self.security.login_pairs("user", "pass"));
        format!("redis+unix://{}{query}", self.path("socket").display())
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// The TCP port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// A new connection with every permission, to look at the server or to disturb it.
    pub fn connection(&self) -> Connection {
        self.try_connection().expect("a connection to the server")
    }

    /// Runs a command whose words are separated by spaces, and returns its reply.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command} failed: {error}"),
        }
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn run(&self, command: &str) {
        self.query::<()>(command);
    }

    /// A field of `INFO`, such as `role`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.query("INFO all");
        let value = |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned());
        info.lines().find_map(value)
    }

    /// Blocks until this replica has everything that `primary` holds now.
    pub fn catch_up_with(&self, primary: &Self) {
        let offset = |server: &Self| server.info("master_repl_offset")?.parse::<u64>().ok();
        let goal = offset(primary);
        wait_until("the replica has caught up", || {
            self.info("master_link_status").as_deref() == Some("up")
                && self.info("master_replid") == primary.info("master_replid")
                && offset(self) >= goal
        });
    }

    /// Kills the server without warning. Its data is lost, unless a test saved it.
    pub fn kill(&self) {
        self.process().take();
    }

    /// Kills the server if it runs, starts it on the same port and waits until it answers.
    pub fn restart(&self) {
        self.kill();
        assert!(self.launch(), "the restart failed:\n{}", self.log());
    }

    /// Stops the process with SIGSTOP: its sockets stay open and nothing answers.
    pub fn freeze(&self) {
        self.process().as_mut().expect("a live server").freeze();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.process().as_mut().expect("a live server").thaw();
    }

    /// False while the server is killed or frozen.
    pub fn is_running(&self) -> bool {
        self.process().as_mut().is_some_and(Process::is_running)
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub(crate) fn try_query<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<_> = command.split_whitespace().collect();
        redis::Cmd::new()
            .arg(words)
            .query(&mut self.try_connection()?)
    }

    /// Goes through the Unix socket, where only our own process can be listening.
    fn try_connection(&self) -> RedisResult<Connection> {
        let socket = self.path("socket");
        let url = format!("unix://{}?user={ADMIN}&pass={ADMIN}", socket.display());
        let connection = redis::Client::open(url)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    fn write_config(&self, more: &str) {
        let (dir, socket) = (self.dir.path(), self.path("socket"));
        let access = self.security.config(self.port());
        let config = format!(
            "bind 127.0.0.1\ndir {dir:?}\nunixsocket {socket:?}\nsave \"\"\n\
             repl-diskless-sync-delay 0\nmasteruser {ADMIN}\nmasterauth {ADMIN}\n\
             user {ADMIN} on >{ADMIN} ~* &* +@all\n{access}{more}\n"
        );
        fs::write(self.path("redis.conf"), config).expect("a writable directory");
    }

    /// Runs the process until it answers (true) or exits (false).
    fn launch(&self) -> bool {
        let process = Process::spawn(&self.path("redis.conf"), &self.args, &self.path("log"));
        *self.process() = Some(process);
        wait_until("the server answers", || {
            !self.is_running() || self.try_connection().is_ok()
        });
        self.is_running()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The addresses of `servers`, as a URL lists them.
pub(crate) fn addresses(servers: &[Redis]) -> String {
    let addresses: Vec<_> = servers.iter().map(Redis::address).collect();
    addresses.join(",")
}
