//! Stored format 1. Every later release must read `format-1.txt`, so that file is never edited.

use std::collections::BTreeSet;

use test_servers::Redis;

use super::rig::*;
use crate::{Ban, CalendarUnit, Limit, Quota, Verdict};

const FORMAT_1: &str = include_str!("format-1.txt");

fn limits() -> [Limit; 9] {
    let ban = Ban::lasting(secs(900)).after(3, secs(600));
    [
        ("bucket", Quota::per_minute(7).burst(10)),
        ("window", Quota::fixed_window(10, secs(60))),
        ("log", Quota::sliding_log(10, secs(60))),
        ("counter", Quota::sliding_counter(10, secs(60))),
        ("calendar", Quota::calendar(10, CalendarUnit::Day)),
        ("stock", Quota::stock(10)),
        ("slots", Quota::concurrency(10).lease(secs(600))),
        ("floor", Quota::per_day(10).floor(7).lease(secs(600))),
        ("ban", Quota::per_day(3)),
    ]
    .map(|(name, quota)| match name {
        "ban" => Limit::new(name, quota).ban(ban),
        _ => Limit::new(name, quota),
    })
}

/// Each line is a command that rebuilds a key, with `x` before an argument in hexadecimal.
pub(super) fn restore(server: &Redis, fixture: &str) {
    let mut connection = server.connection();
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        let mut command = redis::Cmd::new();
        for word in line.split(' ') {
            let byte = |at| u8::from_str_radix(&word[at..at + 2], 16).unwrap();
            match word.starts_with('x') {
                true => command.arg((1..word.len()).step_by(2).map(byte).collect::<Vec<_>>()),
                false => command.arg(word),
            };
        }
        command.exec(&mut connection).unwrap();
    }
}

#[tokio::test]
async fn the_state_of_every_algorithm_opens() {
    let (rig, limits) = (Rig::redis(), limits());
    restore(rig.at(80.0).server(), FORMAT_1);
    let mut found = Vec::new();
    for limit in &limits {
        let usage = rig.limiter.peek(limit, UID).await.unwrap();
        found.push((
            usage.remaining(),
            usage.reset_after().map(|wait| wait.as_millis()),
        ));
    }
    let expected = [
        (6, Some(4_285)),
        (3, Some(30_000)),
        (3, Some(30_000)),
        (4, Some(20_000)),
        (3, Some(86_320_000)),
        (3, None),
        (3, None),
        (6, Some(8_610_000)),
        (0, Some(28_770_000)),
    ];
    assert_eq!(found, expected);

    // One refusal is on record, so the second from now is the third.
    let ban = &limits[8];
    assert!(matches!(
        rig.check(ban).await.verdict(),
        Verdict::Later { .. }
    ));
    assert!(matches!(
        rig.check(ban).await.verdict(),
        Verdict::Banned { .. }
    ));
    let banned = rig.limiter.check(ban, "grace").await.unwrap();
    assert_eq!(banned.verdict(), Verdict::Banned { wait: secs(885) });

    assert_eq!(rig.at(110.0).remaining(&limits[2]).await, 6);
    assert_eq!(rig.at(650.0).remaining(&limits[6]).await, 6);
}

#[tokio::test]
async fn today_s_code_writes_the_same_keys_and_bytes() {
    let (rig, limits) = (Rig::redis(), limits());
    rig.limiter.reset(&limits[5], UID).await.unwrap();
    let mut held = Vec::new();
    for (time, cost) in [(50.0, 3), (65.0, 4)] {
        for limit in &limits {
            held.push(rig.at(time).spend(limit, cost).await);
        }
    }
    rig.limiter.ban(&limits[8], "grace").await.unwrap();
    let written = dump(rig.server());

    // It has no limiter, whose probe would write scratch keys meanwhile.
    let restored = Redis::start();
    restore(&restored, FORMAT_1);
    assert_eq!(written, dump(&restored));
}

/// The limiter's keys as lines of the fixture, with the random id of each slot set to zero.
fn dump(server: &Redis) -> BTreeSet<String> {
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .fold("x".to_owned(), |text, byte| format!("{text}{byte:02x}"))
    };
    let line = |key: String| match &*server.query::<String>(&format!("TYPE {key}")) {
        "string" => format!(
            "SET {key} {}",
            hex(&server.query::<Vec<u8>>(&format!("GET {key}")))
        ),
        "list" => {
            let entries: Vec<Vec<u8>> = server.query(&format!("LRANGE {key} 0 -1"));
            (entries.iter()).fold(format!("RPUSH {key}"), |line, entry| {
                format!("{line} {}", hex(entry))
            })
        }
        _ => {
            let slots: Vec<(Vec<u8>, f64)> = server.query(&format!("ZRANGE {key} 0 -1 WITHSCORES"));
            (slots.into_iter()).fold(format!("ZADD {key}"), |line, (mut member, score)| {
                member.iter_mut().take(8).for_each(|byte| *byte = 0);
                format!("{line} {score} {}", hex(&member))
            })
        }
    };
    let keys: Vec<String> = server.query("KEYS ratelimit:*");
    keys.into_iter().map(line).collect()
}

#[test]
fn a_secret_gives_the_same_digest_for_good() {
    let digest = crate::uid::digest::Digester::for_uids(Some(b"secret")).digest(UID.as_bytes());
    assert_eq!(
        u128::from_be_bytes(digest.0),
        0xc2b0bae09b0967d6fe2535ddb5c8f93d
    );
}
