use test_servers::Redis;

use super::{start_in_memory, statuses_for_one_phone, varied_statuses};
use crate::harness::Process;

fn both() -> [Process; 2] {
    [
        start_in_memory(example!("axum")),
        start_in_memory(example!("actix-web")),
    ]
}

#[tokio::test]
async fn a_client_has_one_quota_whoever_it_claims_to_be() {
    for server in both() {
        assert_eq!(server.get("/usage").send().await.body, "api: 4 left\n");
        assert_eq!(
            varied_statuses(server.get("/"), 5).await,
            [200, 200, 200, 200, 429]
        );
    }
}

#[tokio::test]
async fn a_phone_gets_two_codes_however_it_is_spelled() {
    for server in both() {
        assert_eq!(statuses_for_one_phone(&server).await, [200, 200, 429]);
        let other = server.post("/codes/556").send().await;
        assert_eq!(
            (&*other.body, other.remaining("codes")),
            ("Code sent to +556\n", 1)
        );
    }
}

#[tokio::test]
async fn a_client_cannot_send_codes_to_ever_more_phones() {
    for server in both() {
        for phone in 1..=5 {
            assert_eq!(server.post(&format!("/codes/{phone}")).status().await, 200);
        }
        assert_eq!(server.post("/codes/6").send().await.violated(), ["api"]);
    }
}

#[tokio::test]
async fn the_processes_of_a_service_share_their_counts_and_two_services_do_not() {
    let redis = Redis::start();
    let axum = || Process::start(example!("axum").env("REDIS_URL", redis.url()));
    let actix = || Process::start(example!("actix-web").env("REDIS_URL", redis.url()));
    for [one, other] in [[axum(), axum()], [actix(), actix()]] {
        assert!(!one.greeting.contains("memory"));
        assert_eq!(one.get("/").statuses(3).await, [200; 3]);
        assert_eq!(other.get("/").statuses(3).await, [200, 200, 429]);
    }
}
