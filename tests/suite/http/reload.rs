use std::{fs, os::unix::fs::symlink, path::Path};

use tempfile::TempDir;
use tower_ratelimit_redis::{Policy, Quota, Rule};

use crate::harness::{App, Client, Stack, direct, until};

on_every_stack!(
    a_renamed_file_takes_effect_and_usage_carries_over,
    a_swapped_symlink_takes_effect,
    a_bad_or_empty_file_leaves_the_old_policy_in_force,
    rules_built_in_code_can_be_replaced,
    no_request_sees_half_a_policy,
);

/// GET is free, so that a test can watch the quota without spending it.
fn policy(count: u64) -> String {
    Stack::patient(&format!(
        r#"rule = [{{ name = "api", quota = "{count}/day", algorithm = "fixed-window", cost = {{ GET = 0 }} }}]"#
    ))
}

async fn until_quota_is(server: &Client, count: i64) {
    until("the policy is reloaded", async || {
        server.get("/").send().await.quota("api") == count
    })
    .await;
}

fn save_by_rename(path: &Path, text: &str) {
    let draft = path.with_extension("swp");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, path).unwrap();
}

async fn a_renamed_file_takes_effect_and_usage_carries_over(stack: Stack) {
    let server = stack.serve(&policy(10));
    assert_eq!(server.post("/").statuses(11).await[9..], [200, 429]);
    save_by_rename(&server.policy, &policy(12));
    until_quota_is(&server, 12).await;
    assert_eq!(server.post("/").statuses(3).await, [200, 200, 429]);
}

/// Kubernetes mounts `policy.toml -> ..data/policy.toml`, and renames a new `..data` link in place.
async fn a_swapped_symlink_takes_effect(stack: Stack) {
    let volume = TempDir::new().unwrap();
    let at = |name: &str| volume.path().join(name);
    let publish = |count| {
        let version = format!("..version-{count}");
        fs::create_dir(at(&version)).unwrap();
        fs::write(at(&version).join("policy.toml"), policy(count)).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish(1);
    symlink("..data/policy.toml", at("policy.toml")).unwrap();
    let server = stack.serve_file(&at("policy.toml"));

    for count in [2, 3] {
        publish(count);
        fs::remove_dir_all(at(&format!("..version-{}", count - 1))).unwrap();
        until_quota_is(&server, count as i64).await;
    }
}

async fn a_bad_or_empty_file_leaves_the_old_policy_in_force(stack: Stack) {
    let server = stack.serve(&policy(1));
    assert_eq!(server.post("/").status().await, 200);
    let broken = policy(5).replace("5/day", "5/fortnight");
    for (errors, text) in [(1, broken.as_str()), (2, "")] {
        save_by_rename(&server.policy, text);
        until("the error is logged", async || {
            server.log_lines_with("ERROR") >= errors
        })
        .await;
        assert_eq!(server.post("/").status().await, 429);
    }
    assert!(server.log().contains("fortnight"), "{}", server.log());

    fs::write(&server.policy, policy(2)).unwrap();
    until_quota_is(&server, 2).await;
}

async fn rules_built_in_code_can_be_replaced(stack: Stack) {
    let per_day = |count| Rule::new("api", Quota::per_day(count));
    let gate = stack.gate([per_day(1)]);
    let app = App::start(stack.framework, gate.clone());
    assert_eq!(app.get("/ok").statuses(2).await, [200, 429]);

    gate.replace(direct([per_day(3)])).unwrap();
    assert_eq!(app.get("/ok").statuses(3).await, [200, 200, 429]);

    let error = gate.replace(direct([per_day(9), per_day(9)])).unwrap_err();
    assert!(error.to_string().contains("api"), "{error}");
    assert_eq!(app.get("/ok").send().await.quota("api"), 3);
}

async fn no_request_sees_half_a_policy(stack: Stack) {
    let both = |count| Policy::from(["a", "b"].map(|name| Rule::new(name, Quota::per_day(count))));
    let gate = stack.gate(both(1_000));
    let app = App::start(stack.framework, gate.clone());
    let requests = async {
        let mut connection = app.connect().await;
        for _ in 0..50 {
            let reply = connection.send(&app.get("/ok")).await.unwrap();
            assert_eq!(reply.quota("a"), reply.quota("b"));
        }
    };
    let reloads = async {
        for count in 1_001.. {
            gate.replace(direct(both(count))).unwrap();
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        () = requests => {}
        () = reloads => unreachable!(),
    }
}
