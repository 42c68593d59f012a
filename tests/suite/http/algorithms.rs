use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tower_ratelimit_redis::{Gate, Limiter, ManualClock, Quota, Rule, Uid};

use crate::harness::{App, Stack, direct, passed_and_refused};

on_every_stack!(
    every_rate_algorithm_admits_exactly_its_count,
    a_burst_caps_what_passes_at_once,
    a_stock_admits_what_was_granted,
    a_calendar_day_ends_at_midnight_in_its_zone,
);
on_memory!(a_fixed_window_admits_a_burst_across_its_edge_and_a_log_does_not);

async fn every_rate_algorithm_admits_exactly_its_count(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "a", routes = ["/items/a"], quota = "5/day", algorithm = "token-bucket" },
            { name = "b", routes = ["/items/b"], quota = "5/day", algorithm = "fixed-window" },
            { name = "c", routes = ["/items/c"], quota = "5/day", algorithm = "sliding-log" },
            { name = "d", routes = ["/items/d"], quota = "5/day", algorithm = "sliding-counter" },
            { name = "e", routes = ["/items/e"], quota = "5/month", algorithm = "calendar" },
        ]"#,
    );
    for rule in ["a", "b", "c", "d", "e"] {
        let request = server.get(&format!("/items/{rule}"));
        let statuses = request.statuses_at_once(12).await;
        assert_eq!(passed_and_refused(&statuses), (5, 7), "{rule}");
        assert!(request.send().await.retry_after().is_some(), "{rule}");
    }
}

async fn a_burst_caps_what_passes_at_once(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "24/day", burst = 2 }]"#);
    assert_eq!(server.get("/").statuses(2).await, [200, 200]);
    let wait = server.get("/").send().await.retry_after().unwrap();
    assert!((3_500..=3_600).contains(&wait));
}

async fn a_stock_admits_what_was_granted(stack: Stack) {
    let gate = stack.gate([Rule::new("sale", Quota::stock(10)).per(Uid::global())]);
    let app = App::start(stack.framework, gate.clone());
    assert_eq!(app.get("/ok").status().await, 429);

    let sale = gate.limit("sale").unwrap();
    gate.limiter().grant(&sale, "global", 3).await.unwrap();
    let statuses = app.get("/ok").statuses_at_once(10).await;
    assert_eq!(passed_and_refused(&statuses), (3, 7));
}

async fn a_fixed_window_admits_a_burst_across_its_edge_and_a_log_does_not(stack: Stack) {
    let minute = Duration::from_secs(60);
    for (quota, admitted) in [
        (Quota::fixed_window(20, minute), 30),
        (Quota::sliding_log(20, minute), 20),
    ] {
        let clock = ManualClock::new();
        let limiter = Limiter::builder().clock(clock.clone()).memory().unwrap();
        let gate = Gate::new(limiter, direct([Rule::new("api", quota)])).unwrap();
        let app = App::start(stack.framework, gate);
        assert_eq!(app.get("/ok").status().await, 200);

        clock.advance(Duration::from_secs(59));
        let mut statuses = app.get("/ok").statuses(15).await;
        clock.advance(Duration::from_secs(1));
        statuses.extend(app.get("/ok").statuses(15).await);
        assert_eq!(passed_and_refused(&statuses), (admitted, 30 - admitted));
    }
}

async fn a_calendar_day_ends_at_midnight_in_its_zone(stack: Stack) {
    let server = stack.serve(
        r#"rule = [{ name = "api", quota = "9/day", algorithm = "calendar", time_zone = "Asia/Kolkata" }]"#,
    );
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs() as i64
    };
    let before = now();
    let time_left = server
        .get("/")
        .send()
        .await
        .state("api")
        .number("t")
        .unwrap();
    // Kolkata is five and a half hours ahead all year.
    let is_midnight = |instant: i64| (instant + 19_800) % 86_400 == 0;
    assert!((before..=now() + 1).any(|sent| is_midnight(sent + time_left)));
}
