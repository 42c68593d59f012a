use std::{cell::Cell, net::SocketAddr};

use ratelimit_http::{
    Caller, Policy, Rule, Uid,
    internal::{Admitting, HeaderValues, RequestView, admit},
};

use crate::support::*;

fn source(text: &str) -> Uid {
    text.parse().unwrap()
}

#[test]
fn when_and_unless_are_opposites_for_every_source() {
    let ada = || get().by(Caller::new("ada").attribute("org", "acme"));
    let agent = |name| get().header("user-agent", name);
    // No values means "present".
    #[rustfmt::skip]
    let rows: [(_, &[&str], _, _); 13] = [
        ("caller", &[], ada(), get().by(Caller::new(""))),
        ("caller:org", &["acme", "other"], ada(), get().by(Caller::new("acme"))),
        ("host", &["API.example:443"], get().header("host", "api.Example."), get().header("host", "www.example")),
        ("host", &["api.example"], get().over_http2("api.example:8443"), get()),
        ("header:user-agent", &["probe/1"], agent(" probe/1"), agent("Probe/1")),
        ("header:user-agent", &["probe/1"], agent("probe/1"), agent("probe/1.1")),
        ("bearer", &[], get().header("authorization", "Bearer t"), get().header("authorization", "Basic t")),
        ("cookie:plan", &["a b"], get().header("cookie", "x=1; plan=a%20b"), get()),
        ("query:page", &[], request("GET /?%70age=2"), request("GET /?page=")),
        ("ip", &["10.0.0.0/8", "2001:db8::1"], get().from("64:ff9b::10.1.2.3"), get().from("11.0.0.0")),
        ("ip", &["10.0.0.0/8", "2001:db8::1"], get().from("2001:db8::1"), get().from("2001:db8::2")),
        ("path:id", &["7"], request("GET /items/%37"), request("GET /items/8")),
        ("route", &["/items/{id}"], request("GET /items/7"), get()),
    ];
    for (name, values, meets, fails) in rows {
        let base = |name| rule(name, 9).routes(["/", "/items/{id}"]);
        let gate = gate(if values.is_empty() {
            [
                base("when").when_present(source(name)),
                base("unless").unless_present(source(name)),
            ]
        } else {
            [
                base("when").when_one_of(source(name), values),
                base("unless").unless_one_of(source(name), values),
            ]
        });
        assert_eq!(meets.rules(&gate), ["when"], "{name}");
        assert_eq!(fails.rules(&gate), ["unless"], "{name}");
    }
}

#[test]
fn every_when_must_hold_and_any_unless_leaves_the_rule_out() {
    let has = |name| Uid::query(name);
    let api = rule("api", 9).when_present(has("a")).when_present(has("b"));
    let gate = gate([api.unless_present(has("x")).unless_present(has("y"))]);
    for (query, applies) in [
        ("a=1&b=1", true),
        ("a=1", false),
        ("b=1", false),
        ("a=1&b=1&x=1", false),
        ("a=1&b=1&y=1", false),
    ] {
        let rules = request(&format!("GET /?{query}")).rules(&gate);
        assert_eq!(!rules.is_empty(), applies, "{query}");
    }
}

#[test]
fn a_repeated_value_gets_a_request_out_of_no_rule() {
    let gate = gate([
        rule("csv", 9).when_one_of(Uid::query("as"), ["csv", "tsv"]),
        rule("paid", 9).unless_one_of(Uid::query("as"), ["text"]),
    ]);
    for line in [
        "GET /?as=text&as=csv",
        "GET /?as=csv&as=text",
        "GET /?as=csv&as=tsv",
    ] {
        assert_eq!(request(line).rules(&gate), ["csv", "paid"], "{line}");
    }
    assert!(request("GET /?as=text&as=text").rules(&gate).is_empty());
}

#[test]
fn rules_that_share_conditions_all_apply_once_and_in_order() {
    let on = |name, hosts: &[&str]| rule(name, 9).when_one_of(Uid::host(), hosts);
    let gate = gate([
        on("both", &["a.example", "b.example"]),
        rule("all", 9),
        on("routed", &["a.example"]).routes(["/x", "/{any}"]),
        on("other route", &["a.example"]).routes(["/y"]),
        on("near", &["a.example"]).when_one_of(Uid::ip(), ["192.0.2.0/24"]),
        on("nearer", &["a.example"]).when_one_of(Uid::ip(), ["192.0.2.1"]),
        on("far", &["a.example"]).when_one_of(Uid::ip(), ["192.0.3.0/24"]),
        on("other host", &["b.example"]),
    ]);
    let rules = request("GET /x").header("host", "a.example").rules(&gate);
    assert_eq!(rules, ["both", "all", "routed", "near", "nearer"]);
}

#[test]
fn each_of_many_conditions_counts() {
    let names = || (0..40).map(|n| format!("q{n:02}"));
    let api = names().fold(rule("api", 9), |rule, name| {
        rule.when_present(Uid::query(name))
    });
    let gate = gate([api]);
    let query = |count| String::from_iter(names().take(count).map(|name| name + "=1&"));
    assert_eq!(
        request(&format!("GET /?{}", query(40))).rules(&gate),
        ["api"]
    );
    assert!(
        request(&format!("GET /?{}", query(39)))
            .rules(&gate)
            .is_empty()
    );
}

/// Counts how often the rules look up a header.
struct Counting(Request, Cell<usize>);

impl RequestView for Counting {
    fn method(&self) -> &str {
        self.0.method()
    }

    fn path(&self) -> &str {
        self.0.path()
    }

    fn query(&self) -> Option<&str> {
        self.0.query()
    }

    fn headers(&self, name: &str) -> HeaderValues<'_> {
        self.1.set(self.1.get() + 1);
        self.0.headers(name)
    }

    fn peer(&self) -> Option<SocketAddr> {
        self.0.peer()
    }

    fn caller(&self) -> Option<&Caller> {
        None
    }
}

#[test]
fn rules_that_a_request_does_not_match_add_nothing_to_its_work() {
    // Each rule starts with a condition that holds, so testing it at all would look up a header.
    let shapes: [fn(Rule, usize) -> Rule; 4] = [
        |rule, n| rule.when_one_of(Uid::host(), [format!("t{n}.example")]),
        |rule, n| {
            rule.when_one_of(Uid::host(), [format!("t{n}.example")])
                .routes(["/7"])
        },
        |rule, n| rule.routes([format!("/{n}")]),
        |rule, n| rule.when_one_of(Uid::ip(), [format!("10.{}.{}.0/24", n / 256, n % 256)]),
    ];
    for shape in shapes {
        let lookups = |count| {
            let base = |n| rule(&format!("r{n}"), 9).when_present(Uid::header("x-key"));
            let gate = gate(Policy::new((0..count).map(|n| shape(base(n), n))));
            let request = request("GET /7").from("10.0.7.1");
            let request = request.header("host", "t7.example").header("x-key", "k");
            assert_eq!(request.rules(&gate), ["r7"]);
            let counting = Counting(request, Cell::new(0));
            assert!(matches!(admit(&gate, &counting), Admitting::Ready(Ok(_))));
            counting.1.get()
        };
        assert_eq!(lookups(2_000), lookups(10));
    }
}
