use test_servers::Redis;

use super::{start_in_memory, varied_statuses};
use crate::{
    harness::{Process, until},
    websocket::Socket,
};

#[tokio::test]
async fn it_caps_a_clients_sockets_and_limits_its_messages() {
    let server = start_in_memory(example!("chat"));
    let join = async || Socket::open(&server, "/chat").await;
    let (mut first, mut second) = (join().await.unwrap(), join().await.unwrap());
    assert_eq!(join().await.err(), Some(429));
    assert_eq!(server.get("/online").send().await.body, "2 online\n");

    for line in ["1", "2", "3", "4", "5"] {
        assert_eq!(first.exchange(line).await, line);
        assert_eq!(second.receive().await, line);
    }
    assert!(first.exchange("6").await.starts_with("Not sent: wait "));
    assert!(second.exchange("7").await.starts_with("Not sent: wait "));

    first.close().await;
    let mut third = None;
    until("a socket opens", async || {
        third = join().await.ok();
        third.is_some()
    })
    .await;
    assert!(
        third
            .unwrap()
            .exchange("8")
            .await
            .starts_with("Not sent: wait ")
    );
    assert_eq!(server.log(), "");
}

#[tokio::test]
async fn the_cap_holds_whoever_a_client_claims_to_be() {
    let server = start_in_memory(example!("chat"));
    let _first = Socket::open(&server, "/chat").await.unwrap();
    let _second = Socket::open(&server, "/chat").await.unwrap();
    assert_eq!(varied_statuses(server.get("/chat"), 3).await, [429; 3]);
}

#[tokio::test]
async fn the_cap_holds_across_processes() {
    let redis = Redis::start();
    let [one, other] =
        [(); 2].map(|()| Process::start(example!("chat").env("REDIS_URL", redis.url())));
    let _first = Socket::open(&one, "/chat").await.unwrap();
    let second = Socket::open(&one, "/chat").await.unwrap();
    assert_eq!(Socket::open(&other, "/chat").await.err(), Some(429));

    drop(second);
    until("a socket opens", async || {
        Socket::open(&other, "/chat").await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_process_that_is_stopped_frees_the_slots_of_its_sockets() {
    let redis = Redis::start();
    let [one, other] =
        [(); 2].map(|()| Process::start(example!("chat").env("REDIS_URL", redis.url())));
    let _first = Socket::open(&one, "/chat").await.unwrap();
    let _second = Socket::open(&one, "/chat").await.unwrap();
    assert_eq!(Socket::open(&other, "/chat").await.err(), Some(429));

    one.signal("INT");
    // A slot that nobody frees lasts longer than this waits.
    until("a socket opens", async || {
        Socket::open(&other, "/chat").await.is_ok()
    })
    .await;
}
