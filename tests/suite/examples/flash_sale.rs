use futures_util::future::join_all;
use test_servers::Redis;

use super::{start_in_memory, varied_statuses};
use crate::harness::{Process, Request, passed_and_refused};

fn buy(shop: &Process, buyer: &str) -> Request {
    shop.post("/buy")
        .header("x-session", format!("{buyer}-session"))
}

#[tokio::test]
async fn a_buyer_gets_one_item_whoever_they_claim_to_be() {
    let shop = start_in_memory(example!("flash-sale"));
    assert_eq!(varied_statuses(shop.post("/buy"), 4).await, [401; 4]);
    assert_eq!(varied_statuses(buy(&shop, "ann"), 3).await, [200, 429, 429]);
    assert_eq!(buy(&shop, "ann").send().await.violated(), ["one-each"]);
    assert_eq!(buy(&shop, "Ann").status().await, 401);
    assert_eq!(shop.get("/stock").send().await.body, "2 in stock\n");
    assert_eq!(buy(&shop, "bob").status().await, 200);
}

#[tokio::test]
async fn two_shops_sell_what_a_producer_stocked_and_one_to_each_buyer() {
    let redis = Redis::start();
    let shops =
        [(); 2].map(|()| Process::start(example!("flash-sale").env("REDIS_URL", redis.url())));
    let produced = example!("flash-sale")
        .env("REDIS_URL", redis.url())
        .args(["stock", "2"])
        .output();
    assert_eq!(produced.unwrap().stdout, b"2 in stock\n");

    let buyers = ["ann", "bob", "cat"].map(async |buyer| {
        let tries = shops
            .iter()
            .map(async |shop| buy(shop, buyer).statuses_at_once(7).await);
        passed_and_refused(&join_all(tries).await.concat())
    });
    let mut outcomes = join_all(buyers).await;
    outcomes.sort();
    assert_eq!(outcomes, [(0, 14), (1, 13), (1, 13)]);
    assert_eq!(buy(&shops[0], "dan").send().await.violated(), ["stock"]);
}
