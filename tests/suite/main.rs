//! The product as its users meet it: real servers, real sockets and a real Redis.

#[macro_use]
mod harness;

mod docs;
mod examples;
mod fleet;
mod grpc;
mod http;
mod metrics;
mod picture;
mod platforms;
mod runbook;
mod stalls;
mod streams;
mod test_server;
mod tolerance;
mod tower_contract;
mod upgrades;
mod websocket;
