//! An exact rate limiter that every instance of a service shares through Redis.
//!
//! ```
//! use ratelimit_redis::{Limit, Limiter, Quota};
//! use std::time::Duration;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = Limiter::memory(); // or Limiter::redis("redis://127.0.0.1", "shop")?
//! let codes = Limit::new("sms", Quota::sliding_log(1, Duration::from_secs(900)));
//!
//! assert!(limiter.check(&codes, "+15550100").await?.is_allowed());
//! assert!(!limiter.check(&codes, "+15550100").await?.is_allowed());
//! # Ok(()) }
//! ```
//!
//! A *uid* is whatever bytes tell one client from another. To limit HTTP requests before a handler
//! runs, depend on `tower-ratelimit-redis` or `actix-ratelimit-redis` instead, which re-export this
//! crate.
//!
//! # Say what is allowed
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Quota`] | How much, and by which algorithm | [`Algorithm`], [`CalendarUnit`], [`ConfigError`] |
//!
//! # Count
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Limiter`] | What keeps the counters, in Redis or in memory | [`LimiterBuilder`], [`OnOutage`], [`Credentials`], [`ManualClock`] |
//! | [`Limit`] | A named quota, counted for each uid | [`Check`], [`Ban`], [`UidHandle`], [`UidOrHandle`] |
//!
//! # Get an answer
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Decision`] | The answer to a check: allowed or refused | [`Verdict`], [`Usage`], [`DecisionEvent`], [`ThresholdEvent`] |
//! | [`Receipt`] | An allowed decision, to refund or settle | [`Settlement`] |
//! | [`Refusal`] | A refused decision, as an error for `?` | |
//! | [`Error`] | Why there is no decision | [`ErrorKind`] |
//!
//! # Change it while it runs
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Override`] | Another quota for one uid, from [`Limiter::set_override`] | [`OverrideQuota`], [`OverrideForAll`] |
//! | [`Block`] | Addresses that the middleware refuses, from [`Limiter::block`] | [`CallerBlock`] |
//! | [`HistoryEntry`] | Who changed what, from [`Limiter::history`] | [`Change`] |
//!
//! # Watch the fleet
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`FleetStatus`] | The processes and their rules | [`ProcessStatus`], [`RuleStatus`] |
//! | [`RuleTop`] | A rule's busiest and most refused uids | [`TopEntry`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss://` URLs, with rustls |
//! | `cluster` | `redis+cluster://` URLs |
//! | `sentinel` | `redis+sentinel://` URLs |
//! | `metrics` | Counters and histograms, through the `metrics` facade |
//! | `serde` | [`Quota`] to and from its text, and [`Usage`] as a client may be shown it |

mod accounts;
mod answer;
mod check;
mod fleet;
mod limit;
mod limiter;
mod outbox;
mod store;
mod support;
mod uid;
mod waiting;

#[cfg(test)]
mod tests;

use ratelimit_transport as transport;

pub use ratelimit_core::{Algorithm, CalendarUnit, ConfigError, Quota, Verdict};

pub use self::{
    answer::{
        decision::{Decision, Refusal},
        error::{Error, ErrorKind},
        events::{DecisionEvent, ThresholdEvent},
        receipt::{Receipt, Settlement},
        usage::Usage,
    },
    check::Check,
    fleet::{
        overrides::{
            change::Change,
            history::HistoryEntry,
            listed::{Block, CallerBlock, Override, OverrideForAll, OverrideQuota},
        },
        published::{FleetStatus, ProcessStatus, RuleStatus, RuleTop, TopEntry},
    },
    limit::{Limit, OnOutage, ban::Ban},
    limiter::{Limiter, LimiterBuilder},
    support::clock::ManualClock,
    transport::Credentials,
    uid::handle::{UidHandle, UidOrHandle},
};

/// Items for the other crates of this workspace. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use ratelimit_core::internal::*;
    #[cfg(feature = "metrics")]
    pub use ratelimit_core::metrics;

    pub use crate::{
        answer::shared::{Settling, SharedReceipt},
        check::Record,
        fleet::{
            overrides::{
                InForce,
                change::{Operator, Setting, Subject},
                history::MAX_NOTE,
            },
            published::Publication,
        },
        limit::{LimitOptions, audience::Audience, extension::Extension},
        limiter::{Internals, Settings},
        transport::Findings,
        uid::{
            address::{parse_range, unwrap_ipv4},
            handle::UidRef,
        },
    };
}
