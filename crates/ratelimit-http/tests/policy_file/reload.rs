use std::{
    fs, io,
    path::PathBuf,
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use ratelimit_http::{
    Gate, HeaderStyle, Limiter, OnOutage, Policy, Quota, Rule, internal::LimitOptions,
};
use tempfile::TempDir;
use test_servers::{Redis, wait_until};

use crate::{Request, rule};

const NO_REDIS: &str = "redis+unix:///no/such/redis.sock";

static LOG: Mutex<String> = Mutex::new(String::new());

struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        (LOG.lock().unwrap()).push_str(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The watcher logs from a thread of its own, so the subscriber is global.
fn capture_log() {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| tracing_subscriber::fmt().with_writer(|| Log).init());
}

/// Only lines with the documented target count.
fn logged(level: &str, word: &str) -> Vec<String> {
    let log = LOG.lock().unwrap();
    let lines = log
        .lines()
        .filter(|line| line.contains("ratelimit_redis"))
        .filter(|line| line.contains(level) && line.contains(word));
    lines.map(Into::into).collect()
}

fn per_day(count: u64) -> String {
    rule(&format!("quota = '{count}/day'\nuid = 'global'"))
}

struct Watched {
    folder: TempDir,
    path: PathBuf,
    gate: Gate,
}

impl Watched {
    /// A gate that admits 10 a day, and is not yet watching.
    fn new() -> Self {
        capture_log();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("policy.toml");
        fs::write(&path, per_day(10)).unwrap();
        let gate = Gate::new(Limiter::memory(), Policy::from_file(&path).unwrap()).unwrap();
        Self { folder, path, gate }
    }

    fn count(&self) -> u64 {
        self.gate.limit("api").unwrap().quota().count()
    }

    fn wait_for(&self, count: u64) {
        wait_until("the policy is reloaded", || self.count() == count);
    }

    fn save_by_rename(&self, text: &str) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, &self.path).unwrap();
    }
}

#[test]
fn an_edit_applies_and_the_usage_carries_over() {
    let watched = Watched::new();
    watched.gate.watch(&watched.path).unwrap();
    let request = Request::new("GET /");
    assert_eq!(request.admitted(&watched.gate, 20), 10);

    fs::write(&watched.path, per_day(12)).unwrap();
    watched.wait_for(12);
    assert_eq!(request.admitted(&watched.gate, 20), 2);

    watched.save_by_rename(&per_day(13));
    watched.wait_for(13);
}

#[test]
fn an_edit_made_before_the_watch_began_is_not_missed() {
    let watched = Watched::new();
    watched.save_by_rename(&per_day(11));
    watched.gate.watch(&watched.path).unwrap();
    watched.wait_for(11);
}

#[cfg(unix)]
#[test]
fn a_swapped_symlink_is_followed() {
    use std::os::unix::fs::symlink;

    let watched = Watched::new();
    let folder = watched.folder.path();
    // As Kubernetes updates a mounted ConfigMap.
    let publish = |count: u64| {
        let version = folder.join(format!("..{count}"));
        fs::create_dir(&version).unwrap();
        fs::write(version.join("policy.toml"), per_day(count)).unwrap();
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    };
    publish(10);
    fs::remove_file(&watched.path).unwrap();
    symlink("..data/policy.toml", &watched.path).unwrap();
    watched.gate.watch(&watched.path).unwrap();
    for count in [11, 12] {
        publish(count);
        watched.wait_for(count);
    }
}

#[test]
fn a_bad_empty_or_missing_file_logs_one_error_and_leaves_the_old_policy() {
    let watched = Watched::new();
    watched.gate.watch(&watched.path).unwrap();
    let errors = || logged("ERROR", watched.path.to_str().unwrap());
    let expect = |cause: &str| {
        wait_until(cause, || errors().iter().any(|line| line.contains(cause)));
        assert_eq!(watched.count(), 10);
    };
    watched.save_by_rename(&rule("quota = 'lots'"));
    expect("line 3");
    watched.save_by_rename("");
    expect("empty");
    fs::remove_file(&watched.path).unwrap();
    expect("cannot read");

    // A reload elsewhere shows that the watcher has had time to look again.
    let other = Watched::new();
    other.gate.watch(&other.path).unwrap();
    other.save_by_rename(&per_day(11));
    other.wait_for(11);

    watched.save_by_rename(&per_day(11));
    watched.wait_for(11);
    assert_eq!(errors().len(), 3);
}

#[test]
fn watching_does_not_keep_the_gate_alive() {
    let watched = Watched::new();
    let witness = Arc::new(());
    let held = witness.clone();
    let limiter = Limiter::builder().on_decision(move |_| drop(held.clone()));
    let policy = Policy::from_file(&watched.path).unwrap();
    let gate = Gate::new(limiter.memory().unwrap(), policy).unwrap();
    gate.watch(&watched.path).unwrap();
    drop(gate);
    wait_until("the limiter is dropped", || {
        Arc::strong_count(&witness) == 1
    });
}

fn with_store(store: &str) -> Policy {
    format!("[store]\n{store}\n{}", per_day(100))
        .parse()
        .unwrap()
}

#[tokio::test]
async fn a_reload_changes_what_happens_in_an_outage() {
    let redis = Redis::start();
    redis.kill();
    let policy = with_store("on_outage = 'deny'\ninstances = 2");
    let gate = Gate::new(
        policy.store().prefix("shop").redis(redis.url()).unwrap(),
        policy,
    )
    .unwrap();
    assert!(gate.check("api", "ada").await.is_err());

    for (store, uid, share) in [
        ("on_outage = 'local'\ninstances = 4", "bo", 25),
        ("", "cy", 100),
    ] {
        gate.replace(with_store(store)).unwrap();
        let decision = gate.check("api", uid).await.unwrap();
        assert_eq!(decision.usages()[0].remaining(), share - 1, "{store}");
    }
}

#[tokio::test]
async fn a_gate_that_is_refused_leaves_the_limiter_as_it_was() {
    let redis = Redis::start();
    redis.kill();
    let limiter = Limiter::redis(redis.url(), "shop").unwrap();
    let gate = Gate::new(limiter.clone(), with_store("instances = 2")).unwrap();
    let other_quota = format!("[store]\ninstances = 10\n{}", per_day(5));
    let error = Gate::new(limiter, other_quota.parse::<Policy>().unwrap()).unwrap_err();
    assert!(error.to_string().contains("share one counter"), "{error}");

    let decision = gate.check("api", "ada").await.unwrap();
    assert_eq!(decision.usages()[0].remaining(), 49);
}

#[test]
fn a_rules_own_outage_setting_outranks_the_stores() {
    let gate = crate::gate(&rule(
        "quota = '1/s'\non_outage = 'allow'\n[store]\non_outage = 'deny'",
    ));
    let limit = gate.limit("api").unwrap();
    assert_eq!(LimitOptions::of(&limit).on_outage, Some(OnOutage::Allow));
}

#[test]
fn a_setting_that_needs_a_restart_says_so() {
    capture_log();
    let policy = with_store("prefix = 'first-prefix'");
    let gate = Gate::new(policy.store().redis(NO_REDIS).unwrap(), policy).unwrap();
    gate.replace(with_store("prefix = 'first-prefix'")).unwrap();
    assert!(logged("WARN", "first-prefix").is_empty());

    gate.replace(with_store("prefix = 'next'\ntimeout = '1s'"))
        .unwrap();
    assert!(logged("WARN", "keeps \"first-prefix\"")[0].contains("restart"));
    assert!(logged("WARN", "[store] timeout")[0].contains("restart"));
}

#[test]
fn a_reload_keeps_what_code_has_added() {
    let watched = Watched::new();
    let posts = Rule::new("posts", Quota::per_day(3)).when(|request| request.method() == "POST");
    let policy = Policy::from_file(&watched.path)
        .unwrap()
        .rule(posts)
        .trusted_hops(0)
        .except(["/healthz"]);
    let watched = Watched {
        gate: Gate::new(Limiter::memory(), policy).unwrap(),
        ..watched
    };
    watched.gate.watch(&watched.path).unwrap();
    for count in [11, 12] {
        watched.save_by_rename(&per_day(count));
        watched.wait_for(count);
    }
    let admitted = ["POST /", "GET /", "GET /healthz"]
        .map(|line| Request::new(line).admitted(&watched.gate, 20));
    assert_eq!(admitted, [3, 9, 20]);

    watched.save_by_rename(&format!("{}[http]\ntrusted_hops = 1", per_day(13)));
    let errors = || logged("ERROR", watched.path.to_str().unwrap());
    wait_until("the conflict is logged", || !errors().is_empty());
    assert!(errors()[0].contains("trusted_hops is 1 in") && errors()[0].contains("0 in the code"));
    assert_eq!(watched.count(), 12);
}

#[test]
fn what_both_the_file_and_the_code_say_must_agree() {
    let file = || {
        with_store(
            "prefix = 'shop'\ntimeout = '1s'\non_outage = 'local'\ninstances = 2\n[http]\nheaders = 'none'",
        )
    };
    let store = || file().store();
    for (store, policy, parts) in [
        (
            store().on_outage(OnOutage::Deny),
            file(),
            ["on_outage is Local", "Deny in the code"],
        ),
        (
            store().instances(4),
            file(),
            ["instances is 2", "4 in the code"],
        ),
        (
            store().prefix("other"),
            file(),
            ["prefix is \"shop\"", "\"other\" in the code"],
        ),
        (
            store().timeout(Duration::from_secs(2)),
            file(),
            ["timeout is 1", "in the code"],
        ),
        (
            store(),
            file().headers(HeaderStyle::Draft6),
            ["headers is None", "Draft6 in the code"],
        ),
        (
            store(),
            file().rule(Rule::new("API", Quota::per_day(1))),
            ["the rule \"api\" is 100/", "in the code"],
        ),
    ] {
        let error = Gate::new(store.redis(NO_REDIS).unwrap(), policy)
            .unwrap_err()
            .to_string();
        assert!(
            parts.iter().all(|part| error.contains(part)) && error.contains("reload.rs:"),
            "{error}"
        );
    }
    let same = store().instances(2).redis(NO_REDIS).unwrap();
    Gate::new(same, file().headers(HeaderStyle::None)).unwrap();

    let in_code = Limiter::builder()
        .on_outage(OnOutage::Deny)
        .memory()
        .unwrap();
    let gate = Gate::new(in_code, with_store("")).unwrap();
    assert!(gate.replace(with_store("on_outage = 'allow'")).is_err());
}
