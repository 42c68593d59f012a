//! Routes on a middleware that is nested under a prefix.

use actix_ratelimit_redis::RateLimit;
use actix_web::web;
use axum::{Router, routing::get};
use tower_ratelimit_redis::{Policy, Quota, RateLimitLayer, Rule, Uid};

use crate::harness::{Framework, Stack, serve_actix, serve_axum};

on_memory!(a_route_matches_with_or_without_the_prefix);

async fn a_route_matches_with_or_without_the_prefix(stack: Stack) {
    let once = |route| Rule::new(route, Quota::per_day(1)).routes([route]);
    let rules = [
        once("GET /search"),
        once("/v1/items"),
        once("/users/{id}").per(Uid::path("id")),
        Rule::new("closed", Quota::per_day(0))
            .routes(["/healthz", "/open"])
            .except(["/open"]),
        Rule::new("priced", Quota::per_day(5))
            .routes(["/dear", "/v1/dear"])
            .cost_for("/dear", 3),
    ];
    let gate = stack.gate(Policy::new(rules).except(["/healthz"]));
    let app = match stack.framework {
        Framework::Axum => {
            let v1 = Router::new().route("/{*rest}", get(async || ()));
            serve_axum(Router::new().nest("/v1", v1.layer(RateLimitLayer::from(gate))))
        }
        Framework::Actix => serve_actix(move |app| {
            let v1 = web::scope("/v1").default_service(web::to(async || ""));
            app.service(v1.wrap(RateLimit::from(gate.clone())));
        }),
    };
    for path in [
        "/v1/search",
        "/v1/items",
        "/v1/users/1",
        "/v1/users/2",
        "/v1/dear",
    ] {
        assert_eq!(app.get(path).statuses(2).await, [200, 429], "{path}");
    }
    for (path, status) in [
        ("/v1/healthz", 200),
        ("/v1/open", 200),
        ("/v1/%68ealthz", 429),
    ] {
        assert_eq!(app.get(path).status().await, status, "{path}");
    }
}
