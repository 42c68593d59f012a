use std::time::Duration;

use tower_ratelimit_redis::{Quota, Rule, Uid};

use crate::harness::{App, HOUR, Stack, until};

on_every_stack!(
    only_the_counted_statuses_are_charged,
    the_listed_statuses_are_refunded_to_that_rule_alone,
    parallel_guesses_cannot_overshoot,
    parallel_logins_that_succeed_bring_no_ban_and_failures_still_do,
    a_request_dropped_before_it_has_a_status_stays_charged,
    a_handlers_error_is_judged_by_its_status,
    a_refund_never_lands_in_a_later_window,
    settling_refunds_a_surplus_to_the_named_rule,
    settling_charges_a_shortfall_past_the_limit,
    a_rule_that_only_settles_refuses_once_nothing_is_left,
    a_streaming_body_can_settle,
    a_handler_can_refund_once,
);

async fn only_the_counted_statuses_are_charged(stack: Stack) {
    let server = stack.serve(
        r#"rule = [{ name = "login", quota = "2/day", algorithm = "sliding-log", count_status = [401, 403] }]"#,
    );
    for status in [200, 500, 401, 200, 200, 404, 403] {
        assert_eq!(
            server.post(&format!("/status/{status}")).status().await,
            status
        );
    }
    assert_eq!(server.post("/status/200").status().await, 429);
}

async fn the_listed_statuses_are_refunded_to_that_rule_alone(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "api", quota = "1/day", refund_status = [304, "5xx"] },
            { name = "all", quota = "9/day" },
        ]"#,
    );
    for status in [304, 500, 599, 304, 404] {
        assert_eq!(
            server.get(&format!("/status/{status}")).status().await,
            status
        );
    }
    let refusal = server.get("/").send().await;
    assert_eq!(refusal.violated(), ["api"]);
    assert_eq!(refusal.remaining("all"), 4);
}

async fn parallel_guesses_cannot_overshoot(stack: Stack) {
    let server =
        stack.serve(r#"rule = [{ name = "login", quota = "5/day", count_status = [200] }]"#);
    server.post("/slow/100").statuses_at_once(40).await;
    assert_eq!(server.handled().await, 5);
}

async fn parallel_logins_that_succeed_bring_no_ban_and_failures_still_do(stack: Stack) {
    let server = stack.serve(
        r#"[[rule]]
        name = "login"
        quota = "5/15m"
        algorithm = "sliding-log"
        count_status = [401, 403]
        ban = { after = "3/1h", for = "24h" }"#,
    );
    for _ in 0..3 {
        let statuses = server.post("/slow/300").statuses_at_once(8).await;
        assert!(statuses.contains(&429), "{statuses:?}");
        assert_eq!(server.post("/login").status().await, 200);
    }
    let guess = server.post("/status/401");
    assert_eq!(guess.statuses(6).await, [401, 401, 401, 401, 401, 429]);
    assert!(guess.send().await.retry_after().unwrap() <= 900);
    assert!(guess.send().await.retry_after().unwrap() > 86_000);
}

async fn a_request_dropped_before_it_has_a_status_stays_charged(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "login", quota = "9/day", count_status = [401] },
            { name = "slot", quota = 1, algorithm = "concurrency" },
        ]"#,
    );
    let abandoned = server.post("/slow/600000").spawn();
    server.until_handled(1).await;
    drop(abandoned);
    // The slot coming back shows that the server has seen the client go.
    server.post("/status/200").until_passes().await;
    assert_eq!(
        server.post("/status/401").send().await.remaining("login"),
        7
    );
}

async fn a_handlers_error_is_judged_by_its_status(stack: Stack) {
    let app = stack.app([Rule::new("api", Quota::per_day(1)).refund_status(500..=599)]);
    let failure = app.get("/error").send().await;
    assert_eq!(failure.status, 500);
    assert_eq!(failure.rules(), ["api"]);
    assert_eq!(app.get("/ok").statuses(2).await, [200, 429]);
}

async fn a_refund_never_lands_in_a_later_window(stack: Stack) {
    let quota = Quota::fixed_window(2, Duration::from_secs(2));
    let gate = stack.gate([Rule::new("api", quota).cost_for("/usages", 0)]);
    let app = App::start(stack.framework, gate.clone());
    let charge = gate
        .check("api", "127.0.0.1")
        .await
        .unwrap()
        .into_result()
        .unwrap();
    until("the window ends", async || {
        app.get("/usages").send().await.remaining("api") == 2
    })
    .await;

    assert_eq!(app.get("/ok").status().await, 200);
    charge.refund().await.unwrap();
    assert_eq!(app.get("/ok").statuses(2).await, [200, 429]);
}

const ESTIMATE: &str = r#"rule = [
    { name = "tokens", quota = "100/100h", cost = { POST = 40, GET = 0 } },
    { name = "requests", quota = "9/day" },
]"#;

async fn settling_refunds_a_surplus_to_the_named_rule(stack: Stack) {
    let server = stack.serve(ESTIMATE);
    assert_eq!(server.post("/settle/tokens/5").status().await, 200);
    assert_eq!(server.post("/settle/unknown/5").status().await, 200);
    let reply = server.get("/").send().await;
    assert_eq!(
        (reply.remaining("tokens"), reply.remaining("requests")),
        (55, 6)
    );
}

async fn settling_charges_a_shortfall_past_the_limit(stack: Stack) {
    let server = stack.serve(ESTIMATE);
    assert_eq!(server.post("/settle/tokens/150").status().await, 200);
    let refusal = server.post("/").send().await;
    assert_eq!(refusal.violated(), ["tokens"]);
    assert_eq!(refusal.remaining("tokens"), 0);
    // At a token an hour: a debt of 50, and then the 40 that this request needs.
    assert_eq!((refusal.retry_after().unwrap() + 1_800) / 3_600, 90);
}

async fn a_rule_that_only_settles_refuses_once_nothing_is_left(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "tokens", quota = "100/hour", cost = 0 }]"#);
    let statuses = server.post("/settle/tokens/60").statuses(3).await;
    assert_eq!(statuses, [200, 200, 429]);
}

async fn a_streaming_body_can_settle(stack: Stack) {
    let app = stack.app([Rule::new("api", Quota::token_bucket(100, 100 * HOUR)).cost(40)]);
    let streamed = app.get("/stream-costing-7").send().await;
    assert_eq!(streamed.body, "ok, settled");
    assert_eq!(streamed.remaining("api"), 60);
    assert_eq!(app.get("/ok").send().await.remaining("api"), 53);
}

async fn a_handler_can_refund_once(stack: Stack) {
    let app = stack.app([Rule::new("api", Quota::per_day(5)).count_status([500])]);
    assert_eq!(app.get("/error").statuses(3).await, [500; 3]);
    // Both the handler and the status ask for a refund here.
    assert_eq!(app.get("/refund-twice").status().await, 200);
    assert_eq!(app.get("/error").send().await.remaining("api"), 1);

    let app = stack.app([Rule::new("api", Quota::per_day(5)).per(Uid::global())]);
    assert_eq!(app.get("/refund").statuses(6).await, [200; 6]);
}
