use actix_web::web;
use axum::{Router, routing::any};
use tower_ratelimit_redis::{Limit, Policy, Quota, Rule, Uid};

use crate::harness::{App, Framework, Stack, serve_actix, serve_axum};

on_every_stack!(
    a_handler_can_read_the_decision,
    a_handler_can_reset_the_middlewares_counter,
    the_middleware_and_the_direct_api_meet_on_one_counter,
    a_handlers_own_refusal_is_the_middlewares_response,
    a_handler_checks_an_app_rule_by_name,
);
on_redis!(a_handlers_own_check_is_a_503_in_an_outage);

async fn a_handler_can_read_the_decision(stack: Stack) {
    let rules = [("api", 5), ("other", 9)]
        .map(|(name, count)| Rule::new(name, Quota::per_day(count)).routes(["GET /usages"]));
    let app = stack.app(rules);
    assert_eq!(
        app.get("/usages").send().await.body,
        "api=4 other=8 degraded=false"
    );
    assert_eq!(app.post("/usages").send().await.body, "degraded=false");
}

async fn a_handler_can_reset_the_middlewares_counter(stack: Stack) {
    let uid = Uid::ip().and(Uid::caller());
    let app = stack.app([Rule::new("api", Quota::per_day(3)).per(uid)]);
    for user in ["ann", "bob"] {
        assert_eq!(app.get("/ok").user(user).statuses(2).await, [200, 200]);
    }
    assert_eq!(app.get("/reset").user("ann").status().await, 200);
    assert_eq!(
        app.get("/ok").user("ann").statuses(4).await,
        [200, 200, 200, 429]
    );
    assert_eq!(app.get("/ok").user("bob").statuses(2).await, [200, 429]);
}

async fn the_middleware_and_the_direct_api_meet_on_one_counter(stack: Stack) {
    let uid = Uid::caller().or(Uid::ip());
    let policy = Policy::new([Rule::new("api", Quota::per_day(2)).per(uid)]);
    let gate = stack.gate(policy.trusted_proxies(["127.0.0.1"]));
    let app = App::start(stack.framework, gate.clone());
    let same_name = Limit::new("api", Quota::per_day(2));
    let clients = [
        (app.get("/uid").user("ann"), "ann"),
        (app.get("/uid"), "ip=127.0.0.1"),
        (
            app.get("/uid").forwarded_for("2001:db8::1"),
            "ip=2001:db8::/56",
        ),
    ];
    for (request, uid) in clients {
        assert_eq!(request.send().await.body, uid);
        assert!(
            gate.limiter()
                .check(&same_name, uid)
                .await
                .unwrap()
                .is_allowed()
        );
        assert_eq!(request.status().await, 429);
    }
}

/// Serves a handler that checks the rule `api` itself, with the query string as its uid.
fn serve_direct_check(stack: &Stack, rule: Rule) -> App {
    let gate = stack.gate([rule.per(Uid::app())]);
    match stack.framework {
        Framework::Axum => {
            let handler = async move |uri: http::Uri| {
                _ = gate
                    .check("api", uri.query().unwrap_or(""))
                    .await?
                    .into_result()?;
                Ok::<_, tower_ratelimit_redis::Rejection>("ok")
            };
            serve_axum(Router::new().route("/", any(handler)))
        }
        Framework::Actix => serve_actix(move |app| {
            let handler = async |gate: web::Data<tower_ratelimit_redis::Gate>,
                                 request: actix_web::HttpRequest| {
                _ = gate
                    .check("api", request.query_string())
                    .await?
                    .into_result()?;
                Ok::<_, actix_ratelimit_redis::Rejection>("ok")
            };
            app.app_data(web::Data::new(gate.clone()))
                .route("/", web::to(handler));
        }),
    }
}

async fn a_handlers_own_refusal_is_the_middlewares_response(stack: Stack) {
    let rule = Rule::new("api", Quota::per_day(0));
    let direct = serve_direct_check(&stack, rule.clone())
        .get("/?ann")
        .send()
        .await;
    let layered = stack.app([rule]).get("/ok").send().await;
    assert_eq!(direct.problem(429), layered.problem(429));
    for header in [
        "ratelimit",
        "ratelimit-policy",
        "retry-after",
        "cache-control",
    ] {
        assert_eq!(direct.header(header), layered.header(header), "{header}");
    }
}

async fn a_handler_checks_an_app_rule_by_name(stack: Stack) {
    let app = serve_direct_check(&stack, Rule::new("api", Quota::per_hour(1)));
    assert_eq!(app.get("/?ann").status().await, 200);
    let refusal = app.get("/?ann").send().await;
    assert!((3_500..=3_600).contains(&refusal.retry_after().unwrap()));
    assert_eq!(app.get("/?bob").status().await, 200);
    app.get("/").send().await.problem(400);
}

async fn a_handlers_own_check_is_a_503_in_an_outage(stack: Stack) {
    stack.redis().kill();
    let app = serve_direct_check(&stack, Rule::new("api", Quota::stock(1)));
    let reply = app.get("/?ann").send().await;
    assert!(!reply.detail(503).contains("redis"), "{reply:?}");
    assert!(reply.retry_after().is_some());
}
