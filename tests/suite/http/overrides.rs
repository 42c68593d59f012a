use std::time::Duration;

use futures_util::future::join_all;
use test_servers::Proxy;
use tower_ratelimit_redis::{Gate, Limiter, OverrideQuota, Policy, Quota, Rule, Uid};

use crate::harness::{App, HOUR, PATIENCE, Stack, direct};

on_every_stack!(
    an_override_beats_the_tier_and_shows_in_the_headers,
    an_unlimited_uid_has_the_headers_of_its_other_rules_only,
    a_block_refuses_every_route_that_is_not_excepted,
    a_blocked_caller_is_refused_on_every_route_that_is_not_excepted,
    an_unlimited_tier_cannot_hide_from_its_override_behind_two_uids,
);

on_redis!(a_new_process_applies_them_to_its_first_request);

fn api() -> Rule {
    let api = Rule::new("api", Quota::per_day(2)).per(Uid::caller());
    api.tier("pro", Quota::per_day(50)).unlimited_tier("staff")
}

async fn an_override_beats_the_tier_and_shows_in_the_headers(stack: Stack) {
    let gate = stack.gate([api()]);
    let app = App::start(stack.framework, gate.clone());
    let (limiter, limit) = (gate.limiter(), gate.limit("api").unwrap());
    let request = |user, tier: &str| app.get("/ok").user(user).header("x-tier", tier);
    assert_eq!(request("ada", "pro").status().await, 200);

    let set = limiter.set_override(&limit, "ada", Quota::per_day(3), HOUR);
    set.await.unwrap();
    for (tier, status, remaining) in [("pro", 200, 1), ("staff", 200, 0), ("staff", 429, 0)] {
        let reply = request("ada", tier).send().await;
        let seen = (reply.status, reply.quota("api"), reply.remaining("api"));
        assert_eq!(seen, (status, 3, remaining), "{tier}");
    }
    assert!(!request("bob", "staff").send().await.has_limit_headers());
    assert_eq!(request("", "staff").status().await, 200);
    assert_eq!(request("bob", "pro").send().await.quota("api"), 50);

    limiter.clear_override(&limit, "ada").await.unwrap();
    assert_eq!(request("ada", "pro").send().await.quota("api"), 50);
}

async fn an_unlimited_uid_has_the_headers_of_its_other_rules_only(stack: Stack) {
    let gate = stack.gate([api(), Rule::new("ip", Quota::per_day(4))]);
    let app = App::start(stack.framework, gate.clone());
    let (limiter, limit) = (gate.limiter(), gate.limit("api").unwrap());
    let set = limiter.set_override(&limit, "ada", OverrideQuota::Unlimited, None);
    set.await.unwrap();
    for status in [200, 200, 200, 200, 429] {
        let reply = app.get("/ok").user("ada").send().await;
        assert_eq!((reply.status, reply.rules()), (status, vec!["ip".into()]));
    }
}

async fn a_block_refuses_every_route_that_is_not_excepted(stack: Stack) {
    let policy = Policy::from([api().routes(["/login"])]);
    let gate = stack.gate(policy.trusted_proxies(["127.0.0.1"]).except(["/healthz"]));
    let app = App::start(stack.framework, gate.clone());
    let from = |address, path| app.get(path).user("ada").forwarded_for(address);
    gate.limiter().block("203.0.113.0/24", HOUR).await.unwrap();
    for path in ["/ok", "/login"] {
        let detail = from("203.0.113.7", path).send().await.detail(403);
        assert_eq!(detail, "requests from this address are blocked.");
    }
    assert_eq!(from("203.0.113.7", "/healthz").status().await, 200);
    assert_eq!(
        from("203.0.114.7", "/login").send().await.remaining("api"),
        1
    );

    gate.limiter().unblock("203.0.113.0/24").await.unwrap();
    assert_eq!(from("203.0.113.7", "/ok").status().await, 200);
}

async fn a_blocked_caller_is_refused_on_every_route_that_is_not_excepted(stack: Stack) {
    let policy = Policy::from([api().routes(["/login"])]);
    let gate = stack.gate(policy.exempt(["127.0.0.1"]).except(["/healthz"]));
    let app = App::start(stack.framework, gate.clone());
    gate.block_caller("eve", HOUR).await.unwrap();
    for path in ["/ok", "/login"] {
        let staff = app.get(path).user("eve").header("x-tier", "staff");
        assert_eq!(
            staff.send().await.detail(403),
            "requests from this client are blocked."
        );
        assert_eq!(app.get(path).user("ada").status().await, 200);
        assert_eq!(app.get(path).status().await, 200);
    }
    assert_eq!(app.get("/healthz").user("eve").status().await, 200);

    assert!(gate.unblock_caller("eve").await.unwrap());
    assert_eq!(app.get("/ok").user("eve").status().await, 200);
}

async fn a_new_process_applies_them_to_its_first_request(stack: Stack) {
    let operator = stack.gate([api()]);
    let (limiter, limit) = (operator.limiter(), operator.limit("api").unwrap());
    let set = limiter.set_override(&limit, "ada", Quota::per_day(0), None);
    set.await.unwrap();
    limiter.block("203.0.113.7", None).await.unwrap();
    operator.block_caller("eve", None).await.unwrap();
    operator
        .set_override_for_all("api", None, "0", None)
        .await
        .unwrap();

    let proxy = Proxy::to(stack.redis().port());
    proxy.set_delay(Duration::from_millis(50));
    let new = Limiter::builder()
        .prefix("ratelimit")
        .timeout(PATIENCE)
        .redis(proxy.url());
    let policy = Policy::from([api()]).trusted_proxies(["127.0.0.1"]);
    let app = App::start(
        stack.framework,
        Gate::new(new.unwrap(), direct(policy)).unwrap(),
    );
    let staff = |user| app.get("/ok").user(user).header("x-tier", "staff");
    let requests = [
        staff("ada"),
        staff("bob"),
        staff("bob").forwarded_for("203.0.113.7"),
        staff("eve"),
        app.get("/ok").user("bob"),
    ];
    let statuses = join_all(requests.iter().map(|request| request.status()));
    assert_eq!(statuses.await, [429, 200, 403, 403, 429]);
}

async fn an_unlimited_tier_cannot_hide_from_its_override_behind_two_uids(stack: Stack) {
    let gate = stack.gate([api().per(Uid::header("x-api-key"))]);
    let app = App::start(stack.framework, gate.clone());
    let (limiter, limit) = (gate.limiter(), gate.limit("api").unwrap());
    let set = limiter.set_override(&limit, "k1", Quota::per_day(0), None);
    set.await.unwrap();
    let staff = app.get("/ok").user("ada").header("x-tier", "staff");
    assert_eq!(staff.status().await, 200);
    let request = staff.header("x-api-key", "k1");
    assert_eq!(request.status().await, 429);
    assert_eq!(request.header("x-api-key", "k2").status().await, 400);
}
