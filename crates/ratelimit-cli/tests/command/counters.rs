use std::{net::SocketAddr, time::Duration};

use ratelimit_http::{
    Caller, Check, Gate, Limit, Limiter, OverrideQuota, Policy, Quota,
    internal::{HeaderValues, RequestView, admit},
};
use serde_json::json;
use test_servers::Redis;

use crate::{Operator, api, stored_keys};

const POLICY: &str = "
store = { prefix = 'shop', timeout = '30s' }
rule = [
  { name = 'api', quota = '10/day', uid = ['caller', 'ip'], routes = '/api', tiers = { anonymous = '3/day', pro = '50/day', staff = 'unlimited' } },
  { name = 'login', quota = '5/day', algorithm = 'sliding-log', uid = 'ip+header:x-account', routes = '/login', ban = { for = '24h' } },
  { name = 'sale', quota = 100, algorithm = 'stock', uid = 'global', routes = '/buy' },
  { name = 'pair', quota = '5/day', uid = 'caller+header:x-account', routes = '/pair' },
  { name = 'net', quota = '5/day', uid = 'ip+caller', ipv4_prefix = 24, ignore_case = true, routes = '/net' },
  { name = 'site', quota = '5/day', uid = 'host', routes = '/site' },
]";
const SECRET: &str = "sixteen or more bytes";

/// A server's gate and an operator, who share one Redis.
struct Shop {
    redis: Redis,
    gate: Gate,
    operator: Operator,
}

impl Shop {
    fn open() -> Self {
        let redis = Redis::start();
        let policy = POLICY.parse::<Policy>().unwrap().trusted_hops(0);
        let limiter = policy.store().secret(SECRET).redis(redis.url()).unwrap();
        let operator = Operator::new(POLICY).with("REDIS_URL", redis.url());
        Self {
            redis,
            gate: Gate::new(limiter, policy).unwrap(),
            operator: operator.with("RATELIMIT_SECRET", SECRET),
        }
    }

    async fn admits(&self, path: &'static str, ip: &'static str, caller: Option<Caller>) -> bool {
        admit(&self.gate, &Request { path, ip, caller })
            .answer()
            .await
            .is_ok()
    }
}

struct Request {
    path: &'static str,
    ip: &'static str,
    caller: Option<Caller>,
}

impl RequestView for Request {
    fn method(&self) -> &str {
        "GET"
    }

    fn path(&self) -> &str {
        self.path
    }

    fn authority(&self) -> Option<&str> {
        Some("shop.example:8443")
    }

    fn query(&self) -> Option<&str> {
        None
    }

    fn headers(&self, name: &str) -> HeaderValues<'_> {
        let account = (name == "x-account").then_some(&b"ada+shop@example.com"[..]);
        account.into_iter().collect()
    }

    fn peer(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.ip.parse().unwrap(), 1))
    }

    fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }
}

#[tokio::test]
async fn a_uid_as_an_operator_knows_it_reaches_the_servers_counter() {
    let shop = Shop::open();
    for (path, ip, caller) in [
        ("/api", "192.0.2.1", None),
        ("/api", "2001:db8:0:1::1", None),
        ("/api", "64:ff9b:1:c000:2:100::", None),
        ("/api", "192.0.2.1", Some(Caller::new("ada").tier("pro"))),
        ("/api", "192.0.2.1", Some(Caller::new("ip=192.0.2.1"))),
        ("/login", "2001:db8::1", None),
        ("/pair", "192.0.2.1", Some(Caller::new("a+b"))),
        ("/net", "64:ff9b::192.0.2.1", Some(Caller::new("Zoë"))),
        ("/site", "192.0.2.1", None),
    ] {
        assert!(shop.admits(path, ip, caller).await);
    }
    for (target, remaining) in [
        ("api 192.0.2.1", 2),
        ("api ip=192.0.2.1", 2),
        ("api ::ffff:192.0.2.1", 2),
        ("api 64:ff9b::192.0.2.1", 2),
        ("api 64:ff9b:1:c000:2:100::/128", 2),
        ("api 192.0.2.1:4711", 2),
        ("api 2001:db8:0:1:0:0:0:1:46532", 2),
        ("net 192.0.2.200+ZOË", 4),
        ("net 192.0.2.0/24+zoe\u{308}", 4),
        ("net 192.0.3.1+zoë", 5),
        ("site Shop.Example.:80", 4),
        ("api 192.0.2.2", 3),
        ("api 2001:DB8:0:ff::9", 2),
        ("api ip=2001:db8::/56", 2),
        ("api ada --tier pro", 49),
        ("api ada --tier PRO", 49),
        ("api caller=ada", 9),
        ("api caller=192.0.2.1", 10),
        ("api caller=ip=192.0.2.1", 9),
        ("login 2001:db8::2+ada+shop@example.com", 4),
        ("login 2001:db8::/56+ada%2Bshop@example.com", 4),
        ("pair a%2Bb+ada%2Bshop@example.com", 4),
    ] {
        let standing = shop.operator.json(&format!("inspect {target}"));
        assert_eq!(standing["remaining"], remaining, "{target}: {standing}");
    }
    let stranger = Operator::new(POLICY).with("REDIS_URL", shop.redis.url());
    assert_eq!(stranger.json("inspect api 192.0.2.1")["remaining"], 3);
}

#[tokio::test]
async fn no_verdict_is_stated_that_depends_on_an_unknown_tier() {
    let shop = Shop::open();
    for _ in 0..12 {
        let caller = Caller::new("ada").tier("pro");
        assert!(shop.admits("/api", "192.0.2.1", Some(caller)).await);
    }
    let standing = shop.operator.json("inspect api ada");
    assert_eq!(standing["used"], 12);
    assert!(standing["allowed"].is_null() && standing["retry_after_seconds"].is_null());
    let tiers = standing["tiers"].as_array().unwrap().iter();
    let tiers = tiers.map(|one| json!([one["tier"], one["remaining"], one["allowed"]]));
    let expected = json!([
        [null, 0, false],
        ["anonymous", 0, false],
        ["pro", 38, true],
        ["staff", null, true]
    ]);
    assert_eq!(json!(Vec::from_iter(tiers)), expected);
    let run = shop.operator.run("inspect api ada");
    run.assert(0, &["used       12", "state      depends on the tier"]);

    for (target, allowed) in [
        ("ada --tier pro", true),
        ("ada --tier staff", true),
        ("ada --tier anonymous", false),
        ("bob", true),
    ] {
        let standing = shop.operator.json(&format!("inspect api {target}"));
        assert_eq!(standing["allowed"], allowed, "{target}");
    }
}

#[tokio::test]
async fn an_override_is_shown_and_beats_every_tier() {
    let shop = Shop::open();
    let (limiter, api) = (shop.gate.limiter(), shop.gate.limit("api").unwrap());
    let hour = Duration::from_secs(3_600);
    limiter
        .set_override(&api, "ada", Quota::per_day(99), hour)
        .await
        .unwrap();
    limiter
        .set_override(&api, "bob", OverrideQuota::Unlimited, None)
        .await
        .unwrap();
    for _ in 0..12 {
        assert!(
            shop.admits("/api", "192.0.2.1", Some(Caller::new("ada")))
                .await
        );
    }
    for (arguments, remaining) in [
        ("inspect api ada", 87),
        ("inspect api ada --tier staff", 87),
        ("grant api ada 2", 89),
        ("reset api ada", 99),
    ] {
        let standing = shop.operator.json(arguments);
        assert_eq!(standing["remaining"], remaining, "{arguments}");
        assert_eq!(
            (&standing["allowed"], &standing["tiers"]),
            (&json!(true), &json!([]))
        );
        assert!(standing["override"]["time_left_seconds"].as_f64().unwrap() > 3_000.0);
    }
    shop.operator
        .run("inspect api bob")
        .assert(0, &["override   for good", "unlimited"]);
    shop.operator
        .run("inspect --all ada")
        .assert(0, &["(override)  99/1d"]);
    assert!(shop.operator.json("inspect site ada")["override"].is_null());
}

#[tokio::test]
async fn a_blocked_address_is_not_called_allowed() {
    let shop = Shop::open();
    shop.gate
        .limiter()
        .block("192.0.2.0/24", None)
        .await
        .unwrap();
    let policy = format!("http.block = ['198.51.100.7']{POLICY}");
    let operator = Operator::new(&policy).with("REDIS_URL", shop.redis.url());
    for (target, is_blocked) in [
        ("api 192.0.2.1", true),
        ("api 198.51.100.7", true),
        ("login 192.0.2.1+ada", true),
        ("api 198.51.100.8", false),
    ] {
        let standing = operator.json(&format!("inspect {target}"));
        assert_eq!(
            (&standing["blocked"], &standing["allowed"]),
            (&json!(is_blocked), &json!(!is_blocked)),
            "{target}"
        );
    }
    operator
        .run("inspect api 192.0.2.1")
        .assert(0, &["state      blocked"]);
}

#[tokio::test]
async fn inspect_all_shows_a_uid_under_each_rule_that_can_count_it() {
    let shop = Shop::open();
    assert!(shop.admits("/api", "192.0.2.1", None).await);
    assert!(shop.admits("/site", "192.0.2.1", None).await);
    let used = |uid| {
        let report = shop.operator.json(&format!("inspect --all {uid}"));
        let rules = report["rules"].as_array().unwrap().iter();
        json!(Vec::from_iter(
            rules.map(|one| json!([one["rule"], one["used"]]))
        ))
    };
    assert_eq!(used("192.0.2.1"), json!([["api", 1], ["site", 0]]));
    assert_eq!(used("ip=192.0.2.1"), json!([["api", 1]]));
    assert_eq!(used("host=shop.example"), json!([["site", 1]]));
    let handle = shop.gate.limiter().handle("shop.example").to_string();
    assert_eq!(used(&handle)[5], json!(["site", 1]));

    let run = shop.operator.run("inspect --all ada");
    run.assert(
        0,
        &[
            "pro",
            "50/1d",
            "count by something else: login, sale, pair, net",
        ],
    );
    shop.operator
        .run("inspect --all api ada")
        .assert(2, &["leave out the rule"]);
    shop.operator
        .run("inspect --all ada --tier gold")
        .assert(2, &["no rule has a tier"]);
}

#[tokio::test]
async fn reset_and_grant_give_a_client_its_quota_back() {
    let shop = Shop::open();
    for _ in 0..3 {
        assert!(shop.admits("/api", "192.0.2.1", None).await);
    }
    let run = shop.operator.run("inspect api 192.0.2.1");
    run.assert(0, &["anonymous", "0 of 3, more in", "refused for"]);
    assert_eq!(shop.operator.json("grant api 192.0.2.1 1")["remaining"], 1);
    assert_eq!(shop.operator.json("reset api 192.0.2.1")["remaining"], 3);
    assert!(shop.admits("/api", "192.0.2.1", None).await);

    let run = shop.operator.run("grant api 192.0.2.1 900");
    run.assert(6, &["added 1,", "899 did not fit"]);

    assert_eq!(shop.operator.json("grant sale 2")["remaining"], 2);
    for expected in [true, true, false] {
        assert_eq!(shop.admits("/buy", "192.0.2.1", None).await, expected);
    }
    assert_eq!(shop.operator.json("reset sale")["remaining"], 100);
}

#[tokio::test]
async fn a_ban_by_hand_holds_until_it_is_lifted() {
    let shop = Shop::open();
    for (ip, lift) in [("192.0.2.1", false), ("192.0.2.2", true)] {
        let target = format!("login {ip}+ada+shop@example.com");
        let standing = shop.operator.json(&format!("ban {target}"));
        assert_eq!(
            (&standing["banned"], &standing["allowed"]),
            (&json!(true), &json!(false))
        );
        assert!(standing["retry_after_seconds"].as_f64().unwrap() > 86_000.0);
        if lift {
            assert_eq!(
                shop.operator.json(&format!("unban {target}"))["banned"],
                false
            );
        }
        assert_eq!(shop.admits("/login", ip, None).await, lift);
    }
}

#[test]
fn a_wrong_argument_gets_its_remedy_and_changes_nothing() {
    let shop = Shop::open();
    for (arguments, remedy) in [
        ("reset apu ada", "it has api, login"),
        ("reset api", "give a UID"),
        ("reset api ip=", "no value"),
        ("reset api ip=ada", "not an address"),
        ("reset api 2001:db8::/32", "IPv6 /56"),
        ("reset api ada --tier gold", "anonymous, pro, staff"),
        ("reset api ada --tier staff", "unlimited"),
        ("reset login 192.0.2.1", "join 2 values with +"),
        ("reset pair a+b+c", "%2B"),
        ("reset sale ada", "one counter for everybody"),
        ("ban api ada", "ban = { for = \"24h\" }"),
        ("grant api ada", "\"ada\" is not an amount"),
        ("grant api 5", "give a UID"),
        ("grant sale -5", "whole number"),
        ("grant sale 2000000000000", "10^12"),
        ("grant login 192.0.2.1+ada 5", "use reset"),
    ] {
        shop.operator.run(arguments).assert(2, &[remedy]);
    }
    // The server's own sync has written the fleet's keys.
    let keys = stored_keys(&shop.redis);
    assert!(keys.iter().all(|key| key.contains("{fleet}")), "{keys:?}");
}

#[test]
fn without_redis_nothing_is_done_in_memory() {
    let redis = Redis::start();
    redis.kill();
    for on_outage in ["local", "allow"] {
        let operator = api(&format!(
            "quota = '1/s'\nban.for = '1h'\non_outage = '{on_outage}'"
        ));
        for action in ["inspect", "reset", "grant", "ban", "unban"] {
            let amount = if action == "grant" { " 1" } else { "" };
            let arguments = format!("{action} api 192.0.2.1{amount}");
            operator.run(&arguments).assert(2, &["REDIS_URL"]);
            let run = operator.run(&format!("--redis {} {arguments}", redis.url()));
            run.assert(3, &["Redis"]);
            assert_eq!(run.stdout, "");
        }
    }
}

#[tokio::test]
async fn a_soft_rule_shows_its_overage_and_takes_no_ban() {
    let redis = Redis::start();
    let settings = "quota = '2/day'\nuid = 'caller'\nmode = 'soft'\nban = { for = '1h' }";
    let operator = api(settings).with("REDIS_URL", redis.url());
    let builder = Limiter::builder()
        .prefix("ratelimit")
        .timeout(Duration::from_secs(30));
    let limiter = builder.redis(redis.url()).unwrap();
    let limit = Limit::new("api", Quota::per_day(2)).soft();
    let check = Check::new(&limit, "ada").cost(5);
    assert!(limiter.check_all([check]).await.unwrap().is_allowed());

    let lines = ["used       5", "overage    3", "state      allowed"];
    operator.run("inspect api ada").assert(0, &lines);
    let standing = operator.json("inspect api ada");
    assert_eq!(standing["overage"], 3);
    assert_eq!(standing["soft"], true);
    operator
        .run("inspect --all ada")
        .assert(0, &["allowed, with an overage of 3"]);
    assert!(!operator.run("inspect --all bob").says("overage"));
    operator.run("ban api ada").assert(2, &["\"api\" is soft"]);
}
