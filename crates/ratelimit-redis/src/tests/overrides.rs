//! What the store of overrides does over days, and what it takes over from version 0.1.

use std::time::{Duration, SystemTime};

use ratelimit_core::Quota;

use super::{format::restore, rig::*};
use crate::{Limit, Limiter};

/// Every later release must read it, so it is never edited.
const STORED: &str = include_str!("overrides-0.1.txt");

/// The second in which the first of them was set.
const WRITTEN: u64 = 1798678648;

const DAY: Duration = Duration::from_secs(86_400);
const KEYS: &str = "ratelimit:1:{fleet}:overrides";

/// Puts one part of the fixture in place of the keys of version 0.1.
fn store(rig: &Rig, part: usize) {
    for key in ["", ":log", ":versions", ":ends", ":removals"] {
        rig.server().run(&format!("DEL {KEYS}{key}"));
    }
    restore(rig.server(), STORED.split("\n\n").nth(part).unwrap());
}

/// Ten minutes after version 0.1 has stored its entries.
fn upgraded() -> Rig {
    let rig = Rig::redis();
    let now = SystemTime::UNIX_EPOCH + secs(WRITTEN + 600);
    rig.advance(now.duration_since(rig.clock.now()).unwrap());
    store(&rig, 1);
    rig
}

/// Each override and block, with its whole minutes left.
async fn listed(limiter: &Limiter) -> Vec<String> {
    let minutes = |left: Option<Duration>| {
        left.map_or(String::new(), |left| {
            format!(" for {}m", left.as_secs() / 60)
        })
    };
    let overrides = limiter.overrides().await.unwrap().into_iter().map(|one| {
        let uid = String::from_utf8_lossy(one.uid().unwrap_or(b"?"));
        format!(
            "{} {uid} {}{}",
            one.limit_name(),
            one.quota(),
            minutes(one.time_left())
        )
    });
    let blocks = limiter.blocks().await.unwrap().into_iter();
    overrides
        .chain(blocks.map(|one| one.range() + &minutes(one.time_left())))
        .collect()
}

const ALL: [&str; 6] = [
    "api ada 9/1h, fixed-window",
    "api bob unlimited for 110m",
    "api eve 0/1h, fixed-window",
    "plan ? 120/month, Europe/Berlin",
    "203.0.113.0/24 for 50m",
    "2001:db8::/32",
];

fn api() -> Limit {
    Limit::new("api", Quota::fixed_window(5, secs(3_600))).reveal_uids()
}

#[tokio::test]
async fn the_overrides_of_0_1_apply_to_a_first_check_and_keep_their_ends() {
    let rig = upgraded();
    let new = || rig.process_with(settings().sync_interval(DAY / 24));
    let (first, second, api) = (new(), new(), api());
    let (ada, eve) = tokio::join!(first.check(&api, "ada"), second.check(&api, "eve"));
    assert_eq!(ada.unwrap().remaining(), Some(8));
    assert!(!eve.unwrap().is_allowed());
    assert_eq!(listed(&first).await, ALL);
    assert_eq!(listed(&second).await, ALL);

    rig.advance(secs(3_002));
    assert!(!first.is_blocked("203.0.113.9".parse().unwrap()));
}

#[tokio::test]
async fn the_keys_of_0_1_stay_for_its_processes_and_then_go() {
    let rig = upgraded();
    let log = || {
        rig.server()
            .query::<Vec<Vec<u8>>>(&format!("ZRANGE {KEYS}:log 0 -1"))
    };
    let before = log();
    assert!(rig.limiter.clear_override(&api(), "eve").await.unwrap());
    assert_eq!(log(), before);

    rig.advance(8 * DAY);
    let expected = [ALL[0], ALL[3], ALL[5]];
    assert_eq!(listed(&rig.another_process()).await, expected);
    let mut keys: Vec<String> = rig.server().query(&format!("KEYS {KEYS}*"));
    keys.sort();
    assert_eq!(keys, [format!("{KEYS}:entries"), format!("{KEYS}:index")]);
}

#[tokio::test]
async fn what_0_1_changes_during_a_deploy_is_taken_over_but_undoes_no_later_change() {
    let rig = upgraded();
    let raised = Quota::fixed_window(7, secs(3_600));
    rig.limiter
        .set_override(&api(), "eve", raised, None)
        .await
        .unwrap();
    let eve = "api eve 7/1h, fixed-window";

    store(&rig, 2);
    let expected = [ALL[1], eve, ALL[3], "198.51.100.7/32", ALL[4], ALL[5]];
    assert_eq!(listed(&rig.limiter).await, expected);
    store(&rig, 3);
    assert_eq!(listed(&rig.limiter).await, [eve]);
}

#[tokio::test]
async fn an_import_that_stops_half_way_is_finished_by_the_next_process() {
    let rig = upgraded();
    // More entries of the same form, of which one cannot be read at first.
    let version = |number: u64| WRITTEN * 1_000_000 - 10_000 + number;
    let mut connection = rig.server().connection();
    for number in 0..1_200 {
        let id = format!("10.0.{}.{}/32", number / 256, number % 256);
        let change = format!("{}\n0\n{id}\nblock", version(number));
        let add = |key: &str, member: &str| {
            redis::Cmd::zadd(format!("{KEYS}:{key}"), member, version(number))
        };
        add("log", &change).exec(&mut connection).unwrap();
        add("versions", &id).exec(&mut connection).unwrap();
    }
    rig.server()
        .run(&format!("ZADD {KEYS}:log {} broken", version(700)));
    assert!(rig.another_process().blocks().await.is_err());
    let taken: u64 = rig.server().query(&format!("ZCARD {KEYS}:taken"));
    assert!((500..1_200).contains(&taken), "{taken}");

    rig.server().run(&format!("ZREM {KEYS}:log broken"));
    assert_eq!(listed(&rig.limiter).await.len(), 1_200 + ALL.len());
}

#[tokio::test]
async fn what_has_ended_is_deleted_after_a_week_and_a_frozen_process_does_not_bring_it_back() {
    let rig = Rig::redis();
    let (operator, frozen) = (&rig.limiter, rig.another_process());
    for range in ["192.0.2.1", "192.0.2.2"] {
        operator.block(range, None).await.unwrap();
    }
    operator.block("192.0.2.3", DAY).await.unwrap();
    assert_eq!(listed(&frozen).await.len(), 3);
    rig.advance(DAY);
    operator.unblock("192.0.2.2").await.unwrap();

    let stored = || rig.server().query::<u64>(&format!("ZCARD {KEYS}:index"));
    rig.advance(6 * DAY);
    operator.block("192.0.2.4", None).await.unwrap();
    assert_eq!(stored(), 4);
    rig.advance(DAY);
    operator.block("192.0.2.4", None).await.unwrap();
    assert_eq!(stored(), 2);

    // The frozen process cannot follow the log, since Redis has lost that too.
    let expected = ["192.0.2.1/32", "192.0.2.4/32"];
    assert_eq!(listed(operator).await, expected);
    rig.server()
        .run(&format!("DEL {KEYS}:entries {KEYS}:index"));
    assert_eq!(listed(operator).await, expected);
    assert_eq!(listed(&frozen).await, expected);
    assert_eq!(listed(&rig.another_process()).await, expected);
}

#[tokio::test]
async fn a_later_change_wins_though_the_clock_has_stepped_back() {
    let rig = Rig::redis();
    let other = rig.another_process();
    rig.at(100.0)
        .limiter
        .block("192.0.2.1", None)
        .await
        .unwrap();
    assert_eq!(listed(&other).await.len(), 1);
    rig.at(50.0).limiter.unblock("192.0.2.1").await.unwrap();
    assert_eq!(listed(&other).await, [""; 0]);
}

on_both_stores! {
    async fn the_history_keeps_the_last_thousand_changes(rig) {
        let limiter = &rig.limiter;
        for number in 0..1_000 {
            limiter.block(format!("2001:db8::{number}"), None).await.unwrap();
        }
        rig.at(60.0);
        let keys = Limit::new("keys", Quota::per_day(1));
        limiter.set_override(&keys, "s3cret", Quota::per_day(2), DAY).await.unwrap();
        limiter.clear_override(&keys, "s3cret").await.unwrap();
        limiter.unblock("192.0.2.1").await.unwrap();

        let history = limiter.history().await.unwrap();
        let actions = Vec::from_iter(history.iter().map(|one| one.action()));
        let start = format!("override keys {}", limiter.handle("s3cret"));
        assert_eq!(actions[0], "block 2001:db8::2/128");
        assert_eq!(actions[998..], [format!("{start} 2/1d --for 1d"), format!("{start} --clear")]);
        assert_eq!(history[999].time(), rig.clock.now());
        assert!(history[999].author().starts_with("ratelimit_redis-"));
    }
}
