//! The tests that set Redis's clock. They live inside the crate because no other build can.

mod adjustments;
mod arithmetic;
mod bans;
mod clock_steps;
mod fairness;
mod format;
mod keys;
mod memory;
mod model;
mod overrides;
mod pauses;
mod probe;
mod property;
mod quota_changes;
mod refusals;
mod requests;
mod rig;
mod shared_queues;
#[cfg(feature = "cluster")]
mod sim;
mod slots;
mod soft;
mod thresholds;
mod traffic;
mod turns;
mod views;
mod waiting;
