//! What is particular to actix-web. The suite in `tests/` covers what the frameworks share.

use std::{fmt, future::poll_fn, pin::pin, time::Duration};

use actix_ratelimit_redis::{Admission, Caller, Limiter, Quota, RateLimit, Rule, Uid};
use actix_web::{
    App, Error, HttpMessage, HttpResponse, ResponseError,
    body::MessageBody,
    dev::{Service, ServiceResponse},
    middleware::NormalizePath,
    test::{self, TestRequest},
    web,
};
use futures_util::FutureExt;
use test_servers::Redis;

fn per(uid: Uid) -> Rule {
    Rule::new("api", Quota::per_hour(9)).per(uid)
}

fn middleware(rule: Rule) -> RateLimit {
    RateLimit::new(Limiter::memory(), [rule])
}

async fn uid(admission: Admission) -> Vec<u8> {
    admission.uid("api").unwrap_or_default().into()
}

#[actix_web::test]
async fn the_route_uid_is_the_template_of_the_handler_that_runs() {
    let scope = web::scope("/api")
        .wrap(middleware(per(Uid::route())))
        .route("/login", web::get().to(uid))
        .route("/{page}", web::get().to(uid));
    let app = test::init_service(App::new().service(scope)).await;
    for (path, template) in [("/api/%6Cogin", "/api/login"), ("/api/a", "/api/{page}")] {
        let request = TestRequest::with_uri(path).to_request();
        assert_eq!(test::call_and_read_body(&app, request).await, template);
    }
}

#[actix_web::test]
async fn a_path_uid_is_the_value_that_the_handler_extracts() {
    let both = async |admission: Admission, id: web::Path<String>| {
        format!(
            "{id} {}",
            str::from_utf8(admission.uid("api").unwrap()).unwrap()
        )
    };
    let app = App::new()
        .wrap(NormalizePath::trim())
        .wrap(middleware(per(Uid::path("id")).routes(["/items/{id}"])))
        .route("/items/{id}", web::get().to(both));
    let app = test::init_service(app).await;
    for id in ["%61", "%2561", "%%361", "a%2Fb", "a%2Bb", "/a/"] {
        let request = TestRequest::with_uri(&format!("/items/{id}")).to_request();
        let body = test::call_and_read_body(&app, request).await;
        let (extracted, counted) = str::from_utf8(&body).unwrap().split_once(' ').unwrap();
        assert_eq!(extracted, counted);
    }
}

#[actix_web::test]
async fn the_caller_closure_may_write_to_the_extensions() {
    let middleware = middleware(per(Uid::caller())).caller(|request| {
        request.extensions_mut().insert(Caller::new("ada"));
        None
    });
    let app = test::init_service(App::new().wrap(middleware).default_service(web::to(uid))).await;
    let request = TestRequest::get().to_request();
    assert_eq!(test::call_and_read_body(&app, request).await, "ada");
}

#[actix_web::test]
async fn responses_on_one_thread_each_state_their_own_policy() {
    for count in [1, 1, 2, 1] {
        let rule = Rule::new("api", Quota::per_minute(count)).per(Uid::global());
        let app = test::init_service(App::new().wrap(middleware(rule))).await;
        let response = test::call_service(&app, TestRequest::get().to_request()).await;
        let policy = format!(r#""api";q={count};w=60"#);
        assert_eq!(response.headers().get("ratelimit-policy").unwrap(), &policy);
    }
}

/// Its `status_code` is the default 500, as in many applications.
#[derive(Debug)]
struct WrongPassword;

impl fmt::Display for WrongPassword {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("wrong password")
    }
}

impl ResponseError for WrongPassword {
    fn error_response(&self) -> HttpResponse {
        HttpResponse::Unauthorized().finish()
    }
}

#[actix_web::test]
async fn an_error_is_judged_by_its_response_and_gets_headers() {
    let app = App::new()
        .wrap_fn(|_, _| async { Err::<ServiceResponse, Error>(WrongPassword.into()) })
        .wrap(middleware(per(Uid::global()).count_status([401])));
    let app = test::init_service(app).await;
    for state in ["r=8", "r=7"] {
        let error = app.call(TestRequest::get().to_request()).await.unwrap_err();
        assert!(error.as_error::<WrongPassword>().is_some());
        let response = error.error_response();
        assert_eq!(response.status(), 401);
        let header = response.headers().get("ratelimit").unwrap();
        assert!(header.to_str().unwrap().contains(state));
    }
}

#[actix_web::test]
async fn a_slot_rides_in_the_body_even_when_that_is_boxed() {
    let exports = Rule::new("api", Quota::concurrency(1)).per(Uid::global());
    let resource = web::resource("/").wrap(middleware(exports)).to(uid);
    let app = test::init_service(App::new().service(resource)).await;
    let call = async || test::call_service(&app, TestRequest::get().to_request()).await;
    let unread = call().await;
    assert_eq!(call().await.status(), 429);
    assert_eq!(test::read_body(unread).await, "global");
    // Each of these drops its body unread.
    assert_eq!(call().await.status(), 200);
    assert_eq!(call().await.status(), 200);
}

#[actix_web::test]
async fn the_last_chunk_waits_until_redis_has_freed_the_slot() {
    let redis = Redis::start();
    let limiter = Limiter::builder()
        .prefix("ratelimit")
        .timeout(Duration::from_secs(60));
    let limiter = limiter.redis(redis.url()).unwrap();
    let exports = Rule::new("api", Quota::concurrency(1)).per(Uid::global());
    let app = App::new().wrap(RateLimit::new(limiter, [exports]));
    let app = test::init_service(app.default_service(web::to(uid))).await;
    let response = test::call_service(&app, TestRequest::get().to_request()).await;
    let mut body = pin!(response.into_body());
    let mut next = poll_fn(|cx| body.as_mut().poll_next(cx));

    redis.freeze();
    assert!((&mut next).now_or_never().is_none());
    redis.thaw();
    assert_eq!(next.await.unwrap().unwrap(), "global");
}

#[actix_web::test]
async fn a_condition_sees_the_path_that_the_router_matches() {
    let rule = per(Uid::global()).when(|request| request.path() == "/login");
    let app = App::new().wrap(middleware(rule));
    let app = test::init_service(app.route("/login", web::get().to(uid))).await;
    let request = TestRequest::with_uri("/%6Cogin").to_request();
    assert_eq!(test::call_and_read_body(&app, request).await, "global");
}
