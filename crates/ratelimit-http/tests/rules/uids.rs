use std::collections::HashSet;

use ratelimit_http::{Caller, Gate, IfMissing, Uid};

use crate::support::*;

fn per(uid: &str) -> Gate {
    gate([rule("api", 99).per(uid.parse().unwrap())])
}

#[test]
fn each_source_gives_its_bare_value() {
    let ada = Caller::new("ada").attribute("org", "acme");
    #[rustfmt::skip]
    let rows = [
        ("ip", get(), "192.0.2.1"),
        ("ip", get().from("::ffff:192.0.2.2"), "192.0.2.2"),
        ("ip", get().from("2001:db8:0:ff:1:2:3:4"), "2001:db8::/56"),
        ("global", get(), "global"),
        ("caller", get().by(ada.clone()), "ada"),
        ("caller:org", get().by(ada), "acme"),
        ("bearer", get().header("authorization", "bEARER  t0k=="), "t0k=="),
        ("Header: X-Key", get().header("x-key", "a+b%").header("x-key", "a+b%"), "a+b%"),
        ("cookie:id", get().header("cookie", "xid=1").header("cookie", "a=b; id=\"%61da\""), "ada"),
        ("query:key", request("GET /?a=1&%6Bey=a+%62"), "a b"),
        ("route", request("GET /anything"), "*"),
    ];
    for (uid, request, value) in rows {
        assert_eq!(request.uid(&per(uid)), value, "{uid}");
    }
}

#[test]
fn an_ipv6_prefix_sets_the_group() {
    let gate = gate([rule("api", 9).ipv6_prefix(64)]);
    let request = get().from("2001:db8:0:ff:1:2:3:4");
    assert_eq!(request.uid(&gate), "2001:db8:0:ff::/64");
}

#[test]
fn the_spelling_of_a_path_mints_no_counter() {
    let routes = ["/u/{id}/posts", "/u/me/{id}", "/files/{*id}"];
    let by_id = gate([rule("api", 99).routes(routes).per(Uid::path("id"))]);
    let by_route = gate([rule("api", 99).routes(routes).per(Uid::route())]);
    #[rustfmt::skip]
    let rows = [
        ("/u/ada/posts", "ada", routes[0]),
        ("//u//%61da/posts/", "ada", routes[0]),
        ("/u/me/posts", "posts", routes[1]),
        ("/files/a/b", "a/b", routes[2]),
        ("/files//a//%62/", "a/b", routes[2]),
    ];
    for (path, id, template) in rows {
        let request = request(&format!("GET {path}"));
        assert_eq!(request.uid(&by_id), id, "{path}");
        assert_eq!(request.uid(&by_route), template, "{path}");
    }
    assert_eq!(request("GET /u//posts").response(&by_id).status, 400);
}

#[test]
fn sources_in_a_fallback_never_share_a_counter() {
    let gate = per("header:a or header:b or ip");
    assert_eq!(get().header("a", "k=1").uid(&gate), "k=1");
    assert_eq!(get().header("b", "k").uid(&gate), "header:b=k");
    assert_eq!(get().header("a", "").uid(&gate), "ip=192.0.2.1");

    let mut uids = HashSet::from([get().uid(&gate)]);
    let values = [
        "k",
        "192.0.2.1",
        "ip=192.0.2.1",
        "header:b=k",
        "header:a=ip=192.0.2.1",
    ];
    for value in values {
        for name in ["a", "b"] {
            let uid = get().header(name, value).uid(&gate);
            assert!(uids.insert(uid), "{name}: {value}");
        }
    }
}

#[test]
fn closures_in_a_fallback_never_share_a_counter() {
    let custom = |name| Uid::custom(move |request| request.header(name).map(str::to_owned));
    let gate = gate([rule("api", 9).per(custom("a").or(custom("b")).or(custom("c")))]);
    let uids = ["a", "b", "c"].map(|name| get().header(name, "k").uid(&gate));
    assert_eq!(HashSet::from(uids).len(), 3);
}

#[test]
fn values_together_cannot_be_shifted_into_each_other() {
    let gate = per("header:a+header:b");
    let uid = |a, b| get().header("a", a).header("b", b).uid(&gate);
    assert_eq!(uid("x", "y"), "x+y");
    assert_eq!(uid("x+y", "z"), "x%2By+z");
    assert_eq!(uid("x", "y+z"), "x+y%2Bz");
    assert_eq!(uid("x%2By", "z"), "x%252By+z");
}

#[test]
fn a_uid_displays_as_it_parses() {
    let uid = Uid::caller().or(Uid::ip()).and(Uid::header("X-App"));
    let text = "caller+header:x-app or ip+header:x-app";
    assert_eq!(uid.to_string(), text);
    assert_eq!(text.parse::<Uid>().unwrap().to_string(), text);
    for bad in ["", "ipv4", "header", "header:", "ip+", "ip:x", "header:a b"] {
        assert!(bad.parse::<Uid>().is_err(), "{bad:?}");
    }
}

#[test]
fn a_missing_uid_is_a_400_that_names_it() {
    #[rustfmt::skip]
    let rows = [
        ("ip+header:x-account", get().header("x-account", " "), "the x-account header"),
        ("caller or query:key", get().by(Caller::new("")), "an authenticated caller, or the key query parameter"),
        ("bearer", get().header("authorization", "Basic YTpi"), "a bearer token in the authorization header"),
    ];
    for (uid, request, needs) in rows {
        let response = request.response(&per(uid));
        assert_eq!(response.status, 400);
        assert_eq!(
            response.body["detail"],
            format!("The request needs {needs}.")
        );
    }
}

#[test]
fn two_different_values_are_a_400_even_where_none_is_allowed() {
    let bearer = |request: Request, token| request.header("authorization", token);
    let rows = [
        ("header:k", get().header("k", "1").header("k", "2")),
        ("header:k or ip", get().header("k", "").header("k", "2")),
        ("query:k", request("GET /?k=1&%6B=2")),
        ("cookie:k", get().header("cookie", "k=1; %6B=2")),
        ("bearer", bearer(bearer(get(), "Bearer 1"), "Bearer 2")),
    ];
    for (uid, request) in rows {
        let rule = rule("api", 9).per(uid.parse().unwrap());
        let response = request.response(&gate([rule.if_missing(IfMissing::Skip)]));
        assert_eq!(response.status, 400, "{uid}");
    }
}

#[test]
fn skipping_rules_shadows_and_preflights_need_no_uid() {
    let keyed = || rule("keyed", 9).per(Uid::bearer());
    for keyed in [keyed().if_missing(IfMissing::Skip), keyed().shadow()] {
        assert_eq!(get().rules(&gate([keyed, rule("ip", 9)])), ["ip"]);
    }
    let gate = gate([keyed(), rule("ip", 9)]);
    let options = request("OPTIONS /").header("origin", "https://example.com");
    assert_eq!(options.response(&gate).status, 400);
    let preflight = options.header("access-control-request-method", "PUT");
    assert_eq!(preflight.rules(&gate), ["ip"]);
    for (name, value, status) in [
        ("content-length", "0", 200),
        ("content-length", "10", 400),
        ("transfer-encoding", "chunked", 400),
    ] {
        let response = preflight.clone().header(name, value).response(&gate);
        assert_eq!(response.status, status, "{name}: {value}");
    }
}

#[test]
fn a_path_parameter_may_be_in_only_some_routes_if_the_rule_can_do_without() {
    let api = |uid| rule("api", 9).per(uid).routes(["/items/{id}", "/search"]);
    let falling_back = gate([api(Uid::path("id").or(Uid::ip()))]);
    assert_eq!(request("GET /items/7").uid(&falling_back), "7");
    assert_eq!(request("GET /search").uid(&falling_back), "ip=192.0.2.1");
    let skipping = gate([api(Uid::path("id")).if_missing(IfMissing::Skip)]);
    assert_eq!(request("GET /items/7").uid(&skipping), "7");
    assert!(request("GET /search").rules(&skipping).is_empty());
}

#[test]
fn no_peer_address_is_a_500_where_the_address_is_needed() {
    let mut request = get();
    request.peer = None;
    let skipping = gate([rule("api", 9).if_missing(IfMissing::Skip)]);
    assert_eq!(request.response(&skipping).status, 500);
    assert_eq!(request.response(&per("global")).status, 200);
}

#[test]
fn nat64_clients_count_as_their_ipv4_addresses() {
    for (peer, uid) in [
        ("64:ff9b::192.0.2.1", "192.0.2.1"),
        ("64:ff9b::c633:6402", "198.51.100.2"),
        ("64:ff9b:1:fffe::192.0.2.1", "192.0.2.1"),
        ("64:ff9c::192.0.2.1", "64:ff9c::/56"),
    ] {
        assert_eq!(get().from(peer).uid(&per("ip")), uid);
    }
}

#[test]
fn nat64_clients_count_apart_under_every_length_of_the_local_use_prefix() {
    // 192.0.2.33 under a /48, a /56, a /64 and a /96, and 10.1.0.0 under the /48.
    for peer in [
        "64:ff9b:1:c000:2:2100::",
        "64:ff9b:1:c0:0:221::",
        "64:ff9b:1:0:c0:2:2100:0",
        "64:ff9b:1::1:c000:221",
        "64:ff9b:1:a01::",
    ] {
        assert_eq!(get().from(peer).uid(&per("ip")), format!("{peer}/128"));
    }
}

#[test]
fn an_ipv4_prefix_sets_the_group() {
    let gate = gate([rule("api", 9).ipv4_prefix(24)]);
    for (peer, uid) in [
        ("192.0.2.255", "192.0.2.0/24"),
        ("64:ff9b::192.0.2.1", "192.0.2.0/24"),
        ("192.0.3.0", "192.0.3.0/24"),
        ("2001:db8::1", "2001:db8::/56"),
    ] {
        assert_eq!(get().from(peer).uid(&gate), uid);
    }
}

#[test]
fn a_host_has_one_spelling_on_every_protocol() {
    let gate = per("host");
    for (sent, uid) in [
        ("b.example", "b.example"),
        ("B.Example:80", "b.example"),
        ("b.example.:8443", "b.example"),
        ("b.example:", "b.example"),
        ("ada:secret@b.example", "b.example"),
        ("192.0.2.1:80", "192.0.2.1"),
        ("[2001:DB8:0::1]:443", "[2001:db8::1]"),
    ] {
        assert_eq!(get().header("host", sent).uid(&gate), uid);
        assert_eq!(get().over_http2(sent).uid(&gate), uid);
    }
    let both = |host| get().over_http2("b.example:443").header("host", host);
    assert_eq!(both("B.example").uid(&gate), "b.example");
    assert_eq!(both("c.example").statuses(&gate, 1), [400]);
    assert_eq!(get().statuses(&gate, 1), [400]);
}

#[test]
fn the_host_header_is_found_over_http2() {
    let request = get().over_http2("B.example:80");
    assert_eq!(request.uid(&per("header:host")), "B.example:80");
    let both =
        Uid::custom(|request| Some(format!("{} {}", request.header("Host")?, request.host()?)));
    assert_eq!(
        request.uid(&gate([rule("api", 9).per(both)])),
        "B.example:80 b.example"
    );
}

#[test]
fn ignore_case_gives_every_spelling_of_a_name_one_uid() {
    let gate = gate([rule("api", 99).per(Uid::caller()).ignore_case()]);
    let rows: [(&[&str], _); 4] = [
        (
            &["ada", "Ada", " ADA\t", "ＡＤＡ", "\u{a0}ada\u{3000}", "𝐀da"],
            "ada",
        ),
        (&["Zoë", "ZOE\u{308}"], "zoë"),
        (&["Straße", "STRASSE", "STRAẞE"], "strasse"),
        (&["ΟΔΟΣ", "οδος"], "οδοσ"),
    ];
    for (spellings, uid) in rows {
        for name in spellings.iter().chain([&uid]) {
            assert_eq!(get().by(Caller::new(*name)).uid(&gate), uid, "{name:?}");
        }
    }
    assert_eq!(get().by(Caller::new("zoe")).uid(&gate), "zoe");
    assert_eq!(get().by(Caller::new("\u{a0} ")).statuses(&gate, 1), [400]);
}

#[test]
fn ignore_case_folds_values_before_they_are_joined_or_labelled() {
    let uid = "ip+header:x-account or query:Key".parse().unwrap();
    let gate = gate([rule("api", 99).per(uid).ignore_case()]);
    assert_eq!(
        get().header("x-account", "Ada＋1").uid(&gate),
        "192.0.2.1+ada%2B1"
    );
    assert_eq!(request("GET /?Key=+ABC").uid(&gate), "query:Key=abc");
    let not_utf8 = get().header("x-account", b"A\xff").admitted(&gate);
    assert_eq!(not_utf8.uid("api").unwrap(), b"192.0.2.1+a\xff");
}

#[tokio::test]
async fn ignore_case_applies_to_a_handlers_check() {
    let account = |name| rule(name, 1).per(Uid::app());
    let gate = gate([account("folded").ignore_case(), account("exact")]);
    for (rule, uid, is_allowed) in [
        ("folded", "ada", true),
        ("folded", " ADA", false),
        ("exact", "ada", true),
        ("exact", "ADA", true),
    ] {
        assert_eq!(
            gate.check(rule, uid).await.unwrap().is_allowed(),
            is_allowed,
            "{rule} {uid}"
        );
    }
}
