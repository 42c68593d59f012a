use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use crate::binary::twemproxy_binary;
use crate::port::Port;
use crate::process::Process;
use crate::server::Redis;
use crate::wait::{PATIENCE, wait_until};

/// twemproxy over three Redis servers: one endpoint that shards keys without saying so.
///
/// It sends a script call to the server of its first key and does not check the other keys. It
/// closes the connection on a command that it does not know, such as `INFO`. A key goes to the
/// same server in every run.
#[derive(Debug)]
pub struct Twemproxy {
    _process: Process,
    servers: [Redis; 3],
    port: Port,
    _dir: TempDir,
}

impl Twemproxy {
    /// Starts a proxy with `hash_tag: "{}"`, so that keys with the same tag share a server.
    pub fn start() -> Self {
        Self::configured("  hash_tag: \"{}\"\n")
    }

    /// Starts a proxy that hashes the whole key, as twemproxy does by default.
    pub fn without_hash_tag() -> Self {
        Self::configured("")
    }

    fn configured(settings: &str) -> Self {
        let servers = [(); 3].map(|()| Redis::start());
        let (port, dir) = (
            Port::claim(),
            TempDir::new().expect("a temporary directory"),
        );
        let (config, log) = (dir.path().join("proxy.yml"), dir.path().join("log"));
        // The names, and not the random ports, place the servers on the hash ring.
        let pool = format!(
            "pool:\n  listen: 127.0.0.1:{}\n  redis: true\n{settings}  servers:\n    \
             - {}:1 first\n    - {}:1 second\n    - {}:1 third\n",
            port.number(),
            servers[0].address(),
            servers[1].address(),
            servers[2].address(),
        );
        fs::write(&config, pool).expect("a writable directory");

        let mut command = Command::new(twemproxy_binary());
        command.arg("--conf-file").arg(&config);
        command.arg("--output").arg(&log);
        command.arg("--pid-file").arg(dir.path().join("pid"));
        command.arg("--stats-addr=127.0.0.1");
        command.arg(format!("--stats-port={}", port.companion()));
        let mut process = Process::run(command, &dir.path().join("stderr"));
        wait_until("twemproxy answers", || {
            assert!(
                process.is_running(),
                "twemproxy did not start:\n{}{}",
                fs::read_to_string(dir.path().join("stderr")).unwrap_or_default(),
                fs::read_to_string(&log).unwrap_or_default(),
            );
            ping(port.number()).is_ok()
        });
        Self {
            _process: process,
            servers,
            port,
            _dir: dir,
        }
    }

    /// The URL for a limiter. It is that of a single server.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// The port that the proxy listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The servers behind the proxy.
    pub fn servers(&self) -> &[Redis] {
        &self.servers
    }
}

fn ping(port: u16) -> std::io::Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"*1\r\n$4\r\nPING\r\n")?;
    stream.read_exact(&mut [0; b"+PONG\r\n".len()])
}
