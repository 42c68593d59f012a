use ratelimit_http::{Caller, Policy, Uid};

use crate::support::*;

#[test]
fn a_route_meets_every_spelling_that_could_reach_its_handler() {
    #[rustfmt::skip]
    let rows = [
        ("/login", "POST /login", true),
        ("/login", "POST /%6Cogin", true),
        ("/login", "POST /%6c%6f%67%69%6e", true),
        ("/login", "POST //login/", true),
        ("/login/", "POST /login", true),
        ("/login", "POST /login?next=/", true),
        ("/login", "POST /Login", false),
        ("/login", "POST /%256Cogin", false),
        ("/login", "POST /login/more", false),
        ("/", "GET /", true),
        ("/", "GET /a", false),
        ("/café", "GET /caf%C3%A9", true),
        ("/a/b", "GET /a%2Fb", false),
        ("/v1/models:predict", "POST /v1/models%3Apredict", true),
        ("/items/{id}", "GET /items/a%2Fb", true),
        ("/items/{id}", "GET /items/%FF", true),
        ("/items/{id}", "GET /items/", false),
        ("/items/{id}", "GET /items/a/b", false),
        ("/items/{id}/edit", "GET /items//edit", true),
        ("/files/{*rest}", "GET /files/a/b/c", true),
        ("/files/{*rest}", "GET /files/", true),
        ("/files/{*rest}", "GET /files", false),
        ("GET /a", "HEAD /a", true),
        ("get  /a ", "GET /a", true),
        ("HEAD /a", "GET /a", false),
        ("GET /a", "POST /a", false),
        ("DELETE", "DELETE /", true),
        ("DELETE", "DELETE /a/b", true),
        ("DELETE", "GET /a/b", false),
    ];
    for (route, line, matches) in rows {
        let gate = gate([rule("api", 9).routes([route])]);
        let matched = !request(line).rules(&gate).is_empty();
        assert_eq!(matched, matches, "{route} and {line}");
    }
}

#[test]
fn overlapping_rules_all_apply_once_and_in_order() {
    let gate = gate([
        rule("rest", 9).routes(["/{*rest}"]),
        rule("all", 9),
        rule("other", 9).routes(["/other"]),
        rule("item", 9).routes(["/items/{id}", "GET /items/new", "/{kind}/new"]),
    ]);
    let rules = request("GET /items/new").rules(&gate);
    assert_eq!(rules, ["rest", "all", "item"]);
}

#[test]
fn one_rule_among_ten_thousand_is_found() {
    let rules = (0..10_000).map(|n| rule(&format!("r{n}"), 1).routes([format!("/{n}/{{id}}")]));
    let gate = gate(Policy::new(rules));
    assert_eq!(request("GET /7311/a").rules(&gate), ["r7311"]);
}

#[test]
fn an_exception_holds_only_in_its_plain_spelling() {
    let except = ["/healthz", "GET /static/{*rest}", "/u/{id}", "/é"];
    let gates = [
        gate([rule("api", 99).except(except)]),
        gate(Policy::new([rule("api", 99)]).except(except)),
    ];
    #[rustfmt::skip]
    let rows = [
        ("GET /healthz", true), ("GET /healthz?full", true), ("HEAD /static/a/b.css", true),
        ("GET /u/1", true), ("GET /%C3%A9", true),
        ("GET /healthz/", false), ("GET //healthz", false), ("GET /%68ealthz", false),
        ("POST /static/a", false), ("GET /static/../admin", false), ("GET /u/..", false),
        ("GET /static/a/%2e%2E/x", false), ("GET /static/..%2Fadmin", false), ("GET /u//", false),
    ];
    for gate in &gates {
        for (line, excepted) in rows {
            assert_eq!(request(line).rules(gate).is_empty(), excepted, "{line}");
        }
    }
}

#[test]
fn exempt_clients_and_unmet_conditions_leave_a_rule_out() {
    let rules = [
        rule("a", 9).exempt(["198.51.100.0/24", "2001:db8::1", "::ffff:10.0.0.0/104"]),
        rule("b", 9)
            .when(|request| request.header("X-Batch").is_some())
            .when(|request| request.query("dry").is_none()),
    ];
    let gate = gate(Policy::new(rules).exempt(["203.0.113.7"]));
    let batch = |line| request(line).header("x-batch", "1");
    assert_eq!(batch("GET /").rules(&gate), ["a", "b"]);
    assert_eq!(batch("GET /?dry=1").rules(&gate), ["a"]);
    assert_eq!(get().from("2001:db8::2").rules(&gate), ["a"]);
    for ip in ["::ffff:198.51.100.255", "2001:db8::1", "10.9.9.9"] {
        assert_eq!(batch("GET /").from(ip).rules(&gate), ["b"], "{ip}");
    }
    assert!(batch("GET /").from("203.0.113.7").rules(&gate).is_empty());
}

#[test]
fn the_most_specific_cost_wins() {
    let gate = gate([rule("api", 999)
        .cost_with(|request| request.query("n").map_or(1, |n| n.parse().unwrap()))
        .cost_for("DELETE", 2)
        .cost_for("/items/{*rest}", 3)
        .cost_for("/items/new", 5)
        .cost_for("GET /items/{id}", 4)
        .cost_for("GET /items/new", 6)
        .cost_for("HEAD /items/new", 0)]);
    #[rustfmt::skip]
    let rows = [
        ("GET /", 1), ("GET /?n=7", 7), ("DELETE /?n=7", 2), ("DELETE /items/1", 3),
        ("HEAD /items/1", 4), ("PUT /items/%6Eew", 5), ("GET /items/new", 6), ("HEAD /items/new", 0),
    ];
    for (line, cost) in rows {
        let admission = request(line).admitted(&gate);
        assert_eq!(admission.usages()[0].cost(), cost, "{line}");
    }
}

#[test]
fn an_unusual_spelling_can_raise_a_cost_but_not_lower_it() {
    let gate = gate([rule("api", 999)
        .cost(3)
        .cost_for("PUT", 2)
        .cost_for("/usage", 0)
        .cost_for("/search", 7)
        .cost_for("/files/{*rest}", 5)
        .cost_for("/files/index", 1)]);
    #[rustfmt::skip]
    let rows = [
        ("GET /usage", 0), ("GET //usage", 3), ("GET /%75sage", 3), ("GET /usage/", 3),
        ("PUT //usage", 2), ("PUT /a/../b", 2), ("GET //search", 7),
        ("GET /files/index", 1), ("GET /files/%69ndex", 5), ("GET //files/index", 5),
    ];
    for (line, cost) in rows {
        let admission = request(line).admitted(&gate);
        assert_eq!(admission.usages()[0].cost(), cost, "{line}");
    }
}

#[test]
fn a_callers_own_quota_beats_its_tier_which_beats_the_rule() {
    let gate = gate([rule("api", 10)
        .tier("anonymous", window(1))
        .tier("pro", window(100))
        .unlimited_tier("internal")]);
    let count = |request: Request| {
        let admission = request.admitted(&gate);
        let usage = admission.usages().first();
        usage.map(|usage| usage.limit().quota().count())
    };
    let ada = || Caller::new("ada");
    assert_eq!(count(get()), Some(1));
    assert_eq!(count(get().from("::1").by(Caller::new(""))), Some(1));
    assert_eq!(count(get().by(ada())), Some(10));
    assert_eq!(count(get().by(ada().tier("unlisted"))), Some(10));
    assert_eq!(count(get().by(ada().tier("pro"))), Some(100));
    assert_eq!(count(get().by(ada().tier("internal"))), None);
    let own = ada().tier("internal").quota("api", window(7));
    assert_eq!(count(get().by(own.quota("other", window(8)))), Some(7));
}

#[test]
fn grpc_health_checks_pass_unless_a_rule_names_them() {
    let gate = gate([
        rule("all", 9),
        rule("posts", 9).routes(["POST /{service}/{method}"]),
        rule("watch", 9).routes(["/grpc.health.v1.Health/Watch"]),
    ]);
    let call = |method: &str| request(&format!("POST /grpc.health.v1.Health/{method}"));
    let typed = |method| call(method).header("content-type", "application/grpc+proto");
    let grpc = |method| typed(method).header("te", "trailers");
    assert_eq!(typed("Check").rules(&gate), ["all", "posts"]);
    assert!(grpc("Check").rules(&gate).is_empty());
    assert_eq!(grpc("Watch").rules(&gate), ["watch"]);
    assert_eq!(grpc("Other").rules(&gate), ["all", "posts"]);
    assert_eq!(call("Check").rules(&gate), ["all", "posts"]);
}

#[test]
fn a_refusal_by_one_rule_charges_no_other() {
    let gate = gate([rule("user", 1), rule("all", 10).per(Uid::global())]);
    assert_eq!(get().statuses(&gate, 3), [200, 429, 429]);
    let admission = get().from("192.0.2.2").admitted(&gate);
    assert_eq!(admission.usages()[1].remaining(), 8);
}

#[test]
fn a_replaced_policy_keeps_the_usage_and_a_bad_one_changes_nothing() {
    let gate = gate([rule("api", 2)]);
    assert_eq!(get().statuses(&gate, 3), [200, 200, 429]);
    assert!(
        gate.replace(direct([rule("api", 9).routes(["nope"])]))
            .is_err()
    );
    assert_eq!(get().statuses(&gate, 1), [429]);
    gate.clone().replace(direct([rule("api", 3)])).unwrap();
    assert_eq!(get().statuses(&gate, 2), [200, 429]);
}

#[tokio::test]
async fn an_app_rule_is_left_to_the_handler() {
    let gate = gate([rule("sms", 5).per(Uid::app()).cost(2)]);
    assert!(get().rules(&gate).is_empty());
    let in_task = gate.clone();
    let decision = tokio::spawn(async move { in_task.check("sms", "+15550100").await });
    assert_eq!(decision.await.unwrap().unwrap().remaining(), Some(3));
    let error = gate.check("smss", "+15550100").await.unwrap_err();
    assert_eq!(error.kind(), ratelimit_http::ErrorKind::Invalid);
    assert_eq!(error.to_string(), r#"the policy has no rule named "smss""#);
}

#[test]
fn a_handler_gets_the_limit_of_a_callers_tier() {
    let sms = rule("sms", 5).per(Uid::app()).tier("anonymous", window(1));
    let gate = gate([sms.tier("pro", window(50)).unlimited_tier("staff")]);
    let count = |caller: Caller| {
        let limit = gate.limit_for("sms", &caller).unwrap();
        limit.map(|limit| limit.quota().count())
    };
    let ada = || Caller::new("ada");
    assert_eq!(count(Caller::new("")), Some(1));
    assert_eq!(count(ada()), Some(5));
    assert_eq!(count(ada().tier("pro")), Some(50));
    assert_eq!(count(ada().tier("pro").quota("sms", window(7))), Some(7));
    assert_eq!(count(ada().tier("staff")), None);
    assert!(gate.limit_for("smss", &ada()).is_err());
}

#[test]
fn a_get_route_covers_a_websocket_over_http2_but_no_tunnel() {
    let gate = gate([
        rule("socket", 9).routes(["GET /ws", "GET /"]),
        rule("connect", 9).routes(["CONNECT"]),
        rule("post", 9).routes(["POST /ws"]),
    ]);
    let http2 = |line| request(line).over_http2("a.example");
    assert_eq!(http2("CONNECT /ws").rules(&gate), ["socket", "connect"]);
    assert_eq!(http2("CONNECT ").rules(&gate), ["connect"]);
    assert_eq!(http2("GET /ws").rules(&gate), ["socket"]);
}
