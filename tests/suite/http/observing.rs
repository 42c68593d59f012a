use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use tower_ratelimit_redis::{Gate, Limiter, Quota, Rule, Uid};

use crate::harness::{App, Client, Stack, direct};

on_every_stack!(
    metrics_count_decisions_by_rule_and_outcome,
    the_hook_gets_each_decision_with_its_uid,
);
on_redis!(
    metrics_show_redis_calls_and_degraded_decisions,
    every_metric_has_a_description
);

/// The value of the one sample whose line holds all of `parts`.
async fn sample(server: &Client, parts: &[&str]) -> u64 {
    let text = server.get("/metrics").send().await.body;
    let mut lines = text
        .lines()
        .filter(|line| parts.iter().all(|part| line.contains(part)));
    let line = lines
        .next()
        .unwrap_or_else(|| panic!("no {parts:?} in:\n{text}"));
    assert_eq!(lines.next(), None);
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

async fn decisions(server: &Client, rule: &str, outcome: &str) -> u64 {
    let (rule, outcome) = (
        format!(r#"rule="{rule}""#),
        format!(r#"outcome="{outcome}""#),
    );
    sample(server, &["ratelimit_decisions_total{", &rule, &outcome]).await
}

async fn metrics_count_decisions_by_rule_and_outcome(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "api", quota = "3/day", uid = "caller", routes = ["/"] },
            { name = "trial", quota = "1/day", uid = "caller", routes = ["/search"], mode = "shadow" },
        ]"#,
    );
    server.get("/").user("secret-name").statuses(5).await;
    server.get("/search").user("secret-name").statuses(5).await;
    assert_eq!(decisions(&server, "api", "allowed").await, 3);
    assert_eq!(decisions(&server, "api", "refused").await, 2);
    assert_eq!(decisions(&server, "trial", "allowed").await, 1);
    assert_eq!(decisions(&server, "trial", "shadow-refused").await, 4);
    assert!(
        !server
            .get("/metrics")
            .send()
            .await
            .body
            .contains("secret-name")
    );
    assert!(!server.log().contains("secret-name"));
}

async fn metrics_show_redis_calls_and_degraded_decisions(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "9/day" }]"#);
    server.get("/").statuses(3).await;
    assert!(sample(&server, &["ratelimit_redis_latency_seconds_count"]).await >= 3);
    assert!(sample(&server, &["ratelimit_redis_batch_size_sum"]).await >= 3);

    stack.redis().kill();
    server.get("/").statuses(2).await;
    assert_eq!(decisions(&server, "api", "degraded").await, 2);
}

async fn every_metric_has_a_description(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "api", quota = "9/day", routes = ["/"] },
            { name = "local", quota = "9000/day", routes = ["/search"], tolerance = "5%" },
        ]
        [store]
        timeout = "20s"
        sync_interval = "off"
        instances = 2"#,
    );
    server.get("/").status().await;
    server.get("/search").status().await;
    stack.redis().kill();
    server.get("/").statuses(2).await;

    let text = server.get("/metrics").send().await.body;
    let names_after = |lead: &str| -> BTreeSet<_> {
        let rests = text.lines().filter_map(|line| line.strip_prefix(lead));
        rests.filter_map(|rest| rest.split(' ').next()).collect()
    };
    let described = names_after("# HELP ratelimit_");
    assert_eq!(described, names_after("# TYPE ratelimit_"));
    assert!(described.len() >= 5, "{text}");
}

async fn the_hook_gets_each_decision_with_its_uid(stack: Stack) {
    let audit = Arc::new(Mutex::new(Vec::new()));
    let log = audit.clone();
    let limiter = stack.limiter_from(Limiter::builder().on_decision(move |event| {
        let (rule, uid) = (event.usage().limit().name(), event.uid().escape_ascii());
        let line = format!(
            "{rule} {uid} {} {}",
            event.usage().cost(),
            event.is_allowed()
        );
        log.lock().unwrap().push(line);
    }));
    let rule = Rule::new("api", Quota::per_day(3))
        .per(Uid::caller())
        .cost(2);
    let app = App::start(stack.framework, Gate::new(limiter, direct([rule])).unwrap());
    app.get("/ok").user("ann").statuses(3).await;
    let expected = ["api ann 2 true", "api ann 2 false", "api ann 2 false"];
    assert_eq!(*audit.lock().unwrap(), expected);
}
