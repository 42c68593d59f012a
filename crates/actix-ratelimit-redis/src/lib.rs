//! Exact rate limits for actix-web, shared between processes through Redis.
//!
//! [`RateLimit`] decides each request before its handler runs. It answers a refusal with 429,
//! `Retry-After` and a problem body, and adds `RateLimit` headers to every response.
//!
//! Make the [`Limiter`] outside the closure that you give to `HttpServer::new`, and clone it in.
//! That closure runs once for each worker, and each limiter has its own connection and memory.
//!
//! ```
//! use actix_ratelimit_redis::{Limiter, Policy, Quota, RateLimit, Rule};
//! use actix_web::{App, test, web};
//!
//! # #[actix_web::main]
//! # async fn main() {
//! let limiter = Limiter::memory(); // or Limiter::redis("redis://127.0.0.1", "shop")?
//! let policy = Policy::new([Rule::new("api", Quota::per_hour(1))]).trusted_hops(0); // no proxy
//! let app = App::new()
//!     .wrap(RateLimit::new(limiter.clone(), policy))
//!     .route("/", web::get().to(async || "hello"));
//!
//! let app = test::init_service(app).await;
//! let request = || test::TestRequest::get().peer_addr(([192, 0, 2, 1], 4000).into()).to_request();
//! assert_eq!(test::call_service(&app, request()).await.status(), 200);
//! assert_eq!(test::call_service(&app, request()).await.status(), 429);
//! # }
//! ```
//!
//! A rule counts by client address unless it says otherwise. Behind a proxy, set
//! [`Policy::trusted_proxies`] or [`Policy::trusted_hops`].
//!
//! # Say what is allowed
//!
//! | Type | Is | With |
//! |---|---|---|
//! | [`Quota`] | How much, and by which algorithm | [`Algorithm`], [`CalendarUnit`] |
//! | [`Rule`] | A named quota, the requests that count, and whom they count against | [`Uid`], [`Caller`], [`IfMissing`], [`Ban`], [`RequestInfo`] |
//! | [`Policy`] | Your rules, and the settings that they share | [`HeaderStyle`] |
//! | [`Gate`] | A policy in force on a limiter | [`ConfigError`] |
//! | [`RateLimit`] | The middleware, which asks a gate about each request | [`RateLimitService`], [`ResponseFuture`], [`ResponseBody`] |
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
//! | `policy-file` | Policies in TOML, reloaded when the file changes |
//! | `tls`, `cluster`, `sentinel` | Those kinds of Redis URL |
//! | `metrics` | Counters and histograms, through the `metrics` facade |
//! | `serde` | [`Quota`] to and from its text, and [`Usage`] as a client may be shown it |

mod admission;
mod body;
mod future;
mod headers;
mod middleware;
mod rejection;
mod service;
mod view;

pub use admission::Admission;
pub use body::ResponseBody;
pub use future::ResponseFuture;
pub use middleware::RateLimit;
pub use ratelimit_http::{
    AdmissionInfo, Algorithm, Ban, Block, CalendarUnit, Caller, CallerBlock, Change, Check,
    ConfigError, Credentials, Decision, DecisionEvent, Error, ErrorKind, FleetStatus, Gate,
    HeaderStyle, HistoryEntry, IfMissing, Limit, Limiter, LimiterBuilder, ManualClock, OnOutage,
    Override, OverrideForAll, OverrideQuota, Policy, ProcessStatus, Quota, Receipt, Refusal,
    RejectionInfo, RejectionKind, RequestInfo, Rule, RuleCheck, RuleStatus, RuleTop, Settlement,
    ThresholdEvent, TopEntry, Uid, UidHandle, UidOrHandle, Usage, Verdict,
};
pub use rejection::Rejection;
pub use service::RateLimitService;

/// ```compile_fail,E0432
/// use actix_ratelimit_redis::internal;
/// ```
#[cfg(doctest)]
struct InternalIsNotExported;
