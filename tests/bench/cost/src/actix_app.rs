//! The rows on actix-web.

use std::{future::poll_fn, pin::pin};

use actix_governor::{Governor, GovernorConfigBuilder, KeyExtractor, SimpleKeyExtractionError};
use actix_ratelimit_redis::RateLimit;
use actix_web::{
    App, Error,
    body::MessageBody,
    dev::{ServiceFactory, ServiceRequest, ServiceResponse},
    http::header::HeaderMap,
    test::{self, TestRequest},
    web,
};
use anyhow::{Context, Result, ensure};

use crate::{
    row::Work,
    sender::{Job, PERIOD, UID, UID_HEADER},
};

pub async fn run(job: &Job<'_>) -> Result<()> {
    let app = App::new().route("/", web::get().to(async || "ok"));
    match job.work {
        Work::Bare => send_all(job, app).await,
        Work::Governor | Work::GovernorRefusal => {
            let config = GovernorConfigBuilder::default()
                .period(PERIOD / job.count())
                .burst_size(job.count())
                .key_extractor(ApiKey)
                .use_headers()
                .finish()
                .context("actix-governor refused the quota")?;
            send_all(job, app.wrap(Governor::new(&config))).await
        }
        _ => {
            let mut limit = RateLimit::new(job.limiter().await?, [job.rule()]);
            if let Some(authenticate) = job.authentication() {
                limit = limit
                    .caller(move |request| text(request.headers(), UID_HEADER).map(authenticate));
            }
            send_all(job, app.wrap(limit)).await
        }
    }
}

async fn send_all<T, B>(job: &Job<'_>, app: App<T>) -> Result<()>
where
    T: ServiceFactory<
            ServiceRequest,
            Config = (),
            Response = ServiceResponse<B>,
            Error = Error,
            InitError = (),
        > + 'static,
    B: MessageBody,
{
    let app = test::init_service(app).await;
    job.send_all(async |header| {
        let request = TestRequest::get().insert_header((UID_HEADER, UID));
        let response = test::call_service(&app, request.to_request()).await;
        let value = header.and_then(|name| text(response.headers(), name));
        let answer = (response.status().as_u16(), value.map(str::to_owned));
        let mut body = pin!(response.into_body());
        while let Some(chunk) = poll_fn(|cx| body.as_mut().poll_next(cx)).await {
            ensure!(chunk.is_ok(), "the body failed");
        }
        Ok(answer)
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
    type KeyExtractionError = SimpleKeyExtractionError<&'static str>;

    fn extract(&self, request: &ServiceRequest) -> Result<String, Self::KeyExtractionError> {
        let key = text(request.headers(), UID_HEADER).map(str::to_owned);
        key.ok_or_else(|| SimpleKeyExtractionError::new("no API key"))
    }
}
