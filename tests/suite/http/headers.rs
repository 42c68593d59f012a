use std::time::{SystemTime, UNIX_EPOCH};

use crate::harness::{Server, Stack};

on_every_stack!(
    draft_10_reports_every_matching_rule,
    draft_10_stays_valid_for_unusual_quotas_and_names,
    draft_6_reports_the_rule_nearest_exhaustion,
    x_ratelimit_resets_in_epoch_seconds,
    with_no_headers_a_refusal_still_has_retry_after,
    a_rule_can_stay_out_of_the_headers,
);

fn serve_in_style(stack: &Stack, style: &str) -> Server {
    stack.serve(&format!(
        r#"http.headers = "{style}"
        http.trusted_hops = 0
        rule = [
            {{ name = "daily", quota = "100/day", algorithm = "fixed-window" }},
            {{ name = "hourly", quota = "2/hour", algorithm = "fixed-window" }},
        ]"#
    ))
}

async fn draft_10_reports_every_matching_rule(stack: Stack) {
    let server = serve_in_style(&stack, "draft-10");
    let reply = server.get("/status/404").send().await;
    assert_eq!(reply.status, 404);
    assert_eq!(reply.rules(), ["daily", "hourly"]);
    for (rule, quota, window) in [("daily", 100, 86_400), ("hourly", 2, 3_600)] {
        assert_eq!(reply.quota(rule), quota);
        assert_eq!(reply.policy(rule).number("w"), Some(window));
        assert_eq!(reply.remaining(rule), quota - 1);
        assert_eq!(reply.state(rule).number("t"), Some(window));
    }
    assert_eq!(reply.retry_after(), None);
    assert_eq!(reply.header("x-ratelimit-limit"), None);
}

async fn draft_10_stays_valid_for_unusual_quotas_and_names(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "brief", quota = "10/500ms" },
            { name = "huge", quota = "1000000000000/400d" },
            { name = "slots", quota = 3, algorithm = "concurrency" },
            { name = "a, b; q=1", quota = "7/day" },
        ]"#,
    );
    let reply = server.get("/").send().await;
    assert_eq!(reply.rules(), ["a, b; q=1", "brief", "huge", "slots"]);
    // A window is whole seconds, so half a second is either scaled or left out.
    let brief = (reply.quota("brief"), reply.policy("brief").number("w"));
    assert!(matches!(brief, (10, None) | (20, Some(1))), "{brief:?}");
    assert_eq!(reply.remaining("huge"), 999_999_999_999);
    assert_eq!(
        reply.policy("slots").text("qu"),
        Some("concurrent-requests")
    );
    assert_eq!(reply.policy("slots").number("w"), None);
    assert_eq!(reply.quota("a, b; q=1"), 7);
}

async fn draft_6_reports_the_rule_nearest_exhaustion(stack: Stack) {
    let server = serve_in_style(&stack, "draft-6");
    let reply = server.get("/").send().await;
    assert_eq!(reply.number("ratelimit-limit"), Some(2));
    assert_eq!(reply.number("ratelimit-remaining"), Some(1));
    assert_eq!(reply.number("ratelimit-reset"), Some(3_600));
    assert_eq!(reply.header("ratelimit"), None);
    let policies = reply.list("ratelimit-policy");
    let policies: Vec<(i64, _)> = policies
        .iter()
        .map(|policy| (policy.item.as_integer().unwrap().into(), policy.number("w")))
        .collect();
    assert!(policies.contains(&(2, Some(3_600))), "{policies:?}");

    assert_eq!(server.get("/").status().await, 200);
    let refusal = server.get("/").send().await;
    assert_eq!(refusal.number("ratelimit-remaining"), Some(0));
    assert_eq!(refusal.number("ratelimit-reset"), refusal.retry_after());
}

async fn x_ratelimit_resets_in_epoch_seconds(stack: Stack) {
    let server = serve_in_style(&stack, "x-ratelimit");
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs() as i64
    };
    let before = now();
    let reply = server.get("/").send().await;
    assert_eq!(reply.number("x-ratelimit-limit"), Some(2));
    assert_eq!(reply.number("x-ratelimit-remaining"), Some(1));
    let opened = reply.number("x-ratelimit-reset").unwrap() - 3_600;
    assert!((before..=now() + 1).contains(&opened), "{reply:?}");
    assert_eq!(reply.header("ratelimit"), None);
}

async fn with_no_headers_a_refusal_still_has_retry_after(stack: Stack) {
    let server = serve_in_style(&stack, "none");
    for status in [200, 200, 429] {
        let reply = server.get("/").send().await;
        assert_eq!(reply.status, status);
        assert!(!reply.has_limit_headers(), "{reply:?}");
        assert_eq!(reply.retry_after().is_some(), status == 429);
    }
}

async fn a_rule_can_stay_out_of_the_headers(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "public", quota = "9/day" },
            { name = "quiet", quota = "1/day", headers = "none" },
        ]"#,
    );
    for status in [200, 429] {
        let reply = server.get("/").send().await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.rules(), ["public"]);
    }
}
