//! Who is measured.

mod baseline;
pub mod ours;
mod peers;

use std::{fmt, time::Duration};

use anyhow::Result;

use self::ours::{Algorithm, TOLERANCE_PERCENT};
use crate::{
    driver::{self, Subject},
    store::Store,
};

/// The period of every quota. It is long so that keys outlive a scenario, and so that a bucket
/// refills next to nothing during one.
pub const PERIOD: Duration = Duration::from_secs(24 * 60 * 60);

/// A count that no run reaches.
pub const UNREACHABLE: u32 = 1_000_000_000;

/// Replaces the default timeouts, so that a stall slows a round instead of ending the run.
const TIMEOUT: Duration = Duration::from_secs(5);

pub const WINDOW: Contender = Contender::Exact(Algorithm::FixedWindow);
pub const BUCKET: Contender = Contender::Exact(Algorithm::TokenBucket);
pub const LOG: Contender = Contender::Exact(Algorithm::SlidingLog);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Exact(Algorithm),
    Tolerant(Algorithm),
    /// Three exact limits on the same uid, decided together as one decision.
    ThreeRules(Algorithm),
    /// A token bucket in Lua, one script call per check.
    Baseline,
    Extensible,
    TrypemaHybrid,
    Governor,
}

impl Contender {
    /// Starts an instance that allows each uid `count` requests in each [`PERIOD`].
    pub fn start(self, store: &Store, count: u32) -> Result<Box<dyn Subject>> {
        let url = &store.url();
        match self {
            Self::Exact(algorithm) => driver::start(ours::exact(url, algorithm, count)),
            Self::Tolerant(algorithm) => driver::start(ours::tolerant(url, algorithm, count)),
            Self::ThreeRules(algorithm) => driver::start(ours::three_rules(url, algorithm, count)),
            Self::Baseline => driver::start(baseline::Baseline::new(url, count)),
            Self::Extensible => driver::start(peers::Extensible::new(url, count)),
            Self::TrypemaHybrid => driver::start(peers::TrypemaHybrid::new(url, count)),
            Self::Governor => driver::start(peers::Governor::new(count)),
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(algorithm) => write!(f, "{algorithm:?}"),
            Self::Tolerant(algorithm) => write!(f, "{algorithm:?}, {TOLERANCE_PERCENT}% tolerance"),
            Self::ThreeRules(algorithm) => write!(f, "{algorithm:?}, three rules"),
            Self::Baseline => f.write_str("baseline"),
            Self::Extensible => f.write_str("actix-extensible-rate-limit"),
            Self::TrypemaHybrid => f.write_str("trypema, hybrid"),
            Self::Governor => f.write_str("governor"),
        }
    }
}
