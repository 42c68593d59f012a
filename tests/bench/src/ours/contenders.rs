//! The direct API and both middlewares.

use actix_ratelimit_redis::RateLimit;
use actix_web::{App, HttpServer, dev::Service};
use anyhow::{Result, ensure};
use ratelimit_redis::{CalendarUnit, Check, Decision, Limit, Limiter, OnOutage, Quota};
use tower_ratelimit_redis::{RateLimitLayer, Rule};

use crate::{
    direct::{self, Library, Uid},
    http::{UID_HEADER, actix_server, axum_server},
    ours::{Algorithm, Interface, Ours, TOLERANCE_PERCENT, Variant},
    store::Endpoint,
    subject::{PERIOD, Setup, Subject, TIMEOUT},
};

pub fn start(ours: Ours, setup: &Setup) -> Result<Box<dyn Subject>> {
    let Setup { endpoint, count } = setup.clone();
    let quota = move |extra| quota(ours.algorithm, u64::from(count) + extra);
    match ours.interface {
        Interface::Direct => direct::start(async {
            Ok(OneRule {
                limiter: limiter(ours.variant, &endpoint).await?,
                limit: limit(ours.variant, "api", quota(0)),
            })
        }),
        Interface::ThreeRules => direct::start(async {
            // Real rules differ in their quotas, so these must not be able to share one on the wire.
            let rules = [("api", 0), ("search", 100), ("export", 200)];
            Ok(ThreeRules {
                limiter: limiter(ours.variant, &endpoint).await?,
                limits: rules.map(|(name, extra)| limit(ours.variant, name, quota(extra))),
            })
        }),
        Interface::Axum => axum_server::serve(async |router, watch| {
            let layer = RateLimitLayer::new(
                limiter(ours.variant, &endpoint).await?,
                [per_key(ours.variant, quota(0))],
            );
            Ok(router.layer((axum_server::watching(watch), layer)))
        }),
        Interface::Actix => actix_server::serve(async move |listener, watch| {
            let (limiter, rule) = (
                limiter(ours.variant, &endpoint).await?,
                per_key(ours.variant, quota(0)),
            );
            let app = move || {
                App::new()
                    .route("/", actix_server::ok())
                    .wrap(RateLimit::new(limiter.clone(), [rule.clone()]))
                    .wrap_fn(move |request, service| {
                        actix_server::watched(service.call(request), watch)
                    })
            };
            Ok(HttpServer::new(app)
                .disable_signals()
                .listen(listener)?
                .run())
        }),
    }
}

pub async fn limiter(variant: Variant, endpoint: &Endpoint) -> Result<Limiter> {
    if matches!(endpoint, Endpoint::Memory) {
        return Ok(Limiter::memory());
    }
    let mut builder = Limiter::builder().prefix("ratelimit");
    if variant == Variant::NoSync {
        builder = builder.sync_interval(None);
    }
    // Over HTTP, only a 503 tells a degraded decision from a real one.
    let limiter = builder
        .timeout(TIMEOUT)
        .on_outage(OnOutage::Deny)
        .redis(&endpoint.url()?)?;
    limiter.ready().await?;
    Ok(limiter)
}

pub fn is_allowed(decision: &Decision) -> Result<bool> {
    ensure!(!decision.is_degraded(), "a decision was degraded");
    Ok(decision.is_allowed())
}

fn quota(algorithm: Algorithm, count: u64) -> Quota {
    match algorithm {
        Algorithm::FixedWindow => Quota::fixed_window(count, PERIOD),
        Algorithm::TokenBucket => Quota::token_bucket(count, PERIOD),
        Algorithm::SlidingLog => Quota::sliding_log(count, PERIOD),
        Algorithm::SlidingCounter => Quota::sliding_counter(count, PERIOD),
        Algorithm::Calendar => Quota::calendar(count, CalendarUnit::Day),
        Algorithm::Concurrency => Quota::concurrency(count),
        Algorithm::Stock => Quota::stock(count),
    }
}

fn limit(variant: Variant, name: &str, quota: Quota) -> Limit {
    let limit = Limit::new(name, quota);
    match variant {
        Variant::Tolerant => limit.tolerance(TOLERANCE_PERCENT),
        _ => limit,
    }
}

fn per_key(variant: Variant, quota: Quota) -> Rule {
    let rule = Rule::new("api", quota).per(tower_ratelimit_redis::Uid::header(UID_HEADER));
    match variant {
        Variant::Tolerant => rule.tolerance(TOLERANCE_PERCENT),
        _ => rule,
    }
}

struct OneRule {
    limiter: Limiter,
    limit: Limit,
}

impl Library for OneRule {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        is_allowed(&self.limiter.check(&self.limit, uid.as_str()).await?)
    }
}

struct ThreeRules {
    limiter: Limiter,
    limits: [Limit; 3],
}

impl Library for ThreeRules {
    async fn check(&self, uid: &Uid) -> Result<bool> {
        let checks = self
            .limits
            .each_ref()
            .map(|limit| Check::new(limit, uid.as_str()));
        is_allowed(&self.limiter.check_all(checks).await?)
    }
}
