//! Quotas and exact rate-limiting algorithms, free of I/O and clocks.
//!
//! This crate is a part of `ratelimit-redis`, which re-exports everything here that an application
//! needs. Depend on that crate, or on the middleware for your framework, instead.

mod error;
mod log_limit;
mod quota;
mod share;
mod sync;
mod time;
mod verdict;

#[doc(hidden)]
pub mod engine;
#[cfg(feature = "metrics")]
#[doc(hidden)]
pub mod metrics;

pub use error::ConfigError;
pub use quota::{Algorithm, CalendarUnit, Quota};
pub use verdict::Verdict;

/// Items for the other crates of this workspace. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::error::{config_error, or_panic};
    pub use crate::log_limit::OnceAMinute;
    pub use crate::quota::{
        MAX_AMOUNT, MAX_SPAN, QUOTA_OPTIONS, Refill, Spec, checked_amount, checked_span,
        describe_span, parse_duration, parse_rate,
    };
    pub use crate::share::Share;
    pub use crate::sync::{lock, unpoisoned};
}
