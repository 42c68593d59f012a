//! `status`, `top`, handles, and commands that have no policy file.

use std::time::Duration;

use ratelimit_http::{Ban, Gate, Limit, Limiter, Policy, Quota, Rule, Uid};
use serde_json::{Value, json};
use test_servers::{Redis, wait_until};

use crate::{Operator, hit};

const SECRET: &str = "sixteen or more bytes";

/// Two servers whose rules are written in Rust, and an operator who has only their Redis.
struct Fleet {
    redis: Redis,
    gates: [Gate; 2],
    operator: Operator,
}

fn rules(count: u64) -> Policy {
    let day = Quota::per_day;
    Policy::new([
        Rule::new("api", day(count))
            .per(Uid::caller().or(Uid::ip()))
            .tier("pro", day(50))
            .unlimited_tier("staff")
            .ban(Ban::lasting(Duration::from_secs(3_600))),
        Rule::new("account", day(1))
            .per(Uid::app())
            .ignore_case()
            .reveal_uids(),
        Rule::new("edge", day(2)).routes(["GET /"]).shadow(),
        Rule::new("keys", day(9)).when_one_of(Uid::bearer(), ["hunter2"]),
    ])
    .trusted_hops(0)
}

impl Fleet {
    fn start() -> Self {
        let redis = Redis::start();
        let gates = [(); 2].map(|()| {
            let settings = Limiter::builder().prefix("ratelimit").secret(SECRET);
            let settings = settings.timeout(Duration::from_secs(30));
            Gate::new(settings.redis(redis.url()).unwrap(), rules(3)).unwrap()
        });
        let operator = Operator::without_policy().with("REDIS_URL", redis.url());
        let fleet = Self {
            redis,
            gates,
            operator: operator.with("RATELIMIT_SECRET", SECRET),
        };
        fleet.wait_for("status", |status| status["rules"][0]["processes"] == 2);
        fleet
    }

    async fn check(&self, rule: &str, uid: &str, times: usize) {
        for gate in self.gates.iter().cycle().take(times) {
            _ = gate.check(rule, uid).await.unwrap();
        }
    }

    #[track_caller]
    fn wait_for(&self, arguments: &str, is_complete: impl Fn(&Value) -> bool) -> Value {
        let mut report = Value::Null;
        wait_until("the servers have synced", || {
            report = self.operator.json(arguments);
            is_complete(&report)
        });
        report
    }

    /// A rule's part of `top`, once it has these totals.
    #[track_caller]
    fn top(&self, rule: &str, checks: u64, refusals: u64) -> Value {
        let is_complete = |top: &Value| {
            top["rules"][0]["checks"] == checks && top["rules"][0]["refusals"] == refusals
        };
        self.wait_for(&format!("top --rule {rule}"), is_complete)["rules"][0].take()
    }
}

#[test]
fn status_follows_the_processes_and_their_rules() {
    let fleet = Fleet::start();
    let version = format!("2 of version {}", env!("CARGO_PKG_VERSION"));
    let words = [
        "2 processes",
        &version,
        "caller or ip",
        "GET /",
        "shadow",
        "50/1d",
        "reveal uids",
    ];
    fleet.operator.run("status").assert(0, &words);

    fleet.gates[0].replace(rules(7)).unwrap();
    let status = fleet.wait_for("status", |status| status["rules"][4].is_object());
    let rules = status["rules"].as_array().unwrap().iter();
    let mut rows: Vec<_> = rules
        .map(|rule| {
            format!("{} {} {}", rule["name"], rule["quota"], rule["processes"]).replace('"', "")
        })
        .collect();
    rows.sort();
    let expected = [
        "account 1/1d 2",
        "api 3/1d 1",
        "api 7/1d 1",
        "edge 2/1d 2",
        "keys 9/1d 2",
    ];
    assert_eq!(rows, expected);
    let processes = &status["processes"];
    assert_ne!(processes[0]["policies"], processes[1]["policies"]);

    let _stranger = Limiter::redis(fleet.redis.url(), "ratelimit").unwrap();
    fleet.wait_for("status", |status| status["processes"][2].is_object());
    fleet
        .operator
        .run("status")
        .assert(0, &["different secrets"]);
}

#[tokio::test]
async fn top_names_the_rules_that_nothing_has_checked() {
    let fleet = Fleet::start();
    fleet.check("api", "ada", 2).await;
    let top = fleet.wait_for("top", |top| top["rules"][0].is_object());
    assert_eq!(top["unchecked"], json!(["account", "edge", "keys"]));
    let run = fleet.operator.run("top");
    run.assert(0, &["No checks: account, edge, keys."]);
}

#[tokio::test]
async fn every_command_takes_a_handle_from_top_even_without_the_secret() {
    let fleet = Fleet::start();
    fleet.check("api", "ada", 10).await;
    fleet.check("api", "bob", 2).await;
    let top = fleet.top("api", 12, 7);
    let handle = fleet.gates[0].limiter().handle("ada").to_string();
    let entry =
        json!({ "handle": handle, "uid": null, "count": 7, "at_most": 7, "approximate": false });
    assert_eq!(top["most_refused"], json!([entry]));
    let run = fleet.operator.run("top");
    run.assert(0, &["api: 12 checks, 7 refused", &handle]);
    assert!(!run.says("approximate"), "{run:?}");

    let operator = Operator::without_policy().with("REDIS_URL", fleet.redis.url());
    operator
        .run("reset api ada")
        .assert(2, &["RATELIMIT_SECRET"]);
    let on_handle = |command, rest| operator.json(&format!("{command} api {handle}{rest}"));
    assert_eq!(on_handle("inspect", "")["used"], 3);
    assert_eq!(on_handle("grant", " 1")["remaining"], 1);
    assert_eq!(on_handle("reset", "")["remaining"], 3);
    assert_eq!(on_handle("ban", "")["banned"], true);
    assert_eq!(fleet.operator.json("inspect api ada")["banned"], true);
    let namesake = fleet
        .operator
        .json(&format!("inspect api {handle} --literal"));
    assert_eq!(namesake["banned"], false);
    assert_eq!(on_handle("unban", "")["banned"], false);
}

#[tokio::test]
async fn a_revealed_name_stays_text_in_a_terminal() {
    let fleet = Fleet::start();
    fleet
        .check("account", "Ada\x1b[2J\nforged\u{202e}x", 3)
        .await;
    fleet.check("edge", "192.0.2.1", 3).await;
    let top = fleet.top("account", 3, 2);
    assert_eq!(top["most_refused"][0]["uid"], "ada\x1b[2j\nforged\u{202e}x");
    assert_eq!(fleet.top("edge", 3, 1)["shadow"], true);

    let run = fleet.operator.run("top");
    run.assert(0, &[r"ada\u{1b}[2j\nforged\u{202e}x", "1 would be refused"]);
    assert!(
        !run.stdout.contains(['\x1b', '\u{202e}']) && !run.says("192.0.2.1"),
        "{run:?}"
    );
}

#[tokio::test]
async fn top_finds_one_percent_in_a_crowd_and_says_that_the_count_is_approximate() {
    let fleet = Fleet::start();
    for number in 0..3_000 {
        fleet.check("account", &format!("user-{number}"), 1).await;
        if number % 97 == 0 {
            fleet.check("account", "ada", 1).await;
        }
    }
    let top = fleet.top("account", 3_031, 30);
    let first = &top["busiest"][0];
    assert_eq!(first["uid"], "ada");
    assert!(
        (first["count"].as_u64()..=first["at_most"].as_u64()).contains(&Some(31)),
        "{first}"
    );
    // A uid that came late cannot be told from one that was dropped earlier.
    fleet.check("account", "bob", 40).await;
    let top = fleet.top("account", 3_071, 69);
    assert_eq!(top["busiest"][0]["uid"], "bob");
    assert_eq!(top["busiest"][0]["approximate"], true);
    fleet
        .operator
        .run("top")
        .assert(0, &["40 to ", "approximate"]);
}

#[tokio::test]
async fn a_limit_of_the_direct_api_is_inspected_under_each_quota_that_it_has_had() {
    let fleet = Fleet::start();
    for count in [2, 20, 20] {
        let limit = Limit::new("sms", Quota::sliding_log(count, Duration::from_secs(3_600)));
        _ = fleet.gates[0].limiter().check(&limit, "ada").await.unwrap();
    }
    fleet.wait_for("status", |status| status["rules"][5].is_object());
    let standing = fleet.operator.json("inspect sms ada");
    assert_eq!(
        (&standing["used"], &standing["allowed"]),
        (&json!(3), &Value::Null)
    );
}

#[test]
fn check_and_replay_take_the_published_rules_and_no_secret_is_among_them() {
    let fleet = Fleet::start();
    fleet
        .operator
        .run("check --strict")
        .assert(0, &["4 rules", "when bearer", "Redis is ready"]);
    let run = fleet
        .operator
        .pipe("replay -", hit("192.0.2.1", 0).repeat(5));
    run.assert(0, &["2 refused", "\"keys\" is left out"]);

    let key = fleet
        .redis
        .query::<Vec<String>>("KEYS *:policy:*")
        .remove(0);
    let policy = fleet.redis.query::<String>(&format!("GET {key}"));
    assert!(
        policy.contains("bearer") && !policy.contains("hunter2"),
        "{policy}"
    );
}

#[test]
fn a_variable_in_a_condition_is_not_published_whatever_its_source() {
    let policy = "rule = [{ name = 'api', quota = '1/day', unless = \
        { host = '${UNSET:-hunter2.example}', ip = '${UNSET:-192.0.2.77}', route = '${UNSET:-/hunter2}' } }]";
    let redis = Redis::start();
    let limiter = Limiter::redis(redis.url(), "ratelimit").unwrap();
    let _gate = Gate::new(limiter, policy.parse::<Policy>().unwrap().trusted_hops(0)).unwrap();
    let operator = Operator::without_policy().with("REDIS_URL", redis.url());
    wait_until("the rule is published", || {
        operator.run("inspect api 192.0.2.1").code == 0
    });
    operator.run("check").assert(0, &["unless host"]);

    let key = redis.query::<Vec<String>>("KEYS *:policy:*").remove(0);
    let policy = redis.query::<String>(&format!("GET {key}"));
    assert!(
        !policy.contains("hunter2") && !policy.contains("192.0.2.77"),
        "{policy}"
    );
}

#[test]
fn a_wrong_prefix_rule_or_redis_is_named() {
    let fleet = Fleet::start();
    #[rustfmt::skip]
    let rows = [
        ("status --prefix shop", 0, "No process syncs under the prefix \"shop\""),
        ("top --prefix shop", 0, "See that --prefix"),
        ("top --rule API", 0, "No process has reported a check"),
        ("top --rule apu", 2, "it has api, account"),
        ("inspect api ada --prefix shop", 2, "--prefix"),
        ("status --prefix {a}", 2, "cannot be a prefix"),
    ];
    for (arguments, code, words) in rows {
        fleet.operator.run(arguments).assert(code, &[words]);
    }
    fleet.redis.kill();
    for arguments in ["status", "top", "inspect api ada", "check"] {
        fleet.operator.run(arguments).assert(3, &["Redis"]);
        Operator::without_policy()
            .run(arguments)
            .assert(2, &["--redis URL"]);
    }
}

#[test]
fn replay_fails_if_no_published_rule_is_whole() {
    let fleet = Fleet::start();
    for gate in &fleet.gates {
        let rule = Rule::new("dear", Quota::per_day(1)).cost_with(|_| 2);
        gate.replace(Policy::new([rule]).trusted_hops(0)).unwrap();
    }
    fleet.wait_for("status", |status| status["rules"][1].is_null());
    let run = fleet.operator.pipe("replay -", hit("192.0.2.1", 0));
    run.assert(2, &["no rule can be replayed", "--policy"]);
    assert_eq!(run.stdout, "");
}

#[test]
fn a_uid_that_is_nearly_a_handle_gets_a_warning() {
    let fleet = Fleet::start();
    let handle = fleet.gates[0].limiter().handle("ada").to_string();
    for near in [&handle[..22], &format!("{handle}A")] {
        for command in [
            "inspect api UID",
            "inspect --all UID",
            "reset api UID",
            "override api UID 0",
        ] {
            let command = command.replace("UID", near);
            fleet
                .operator
                .run(&command)
                .assert(0, &["warning: the UID is nearly a handle", "--literal"]);
            assert_eq!(
                fleet.operator.run(&format!("{command} --literal")).stderr,
                ""
            );
        }
    }
    for uid in [&handle, "@ada", "@ada@social.example.org"] {
        assert_eq!(fleet.operator.run(&format!("inspect api {uid}")).stderr, "");
    }
}
