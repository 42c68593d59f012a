use std::time::Duration;

use tower_ratelimit_redis::{Gate, Limiter, ManualClock, Quota, Rule};

use crate::harness::{App, Stack, direct, passed_and_refused};

on_every_stack!(
    a_refusal_is_a_429_problem_and_never_reaches_the_handler,
    the_limit_holds_across_connections_and_workers,
    retry_after_is_the_longest_wait_of_the_violated_rules,
    a_retry_after_the_reported_wait_passes,
    a_cost_that_never_fits_says_so_and_names_no_wait,
    a_count_of_zero_refuses_everything,
    an_empty_stock_says_so_and_names_no_wait,
    a_refusal_spends_nothing_in_the_other_rules,
    rules_with_different_uids_are_decided_together,
    rules_with_different_names_count_apart,
);
on_memory!(retry_after_is_the_time_left_rounded_up);

async fn a_refusal_is_a_429_problem_and_never_reaches_the_handler(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "2/day", uid = "caller" }]"#);
    let request = server.get("/").user("secret-name");
    assert_eq!(request.statuses(2).await, [200, 200]);

    let refusal = request.send().await;
    let problem = refusal.problem(429);
    assert_eq!(
        problem["type"],
        "https://iana.org/assignments/http-problem-types#quota-exceeded"
    );
    assert_eq!(refusal.violated(), ["api"]);
    assert!((43_100..=43_200).contains(&refusal.retry_after().unwrap()));
    assert_eq!(refusal.remaining("api"), 0);
    assert!(refusal.state("api").number("t") <= refusal.retry_after());
    assert!(!format!("{refusal:?}").contains("secret-name"));
    assert_eq!(server.handled().await, 2);
}

async fn the_limit_holds_across_connections_and_workers(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "10/day" }]"#);
    let statuses = server.get("/").statuses_at_once(11).await;
    assert_eq!(passed_and_refused(&statuses), (10, 1));
}

async fn retry_after_is_the_longest_wait_of_the_violated_rules(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "short", quota = "1/10m" },
            { name = "long", quota = "1/hour" },
            { name = "roomy", quota = "2/30d" },
        ]"#,
    );
    assert_eq!(server.get("/").status().await, 200);
    let refusal = server.get("/").send().await;
    assert_eq!(refusal.violated(), ["long", "short"]);
    assert!((3_500..=3_600).contains(&refusal.retry_after().unwrap()));
    assert_eq!(refusal.remaining("roomy"), 1);
}

async fn a_retry_after_the_reported_wait_passes(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "1/900ms" }]"#);
    let refusal = loop {
        let reply = server.get("/").send().await;
        if reply.status != 200 {
            break reply;
        }
    };
    assert_eq!(refusal.retry_after(), Some(1));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(server.get("/").status().await, 200);
}

async fn retry_after_is_the_time_left_rounded_up(stack: Stack) {
    let clock = ManualClock::new();
    let limiter = Limiter::builder().clock(clock.clone()).memory().unwrap();
    let rule = Rule::new("api", Quota::fixed_window(1, Duration::from_secs(60)));
    let app = App::start(stack.framework, Gate::new(limiter, direct([rule])).unwrap());
    assert_eq!(app.get("/ok").status().await, 200);

    for (elapsed_millis, retry_after) in [(45_000, 15), (58_800, 2), (59_800, 1)] {
        clock.advance(Duration::from_millis(elapsed_millis));
        assert_eq!(app.get("/ok").send().await.retry_after(), Some(retry_after));
        clock.advance(Duration::from_secs(retry_after as u64));
        assert_eq!(app.get("/ok").status().await, 200);
    }
}

async fn a_cost_that_never_fits_says_so_and_names_no_wait(stack: Stack) {
    let server = stack.serve(
        r#"[[rule]]
        name = "api"
        quota = "2/day"
        tiers = { pro = "1000000/day" }
        cost = { "/search" = 1000000, "/login" = 2 }"#,
    );
    let refusal = server.get("/search").send().await;
    assert!(refusal.detail(429).contains("never"), "{refusal:?}");
    assert_eq!(refusal.retry_after(), None);
    assert_eq!(server.get("/login").status().await, 200);
}

async fn a_count_of_zero_refuses_everything(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "closed", quota = "0/day" }]"#);
    let refusal = server.get("/").send().await;
    assert_eq!(refusal.violated(), ["closed"]);
    assert_eq!(refusal.retry_after(), None);
    assert_eq!(refusal.quota("closed"), 0);
}

async fn an_empty_stock_says_so_and_names_no_wait(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "sale", algorithm = "stock", quota = 5 }]"#);
    let refusal = server.get("/").send().await;
    assert!(refusal.detail(429).contains("out of stock"), "{refusal:?}");
    assert_eq!(refusal.retry_after(), None);
    assert_eq!(refusal.state("sale").number("t"), None);
}

async fn a_refusal_spends_nothing_in_the_other_rules(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "global", quota = "10/day", uid = "global" },
            { name = "user", quota = "1/day", uid = "caller" },
        ]"#,
    );
    let statuses = server.get("/").user("ann").statuses_at_once(20).await;
    assert_eq!(passed_and_refused(&statuses), (1, 19));
    assert_eq!(
        server.get("/").user("bob").send().await.remaining("global"),
        8
    );
}

async fn rules_with_different_uids_are_decided_together(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "user", quota = "2/day", uid = "caller" },
            { name = "org", quota = "3/day", uid = "caller:org" },
            { name = "global", quota = "4/day", uid = "global" },
        ]"#,
    );
    let from = |user, org| server.get("/").user(user).header("x-org", org);
    assert_eq!(from("ann", "acme").statuses(2).await, [200, 200]);
    assert_eq!(from("ann", "acme").send().await.violated(), ["user"]);
    assert_eq!(from("bob", "acme").status().await, 200);
    assert_eq!(from("bob", "acme").send().await.violated(), ["org"]);
    assert_eq!(from("bob", "other").send().await.remaining("user"), 0);
    let refusal = from("cat", "other").send().await;
    assert_eq!(refusal.violated(), ["global"]);
    assert_eq!(
        (refusal.remaining("user"), refusal.remaining("org")),
        (2, 2)
    );
}

async fn rules_with_different_names_count_apart(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "login", quota = "1/day", routes = ["/login"] },
            { name = "search", quota = "1/day", routes = ["/search"] },
        ]"#,
    );
    assert_eq!(server.get("/login").statuses(2).await, [200, 429]);
    assert_eq!(server.get("/search").statuses(2).await, [200, 429]);
}
