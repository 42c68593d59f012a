use serde_json::{Value, json};
use test_servers::Redis;

use crate::{Operator, stored_keys};

const POLICY: &str = "rule = [
  { name = 'api', quota = '10/day', uid = 'caller', reveal_uids = true, ban = { for = '1h' } },
  { name = 'keys', quota = '10/day', uid = 'bearer' },
]";

fn operator(redis: &Redis) -> Operator {
    Operator::new(POLICY)
        .with("REDIS_URL", redis.url())
        .with("USER", "grace")
}

#[test]
fn each_change_is_listed_with_its_time_its_author_and_its_reason() {
    let redis = Redis::start();
    let operator = operator(&redis);
    operator
        .run("history")
        .assert(0, &["No change is on record"]);
    let commands = [
        "override api ada 50/day --for 1h",
        "override api ada --clear",
        "block 192.0.2.0/24",
        "unblock 192.0.2.0/24",
        "reset api ada",
        "grant api ada 5",
        "ban api ada",
        "unban api ada",
    ];
    for (number, command) in commands.iter().enumerate() {
        // The bucket is full, so the grant does not fit. The record has what it added.
        let code = if command.starts_with("grant") { 6 } else { 0 };
        operator
            .run(&format!("{command} --reason ticket-{number}"))
            .assert(code, &[]);
    }
    operator.run("inspect api ada").assert(0, &[]);
    operator.run("ban keys ada").assert(2, &[]);

    let history = operator.json("history");
    let changes = history["changes"].as_array().unwrap();
    assert_eq!(changes.len(), commands.len());
    for (number, (change, command)) in changes.iter().zip(commands).enumerate() {
        let command = command.replace("grant api ada 5", "grant api ada 0");

        assert_eq!(
            (&change["action"], &change["reason"]),
            (&json!(command), &json!(format!("ticket-{number}")))
        );
        assert!(change["author"].as_str().unwrap().starts_with("grace"));
        let time: jiff::Timestamp = change["time"].as_str().unwrap().parse().unwrap();
        assert!((0..600).contains(&jiff::Timestamp::now().duration_since(time).as_secs()));
    }
}

#[test]
fn a_uid_that_is_not_revealed_is_listed_by_its_handle() {
    let redis = Redis::start();
    let operator = operator(&redis);
    operator.run("override keys s3cret 0").assert(0, &[]);
    let handle = operator.json("reset keys s3cret")["handle"].take();
    let run = operator.run("history");
    assert_eq!(run.stdout.matches(handle.as_str().unwrap()).count(), 2);
    assert!(!run.says("s3cret"), "{run:?}");
}

#[test]
fn reasons_and_names_stay_text() {
    let (redis, text) = (Redis::start(), "a\x1b[2J\nb\u{202e}\"");
    let operator = operator(&redis).with("USER", text);
    operator
        .run(&format!("override api {text} 0 --reason {text}"))
        .assert(0, &[]);
    operator
        .run(&format!("block ::1 --reason {text}"))
        .assert(0, &[]);
    for (command, times) in [("history", 5), ("overrides", 3)] {
        let shown = operator.run(command).stdout;
        assert_eq!(
            shown.matches(r#"a\u{1b}[2J\nb\u{202e}""#).count(),
            times,
            "{shown}"
        );
        assert!(!shown.contains(['\x1b', '\u{202e}']));
    }
    assert_eq!(operator.json("overrides")["blocks"][0]["reason"], text);
}

#[test]
fn a_reason_that_is_too_long_changes_nothing() {
    let redis = Redis::start();
    let run = operator(&redis).run(&format!("ban api ada --reason {}", "é".repeat(501)));
    run.assert(2, &["use at most 500"]);
    assert!(stored_keys(&redis).is_empty());
}

#[test]
fn the_prefix_can_come_from_the_environment() {
    let redis = Redis::start();
    let operator = operator(&redis).with("RATELIMIT_PREFIX", "shop");
    operator.run("block ::1").assert(0, &[]);
    assert!(
        stored_keys(&redis)
            .iter()
            .all(|key| key.starts_with("shop:"))
    );
    assert_eq!(
        operator.json("history")["changes"][0]["reason"],
        Value::Null
    );
    assert_eq!(
        operator.json("history --prefix other")["changes"],
        json!([])
    );
}
