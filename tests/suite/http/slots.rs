use std::time::Duration;

use tower_ratelimit_redis::{Quota, Rule};

use crate::harness::{HOUR, Stack};

on_every_stack!(
    a_slot_is_held_until_the_body_ends,
    a_slot_comes_back_when_the_client_leaves_a_body,
    a_slot_comes_back_when_the_client_leaves_a_handler,
    a_slot_comes_back_after_an_error_a_panic_or_an_empty_body,
    a_slot_released_twice_makes_no_extra_slot,
    a_refusal_by_another_rule_takes_no_slot,
    a_drained_bucket_still_lends_its_floor,
);
on_redis!(
    a_slot_is_renewed_while_it_runs_and_lapses_when_its_process_dies,
    a_graceful_shutdown_finishes_requests_and_returns_their_slots,
);

/// The lease is long, so that a slot which comes back was released and did not lapse.
const TWO_SLOTS: &str =
    r#"rule = [{ name = "jobs", algorithm = "concurrency", quota = 2, lease = "1h" }]"#;
const ENDLESS_BODY: &str = "/stream/600000";

async fn a_slot_is_held_until_the_body_ends(stack: Stack) {
    let server = stack.serve(TWO_SLOTS);
    let _first = server.get(ENDLESS_BODY).open().await;
    assert_eq!(
        server.get("/stream/50").open().await.finish().await.body,
        "ok"
    );
    server.get("/").until_passes().await;

    let _second = server.get(ENDLESS_BODY).open().await;
    let refusal = server.get("/").send().await;
    assert_eq!(refusal.violated(), ["jobs"]);
    assert_eq!(refusal.retry_after(), Some(1));
}

async fn a_slot_comes_back_when_the_client_leaves_a_body(stack: Stack) {
    let server = stack.serve(TWO_SLOTS);
    let _first = server.get(ENDLESS_BODY).open().await;
    let second = server.get(ENDLESS_BODY).open().await;
    assert_eq!(server.get("/").status().await, 429);
    drop(second);
    server.get("/").until_passes().await;
}

async fn a_slot_comes_back_when_the_client_leaves_a_handler(stack: Stack) {
    let server = stack.serve(TWO_SLOTS);
    let [_first, second] = [(); 2].map(|()| server.get("/slow/600000").spawn());
    server.until_handled(2).await;
    assert_eq!(server.get("/").status().await, 429);
    drop(second);
    server.get("/").until_passes().await;
}

async fn a_slot_comes_back_after_an_error_a_panic_or_an_empty_body(stack: Stack) {
    let app = stack.app([Rule::new("api", Quota::concurrency(1).lease(HOUR))]);
    assert_eq!(app.get("/error").status().await, 500);
    assert_eq!(app.request("HEAD", "/ok").status().await, 200);
    app.get("/ok").until_passes().await;
    assert!(app.get("/panic").try_send().await.is_err());
    app.get("/ok").until_passes().await;
}

async fn a_slot_released_twice_makes_no_extra_slot(stack: Stack) {
    let server = stack.serve(TWO_SLOTS);
    let _first = server.get(ENDLESS_BODY).open().await;
    // Each of these reports a cost of nothing, ends its body, and is dropped.
    assert_eq!(server.get("/settle/jobs/0").statuses(3).await, [200; 3]);
    let _second = server.get(ENDLESS_BODY).open().await;
    assert_eq!(server.get("/").status().await, 429);
}

async fn a_refusal_by_another_rule_takes_no_slot(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "jobs", algorithm = "concurrency", quota = 1, lease = "1h" },
            { name = "closed", quota = "0/day", routes = ["/login"] },
        ]"#,
    );
    assert_eq!(server.get("/login").send().await.violated(), ["closed"]);
    assert_eq!(server.get("/").status().await, 200);
}

async fn a_drained_bucket_still_lends_its_floor(stack: Stack) {
    let server =
        stack.serve(r#"rule = [{ name = "api", quota = "5/day", floor = 2, lease = "1h" }]"#);
    assert_eq!(server.get("/").statuses(8).await, [200; 8]);
    let _first = server.get(ENDLESS_BODY).open().await;
    let second = server.get(ENDLESS_BODY).open().await;
    assert_eq!(server.get("/").status().await, 429);
    drop(second);
    server.get("/").until_passes().await;
}

async fn a_slot_is_renewed_while_it_runs_and_lapses_when_its_process_dies(stack: Stack) {
    let policy =
        r#"rule = [{ name = "jobs", algorithm = "concurrency", quota = 1, lease = "1500ms" }]"#;
    let (mut holder, other) = (stack.serve(policy), stack.serve_on_other_framework(policy));
    let _held = holder.get(ENDLESS_BODY).open().await;
    tokio::time::sleep(Duration::from_millis(1700)).await;
    assert_eq!(other.get("/").status().await, 429);

    holder.kill();
    other.get("/").until_passes().await;
    let _held = other.get(ENDLESS_BODY).open().await;
    assert_eq!(other.get("/").status().await, 429);
}

async fn a_graceful_shutdown_finishes_requests_and_returns_their_slots(stack: Stack) {
    let (mut leaving, staying) = (stack.serve(TWO_SLOTS), stack.serve(TWO_SLOTS));
    let _first = staying.get(ENDLESS_BODY).open().await;
    let last = leaving.get("/stream/300").open().await;
    let (exit, reply) = tokio::join!(leaving.terminate(), last.finish());
    assert!(exit.success());
    assert_eq!(reply.body, "ok");
    assert_eq!(staying.get("/").status().await, 200);
}
