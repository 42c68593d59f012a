//! One suite for both frameworks and both backends.
//!
//! A test that is not about time counts per day, so that nothing refills while it runs.

mod algorithms;
mod by_name;
mod client_ip;
mod code_rules;
mod composition;
mod conditions;
mod costs;
mod handlers;
mod headers;
mod http2;
mod modes;
mod nesting;
// Other systems have only one loopback address.
#[cfg(target_os = "linux")]
mod nginx;
mod observing;
mod outage;
mod overrides;
mod plans;
mod refunds;
mod refusals;
mod reload;
mod routes;
mod slots;
mod uids;
mod unix_socket;
mod usages;
