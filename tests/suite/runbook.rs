//! Follows docs/on-call.md against four servers. It takes each command from that page.

use std::{collections::VecDeque, process::Command};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Backend, Framework, Request, Server, Stack, until};

const RUNBOOK: &str = include_str!("../../docs/on-call.md");
const HANDLE_IN_RUNBOOK: &str = "@0mUq1Xx7c2bJ9dPZ4kR8Lw";

const POLICY: &str = r#"
    http = { trusted_proxies = ["127.0.0.1"] }
    rule = [
      { name = "api", quota = "10/400d", uid = "caller", routes = "/search", tiers = { pro = "20/400d" } },
      { name = "login", quota = "5/400d", uid = "ip", routes = "/login", reveal_uids = true },
    ]"#;

/// Has Redis's address, and no policy file.
struct Engineer {
    url: String,
    steps: VecDeque<&'static str>,
    handle: String,
}

impl Engineer {
    /// The runbook's next command, which has to start with `expected`.
    fn next(&mut self, expected: &str) -> String {
        let step = self.steps.pop_front().expect("a further command");
        assert!(step.starts_with(expected), "{step:?} is not {expected:?}");
        step.replace(HANDLE_IN_RUNBOOK, &self.handle)
    }

    fn run(&self, step: &str) -> Value {
        let output = Command::new(env!("CARGO_BIN_EXE_tested-ratelimit"))
            .args(step.split(' '))
            .arg("--json")
            .env("REDIS_URL", &self.url)
            .env_remove("RATELIMIT_SECRET")
            .output()
            .unwrap();
        assert!(output.status.success(), "{step}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn follow(&mut self, expected: &str) -> Value {
        let step = self.next(expected);
        self.run(&step)
    }

    /// Repeats the next command until the servers' syncs have made `holds` true of its report.
    async fn watch(&mut self, expected: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let step = self.next(expected);
        until(&step, async || holds(&self.run(&step))).await;
        self.run(&step)
    }
}

fn search(server: &Server, user: &str) -> Request {
    server.get("/search").user(user)
}

fn login(server: &Server, address: &str) -> Request {
    server.post("/login").forwarded_for(address)
}

fn rule<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut rules = report["rules"].as_array().unwrap().iter();
    let is_named = |rule: &&Value| rule["name"] == name || rule["rule"] == name;
    rules.find(is_named).unwrap_or(&Value::Null)
}

#[tokio::test]
async fn an_engineer_finds_who_is_refused_changes_it_and_undoes_that() {
    let stack = Stack::new(Framework::Axum, Backend::Redis);
    let frameworks = [Framework::Axum, Framework::Actix].repeat(2).into_iter();
    let mut servers: Vec<_> = frameworks.map(|one| stack.serve_on(one, POLICY)).collect();
    let commands = RUNBOOK
        .lines()
        .filter_map(|line| line.strip_prefix("ratelimit "));
    let mut engineer = Engineer {
        url: stack.redis().url(),
        steps: commands.collect(),
        handle: String::new(),
    };
    for server in &servers {
        search(server, "scraper").statuses(25).await;
        search(server, "acme").statuses(4).await;
        login(server, "203.0.113.7").statuses(20).await;
        login(server, "203.0.113.9").statuses(10).await;
    }

    let has_four = |status: &Value| status["processes"].as_array().unwrap().len() == 4;
    engineer.watch("status", has_four).await;
    let nothing = engineer.follow("overrides");
    assert_eq!([&nothing["overrides"], &nothing["blocks"]], [&json!([]); 2]);
    assert_eq!(engineer.follow("history")["changes"], json!([]));

    let has_all =
        |top: &Value| rule(top, "api")["refusals"] == 96 && rule(top, "login")["refusals"] == 110;
    let top = engineer.watch("top", has_all).await;
    let [logins, searches] = ["login", "api"].map(|name| &rule(&top, name)["most_refused"]);
    assert_eq!(
        [&logins[0]["uid"], &logins[1]["uid"]],
        ["203.0.113.7", "203.0.113.9"]
    );
    assert_eq!([&searches[0]["count"], &searches[1]["count"]], [90, 6]);
    engineer.handle = searches[0]["handle"].as_str().unwrap().into();

    assert_eq!(engineer.follow("inspect api @")["used"], 10);
    let customer = engineer.follow("inspect --all acme");
    assert_eq!(rule(&customer, "api")["handle"], searches[1]["handle"]);

    engineer.follow("override api acme 5000/day");
    engineer.follow("override api @");
    engineer.follow("block 203.0.113.0/24");
    assert_eq!(
        engineer.follow("overrides")["overrides"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let raised = engineer.follow("inspect api acme");
    assert_eq!(
        json!([raised["quota"], raised["allowed"]]),
        json!(["5000/1d", true])
    );
    // Changes arrive in order, so a server that has the last has them all.
    let neighbour_gets = async |server: &Server, status| {
        let neighbour = server.get("/").forwarded_for("203.0.113.200");
        until("the change arrives", async || {
            neighbour.status().await == status
        })
        .await;
    };
    join_all(servers.iter().map(|server| neighbour_gets(server, 403))).await;

    // A deploy replaces a server, whose first request meets the changes.
    servers[0] = stack.serve(POLICY);
    for server in &servers {
        assert_eq!(login(server, "203.0.113.7").status().await, 403);
        assert_eq!(login(server, "198.51.100.4").status().await, 200);
        let customer = search(server, "acme").send().await;
        assert_eq!((customer.status, customer.quota("api")), (200, 5_000));
        let scraper = search(server, "scraper").header("x-tier", "pro");
        assert_eq!(scraper.status().await, 429);
        assert_eq!(search(server, "bystander").status().await, 200);
    }

    assert_eq!(
        engineer.follow("override api acme --clear")["cleared"],
        true
    );
    assert_eq!(engineer.follow("override api @")["cleared"], true);
    assert_eq!(engineer.follow("unblock")["unblocked"], true);
    assert_eq!(engineer.follow("overrides"), nothing);
    engineer.follow("reset api acme");
    join_all(servers.iter().map(|server| neighbour_gets(server, 200))).await;
    for (server, remaining) in servers.iter().zip([9, 8, 7, 6]) {
        assert_eq!(
            search(server, "acme").send().await.remaining("api"),
            remaining
        );
        let scraper = search(server, "scraper").header("x-tier", "pro");
        assert_eq!(scraper.status().await, 200);
    }
    assert!(engineer.steps.is_empty(), "not run: {:?}", engineer.steps);
}
