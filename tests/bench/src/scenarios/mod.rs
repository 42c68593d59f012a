//! What is measured.

mod admitted;
mod key_size;
mod log_depth;
mod rates;
mod script_time;

use anyhow::Result;

use crate::{
    options::Options,
    report::{Findings, Table},
};

/// The count of a quota that is meant to be reached.
const LIMIT: u32 = 1_000;

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    pub run: fn(&Options, &mut Findings) -> Result<Table>,
}

pub const ALL: [Scenario; 7] = [
    rates::MANY_UIDS,
    rates::HOT_UID,
    rates::FLOOD,
    admitted::SCENARIO,
    key_size::SCENARIO,
    log_depth::SCENARIO,
    script_time::SCENARIO,
];
