use serde_json::json;
use test_servers::Redis;

use super::{start_in_memory, varied_statuses};
use crate::harness::{Process, passed_and_refused, until};

#[tokio::test]
async fn made_up_keys_count_as_one_anonymous_client() {
    let server = start_in_memory(example!("saas-tiers"));
    assert_eq!(
        varied_statuses(server.get("/projects"), 4).await,
        [200, 200, 429, 429]
    );
    let customer = server.get("/search").header("x-api-key", "free-key");
    assert_eq!(varied_statuses(customer, 3).await, [200, 200, 429]);
}

#[tokio::test]
async fn each_plan_has_its_quota() {
    let server = start_in_memory(example!("saas-tiers"));
    assert_eq!(server.get("/projects").statuses(3).await, [200, 200, 429]);
    assert_eq!(server.get("/healthz").status().await, 200);
    for (key, rate, monthly) in [
        ("free-key", 10, 1_000),
        ("pro-key", 100, 1_000_000),
        ("custom-key", 750, 1_000),
    ] {
        let reply = server.get("/search").header("x-api-key", key).send().await;
        assert_eq!(
            (reply.quota("rate"), reply.remaining("rate")),
            (rate, rate - 5)
        );
        assert_eq!(reply.quota("monthly"), monthly);
    }
    let staff = server
        .get("/search")
        .header("x-api-key", "staff-key")
        .send()
        .await;
    assert_eq!((staff.status, staff.has_limit_headers()), (200, false));

    let exports = server.post("/exports").header("x-api-key", "pro-key");
    assert_eq!(
        passed_and_refused(&exports.statuses_at_once(2).await),
        (1, 1)
    );
}

#[tokio::test]
async fn it_shows_usage_takes_an_override_and_alerts_once() {
    let redis = Redis::start();
    let mut servers =
        [(); 2].map(|()| Process::start(example!("saas-tiers").env("REDIS_URL", redis.url())));
    let monthly = async |server: &Process| {
        let request = server.get("/rate_limit").header("x-api-key", "free-key");
        let usages: serde_json::Value = serde_json::from_str(&request.send().await.body).unwrap();
        json!(["name", "limit", "used", "overage"].map(|key| &usages[1][key]))
    };
    assert_eq!(monthly(&servers[1]).await, json!(["monthly", 1_000, 0, 0]));

    for (key, status) in [("pro-key", 403), ("staff-key", 204)] {
        let request = servers[0].request("PUT", "/support/acme/allowance/5");
        assert_eq!(request.header("x-api-key", key).status().await, status);
    }
    until("the override reaches the other process", async || {
        monthly(&servers[1]).await[1] == 5
    })
    .await;
    for server in &servers {
        let projects = server.get("/projects").header("x-api-key", "free-key");
        assert_eq!(projects.statuses(4).await, [200; 4]);
    }
    assert_eq!(monthly(&servers[0]).await, json!(["monthly", 5, 8, 3]));

    for server in &mut servers {
        assert!(server.terminate().await.success());
    }
    for alert in ["acme has used 80%", "acme has used 100%"] {
        let counts = servers.iter().map(|server| server.log_lines_with(alert));
        assert_eq!(counts.sum::<usize>(), 1, "{alert}");
    }
}
