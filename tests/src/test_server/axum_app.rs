use std::{future::ready, io, net::SocketAddr};

use axum::{
    Extension, Router,
    body::Body,
    extract::Path,
    http::{HeaderValue, StatusCode},
    routing::any,
};
use metrics_exporter_prometheus::PrometheusHandle;
use tower_ratelimit_redis::{Admission, Gate, RateLimitLayer, Rejection};

use crate::{listener::Listener, shared};

pub(crate) async fn serve(
    listener: Listener,
    gate: Option<Gate>,
    metrics: PrometheusHandle,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let mut app = routes();
    if let Some(gate) = gate {
        app = app.layer(RateLimitLayer::from(gate).caller(|request| {
            shared::caller(|name| request.headers.get(name).map(HeaderValue::as_bytes))
        }));
    }
    let app = app
        .route("/handled", any(shared::handled))
        .route("/metrics", any(move || ready(metrics.render())));
    match listener {
        Listener::Tcp(listener) => {
            let app = app.into_make_service_with_connect_info::<SocketAddr>();
            axum::serve(listener, app)
                .with_graceful_shutdown(stop)
                .await
        }
        Listener::Unix(listener) => {
            axum::serve(listener, app)
                .with_graceful_shutdown(stop)
                .await
        }
    }
}

fn routes() -> Router {
    shared::PLAIN_ROUTES
        .into_iter()
        .fold(Router::new(), |app, path| app.route(path, any(shared::ok)))
        .route("/status/{code}", any(status))
        .route("/slow/{ms}", any(|Path(millis)| shared::slow(millis)))
        .route("/stream/{ms}", any(stream))
        .route("/settle/{rule}/{n}", any(settle))
        .route("/check/{rule}/{uid}/{cost}", any(check))
}

async fn status(Path(code): Path<u16>) -> StatusCode {
    shared::count_request();
    StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_REQUEST)
}

async fn stream(Path(millis): Path<u64>) -> Body {
    Body::from_stream(shared::stream(millis))
}

async fn check(
    admission: Admission,
    Path((rule, uid, cost)): Path<(String, String, u64)>,
) -> Result<&'static str, Rejection> {
    admission.check(&rule).uid(uid).cost(cost).await?;
    Ok(shared::ok().await)
}

async fn settle(
    admission: Option<Extension<Admission>>,
    Path((rule, cost)): Path<(String, u64)>,
) -> &'static str {
    shared::settle(admission.as_ref().map(|found| &*found.0), &rule, cost)
}
