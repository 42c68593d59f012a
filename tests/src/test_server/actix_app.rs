use std::{future::ready, io};

use actix_ratelimit_redis::{Admission, Gate, RateLimit, Rejection};
use actix_web::{
    App, HttpResponse, HttpServer,
    http::{StatusCode, header::HeaderValue},
    web::{self, Path, ServiceConfig},
};
use metrics_exporter_prometheus::PrometheusHandle;

use crate::{WORKERS, listener::Listener, shared};

pub(crate) async fn serve(
    listener: Listener,
    gate: Option<Gate>,
    metrics: PrometheusHandle,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let server = HttpServer::new(move || {
        let metrics = metrics.clone();
        let app = App::new()
            .route("/handled", web::to(shared::handled))
            .route("/metrics", web::to(move || ready(metrics.render())));
        let limited = web::scope("").configure(routes);
        match gate.clone() {
            Some(gate) => app.service(limited.wrap(RateLimit::from(gate).caller(|request| {
                shared::caller(|name| request.headers().get(name).map(HeaderValue::as_bytes))
            }))),
            None => app.service(limited),
        }
    })
    .workers(WORKERS)
    // Otherwise actix-web notices that a client has gone only when it next writes to it.
    .h1_allow_half_closed(false)
    .shutdown_signal(stop);
    let server = match listener {
        Listener::Tcp(listener) => server.listen(listener.into_std()?)?,
        Listener::Unix(listener) => server.listen_uds(listener.into_std()?)?,
    };
    server.run().await
}

fn routes(app: &mut ServiceConfig) {
    for path in shared::PLAIN_ROUTES {
        app.route(path, web::to(shared::ok));
    }
    app.route("/status/{code}", web::to(status))
        .route("/slow/{ms}", web::to(|ms: Path<u64>| shared::slow(*ms)))
        .route("/stream/{ms}", web::to(stream))
        .route("/settle/{rule}/{n}", web::to(settle))
        .route("/check/{rule}/{uid}/{cost}", web::to(check));
}

async fn status(code: Path<u16>) -> HttpResponse {
    shared::count_request();
    HttpResponse::new(StatusCode::from_u16(*code).unwrap_or(StatusCode::BAD_REQUEST))
}

async fn stream(millis: Path<u64>) -> HttpResponse {
    HttpResponse::Ok().streaming(shared::stream(*millis))
}

async fn check(
    admission: Admission,
    path: Path<(String, String, u64)>,
) -> Result<&'static str, Rejection> {
    let (rule, uid, cost) = path.into_inner();
    admission.check(&rule).uid(uid).cost(cost).await?;
    Ok(shared::ok().await)
}

async fn settle(admission: Option<Admission>, path: Path<(String, u64)>) -> &'static str {
    let (rule, cost) = path.into_inner();
    shared::settle(admission.as_deref(), &rule, cost)
}
