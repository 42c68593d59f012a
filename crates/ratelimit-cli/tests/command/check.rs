use serde_json::json;
use test_servers::Redis;

use crate::Operator;

/// An operator with a policy that a server would start on.
fn servers(policy: &str) -> Operator {
    Operator::new(&test_servers::complete_policy(policy))
}

/// The same for a policy of one rule, `api`.
fn api(settings: &str) -> Operator {
    servers(&format!("[[rule]]\nname = 'api'\n{settings}"))
}

#[test]
fn check_fails_where_a_server_would_not_start() {
    crate::api("quota = '5/s'")
        .run("check")
        .assert(1, &["trusted_hops = 0"]);
    api("quota = '5/s'\n[store]\nsync_interval = 'off'")
        .run("check")
        .assert(1, &["instances = 4"]);
    let no_prefix = crate::api("quota = '5/s'\nuid = 'caller'");
    no_prefix.run("check").assert(0, &["It has no prefix"]);
    let redis = Redis::start();
    let no_prefix = no_prefix.with("REDIS_URL", redis.url());
    no_prefix.run("check").assert(1, &["prefix = \"shop\""]);
    no_prefix.run("check --prefix shop").assert(0, &[]);
}

#[test]
fn the_table_gives_the_most_that_each_rule_and_tier_can_admit() {
    let operator = servers(
        "rule = [
          { name = 'api', quota = '100/minute', burst = 20, uid = ['caller', 'ip'], tiers = { pro = '500/minute', staff = 'unlimited' } },
          { name = 'edge', quota = '20/minute', algorithm = 'fixed-window', mode = 'shadow' },
          { name = 'login', quota = '5/15m', algorithm = 'sliding-log', routes = 'POST /login', ban = { after = '3/1h', for = '24h' } },
          { name = 'exports', quota = 2, algorithm = 'concurrency', uid = 'app' },
        ]",
    );
    let table = "\
RULE     ALGORITHM     QUOTA             AT MOST      UID           ROUTES       OPTIONS
api      token-bucket  100/1m, burst 20  120 in 1m    caller or ip  all
  pro                  500/1m            1000 in 1m
  staff                unlimited
edge     fixed-window  20/1m             40 in 1m     ip            all          shadow
login    sliding-log   5/15m             5 in 15m     ip            POST /login  ban for 1d after 3/1h
exports  concurrency   2                 2 at a time  app           none

The policy is valid: 4 rules.
Redis was not checked; pass --redis URL or set REDIS_URL.
";
    assert_eq!(operator.run("check").stdout, table);
    let rule = &operator.json("check")["rules"][0];
    assert_eq!(
        (&rule["most"], &rule["period_seconds"]),
        (&json!(120), &json!(60.0))
    );
    assert_eq!(rule["tiers"][0]["most"], 1_000);
}

#[test]
fn a_cost_that_never_fits_is_a_warning_and_no_failure() {
    let operator = api("quota = '5/s'\ncost = { '/export' = 6, '/search' = 5 }");
    let warning =
        r#"Warning: rule "api": a cost of 6 for "/export" never fits a quota that holds 5"#;
    operator.run("check").assert(0, &[warning]);
    let report = operator.json("check");
    assert_eq!(report["rules"][0]["warnings"].as_array().unwrap().len(), 1);
}

#[test]
fn a_tolerance_shows_in_the_bound() {
    let operator = api("quota = '1000/minute'\ntolerance = '5%'\ntiers = { pro = '2000/minute' }");
    let words = [
        "2050 in 1m, 1050 at once",
        "4100 in 1m, 2100 at once",
        "tolerance 5%",
    ];
    operator.run("check --strict").assert(0, &words);
    assert_eq!(operator.json("check")["rules"][0]["excess"], 50);
    api("quota = '1000/minute'\nalgorithm = 'fixed-window'\ntolerance = '0.5%'")
        .run("check --strict")
        .assert(0, &["2010 in 1m, 1005 a window"]);
}

#[test]
fn a_tolerance_that_leaves_no_credit_is_a_warning() {
    #[rustfmt::skip]
    let rows = [
        ("burst = 19", "5% of 19 gives a process a credit of 0"),
        ("[store]\ninstances = 6", "gives each of 6 processes a credit of 0"),
        ("tiers = { free = '10/minute', off = '0/minute' }", "5% of 10 in the tier \"free\""),
        ("cost = 6", "a credit of 5, which no request fits"),
        
    ];
    let tolerant = |settings| {
        api(&format!(
            "quota = '100/minute'\ntolerance = '5%'\n{settings}"
        ))
    };
    for (settings, words) in rows {
        let operator = tolerant(settings);
        operator.run("check").assert(0, &[words]);
        let report = operator.json("check");
        assert_eq!(report["rules"][0]["warnings"].as_array().unwrap().len(), 1);
    }
    tolerant("[store]\nsync_interval = 'off'\ninstances = 5")
        .run("check --strict")
        .assert(0, &[]);
}

#[test]
fn a_soft_rule_has_no_bound_and_may_notify_past_its_quota() {
    let plan = "quota = '10/month'\nalgorithm = 'calendar'\nnotify_at = [80, 150]";
    let soft = api(&format!(
        "{plan}\nmode = 'soft'\ncost = 11\nban = {{ for = '1h' }}"
    ));
    soft.run("check --strict").assert(0, &["any number"]);
    let rule = &soft.json("check")["rules"][0];
    assert_eq!(rule["options"], json!(["soft", "notify at 80% and 150%"]));
    assert_eq!(rule["most"], json!(null));
    api(plan)
        .run("check")
        .assert(0, &["never reach 150%", "make it soft"]);
}

#[test]
fn a_shadows_ban_and_wait_are_not_in_force() {
    let operator = api("quota = '1/s'\nmode = 'shadow'\nmax_wait = '2s'\nban = { for = '1h' }");
    assert_eq!(
        operator.json("check")["rules"][0]["options"],
        json!(["shadow"])
    );
    operator
        .run("ban api 192.0.2.1")
        .assert(2, &["is a shadow"]);
}

#[test]
fn a_policy_may_say_that_it_has_no_rules() {
    servers("rule = []")
        .run("check")
        .assert(0, &["valid: 0 rules"]);
}

#[test]
fn a_bad_policy_exits_with_its_file_and_line() {
    let run = api("quota = 'lots'").run("check --json");
    run.assert(1, &["error: policy.toml, line 3", "\"lots\""]);
    let error: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    assert!(error["error"].as_str().unwrap().contains("line 3"));
}

#[test]
fn redis_is_checked_for_eviction_and_permissions() {
    let redis = Redis::start();
    let operator = api("quota = '1/s'").with("REDIS_URL", redis.url());
    operator.run("check").assert(0, &["Redis is ready"]);

    redis.run("CONFIG SET maxmemory 100mb");
    redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    operator.run("check").assert(4, &["allkeys-lru"]);

    redis.run("ACL SETUSER app on >hunter2 ~* +@all -time");
    let run = operator.run(&format!(
        "check --redis redis://app:hunter2@{}",
        redis.address()
    ));
    run.assert(3, &["Redis is not ready"]);
    assert!(
        run.stdout.to_lowercase().contains("time") && !run.says("hunter2"),
        "{run:?}"
    );
}

#[test]
fn check_says_what_the_url_leads_to() {
    let check = |url: String| api("quota = '1/s'").with("REDIS_URL", url).run("check");
    let (redis, proxy) = (Redis::start(), test_servers::Twemproxy::start());
    check(redis.url()).assert(0, &["Redis is ready", "one server"]);
    check(proxy.url()).assert(0, &["Redis is ready", "a sharded endpoint", "INFO"]);
    proxy.servers()[0].kill();
    check(proxy.url()).assert(3, &["a server behind it fails", "Connection refused"]);
    let proxy = test_servers::Twemproxy::without_hash_tag();
    check(proxy.url()).assert(3, &["Redis is not ready", "hash_tag"]);
}

#[test]
fn check_names_the_command_that_an_acl_refuses() {
    let security = test_servers::Security::none().user("app", "password", "~ratelimit:* +@all");
    let redis = Redis::secured(&security);
    let operator = api("quota = '1/s'").with("REDIS_URL", redis.url());
    operator.run("check").assert(0, &["Redis is ready"]);
    redis.run("ACL SETUSER app -pttl");
    operator
        .run("check")
        .assert(3, &["the command PTTL failed"]);
}

#[test]
fn check_names_a_cluster_s_missing_command_and_its_unassigned_slots() {
    let security = test_servers::Security::none().user("app", "password", "~* +@all -asking");
    let cluster = test_servers::Cluster::secured(&security, 0);
    let operator = api("quota = '1/s'").with("REDIS_URL", cluster.url());
    operator
        .run("check")
        .assert(0, &["a Cluster of 3 primaries", "refuses ASKING"]);
    cluster.unassign(100..264);
    operator
        .run("check")
        .assert(3, &["164 of the Cluster's", "100-263"]);
}

#[test]
fn a_password_is_never_printed() {
    let redis = Redis::with_args(&["--requirepass", "right"]);
    let url = format!("redis://:hunter2@{}", redis.address());
    let operator = api("quota = '1/s'").with("REDIS_URL", &url);
    for (arguments, code) in [
        ("--help".into(), 0),
        ("inspect --help".into(), 0),
        ("check".into(), 3),
        ("inspect api 192.0.2.1 --json".into(), 3),
        (format!("check --redis {url}x"), 2),
        (format!("check {url}"), 2),
        (format!("inspect api {url} --json"), 2),
    ] {
        let run = operator.run(&arguments);
        assert!(
            run.code == code && !run.says("hunter2"),
            "{arguments}: {run:?}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let operator = api("quota = '1/s'");
    let output = operator.command("check").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn a_setting_that_never_applies_is_a_warning_that_fails_only_a_strict_check() {
    for (settings, warning) in [
        (
            "ignore_case = true",
            r#"Warning: rule "api": `ignore_case` has no effect"#,
        ),
        (
            "[http]\nexempt = '0.0.0.0/0'",
            "Warning: `exempt` covers 0.0.0.0/0",
        ),
    ] {
        let operator = api(&format!("quota = '5/s'\n{settings}"));
        operator.run("check").assert(0, &[warning]);
        operator.run("check --strict").assert(5, &[warning]);
        let report = operator.json("check");
        let lists = [&report["warnings"], &report["rules"][0]["warnings"]];
        assert_eq!(
            lists
                .map(|list| list.as_array().unwrap().len())
                .iter()
                .sum::<usize>(),
            1
        );
    }
    api("quota = '5/s'").run("check --strict").assert(0, &[]);
}

#[test]
fn conditions_are_listed_without_their_values() {
    let operator = api("quota = '5/s'
        uid = 'ip+query:user'
        ignore_case = true
        ipv4_prefix = 24
        when = { host = 'a.example', 'query:page' = true }
        unless = { bearer = 'hunter2' }");
    let run = operator.run("check --strict");
    run.assert(
        0,
        &["when host and query:page, unless bearer, ignore case, IPv4 by /24"],
    );
    assert!(!run.says("hunter2"));
}
