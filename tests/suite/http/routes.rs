use crate::harness::Stack;

on_every_stack!(
    a_rule_covers_only_its_routes_and_methods,
    a_template_has_one_counter_for_all_its_paths,
    no_spelling_of_a_path_reaches_its_handler_uncounted,
    no_spelling_of_a_path_is_wrongly_excepted,
    overlapping_routes_all_apply,
    a_rule_that_names_a_route_twice_charges_once,
    a_get_rule_covers_head,
    a_rule_without_routes_covers_unknown_paths,
    excepted_routes_are_left_alone,
    a_preflight_is_never_refused_for_lacking_a_uid,
    the_middleware_ignores_the_applications_own_rules,
);

async fn a_rule_covers_only_its_routes_and_methods(stack: Stack) {
    let server = stack.serve(
        r#"rule = [{ name = "api", quota = "2/day", routes = ["POST /login", "/search"] }]"#,
    );
    for uncovered in [server.get("/login"), server.post("/")] {
        let reply = uncovered.send().await;
        assert_eq!(reply.status, 200);
        assert!(!reply.has_limit_headers());
    }
    assert_eq!(server.post("/login").send().await.remaining("api"), 1);
    assert_eq!(
        server.request("PUT", "/search?q=1").statuses(2).await,
        [200, 429]
    );
}

async fn a_template_has_one_counter_for_all_its_paths(stack: Stack) {
    let server =
        stack.serve(r#"rule = [{ name = "api", quota = "1/day", routes = ["/items/{id}"] }]"#);
    assert_eq!(server.get("/items/a").status().await, 200);
    for path in [
        "/items/b",
        "/items/a%2Fb",
        "/items/%25",
        "/items/..",
        "/items/%2e",
        "/items/%FF",
    ] {
        assert_eq!(server.get(path).status().await, 429, "{path}");
    }
}

async fn no_spelling_of_a_path_reaches_its_handler_uncounted(stack: Stack) {
    let server =
        stack.serve(r#"rule = [{ name = "login", quota = "1/day", routes = ["/login"] }]"#);
    assert_eq!(server.post("/login").status().await, 200);
    let spellings = [
        "/%6Cogin",
        "/%6cogin",
        "/%6C%6F%67%69%6E",
        "/%256Cogin",
        "/login?",
        "/login?next=/",
        "/login/",
        "//login",
        "/./login",
        "/items/../login",
        "/LOGIN",
        "/login;a",
        "/login%00",
        "http://localhost/login",
    ];
    for spelling in spellings {
        let status = server.post(spelling).status().await;
        assert!(matches!(status, 404 | 429), "{spelling} got {status}");
    }
    assert_eq!(server.handled().await, 1);
}

async fn no_spelling_of_a_path_is_wrongly_excepted(stack: Stack) {
    let server = stack.serve(
        r#"http.except = ["/healthz"]
        http.trusted_hops = 0
        rule = [{ name = "closed", quota = "0/day" }]"#,
    );
    for path in [
        "/items/..%2Fhealthz",
        "/items/healthz",
        "/search?/healthz",
        "/healthz/../search",
    ] {
        assert_eq!(server.get(path).status().await, 429, "{path}");
    }
}

async fn overlapping_routes_all_apply(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "exact", quota = "9/day", routes = ["/items/a"] },
            { name = "id", quota = "9/day", routes = ["GET /items/{id}"] },
            { name = "name", quota = "9/day", routes = ["/items/{name}"] },
            { name = "tail", quota = "9/day", routes = ["/{*rest}"] },
        ]"#,
    );
    assert_eq!(
        server.get("/items/a").send().await.rules(),
        ["exact", "id", "name", "tail"]
    );
    assert_eq!(
        server.post("/items/b").send().await.rules(),
        ["name", "tail"]
    );
    assert_eq!(server.get("/status/200").send().await.rules(), ["tail"]);
}

async fn a_rule_that_names_a_route_twice_charges_once(stack: Stack) {
    let server = stack.serve(
        r#"rule = [{ name = "api", quota = "2/day", routes = ["/items/{id}", "GET /items/a"] }]"#,
    );
    assert_eq!(server.get("/items/a").statuses(3).await, [200, 200, 429]);
}

async fn a_get_rule_covers_head(stack: Stack) {
    let server =
        stack.serve(r#"rule = [{ name = "api", quota = "1/day", routes = ["GET /search"] }]"#);
    let head = server.request("HEAD", "/search");
    assert_eq!(head.status().await, 200);
    assert_eq!(server.get("/search").status().await, 429);
    let refusal = head.send().await;
    assert_eq!((refusal.status, refusal.body.as_str()), (429, ""));
    assert!(refusal.retry_after().is_some());
}

async fn a_rule_without_routes_covers_unknown_paths(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "1/day" }]"#);
    assert_eq!(server.get("/nowhere").statuses(2).await, [404, 429]);
}

async fn excepted_routes_are_left_alone(stack: Stack) {
    let server = stack.serve(
        r#"http.except = ["/healthz"]
        http.trusted_hops = 0
        rule = [
            { name = "keyed", quota = "9/day", uid = "bearer", except = ["GET /items/{id}"] },
            { name = "all", quota = "9/day" },
        ]"#,
    );
    let health = server.get("/healthz").send().await;
    assert_eq!(health.status, 200);
    assert!(!health.has_limit_headers());
    assert_eq!(server.get("/items/a").send().await.rules(), ["all"]);
    assert_eq!(server.post("/items/a").status().await, 400);
}

async fn a_preflight_is_never_refused_for_lacking_a_uid(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "1/day", uid = "bearer" }]"#);
    let ask = |method| {
        let request = server
            .request(method, "/search")
            .header("origin", "https://example.com");
        request.header("access-control-request-method", "POST")
    };
    assert_eq!(ask("OPTIONS").statuses(2).await, [200, 200]);
    assert_eq!(ask("POST").status().await, 400);
    assert_eq!(server.request("OPTIONS", "/search").status().await, 400);
}

async fn the_middleware_ignores_the_applications_own_rules(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "sms", quota = "0/day", uid = "app" }]"#);
    let reply = server.get("/").send().await;
    assert_eq!(reply.status, 200);
    assert!(!reply.has_limit_headers());
}
