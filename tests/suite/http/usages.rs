//! A `GET /rate_limit`, which reports a client's usage under every rule.

use actix_ratelimit_redis::RateLimit;
use actix_web::{HttpRequest, web};
use axum::{Json, Router, extract::State, http::request::Parts, routing::get};
use serde_json::{Value, json};
use tower_ratelimit_redis::{
    Ban, Caller, Gate, IfMissing, Limit, Limiter, OnOutage, OverrideQuota, Policy, Quota,
    RateLimitLayer, Rejection, Rule, Uid, Usage,
};

use crate::harness::{App, Framework, HOUR, Request, Stack, direct, serve_actix, serve_axum};

on_every_stack!(
    the_report_covers_other_routes_and_spends_nothing,
    the_report_has_the_quota_of_the_caller,
    the_report_goes_by_an_override,
    conditions_on_the_client_are_tested_and_those_on_the_request_may_hold,
    a_rule_is_reported_only_if_the_request_tells_its_uid,
    a_banned_client_has_nothing_remaining,
);
on_redis!(an_outage_reports_no_counts);

const REPORTS: [&str; 2] = ["/rate_limit", "/orgs/{org}/rate_limit"];

fn caller<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Caller> {
    let caller = Caller::new(header("x-user")?);
    Some(match header("x-tier") {
        Some("custom") => caller.quota("api", Quota::per_day(9)),
        Some(tier) => caller.tier(tier),
        None => caller,
    })
}

fn serve(stack: &Stack, limiter: Limiter, policy: impl Into<Policy>) -> App {
    let gate = Gate::new(limiter, direct(policy.into().except(REPORTS))).unwrap();
    match stack.framework {
        Framework::Axum => on_axum(gate),
        Framework::Actix => on_actix(gate),
    }
}

fn on_axum(gate: Gate) -> App {
    async fn report(
        State(limits): State<RateLimitLayer>,
        request: Parts,
    ) -> Result<Json<Vec<Usage>>, Rejection> {
        Ok(Json(limits.usages(&request).await?))
    }
    let limits = RateLimitLayer::from(gate)
        .caller(|request| caller(|name| request.headers.get(name)?.to_str().ok()));
    let add = |app: Router<_>, path| app.route(path, get(report));
    let app = REPORTS.into_iter().fold(Router::new(), add);
    let app = app.fallback(async || "ok").layer(limits.clone());
    serve_axum(app.with_state(limits))
}

fn on_actix(gate: Gate) -> App {
    async fn report(
        limits: web::Data<RateLimit>,
        request: HttpRequest,
    ) -> actix_web::Result<web::Json<Vec<Usage>>> {
        Ok(web::Json(limits.usages(&request).await?))
    }
    let limits = RateLimit::from(gate)
        .caller(|request| caller(|name| request.headers().get(name)?.to_str().ok()));
    serve_actix(move |app| {
        let routes = web::scope("")
            .app_data(web::Data::new(limits.clone()))
            .route(REPORTS[0], web::get().to(report))
            .route(REPORTS[1], web::get().to(report))
            .default_service(web::to(async || "ok"));
        app.service(routes.wrap(limits.clone()));
    })
}

async fn report(request: Request) -> Vec<Value> {
    let reply = request.send().await;
    assert_eq!(reply.status, 200, "{reply:?}");
    serde_json::from_str(&reply.body).unwrap()
}

/// Each rule as `name=used/limit`.
async fn summary(request: Request) -> String {
    let line = |rule: &Value| {
        let name = rule["name"].as_str().unwrap();
        format!("{name}={}/{}", rule["used"], rule["limit"])
    };
    let lines: Vec<_> = report(request).await.iter().map(line).collect();
    lines.join(" ")
}

fn rule(name: &str) -> Rule {
    Rule::new(name, Quota::per_day(5))
}

async fn the_report_covers_other_routes_and_spends_nothing(stack: Stack) {
    let search = Rule::new("search", Quota::fixed_window(4, HOUR)).per(Uid::caller());
    let rules = [
        rule("api"),
        search.routes(["POST /search"]).cost(2),
        rule("trial").shadow(),
        Rule::new("exports", Quota::concurrency(1)).routes(["/exports"]),
    ];
    let app = serve(&stack, stack.limiter(), rules);
    let search = app.post("/search").user("ann");
    assert_eq!(search.statuses(3).await, [200, 200, 429]);
    for _ in 0..2 {
        let own = summary(app.get("/rate_limit").user("ann")).await;
        assert_eq!(own, "api=2/5 search=4/4 exports=0/1");
    }
    let other = summary(app.get("/rate_limit").user("bob")).await;
    assert_eq!(other, "api=2/5 search=0/4 exports=0/1");

    let search = &report(app.get("/rate_limit").user("ann")).await[1];
    assert_eq!(search["quota"], "4/1h, fixed-window");
    assert_eq!(search["remaining"], 0);
    assert!((3_500..=3_600).contains(&search["reset"].as_u64().unwrap()));
}

async fn the_report_goes_by_an_override(stack: Stack) {
    let (limiter, limit) = (stack.limiter(), Limit::new("api", Quota::per_day(5)));
    let api = rule("api").per(Uid::caller()).unlimited_tier("staff");
    let app = serve(&stack, limiter.clone(), [api]);
    for (quota, expected) in [
        (Quota::per_day(3).into(), "api=0/3"),
        (OverrideQuota::Unlimited, "api=null/null"),
    ] {
        let set = limiter.set_override(&limit, "ann", quota, None);
        set.await.unwrap();
        let request = app.get("/rate_limit").user("ann").header("x-tier", "staff");
        assert_eq!(summary(request).await, expected);
    }
}

async fn the_report_has_the_quota_of_the_caller(stack: Stack) {
    let api = rule("api")
        .tier("anonymous", Quota::per_day(2))
        .tier("pro", Quota::per_day(7))
        .unlimited_tier("staff");
    let app = serve(&stack, stack.limiter(), [api]);
    assert_eq!(app.get("/").status().await, 200);
    assert_eq!(summary(app.get("/rate_limit")).await, "api=1/2");
    for (tier, expected) in [
        ("free", "api=1/5"),
        ("pro", "api=1/7"),
        ("custom", "api=1/9"),
        ("staff", ""),
    ] {
        let request = app.get("/rate_limit").user("ann").header("x-tier", tier);
        assert_eq!(summary(request).await, expected);
    }
}

async fn conditions_on_the_client_are_tested_and_those_on_the_request_may_hold(stack: Stack) {
    let rules = [
        rule("anonymous").unless_present(Uid::caller()),
        rule("members").when(|request| request.caller().is_some()),
        rule("elsewhere").when_one_of(Uid::host(), ["other.example"]),
        rule("remote").exempt(["127.0.0.0/8"]),
        rule("pages").when_present(Uid::query("page")),
        rule("writes").when(|request| request.method() == "POST"),
        rule("beta")
            .routes(["/{v}/items"])
            .when_one_of(Uid::path("v"), ["beta"]),
    ];
    let app = serve(&stack, stack.limiter(), rules);
    let any = "pages=0/5 writes=0/5 beta=0/5";
    let anonymous = summary(app.get("/rate_limit")).await;
    assert_eq!(anonymous, format!("anonymous=0/5 {any}"));
    let member = summary(app.get("/rate_limit").user("ann")).await;
    assert_eq!(member, format!("members=0/5 {any}"));

    let exempt = Policy::new([rule("api")]).exempt(["127.0.0.0/8"]);
    let app = serve(&stack, stack.limiter(), exempt);
    assert_eq!(summary(app.get("/rate_limit")).await, "");
}

async fn a_rule_is_reported_only_if_the_request_tells_its_uid(stack: Stack) {
    let rules = [
        rule("org")
            .per(Uid::path("org"))
            .routes(["POST /v2/{org}/exports"]),
        rule("key")
            .per(Uid::query("key"))
            .if_missing(IfMissing::Skip),
        rule("each-route").per(Uid::ip().and(Uid::route())),
        rule("each-path").per(Uid::custom(|request| Some(request.path().to_owned()))),
        rule("sms").per(Uid::app()),
    ];
    let app = serve(&stack, stack.limiter(), rules);
    assert_eq!(app.post("/v2/acme/exports?key=k").status().await, 200);
    for (path, expected) in [
        ("/rate_limit", ""),
        ("/rate_limit?key=k", "key=1/5"),
        ("/orgs/acme/rate_limit", "org=1/5"),
        ("/orgs/globex/rate_limit", "org=0/5"),
    ] {
        assert_eq!(summary(app.get(path)).await, expected, "{path}");
    }
    app.get("/rate_limit?key=a&key=b").send().await.problem(400);
}

async fn a_banned_client_has_nothing_remaining(stack: Stack) {
    let api = rule("api").per(Uid::caller()).ban(Ban::lasting(HOUR));
    let limiter = stack.limiter();
    let gate = Gate::new(limiter.clone(), direct([api.clone()])).unwrap();
    let limit = gate.limit("api").unwrap();
    limiter.ban(&limit, "ann").await.unwrap();
    let app = serve(&stack, limiter, [api]);
    let api = &report(app.get("/rate_limit").user("ann")).await[0];
    assert_eq!([&api["used"], &api["remaining"]], [0, 0]);
    assert!(api["reset"].as_u64().unwrap() > 3_500);
}

async fn an_outage_reports_no_counts(stack: Stack) {
    let limiter = stack.limiter_from(Limiter::builder().instances(2));
    let app = serve(&stack, limiter, [rule("api")]);
    let strict = [rule("api").on_outage(OnOutage::Deny)];
    let strict = serve(&stack, stack.limiter(), strict);
    assert_eq!(app.get("/").status().await, 200);
    stack.redis().kill();
    assert_eq!(app.get("/").status().await, 200);

    let api = &report(app.get("/rate_limit")).await[0];
    let shown = ["limit", "used", "remaining", "reset"].map(|key| &api[key]);
    assert_eq!(json!(shown), json!([5, null, null, null]));
    strict.get("/rate_limit").send().await.problem(503);
}
