use super::{start_in_memory, varied_statuses};
use crate::harness::{Process, Request};

fn log_in(server: &Process, account: &str, password: &str) -> Request {
    server
        .post("/login")
        .form(format!("account={account}&password={password}"))
}

#[tokio::test]
async fn successes_are_free_and_forgive_the_owners_mistakes() {
    let server = start_in_memory(example!("login"));
    assert_eq!(
        log_in(&server, "ann", "sesame").statuses(12).await,
        [200; 12]
    );
    assert_eq!(log_in(&server, "ann", "typo").statuses(2).await, [401; 2]);
    assert_eq!(log_in(&server, "+Ann", "sesame").status().await, 200);
    assert_eq!(
        log_in(&server, "ann", "guess").statuses(4).await,
        [401, 401, 401, 429]
    );
}

#[tokio::test]
async fn an_account_allows_three_guesses_however_it_is_spelled() {
    let server = start_in_memory(example!("login"));
    for spelling in ["ann", "+ANN", "%41nn%09"] {
        let reply = log_in(&server, spelling, "guess").send().await;
        assert_eq!((reply.status, reply.has_limit_headers()), (401, false));
    }
    assert_eq!(
        log_in(&server, "aNn", "sesame").send().await.violated(),
        ["account"]
    );
    assert_eq!(log_in(&server, "bob", "guess").status().await, 401);
}

#[tokio::test]
async fn an_address_that_tries_many_accounts_is_banned_whoever_it_claims_to_be() {
    let server = start_in_memory(example!("login"));
    for account in ["bob", "cat", "dan", "eve", "fay"] {
        assert_eq!(
            varied_statuses(log_in(&server, account, "guess"), 2).await,
            [401; 2]
        );
    }
    assert_eq!(
        varied_statuses(log_in(&server, "gus", "guess"), 4).await,
        [429; 4]
    );
    let banned = log_in(&server, "hal", "guess").send().await;
    assert_eq!(banned.violated(), ["login"]);
    assert!(banned.retry_after().unwrap() > 86_000);
}
