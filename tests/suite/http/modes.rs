//! Other answers than a plain 429: wait, shadow and ban.

use std::time::{Duration, Instant};

use tower_ratelimit_redis::{Ban, Gate, Limiter, ManualClock, Quota, Rule};

use crate::harness::{App, HOUR, Stack, direct};

on_every_stack!(
    requests_wait_for_their_turn,
    a_turn_beyond_the_maximum_wait_is_refused_without_waiting,
    a_shadow_rule_never_refuses_and_stays_out_of_the_headers,
    a_shadow_rule_does_not_refuse_a_request_without_its_uid,
    repeated_refusals_ban_a_uid_from_that_rule,
    a_uid_can_be_banned_and_unbanned_by_hand,
);
on_redis!(a_ban_holds_on_every_process);
on_memory!(a_ban_ends_on_time_however_often_the_uid_tries);

async fn requests_wait_for_their_turn(stack: Stack) {
    let server =
        stack.serve(r#"rule = [{ name = "api", quota = "10/s", burst = 1, max_wait = "15s" }]"#);
    let started = Instant::now();
    assert_eq!(server.get("/").statuses_at_once(4).await, [200; 4]);
    assert!(started.elapsed() >= Duration::from_millis(300));
}

async fn a_turn_beyond_the_maximum_wait_is_refused_without_waiting(stack: Stack) {
    // The client gives up long before the maximum wait.
    let server = stack.serve(r#"rule = [{ name = "api", quota = "1/hour", max_wait = "1m" }]"#);
    assert_eq!(server.get("/").status().await, 200);
    assert!(server.get("/").send().await.retry_after().unwrap() > 3_500);
}

async fn a_shadow_rule_never_refuses_and_stays_out_of_the_headers(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "trial", quota = "1/30d", mode = "shadow" },
            { name = "api", quota = "3/day" },
        ]"#,
    );
    assert_eq!(server.get("/").send().await.rules(), ["api"]);
    assert_eq!(server.get("/").statuses(3).await, [200, 200, 429]);
    let refusal = server.get("/").send().await;
    assert_eq!(refusal.violated(), ["api"]);
    assert_eq!(refusal.rules(), ["api"]);
    assert!(refusal.retry_after().unwrap() <= 8 * 3_600);
}

async fn a_shadow_rule_does_not_refuse_a_request_without_its_uid(stack: Stack) {
    let server = stack
        .serve(r#"rule = [{ name = "trial", quota = "1/day", mode = "shadow", uid = "bearer" }]"#);
    assert_eq!(server.get("/").status().await, 200);
}

const BANNING: &str = r#"
    [[rule]]
    name = "login"
    quota = "1/hour"
    uid = "caller"
    routes = ["/login"]
    ban = { after = "3/1h", for = "24h" }
"#;

fn hours(seconds: Option<i64>) -> i64 {
    (seconds.unwrap() + 1_800) / 3_600
}

async fn repeated_refusals_ban_a_uid_from_that_rule(stack: Stack) {
    let server = stack.serve(BANNING);
    let guess = server.post("/login").user("eve");
    assert_eq!(guess.status().await, 200);
    for wait in [1, 1, 24, 24] {
        let refusal = guess.send().await;
        assert_eq!(refusal.violated(), ["login"]);
        assert_eq!(hours(refusal.retry_after()), wait);
    }
    assert_eq!(server.post("/login").user("ann").status().await, 200);
    assert_eq!(server.get("/search").user("eve").status().await, 200);
}

async fn a_ban_holds_on_every_process(stack: Stack) {
    let servers = [
        stack.serve(BANNING),
        stack.serve_on_other_framework(BANNING),
    ];
    let [here, there] = servers
        .each_ref()
        .map(|server| server.post("/login").user("eve"));
    assert_eq!(here.statuses(3).await, [200, 429, 429]);
    assert_eq!(hours(there.send().await.retry_after()), 24);
    assert_eq!(hours(here.send().await.retry_after()), 24);
}

async fn a_ban_ends_on_time_however_often_the_uid_tries(stack: Stack) {
    let clock = ManualClock::new();
    let limiter = Limiter::builder().clock(clock.clone()).memory().unwrap();
    let rule = Rule::new("api", Quota::per_minute(1)).ban(Ban::lasting(HOUR).after(2, HOUR));
    let app = App::start(stack.framework, Gate::new(limiter, direct([rule])).unwrap());
    assert_eq!(app.get("/ok").statuses(3).await, [200, 429, 429]);
    for minutes_left in [50, 40, 30, 20, 10] {
        clock.advance(HOUR / 6);
        assert_eq!(
            app.get("/ok").send().await.retry_after(),
            Some(minutes_left * 60)
        );
    }
    clock.advance(HOUR / 6);
    assert_eq!(app.get("/ok").status().await, 200);
}

async fn a_uid_can_be_banned_and_unbanned_by_hand(stack: Stack) {
    let gate = stack.gate([Rule::new("api", Quota::per_day(9)).ban(Ban::lasting(2 * HOUR))]);
    let app = App::start(stack.framework, gate.clone());
    let limit = gate.limit("api").unwrap();

    gate.limiter().ban(&limit, "127.0.0.1").await.unwrap();
    assert_eq!(hours(app.get("/ok").send().await.retry_after()), 2);
    gate.limiter().unban(&limit, "127.0.0.1").await.unwrap();
    assert_eq!(app.get("/ok").send().await.remaining("api"), 8);
}
