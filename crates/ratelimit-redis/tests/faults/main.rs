//! The limiter on every topology and through every failure, on real servers.

mod acl;
mod bounds;
mod cluster;
mod fleet;
mod hosted;
mod lifecycle;
mod logs;
mod lost_overrides;
mod monitoring;
mod network;
mod outage;
mod overrides;
mod peeks;
mod security;
mod sentinel;
mod server;
mod stalls;
mod support;
mod thresholds;
mod tls;
mod tolerance;
mod waiting;
