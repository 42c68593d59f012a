//! A handler's check of a rule by name, and what clients are told after a handler has acted.

use actix_ratelimit_redis::RateLimit;
use actix_web::{HttpResponse, web};
use axum::{Router, body::Body, routing::get};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use tower_ratelimit_redis::{Admission, Gate, Quota, RateLimitLayer, Rejection, Rule};

use crate::harness::{App, Framework, Stack, serve_actix, serve_axum, until};

on_every_stack!(
    a_handlers_check_is_in_the_headers_and_the_metrics,
    a_handlers_slot_lasts_through_its_body_and_its_refusal_goes_through_on_rejection,
    the_wait_in_the_headers_is_true_after_a_settlement,
);

async fn a_handlers_check_is_in_the_headers_and_the_metrics(stack: Stack) {
    let server = stack.serve(
        r#"
        [[rule]]
        name = "api"
        quota = "9/day"

        [[rule]]
        name = "tokens"
        quota = "100/day"
        uid = "caller:org"
        by_name = true
        tiers = { pro = "1000/day" }
        "#,
    );
    let reply = server.get("/check/tokens/acme/60").send().await;
    let state = reply.header("ratelimit").unwrap();
    assert!(
        state.contains("\"api\";r=8;") && state.contains("\"tokens\";r=40;"),
        "{state}"
    );

    let refused = server.get("/check/tokens/acme/60").send().await;
    assert!(refused.status == 429 && refused.header("retry-after").is_some());
    let as_pro = server.get("/check/tokens/big/600").header("x-tier", "pro");
    assert_eq!(as_pro.statuses(2).await, [200, 429]);
    assert_eq!(server.get("/check/tokns/acme/1").status().await, 500);
    assert_eq!(server.handled().await, 2);
    let metrics = server.get("/metrics").send().await.body;
    for line in ["{cause=\"refused\"} 2", "{cause=\"misconfigured\"} 1"] {
        assert!(
            metrics.contains(&format!("ratelimit_rejections_total{line}")),
            "{metrics}"
        );
    }
}

/// Its one handler takes a slot, and then sends a body that never ends.
fn exports(framework: Framework, gate: Gate) -> App {
    let body = || {
        stream::iter([Ok::<_, std::io::Error>(bytes::Bytes::from("begun"))])
            .chain(stream::pending())
    };
    match framework {
        Framework::Axum => {
            let export = async move |admission: Admission| {
                admission.check("exports").await?;
                Ok::<_, Rejection>(Body::from_stream(body()))
            };
            let layer = RateLimitLayer::from(gate).on_rejection(|_, request| {
                let mut response = http::Response::builder().status(StatusCode::IM_A_TEAPOT);
                if let Some(wait) = request.headers.get("x-wait") {
                    response = response.header("retry-after", wait);
                }
                response.body(Body::empty()).unwrap()
            });
            serve_axum(Router::new().route("/", get(export)).layer(layer))
        }
        Framework::Actix => serve_actix(move |app| {
            let export = move |admission: actix_ratelimit_redis::Admission| async move {
                admission.check("exports").await?;
                Ok::<_, actix_ratelimit_redis::Rejection>(HttpResponse::Ok().streaming(body()))
            };
            let middleware = RateLimit::from(gate.clone()).on_rejection(|_, request| {
                let mut response = HttpResponse::ImATeapot();
                if let Some(wait) = request.headers().get("x-wait") {
                    response.insert_header(("retry-after", wait));
                }
                response.finish()
            });
            app.service(web::resource("/").to(export).wrap(middleware));
        }),
    }
}

async fn a_handlers_slot_lasts_through_its_body_and_its_refusal_goes_through_on_rejection(
    stack: Stack,
) {
    let rules = [
        Rule::new("exports", Quota::concurrency(1)).by_name(),
        Rule::new("api", Quota::per_day(1_000_000)),
    ];
    let app = exports(stack.framework, stack.gate(rules));
    let running = app.get("/").open().await;

    let busy = app.get("/").send().await;
    assert_eq!((busy.status, busy.header("retry-after")), (418, Some("1")));
    assert_eq!(busy.rules(), ["api", "exports"]);
    let with_own_wait = app.get("/").header("x-wait", "30").send().await;
    assert_eq!(with_own_wait.header("retry-after"), Some("30"));

    drop(running);
    until("the slot is free", async || {
        app.request("HEAD", "/").status().await == 200
    })
    .await;
}

async fn the_wait_in_the_headers_is_true_after_a_settlement(stack: Stack) {
    for (style, header) in [("draft-10", "ratelimit"), ("draft-6", "ratelimit-reset")] {
        for (index, algorithm) in [
            "token-bucket",
            "sliding-counter",
            "sliding-log",
            "fixed-window",
        ]
        .iter()
        .enumerate()
        {
            let name = format!("{style}-{index}");
            let rule = format!("name = '{name}'\nalgorithm = '{algorithm}'\nquota = '1000/hour'");
            let server = stack.serve(&format!("[[rule]]\n{rule}\n[http]\nheaders = '{style}'"));
            let settled = server
                .get(&format!("/settle/{name}/5000"))
                .send()
                .await
                .header(header)
                .unwrap()
                .to_owned();
            let told: u64 = settled.rsplit('=').next().unwrap().parse().unwrap();
            let wait: u64 = server
                .get("/")
                .send()
                .await
                .header("retry-after")
                .unwrap()
                .parse()
                .unwrap();
            assert!(
                (wait..wait + 30).contains(&told),
                "{algorithm}: {settled}, then {wait}"
            );
        }
    }
}
