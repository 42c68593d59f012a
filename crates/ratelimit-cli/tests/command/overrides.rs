use ratelimit_http::{Gate, Policy};
use serde_json::{Value, json};
use test_servers::{Redis, wait_until};

use crate::{Operator, stored_keys};

const POLICY: &str = "
store = { prefix = 'shop', timeout = '30s' }
http = { block = ['233.252.0.0/24'] }
rule = [
  { name = 'api', quota = '10/day', uid = ['caller', 'ip'], tiers = { pro = '50/day' }, reveal_uids = true },
  { name = 'plan', quota = '10/month', algorithm = 'calendar', time_zone = 'Europe/Berlin', month_starts = 15, uid = 'bearer' },
  { name = 'all', quota = 100, algorithm = 'concurrency', uid = 'global', mode = 'shadow' },
]";

fn operator(redis: &Redis) -> Operator {
    Operator::new(POLICY).with("REDIS_URL", redis.url())
}

/// A server that starts now.
fn server(redis: &Redis) -> Gate {
    let policy = POLICY.parse::<Policy>().unwrap().trusted_hops(0);
    Gate::new(policy.store().redis(redis.url()).unwrap(), policy).unwrap()
}

/// A server that the command can see.
fn synced_server(redis: &Redis) -> Gate {
    let server = server(redis);
    wait_until("the server has synced", || {
        operator(redis).json("status")["rules"][0].is_object()
    });
    server
}

/// The quota that a server goes by.
async fn quota(redis: &Redis, rule: &str, uid: &str) -> String {
    let decision = server(redis).check(rule, uid).await.unwrap();
    let usage = serde_json::to_value(&decision.usages()[0]).unwrap();
    usage["quota"].as_str().unwrap().into()
}

#[tokio::test]
async fn an_override_reaches_the_servers_and_keeps_the_rules_times() {
    let redis = Redis::start();
    let operator = operator(&redis);
    let berlin = "month, Europe/Berlin, from day 15";
    for (arguments, rule, uid, expected) in [
        ("api ada 500/hour", "api", "ada", "500/1h".into()),
        (
            "api 192.0.2.1 Unlimited",
            "api",
            "ip=192.0.2.1",
            "unlimited".into(),
        ),
        (
            "plan t0ken 99/month --for 7d",
            "plan",
            "t0ken",
            format!("99/{berlin}"),
        ),
        ("plan t0ken 0", "plan", "t0ken", format!("0/{berlin}")),
        (
            "plan t0ken --clear",
            "plan",
            "t0ken",
            format!("10/{berlin}"),
        ),
        ("all 7", "all", "global", "7, concurrency".into()),
        ("all --clear", "all", "global", "100, concurrency".into()),
    ] {
        operator
            .run(&format!("override {arguments}"))
            .assert(0, &[rule]);
        assert_eq!(quota(&redis, rule, uid).await, expected, "{arguments}");
    }
    operator
        .run("override all 0")
        .assert(0, &["refuses nobody"]);
    operator
        .run("override api bob --clear")
        .assert(0, &["There was no override"]);
}

#[test]
fn the_list_has_the_time_left_and_only_the_uids_that_may_be_shown() {
    let redis = Redis::start();
    let _server = synced_server(&redis);
    let operator = operator(&redis);
    operator
        .run("overrides")
        .assert(0, &["No override or block", "\"shop\""]);
    let revealed = operator.json("override api \x1b[2Jada 5/day --for 24h");
    let hidden = operator.json("override plan t0ken unlimited");
    operator
        .run("block 203.0.113.9/24 --for 1h")
        .assert(0, &["203.0.113.0/24 is blocked for 1h"]);

    let mut list = operator.json("overrides");
    let mut left = |path| {
        list.pointer_mut(path)
            .map(Value::take)
            .unwrap()
            .as_f64()
            .unwrap()
    };
    assert!((86_000.0..=86_400.0).contains(&left("/overrides/0/time_left_seconds")));
    assert!((3_200.0..=3_600.0).contains(&left("/blocks/0/time_left_seconds")));
    assert_eq!(
        list,
        json!({
            "prefix": "shop",
            "overrides": [
                { "rule": "api", "handle": revealed["handle"], "uid": revealed["uid"], "quota": "5/1d", "time_left_seconds": null, "reason": null },
                { "rule": "plan", "handle": hidden["handle"], "uid": null, "quota": "unlimited", "time_left_seconds": null, "reason": null },
            ],
            "blocks": [{ "range": "203.0.113.0/24", "time_left_seconds": null, "reason": null }],
            "overrides_for_all": [],
            "caller_blocks": [],
        })
    );
    let text = operator.run("overrides");
    text.assert(0, &["[2Jada", "for good", "203.0.113.0/24"]);
    assert!(!text.says("\x1b") && !text.says("t0ken"), "{text:?}");
}

#[test]
fn an_override_of_a_rule_that_is_gone_is_cleared_by_its_handle() {
    let redis = Redis::start();
    let _server = synced_server(&redis);
    let set = operator(&redis).json("override plan t0ken 0");
    let later = Operator::new(&POLICY.replace("'plan'", "'other'")).with("REDIS_URL", redis.url());
    later
        .run("override plan t0ken --clear")
        .assert(2, &["no rule named", "the handle that `overrides` lists"]);
    let handle = set["handle"].as_str().unwrap();
    assert_eq!(
        later.json(&format!("override plan {handle} --clear"))["cleared"],
        true
    );
    assert_eq!(later.json("overrides")["overrides"], json!([]));
}

#[test]
fn unblock_names_the_blocks_that_still_hold() {
    let redis = Redis::start();
    let operator = operator(&redis);
    for range in ["203.0.113.0/24", "203.0.113.7", "198.51.100.0/24"] {
        operator
            .run(&format!("block {range}"))
            .assert(0, &["for good"]);
    }
    operator
        .run("unblock 203.0.113.8")
        .assert(0, &["no block of exactly", "stay: 203.0.113.0/24."]);
    assert_eq!(
        operator.json("unblock 203.0.113.0/24"),
        json!({ "range": "203.0.113.0/24", "unblocked": true, "overlapping": ["203.0.113.7/32"], "in_policy": [] })
    );
}

#[test]
fn unblock_names_the_policys_own_block() {
    let redis = Redis::start();
    let words = ["The policy's own `block` still holds 233.252.0.0/24."];
    operator(&redis)
        .run("unblock 233.252.0.7")
        .assert(0, &words);

    let without_file = Operator::without_policy().with("REDIS_URL", redis.url());
    let unblock = "unblock 233.252.0.0/16 --prefix shop";
    assert_eq!(without_file.json(unblock)["in_policy"], json!([]));
    let _server = synced_server(&redis);
    without_file.run(unblock).assert(0, &words);
}

#[test]
fn a_change_that_reaches_nobody_is_made_with_a_warning() {
    let redis = Redis::start();
    let server = synced_server(&redis);
    let stranger = operator(&redis).with("RATELIMIT_SECRET", "sixteen or more bytes");
    for change in ["block 203.0.113.0/24", "override api zed 0"] {
        stranger
            .run(&format!("{change} --prefix shp"))
            .assert(0, &["warning: no process syncs under the prefix \"shp\""]);
        assert_eq!(operator(&redis).run(change).stderr, "");
    }
    let made = stranger.json("overrides --prefix shp");
    assert!(made["overrides"][0].is_object() && made["blocks"][0].is_object());

    stranger
        .run("override api zed 0")
        .assert(0, &["warning: no process has this command's secret"]);
    let by_handle = format!("override api {} 0", server.limiter().handle("zed"));
    for change in [&by_handle, "block 203.0.113.0/24"] {
        assert_eq!(stranger.run(change).stderr, "");
    }
}

#[test]
fn a_wrong_argument_is_named_and_changes_nothing() {
    let redis = Redis::start();
    let operator = operator(&redis);
    for (arguments, words) in [
        ("override api ada", "give a UID and then its QUOTA"),
        ("override api ada 500", "has no period"),
        (
            "override api ada 5/day,fixed-window",
            "a token-bucket quota is needed",
        ),
        ("override apo ada 5/day", "no rule named"),
        ("override api ada 5/day --for soon", "is not a duration"),
        ("override api ada 5/day --for 0s", "from 1 ms to 400 days"),
        ("override api ada 5/day --clear", "cannot be used with"),
        ("block example.com", "not an address range"),
        ("block ::/0", "would block every client"),
        ("block @AAAAAAAAAAAAAAAAAAAAAA", "override RULE"),
        ("unblock 203.0.113.0/33", "not an address range"),
    ] {
        operator.run(arguments).assert(2, &[words]);
    }
    assert_eq!(stored_keys(&redis), [""; 0]);
    redis.kill();
    for arguments in [
        "override api ada 0",
        "block ::1",
        "unblock ::1",
        "overrides",
    ] {
        operator.run(arguments).assert(3, &[]);
    }
}

#[tokio::test]
async fn an_override_for_all_reaches_the_servers_and_shows_in_inspect() {
    let redis = Redis::start();
    let operator = operator(&redis);
    operator
        .run("override api --all 20/day --for 1h")
        .assert(0, &["everybody", "20/1d"]);
    operator
        .run("override api --all --tier pro 70/day --reason launch")
        .assert(0, &["the tier pro"]);
    operator.run("override api ada 99/day").assert(0, &[]);
    assert_eq!(quota(&redis, "api", "bob").await, "20/1d");
    assert_eq!(quota(&redis, "api", "ada").await, "99/1d");

    let tiers = operator.json("inspect api bob")["tiers"].take();
    assert_eq!([&tiers[0]["quota"], &tiers[1]["quota"]], ["20/1d", "70/1d"]);
    operator
        .run("inspect api bob --tier pro")
        .assert(0, &["70/1d, by an override for all"]);
    operator
        .run("overrides")
        .assert(0, &["(everybody)", "(the tier pro)", "launch"]);
    operator
        .run("history")
        .assert(0, &["override api --tier pro --all 70/day"]);

    assert_eq!(operator.json("override API --all --clear")["cleared"], true);
    assert_eq!(quota(&redis, "api", "bob").await, "10/1d");
    // The rule is gone from this policy.
    let other = Operator::without_policy().with("REDIS_URL", redis.url());
    assert_eq!(
        other.json("override api --all --tier pro --clear --prefix shop")["cleared"],
        true
    );
}

#[test]
fn a_change_for_all_that_cannot_work_stores_nothing() {
    let redis = Redis::start();
    for (arguments, words) in [
        ("api --all", "give either a QUOTA"),
        ("api ada --all --clear", "takes no UID"),
        ("api ada --all 5/day", "cannot be used with"),
        ("api ada 5/day --tier pro", "cannot be used with"),
        ("api ada --clear --tier pro", "--all"),
        (
            "api --all --tier gold 5/day",
            "has no tier \"gold\"; it has pro",
        ),
        ("apy --all 5/day", "no rule named"),
    ] {
        operator(&redis)
            .run(&format!("override {arguments}"))
            .assert(2, &[words]);
    }
    assert!(stored_keys(&redis).is_empty());
}

#[test]
fn a_caller_is_blocked_by_its_id_and_unblocked_by_its_handle() {
    let redis = Redis::start();
    let (server, operator) = (synced_server(&redis), operator(&redis));
    let handle = operator.json("block --caller eve --for 1h --reason fraud")["handle"].take();
    wait_until("the block arrives", || {
        server.limiter().is_caller_blocked("eve")
    });
    assert!(!server.limiter().is_caller_blocked("ada"));
    operator
        .run("inspect api eve")
        .assert(0, &["blocked as a caller"]);
    let listed = operator.json("overrides")["caller_blocks"][0].take();
    assert_eq!(
        [&listed["handle"], &listed["caller"], &listed["reason"]],
        [&handle, &json!("eve"), &json!("fraud")]
    );

    let unblock = format!("unblock --caller {}", handle.as_str().unwrap());
    assert_eq!(operator.json(&unblock)["unblocked"], true);
    wait_until("the block goes", || {
        !server.limiter().is_caller_blocked("eve")
    });
    operator
        .run("block 192.0.2.1 --caller eve")
        .assert(2, &["cannot be used with"]);
}

#[test]
fn block_fails_if_the_servers_cannot_tell_an_address() {
    let redis = Redis::start();
    let policy: Policy =
        "[store]\nprefix = 'ratelimit'\n[[rule]]\nname = 'api'\nquota = '1/s'\nuid = 'caller'"
            .parse()
            .unwrap();
    let gate = Gate::new(policy.store().redis(redis.url()).unwrap(), policy.clone()).unwrap();
    let operator = Operator::without_policy().with("REDIS_URL", redis.url());
    test_servers::wait_until("the rule is published", || {
        operator.run("status").says("api")
    });
    operator.run("block 192.0.2.1").assert(2, &["trusted_hops"]);
    assert!(!operator.run("overrides").says("192.0.2.1"));

    gate.replace(policy.trusted_hops(0)).unwrap();
    test_servers::wait_until("the block is taken", || {
        operator.run("block 192.0.2.1").code == 0
    });
}
