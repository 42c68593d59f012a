//! A setting that has no effect is logged once, and one that works is not.

use ratelimit_http::{Caller, Gate, IfMissing, Policy, Quota, Uid};

use crate::{
    log::{assert_logs_nothing, assert_logs_once},
    support::*,
};

#[test]
fn a_rule_that_can_never_apply_is_logged_at_start_up() {
    let api = || rule("api", 9);
    let agent = || Uid::header("user-agent");
    #[rustfmt::skip]
    let rows = [
        (api().routes(["POST /a/{id}", "/b"]).except(["/a/{*rest}"]), "all of \"POST /a/{id}\""),
        (api().except(["/{*rest}"]), "never applies there"),
        (api().routes(["/a"]).cost_for("/b", 2), "the cost for \"/b\" never applies"),
        (api().routes(["GET /a"]).cost_for("POST", 2), "the cost for \"POST\" never applies"),
        (api().notify_at([80]), "the limiter has no hook"),
        (api().cost(10), "never fits"),
        (api().tier("*", window(1)), "compared whole"),
        (api().per(Uid::caller()).tier("anonymous", window(1)), "add a fallback"),
        (api().per(Uid::caller()).unless_present(Uid::caller()), "never applies"),
        (api().unless_present(Uid::ip()), "never applies"),
        (api().when_one_of(agent(), ["a"]).unless_one_of(agent(), ["a", "b"]), "never applies"),
        (api().when_one_of(Uid::ip(), ["10.1.0.0/16"]).unless_one_of(Uid::ip(), ["10.0.0.0/8"]), "never applies"),
        (api().unless_one_of(agent(), ["Googlebot*"]), "no wildcards"),
        (api().unless_one_of(Uid::bearer(), ["${TOKEN}"]), "variables are not expanded"),
        (api().when_one_of(Uid::query("city"), ["Sa\u{303}o Paulo"]), "separate character"),
        (api().unless_one_of(agent(), ["uptime\u{a0}probe"]), "no-break space"),
        (api().exempt(["0.0.0.0/0", "::/0"]), "covers every address"),
        (api().per(Uid::host()).ipv4_prefix(24), "`ipv4_prefix` has no effect"),
        (api().per(Uid::bearer()).reveal_uids(), "look like secrets"),
        (api().per(Uid::ip().and(Uid::header("X-API-Key"))).reveal_uids(), "\"header:x-api-key\""),
        (api().per(Uid::caller().or(Uid::cookie("id"))).reveal_uids(), "\"cookie:id\""),
        (api().per(Uid::query("access_token")).reveal_uids(), "look like secrets"),
        (api().ignore_case(), "`ignore_case` has no effect"),
        (api().per(Uid::caller().or(Uid::caller().and(Uid::ip()))), "never reaches"),
    ];
    for (rule, words) in rows {
        assert_logs_once(&["\"api\"", words], || gate([rule]));
    }
}

#[test]
fn a_shared_setting_that_defeats_the_rules_is_logged_at_start_up_and_on_a_reload() {
    let policy = || Policy::new([rule("api", 9).routes(["/a"])]);
    #[rustfmt::skip]
    let rows = [
        (policy().exempt(["0.0.0.0/0"]), "no rule applies"),
        (policy().block(["0.0.0.0/0"]), "`block` covers 0.0.0.0/0"),
        (policy().except(["/a"]), "never applies there"),
    ];
    for (wrong, words) in rows {
        assert_logs_once(&[words], || gate(wrong.clone()));
        assert_logs_once(&[words], || gate(policy()).replace(direct(wrong)).unwrap());
    }
}

#[test]
fn settings_that_work_are_not_logged() {
    let rules = [
        rule("odd", 9).routes([
            "/$metadata",
            "/Products(1)",
            "/a,b",
            "/@me",
            "/c++",
            "/café",
            "/%5Bid%5D",
        ]),
        rule("files", 9)
            .routes(["/files/{*rest}"])
            .except(["/files/{name}"]),
        rule("items", 9)
            .routes(["/items/{id}"])
            .except(["/items/new", "GET /items/{id}"]),
        rule("costs", 9)
            .routes(["GET /{a}/b"])
            .cost_for("/a/{b}", 2)
            .cost_for("HEAD", 0),
        rule("tiers", 9)
            .per(Uid::caller().or(Uid::ip()))
            .tier("anonymous", window(1)),
        rule("signed in", 9)
            .per(Uid::caller())
            .unlimited_tier("anonymous"),
        rule("named", 9)
            .per(Uid::caller().or(Uid::ip()))
            .reveal_uids(),
        rule("ipv6", 9).exempt(["0.0.0.0/0"]),
        rule("any type", 9).when_one_of(Uid::header("accept"), ["*/*"]),
        rule("others", 9)
            .when_present(Uid::caller())
            .unless_one_of(Uid::caller(), ["ada"]),
    ];
    let policy = Policy::new(rules).trusted_hops(1);
    assert_logs_nothing(|| gate(policy.client_ip_header("x-real-ip")));
}

fn behind(policy: impl FnOnce(Policy) -> Policy) -> Gate {
    gate(policy(Policy::new([rule("api", 9_999)])))
}

#[test]
fn proxy_settings_that_do_not_fit_the_traffic_are_logged_once() {
    let trusting = || behind(|policy| policy.trusted_proxies(["10.0.0.1"]));
    let hops = |hops| behind(|policy| policy.trusted_hops(hops));
    let proxy = || get().from("10.0.0.1");
    let forwarded = |value| proxy().header("x-forwarded-for", value);
    #[rustfmt::skip]
    let rows = [
        (trusting(), proxy().header("x-real-ip", "192.0.2.1"), "set client_ip_header to \"x-real-ip\""),
        (hops(1), proxy().header("forwarded", "for=192.0.2.1"), "set client_ip_header to \"forwarded\""),
        (behind(|policy| policy), proxy().header("x-real-ip", "192.0.2.1"), "not a trusted proxy"),
        (trusting(), forwarded("unknown\x1b[2J"), r#"entry "unknown\x1b[2J""#),
        (trusting(), forwarded("192.0.2.1, 10.0.0.2"), "10.0.0.2 counts as the client"),
        (hops(2), forwarded("192.0.2.1"), "lists only 1"),
        (hops(1), get().over_unix_socket(), "no address in x-forwarded-for"),
        (trusting(), get().over_unix_socket(), "set trusted_hops"),
    ];
    for (gate, request, words) in rows {
        assert_logs_once(&[words], || request.statuses(&gate, 3));
    }
}

#[test]
fn a_proxy_that_never_forwards_is_logged_but_its_health_checks_are_not() {
    let gate = behind(|policy| policy.trusted_hops(1));
    assert_logs_once(&["make the proxy send it"], || get().statuses(&gate, 2_100));

    let gate = behind(|policy| policy.trusted_hops(1));
    assert_logs_nothing(|| {
        get().statuses(&gate, 10);
        get().header("x-forwarded-for", "10.1.2.3").admitted(&gate);
        get().statuses(&gate, 1_100)
    });
}

#[test]
fn an_own_quota_for_an_unknown_rule_is_logged_once_for_each_name() {
    let gate = gate([rule("api", 99)]);
    let with_quota = |name| Caller::new("ada").quota(name, window(50));
    assert_logs_nothing(|| get().by(with_quota("api")).statuses(&gate, 3));
    assert_logs_once(&["\"apo\"", "Caller::quota"], || {
        get().by(with_quota("apo")).statuses(&gate, 3)
    });
    assert_logs_once(&["\"API\""], || gate.limit_for("api", &with_quota("API")));
}

#[test]
fn an_own_quota_of_another_algorithm_applies_and_is_logged_once() {
    let gate = gate([rule("api", 1)]);
    get().admitted(&gate);
    let own = get().by(Caller::new("ada").quota("api", Quota::per_day(2)));
    assert_logs_once(&["\"api\"", "token-bucket", "fixed-window"], || {
        assert_eq!(own.statuses(&gate, 3), [200, 200, 429]);
    });
}

#[test]
fn authentication_that_runs_too_late_is_logged_once() {
    let signed_in = get().header("authorization", "Bearer token");
    for rule in [
        rule("api", 9_999).per(Uid::caller()),
        rule("api", 9_999).per(Uid::caller().or(Uid::ip())),
        rule("api", 9_999).tier("pro", window(1)),
        rule("api", 9_999).when_present(Uid::caller()),
    ] {
        let words = ["run authentication before the rate limiter"];
        assert_logs_once(&words, || signed_in.statuses(&gate([rule.clone()]), 9));
        assert_logs_once(&words, || get().statuses(&gate([rule.clone()]), 1_100));
        assert_logs_nothing(|| {
            let gate = gate([rule]);
            signed_in.statuses(&gate, 1);
            signed_in.clone().by(Caller::new("ada")).admitted(&gate);
            signed_in.statuses(&gate, 9)
        });
    }
    assert_logs_nothing(|| signed_in.statuses(&gate([rule("api", 9)]), 9));
    // A layer further in applies this one, after authentication.
    let inner = || rule("user", 9).per(Uid::caller()).by_name();
    assert_logs_nothing(|| signed_in.statuses(&gate([inner()]), 9));
}

#[test]
fn a_rule_that_skips_every_request_is_logged_once() {
    let by_key = || {
        gate([rule("api", 9)
            .per(Uid::header("x-api-kee"))
            .if_missing(IfMissing::Skip)])
    };
    assert_logs_once(&["\"api\"", "the x-api-kee header"], || {
        get().statuses(&by_key(), 2_100)
    });
    assert_logs_nothing(|| {
        let gate = by_key();
        get().header("x-api-kee", "k").admitted(&gate);
        get().statuses(&gate, 1_100)
    });
}
