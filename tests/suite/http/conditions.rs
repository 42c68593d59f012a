use crate::harness::Stack;

on_memory!(
    conditions_in_the_file_select_the_rules,
    a_condition_tells_true_from_the_text_true,
    hosts_and_accounts_count_in_one_spelling,
    a_rule_that_never_applies_is_logged_once_at_start_up,
);

async fn conditions_in_the_file_select_the_rules(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "anonymous", quota = "9/day", unless = { caller = true, "header:user-agent" = ["probe/1", "probe/2"] } },
            { name = "pages", quota = "9/day", when = { host = "api.example", "query:page" = true } },
        ]"#,
    );
    let paged = || server.get("/search?page=2").host("API.example:80");
    assert_eq!(paged().send().await.rules(), ["anonymous", "pages"]);
    assert_eq!(paged().user("ada").send().await.rules(), ["pages"]);
    assert_eq!(
        paged().host("www.example").send().await.rules(),
        ["anonymous"]
    );
    let probe = server
        .get("/")
        .host("api.example")
        .header("user-agent", "probe/2");
    assert!(!probe.send().await.has_limit_headers());
}

async fn a_condition_tells_true_from_the_text_true(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "present", quota = "9/day", when = { "query:full" = true } },
            { name = "text", quota = "9/day", when = { "query:full" = "true" } },
            { name = "number", quota = "9/day", when = { "query:full" = 1 } },
            { name = "absent", quota = "9/day", when = { "query:full" = false } },
            { name = "not absent", quota = "9/day", unless = { "query:full" = false } },
        ]"#,
    );
    let rules = async |path| server.get(path).send().await.rules();
    assert_eq!(
        rules("/?full=true").await,
        ["not absent", "present", "text"]
    );
    assert_eq!(rules("/?full=1").await, ["not absent", "number", "present"]);
    assert_eq!(rules("/").await, ["absent"]);
}

async fn hosts_and_accounts_count_in_one_spelling(stack: Stack) {
    let server = stack.serve(
        r#"rule = [
            { name = "site", quota = "1/day", uid = "host", routes = "/" },
            { name = "login", quota = "1/day", uid = "header:x-account", ignore_case = true, routes = "/login" },
        ]"#,
    );
    for (host, status) in [
        ("b.example", 200),
        ("B.example:80", 429),
        ("c.example", 200),
    ] {
        assert_eq!(server.get("/").host(host).status().await, status, "{host}");
    }
    for (account, status) in [("ada", 200), ("ADA", 429), ("Ａda", 429), ("bob", 200)] {
        let login = server.post("/login").header("x-account", account);
        assert_eq!(login.status().await, status, "{account}");
    }
}

async fn a_rule_that_never_applies_is_logged_once_at_start_up(stack: Stack) {
    let server = stack.serve(r#"rule = [{ name = "api", quota = "1/day", except = "/{*rest}" }]"#);
    assert_eq!(server.get("/items/1").statuses(2).await, [200, 200]);
    assert_eq!(
        server.log_lines_with("never applies"),
        1,
        "{}",
        server.log()
    );
}
