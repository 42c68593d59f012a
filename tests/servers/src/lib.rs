//! Real Redis servers for tests, and the proxies that people use with them.
//!
//! Each fixture runs its own processes on loopback and kills them when it is dropped. The binary
//! is the one that `REDIS_SERVER` names, or else `redis-server` or `valkey-server` on `PATH`.
//! A fixture that cannot do its job panics, so a test fails and never skips.

mod binary;
#[cfg(feature = "tls")]
mod certificates;
mod cluster;
mod nginx;
mod policy;
mod port;
mod process;
mod proxy;
mod roster;
mod security;
mod sentinel;
mod server;
mod twemproxy;
mod wait;

#[cfg(feature = "tls")]
pub use certificates::Certificate;
pub use cluster::{Cluster, Migration};
pub use nginx::Nginx;
pub use policy::complete_policy;
pub use proxy::Proxy;
pub use security::Security;
pub use sentinel::Sentinel;
pub use server::Redis;
pub use twemproxy::Twemproxy;
pub use wait::wait_until;
