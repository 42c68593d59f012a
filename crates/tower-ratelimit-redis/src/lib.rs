//! Exact rate limits for axum, tonic and hyper, shared between processes through Redis.
//!
//! [`RateLimitLayer`] decides each request before its handler runs. It answers a refusal with 429,
//! `Retry-After` and a problem body, or with `RESOURCE_EXHAUSTED` for gRPC, and adds `RateLimit`
//! headers to every response.
//!
//! ```
//! use axum::{Router, body::Body, extract::{Request, connect_info::MockConnectInfo}, routing::get};
//! use std::net::SocketAddr;
//! use tower::ServiceExt;
//! use tower_ratelimit_redis::{Limiter, Policy, Quota, RateLimitLayer, Rule};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = Limiter::memory(); // or Limiter::redis("redis://127.0.0.1", "shop")?
//! let policy = Policy::new([Rule::new("api", Quota::per_hour(1))]).trusted_hops(0); // no proxy
//! let app = Router::new()
//!     .route("/", get(async || "hello"))
//!     .layer(RateLimitLayer::new(limiter, policy));
//!
//! let app = app.layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 4000))));
//! let request = || Request::get("/").body(Body::empty());
//! assert_eq!(app.clone().oneshot(request()?).await?.status(), 200);
//! assert_eq!(app.oneshot(request()?).await?.status(), 429);
//! # Ok(())
//! # }
//! ```
//!
//! # Say what is allowed
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Quota`] | How much, and by which algorithm | [`Algorithm`], [`CalendarUnit`] |
//! | [`Rule`] | A named quota, the requests that count, and whom they count against | [`Uid`], [`Caller`], [`IfMissing`], [`Ban`], [`RequestInfo`] |
//! | [`Policy`] | Your rules, and the settings that they share | [`HeaderStyle`] |
//! | [`Gate`] | A policy in force on a limiter | [`ConfigError`] |
//! | [`RateLimitLayer`] | The middleware, which asks a gate about each request | [`RateLimit`], [`ResponseFuture`], [`ResponseBody`] |
//!
//! # Count
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Limiter`] | What keeps the counters, in Redis or in memory | [`LimiterBuilder`], [`OnOutage`], [`Credentials`], [`ManualClock`] |
//! | [`Limit`] | A named quota that you check yourself, for any *uid* that tells clients apart | [`Check`] |
//! | [`Override`] | Another quota for one uid, set while the servers run | [`OverrideQuota`], [`Block`] |
//!
//! # Get an answer
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Decision`] | The answer to a check: allowed or refused | [`Verdict`], [`Usage`], [`DecisionEvent`], [`ThresholdEvent`] |
//! | [`Receipt`] | An allowed decision, to refund or settle | [`Settlement`] |
//! | [`Refusal`] | A refused decision, as an error for `?` | |
//! | [`Error`] | Why there is no decision | [`ErrorKind`] |
//! | [`Admission`] | What a handler gets when its request is let through | [`AdmissionInfo`], [`RuleCheck`] |
//! | [`Rejection`] | The response to a request that is not | [`RejectionInfo`], [`RejectionKind`] |
//!
//! # The peer address
//!
//! A rule counts by client address unless it says otherwise, and answers 500 if the server supplies
//! none. The policy must also say what stands in front of the server, with [`Policy::trusted_hops`] or
//! [`Policy::trusted_proxies`].
//!
//! | Server | Supply it with |
//! |---|---|
//! | axum | `app.into_make_service_with_connect_info::<SocketAddr>()`, or `MockConnectInfo` in tests |
//! | tonic | this crate's `tonic` feature |
//! | hyper | the peer's `SocketAddr`, inserted into each request's extensions |
//!
//! # Watch the fleet
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`FleetStatus`] | The processes and their rules | [`ProcessStatus`], [`RuleStatus`] |
//! | [`RuleTop`] | A rule's busiest and most refused uids | [`TopEntry`], [`UidHandle`], [`UidOrHandle`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum` (default) | axum's peer address and routes, the [`Admission`] extractor, and [`Rejection`] as a response |
//! | `tonic` | tonic's peer address, `NamedService`, and [`Rejection`] as a `Status` |
//! | `policy-file` | Policies in TOML, reloaded when the file changes |
//! | `tls`, `cluster`, `sentinel` | Those kinds of Redis URL |
//! | `metrics` | Counters and histograms, through the `metrics` facade |
//! | `serde` | [`Quota`] to and from its text, and [`Usage`] as a client may be shown it |

mod admission;
mod body;
mod future;
mod headers;
mod layer;
mod rejection;
mod service;
mod view;

pub use admission::Admission;
pub use body::ResponseBody;
pub use future::ResponseFuture;
pub use layer::RateLimitLayer;
pub use ratelimit_http::{
    AdmissionInfo, Algorithm, Ban, Block, CalendarUnit, Caller, CallerBlock, Change, Check,
    ConfigError, Credentials, Decision, DecisionEvent, Error, ErrorKind, FleetStatus, Gate,
    HeaderStyle, HistoryEntry, IfMissing, Limit, Limiter, LimiterBuilder, ManualClock, OnOutage,
    Override, OverrideForAll, OverrideQuota, Policy, ProcessStatus, Quota, Receipt, Refusal,
    RejectionInfo, RejectionKind, RequestInfo, Rule, RuleCheck, RuleStatus, RuleTop, Settlement,
    ThresholdEvent, TopEntry, Uid, UidHandle, UidOrHandle, Usage, Verdict,
};
pub use rejection::Rejection;
pub use service::RateLimit;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// ```compile_fail,E0432
/// use tower_ratelimit_redis::internal;
/// ```
#[cfg(doctest)]
struct InternalIsNotExported;
