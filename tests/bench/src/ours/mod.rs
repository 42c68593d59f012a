//! This project's contenders.

mod contenders;

use std::{fmt, thread, time::Duration};

use anyhow::Result;

pub use self::contenders::{is_allowed, limiter};
use crate::subject::{Setup, Subject};

const TOLERANCE_PERCENT: f64 = 5.0;

/// A new process is exact until the others have had time to count it.
const UNTIL_CREDIT: Duration = Duration::from_millis(1_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ours {
    pub interface: Interface,
    pub algorithm: Algorithm,
    pub variant: Variant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    Direct,
    /// Three limits on the same uid, decided together as one decision.
    ThreeRules,
    Axum,
    Actix,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    FixedWindow,
    TokenBucket,
    SlidingLog,
    SlidingCounter,
    Calendar,
    Concurrency,
    Stock,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    Exact,
    /// Exact, with the fleet sync off, and so with nothing counted for `top`.
    NoSync,
    Tolerant,
}

impl Variant {
    /// The faster first.
    pub const TOLERANT_AND_EXACT: &[Self] = &[Self::Tolerant, Self::Exact];

    /// The most that a fleet may admit under a quota of `count`.
    pub fn most_admitted(self, count: f64) -> f64 {
        match self {
            Self::Exact | Self::NoSync => count,
            Self::Tolerant => count + count * TOLERANCE_PERCENT / 100.0,
        }
    }
}

impl Ours {
    pub fn start(self, setup: &Setup) -> Result<Box<dyn Subject>> {
        let subject = contenders::start(self, setup)?;
        if self.variant == Variant::Tolerant {
            thread::sleep(UNTIL_CREDIT);
        }
        Ok(subject)
    }
}

impl fmt::Display for Ours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let algorithm = match self.algorithm {
            Algorithm::FixedWindow => "fixed-window",
            Algorithm::TokenBucket => "token-bucket",
            Algorithm::SlidingLog => "sliding-log",
            Algorithm::SlidingCounter => "sliding-counter",
            Algorithm::Calendar => "calendar",
            Algorithm::Concurrency => "concurrency",
            Algorithm::Stock => "stock",
        };
        let variant = match self.variant {
            Variant::Exact => "",
            Variant::NoSync => "/no-sync",
            Variant::Tolerant => &format!("/{TOLERANCE_PERCENT}%"),
        };
        match self.interface {
            Interface::Direct => write!(f, "{algorithm}{variant}"),
            Interface::ThreeRules => write!(f, "{algorithm}/three-rules{variant}"),
            Interface::Axum => write!(f, "axum/{algorithm}{variant}"),
            Interface::Actix => write!(f, "actix-web/{algorithm}{variant}"),
        }
    }
}
