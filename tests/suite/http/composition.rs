//! The middleware among each framework's other parts.

use std::{
    io::{Read, Seek},
    net::SocketAddr,
    ops::Deref,
    sync::Arc,
};

use actix_ratelimit_redis::RateLimit;
use actix_web::{
    HttpResponse,
    test::{TestRequest, call_service, init_service},
    web,
};
use axum::{
    Router,
    body::Body,
    extract::connect_info::MockConnectInfo,
    response::IntoResponse,
    routing::{any, get},
};
use http::StatusCode;
use tower::ServiceExt;
use tower_ratelimit_redis::{
    Admission, AdmissionInfo, Gate, Limiter, Quota, RateLimitLayer, Rule, Uid,
};

use crate::harness::{Framework, Stack, direct, serve_actix, serve_axum};

on_every_stack!(
    stacked_layers_add_to_each_others_headers,
    a_rule_that_two_layers_apply_charges_a_request_once,
    a_rule_names_the_whole_path_inside_a_nested_router,
    a_replaced_rejection_keeps_the_limit_headers,
    a_content_type_alone_does_not_make_a_grpc_call,
    cors_outside_the_limiter_covers_refusals_and_answers_preflights,
);
on_memory!(a_server_with_no_peer_address_gets_a_500_and_logs_the_fix);

async fn ok() -> &'static str {
    "ok"
}

async fn rule_names(admission: impl Deref<Target = AdmissionInfo>) -> String {
    let names: Vec<_> = admission
        .usages()
        .iter()
        .map(|usage| usage.limit().name())
        .collect();
    names.join(" ")
}

async fn stacked_layers_add_to_each_others_headers(stack: Stack) {
    let outer = stack.gate([Rule::new("outer", Quota::per_day(9))]);
    let inner = stack.gate([Rule::new("inner", Quota::per_day(1))]);
    let app = match stack.framework {
        Framework::Axum => serve_axum(
            Router::new()
                .route("/", get(|admission: Admission| rule_names(admission)))
                .route_layer(RateLimitLayer::from(inner))
                .layer(RateLimitLayer::from(outer)),
        ),
        Framework::Actix => serve_actix(move |app| {
            let handler = |admission: actix_ratelimit_redis::Admission| rule_names(admission);
            let route = web::resource("/")
                .to(handler)
                .wrap(RateLimit::from(inner.clone()));
            app.service(
                web::scope("")
                    .service(route)
                    .wrap(RateLimit::from(outer.clone())),
            );
        }),
    };
    let reply = app.get("/").send().await;
    assert_eq!(reply.body, "outer inner");
    assert_eq!(reply.rules(), ["inner", "outer"]);

    let refusal = app.get("/").send().await;
    assert_eq!(refusal.violated(), ["inner"]);
    assert_eq!(refusal.rules(), ["inner", "outer"]);
}

async fn a_rule_that_two_layers_apply_charges_a_request_once(stack: Stack) {
    let gate = stack.gate([Rule::new("api", Quota::per_day(3))]);
    let app = match stack.framework {
        Framework::Axum => {
            let layer = RateLimitLayer::from(gate);
            let inner = Router::new().route("/", get(ok)).layer(layer.clone());
            serve_axum(inner.layer(layer))
        }
        Framework::Actix => serve_actix(move |app| {
            let limit = RateLimit::from(gate.clone());
            let route = web::resource("/").to(ok).wrap(limit.clone());
            app.service(web::scope("").service(route).wrap(limit));
        }),
    };
    for status in [200, 200, 200, 429] {
        let reply = app.get("/").send().await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.rules(), ["api"]);
    }
}

async fn a_rule_names_the_whole_path_inside_a_nested_router(stack: Stack) {
    let gate = stack.gate([
        Rule::new("user", Quota::per_day(1))
            .routes(["/api/{version}/users/{id}"])
            .per(Uid::path("id")),
        Rule::new("endpoint", Quota::per_day(9)).per(Uid::route()),
    ]);
    let app = match stack.framework {
        Framework::Axum => {
            let users = Router::new()
                .route("/users/{id}", get(ok))
                .layer(RateLimitLayer::from(gate));
            serve_axum(Router::new().nest("/api", Router::new().nest("/v1", users)))
        }
        Framework::Actix => serve_actix(move |app| {
            let users = web::scope("/v1").route("/users/{id}", web::get().to(ok));
            app.service(web::scope("/api").service(users.wrap(RateLimit::from(gate.clone()))));
        }),
    };
    assert_eq!(app.get("/api/v1/users/a").status().await, 200);
    assert_eq!(
        app.get("/api/v1/users/%61").send().await.violated(),
        ["user"]
    );
    assert_ne!(app.get("/%61pi/v1/%75sers/a").status().await, 200);
    assert_eq!(
        app.get("/api/v1/users/b")
            .send()
            .await
            .remaining("endpoint"),
        7
    );
}

async fn a_replaced_rejection_keeps_the_limit_headers(stack: Stack) {
    let gate = stack.gate([Rule::new("api", Quota::per_day(1)).per(Uid::query("key"))]);
    let app = match stack.framework {
        Framework::Axum => {
            let layer = RateLimitLayer::from(gate).on_rejection(|rejection, request| {
                (
                    StatusCode::FORBIDDEN,
                    format!("{:?} {}", rejection.kind(), request.uri),
                )
                    .into_response()
            });
            serve_axum(Router::new().route("/", get(ok)).layer(layer))
        }
        Framework::Actix => serve_actix(move |app| {
            let middleware = RateLimit::from(gate.clone()).on_rejection(|rejection, request| {
                HttpResponse::Forbidden().body(format!("{:?} {}", rejection.kind(), request.uri()))
            });
            app.service(web::resource("/").to(ok).wrap(middleware));
        }),
    };
    assert_eq!(app.get("/?key=a").status().await, 200);
    let refusal = app.get("/?key=a").send().await;
    assert_eq!(
        (refusal.status, refusal.body.as_str()),
        (403, "Refused /?key=a")
    );
    assert_ne!(
        refusal.header("content-type"),
        Some("application/problem+json")
    );
    assert!(refusal.retry_after().is_some());
    assert_eq!(refusal.remaining("api"), 0);
    assert_eq!(app.get("/").send().await.body, "BadUid /");
}

async fn a_content_type_alone_does_not_make_a_grpc_call(stack: Stack) {
    const HEALTH: &str = "/grpc.health.v1.Health/Check";
    let gate = stack.gate([Rule::new("api", Quota::per_day(0))]);
    let app = match stack.framework {
        Framework::Axum => serve_axum(Router::new().fallback(ok).layer(RateLimitLayer::from(gate))),
        Framework::Actix => serve_actix(move |app| {
            let everything = web::resource("/{rest:.*}").to(ok);
            app.service(everything.wrap(RateLimit::from(gate.clone())));
        }),
    };
    let typed = |method, path| {
        app.request(method, path)
            .header("content-type", "application/grpc")
    };
    let with_te = |method, path| typed(method, path).header("te", "trailers");
    for path in [HEALTH, "/a.B/C"] {
        assert_eq!(typed("POST", path).status().await, 429, "{path}");
        assert_eq!(with_te("GET", path).status().await, 429, "{path}");
    }
    assert_eq!(with_te("POST", HEALTH).send().await.body, "ok");
    let refusal = with_te("POST", "/a.B/C").send().await;
    assert_eq!(
        (refusal.status, refusal.header("grpc-status")),
        (200, Some("8"))
    );
}

async fn cors_outside_the_limiter_covers_refusals_and_answers_preflights(stack: Stack) {
    let gate = stack.gate([Rule::new("api", Quota::per_day(0))]);
    let app = match stack.framework {
        Framework::Axum => serve_axum(
            Router::new()
                .route("/", any(ok))
                .layer(RateLimitLayer::from(gate))
                .layer(tower_http::cors::CorsLayer::permissive()),
        ),
        Framework::Actix => serve_actix(move |app| {
            let limited = web::resource("/")
                .to(ok)
                .wrap(RateLimit::from(gate.clone()));
            app.service(limited.wrap(actix_cors::Cors::permissive()));
        }),
    };
    let from_page = |method| {
        app.request(method, "/")
            .header("origin", "https://example.com")
    };
    let refusal = from_page("GET").send().await;
    assert_eq!(refusal.status, 429);
    assert!(refusal.header("access-control-allow-origin").is_some());
    let preflight = from_page("OPTIONS").header("access-control-request-method", "PUT");
    assert_eq!(preflight.status().await, 200);
}

/// No socket here: a framework's test client is the usual server without a peer address.
async fn a_server_with_no_peer_address_gets_a_500_and_logs_the_fix(stack: Stack) {
    let log = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_writer(log.clone()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);

    let gate = stack.gate([Rule::new("api", Quota::per_day(1))]);
    let (status, fix) = match stack.framework {
        Framework::Axum => {
            let app = Router::new()
                .route("/", get(ok))
                .layer(RateLimitLayer::from(gate));
            let response = app
                .oneshot(http::Request::new(Body::empty()))
                .await
                .unwrap();
            (
                response.status().as_u16(),
                "into_make_service_with_connect_info",
            )
        }
        Framework::Actix => {
            let app = actix_web::App::new()
                .wrap(RateLimit::from(gate))
                .route("/", web::to(ok));
            let app = init_service(app).await;
            let response = call_service(&app, TestRequest::get().to_request()).await;
            (response.status().as_u16(), "peer_addr")
        }
    };
    assert_eq!(status, 500);
    let mut text = String::new();
    (&*log).rewind().unwrap();
    (&*log).read_to_string(&mut text).unwrap();
    assert!(text.contains("ERROR") && text.contains(fix), "{text}");
}

#[tokio::test]
async fn axums_mock_connect_info_is_a_peer_address() {
    let gate = Gate::new(
        Limiter::memory(),
        direct([Rule::new("api", Quota::per_day(1))]),
    )
    .unwrap();
    let app = Router::new()
        .route("/", get(ok))
        .layer(RateLimitLayer::from(gate))
        .layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 80))));
    for status in [200, 429] {
        let response = app
            .clone()
            .oneshot(http::Request::new(Body::empty()))
            .await
            .unwrap();
        assert_eq!(response.status(), status);
    }
}
