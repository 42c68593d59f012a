//! What only the user can know is an error until it is said.

use ratelimit_http::{Caller, Gate, HeaderStyle, Limiter, Policy, Quota, Rule, Uid};

use crate::support::*;

fn global(name: &str, count: u64) -> Rule {
    rule(name, count).per(Uid::global())
}

fn error(limiter: &Limiter, policy: impl Into<Policy>) -> String {
    crate::log::capture();
    Gate::new(limiter.clone(), policy).unwrap_err().to_string()
}

#[test]
fn whatever_goes_by_the_address_needs_a_word_on_proxies() {
    let of = |rule: Rule| Policy::new([rule]);
    let range = ["192.0.2.0/24"];
    for policy in [
        of(rule("api", 1)),
        of(rule("api", 1).shadow()),
        of(rule("api", 1).per(Uid::caller().or(Uid::ip()))),
        of(global("api", 1).exempt(range)),
        of(global("api", 1).unless_one_of(Uid::ip(), range)),
        of(global("api", 1)).block(range),
        of(global("api", 1)).exempt(range),
        of(rule("api", 1)).trusted_proxies([""; 0]),
    ] {
        let error = error(&Limiter::memory(), policy.clone());
        for choice in ["trusted_hops = 0", "trusted_hops = 1", "trusted_proxies"] {
            assert!(error.contains(choice), "{error}");
        }
        Gate::new(Limiter::memory(), policy.clone().trusted_hops(0)).unwrap();
        Gate::new(Limiter::memory(), policy.trusted_proxies(range)).unwrap();
    }
}

#[tokio::test]
async fn with_no_word_on_proxies_a_proxy_is_never_taken_for_the_client() {
    crate::log::capture();
    let by_closure = Uid::custom(|request| Some(request.client_ip()?.to_string()));
    let gate = Gate::new(Limiter::memory(), [rule("api", 1).per(by_closure)]).unwrap();
    assert_eq!(get().statuses(&gate, 1), [400]);
    let error = gate.block("192.0.2.1", None).await.unwrap_err();
    assert!(error.to_string().contains("trusted_hops"), "{error}");
}

#[test]
fn one_name_cannot_have_two_quotas() {
    let limiter = Limiter::memory();
    let line = line!() + 1;
    let strict = Gate::new(limiter.clone(), [global("api", 2)]).unwrap();
    let message = error(&limiter, [global("other", 9), global("api", 100)]);
    for part in [
        "\"api\"",
        "100/1m",
        "2/1m",
        &format!("start_up.rs:{line}:"),
        "rename",
    ] {
        assert!(message.contains(part), "no {part} in {message}");
    }
    assert!(error(&limiter, [global("api", 2).tier("pro", window(9))]).contains("other tiers"));

    let same = Gate::new(limiter.clone(), [global("api", 2)]).unwrap();
    assert_eq!(
        [get().statuses(&strict, 1), get().statuses(&same, 2)].concat(),
        [200, 200, 429]
    );
    drop((strict, same));
    Gate::new(limiter, [global("api", 100)]).unwrap();
}

#[test]
fn a_new_policy_cannot_take_another_gates_name_but_gates_can_change_one_in_turn() {
    let limiter = Limiter::memory();
    let gates =
        ["api", "api", "other"].map(|name| Gate::new(limiter.clone(), [global(name, 2)]).unwrap());
    assert!(gates[2].replace([global("api", 100)]).is_err());
    assert!(gates[2].limit("other").is_some());
    gates[0].replace([global("api", 3)]).unwrap();
    gates[1].replace([global("api", 3)]).unwrap();
}

#[test]
fn a_tier_is_the_same_in_any_case() {
    let gate = gate([rule("api", 1).per(Uid::caller()).tier("Pro", window(2))]);
    for tier in ["Pro", "pro", " PRO "] {
        assert_eq!(
            get().by(Caller::new(tier).tier(tier)).statuses(&gate, 3),
            [200, 200, 429]
        );
    }
    let twice = global("api", 1)
        .tier("pro", window(2))
        .unlimited_tier("Pro");
    assert!(error(&Limiter::memory(), [twice]).contains("\"Pro\" is set twice"));
}

#[test]
fn in_openais_style_a_name_must_fit_a_header() {
    let policy = Policy::new([Rule::new("my rule", Quota::per_day(1)).per(Uid::global())]);
    assert!(
        error(&Limiter::memory(), policy.headers(HeaderStyle::OpenAi))
            .contains("not a header name")
    );
}

#[test]
fn a_route_that_would_never_match_is_an_error() {
    let api = || global("api", 9);
    #[rustfmt::skip]
    let rows = [
        (api().routes(["/items/<id>"]), "write a parameter as {id}"),
        (api().routes(["GET /items/[id]"]), "write a parameter as {id}"),
        (api().except(["/items/<int:id>"]), "write a parameter as {id}"),
        (api().cost_for("/docs/[...slug]", 2), "{*rest}"),
        (api().routes([r"/items/(\d+)"]), "no regular expression"),
        (api().routes(["/login$"]), "no regular expression"),
        (api().routes(["/a,/b"]), "quotes of its own"),
        (api().routes(["/a/../b"]), "the path that it leads to"),
        (api().routes(["/$VERSION/items"]), "variables are not expanded"),
        (api().routes(["/login\u{200b}"]), "invisible character"),
    ];
    for (rule, words) in rows {
        let error = error(&Limiter::memory(), [rule]);
        assert!(
            error.contains("\"api\"") && error.contains(words),
            "{error}"
        );
    }
}

#[test]
fn a_shared_setting_that_defeats_the_rules_is_an_error() {
    let policy = || Policy::new([rule("api", 9)]);
    #[rustfmt::skip]
    let rows = [
        (policy().trusted_proxies(["0.0.0.0/0"]), "set `trusted_hops` instead"),
        (policy().trusted_proxies(["::/1", "8000::/1"]), "covers ::/0"),
        (policy().client_ip_header("x-real-ip"), "trusted_hops = 1"),
        (policy().client_ip_header("x-real-ip").trusted_hops(0), "never be read"),
        (policy().except(["/static/<path>"]).trusted_hops(0), "plain text"),
    ];
    for (policy, words) in rows {
        let error = error(&Limiter::memory(), policy);
        assert!(error.contains(words), "{error}");
    }
}
