//! The rows on axum.

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Request},
    routing::get,
};
use http_body_util::BodyExt;
use tower::Service;
use tower_governor::{
    GovernorError, GovernorLayer, governor::GovernorConfigBuilder, key_extractor::KeyExtractor,
};
use tower_ratelimit_redis::RateLimitLayer;

use crate::{
    row::Work,
    sender::{Job, PERIOD, UID, UID_HEADER},
};

pub async fn run(job: &Job<'_>) -> Result<()> {
    let router = Router::new().route("/", get(async || "ok"));
    let router = match job.work {
        Work::Bare => router,
        Work::Governor | Work::GovernorRefusal => {
            let config = GovernorConfigBuilder::default()
                .period(PERIOD / job.count())
                .burst_size(job.count())
                .key_extractor(ApiKey)
                .use_headers()
                .finish()
                .context("tower_governor refused the quota")?;
            router.layer(GovernorLayer::new(config))
        }
        _ => {
            let mut layer = RateLimitLayer::new(job.limiter().await?, [job.rule()]);
            if let Some(authenticate) = job.authentication() {
                layer =
                    layer.caller(move |parts| text(&parts.headers, UID_HEADER).map(authenticate));
            }
            router.layer(layer)
        }
    };
    // As `axum::serve` does, so that the routes are not built again for each request.
    let mut app: Router = router.with_state(());

    job.send_all(async |header| {
        let request = Request::get("/").header(UID_HEADER, UID);
        let mut response = app.call(request.body(Body::empty())?).await?;
        while response.body_mut().frame().await.transpose()?.is_some() {}
        let value = header.and_then(|name| text(response.headers(), name));
        Ok((response.status().as_u16(), value.map(str::to_owned)))
    })
    .await
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[derive(Clone)]
struct ApiKey;

impl KeyExtractor for ApiKey {
    type Key = String;

    fn extract<T>(&self, request: &Request<T>) -> Result<String, GovernorError> {
        let key = text(request.headers(), UID_HEADER).map(str::to_owned);
        key.ok_or(GovernorError::UnableToExtractKey)
    }
}
