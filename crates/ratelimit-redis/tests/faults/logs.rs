//! What operators are told, and what nobody is.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use ratelimit_redis::{Credentials, Limiter, OnOutage};
use test_servers::{Cluster, Redis, Security, wait_until};
use tracing::Level;

use crate::support::*;

const BEGAN: &str = "Redis outage began";
const ENDED: &str = "Redis outage ended";

/// Asserts that the whole log is `outages` pairs of lines about `address`.
#[track_caller]
fn assert_logged(outages: usize, address: &str) {
    wait_until("the end is logged", || {
        log().matches(ENDED).count() >= outages
    });
    let log = log();
    assert_eq!(log.lines().count(), 2 * outages, "{log}");
    let expected = [("WARN", BEGAN), ("INFO", ENDED)].into_iter().cycle();
    for (line, (level, message)) in log.lines().zip(expected) {
        for part in [level, "ratelimit_redis", message, address] {
            assert!(line.contains(part), "no {part} in {line}");
        }
    }
}

#[test]
fn each_outage_logs_one_line_as_it_begins_and_one_as_it_ends() {
    with_log(Level::INFO, || {
        let redis = Redis::start();
        let fleet = [connect(impatient(), &redis.url())];
        let load = Load::start(&fleet, "uid");
        let outage = |begin: &dyn Fn(), end: &dyn Fn()| {
            begin();
            load.wait_for(Tally::degraded);
            // Several probes fail meanwhile.
            thread::sleep(2 * SHORT);
            end();
            load.wait_for(|tally| tally.allowed);
        };
        let cap_memory = |bytes: u8| redis.run(&format!("CONFIG SET maxmemory {bytes}"));
        outage(&|| redis.kill(), &|| redis.restart());
        outage(&|| redis.freeze(), &|| redis.thaw());
        outage(&|| cap_memory(1), &|| cap_memory(0));
        assert_logged(3, &redis.address());
    });
}

#[test]
fn the_outage_of_a_shard_is_logged_once_and_ends_with_the_failover() {
    with_log(Level::INFO, || {
        let cluster = Cluster::with_replicas();
        let fleet = [connect(patient(), &cluster.url())];
        let loads: Vec<_> = (0..6)
            .map(|n| Load::start(&fleet, &n.to_string()))
            .collect();
        let holds_a_key = |node: &&Redis| !keys_of(node, loads[0].limit()).is_empty();
        let primary = cluster.nodes().iter().find(holds_a_key).unwrap();
        primary.kill();
        loads[0].wait_for(Tally::degraded);
        loads[0].wait_for(|tally| tally.allowed);
        assert_logged(1, &primary.address());
    });
}

#[test]
fn a_foreign_value_is_named_once() {
    with_log(Level::INFO, || {
        let redis = Redis::start();
        let load = Load::start(&[connect(patient(), &redis.url())], "uid");
        let key = keys_of(&redis, load.limit()).remove(0);
        redis.run(&format!("SET {key} theirs"));
        load.wait_for(Tally::degraded);
        load.wait_for(Tally::degraded);
        let log = log();
        assert_eq!(log.lines().count(), 1, "{log}");
        assert!(log.contains(&key[..key.len() - 1]), "{log}");
    });
}

/// The address of a server that quotes what it is sent, as Redis does when AUTH is renamed away.
fn quoting_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = client.read(&mut request).unwrap_or(0);
            let quoted = request[..length].escape_ascii();
            let reply = format!("-ERR unknown command, with args beginning with: {quoted}\r\n");
            let _ = client.write_all(reply.as_bytes());
        }
    });
    address
}

#[test]
fn no_password_secret_or_uid_reaches_a_log_an_error_or_debug() {
    with_log(Level::TRACE, || {
        let redis = Redis::secured(&Security::none().password("hunter2-right"));
        let (open, dead) = (Redis::start(), dead_redis());
        let mut urls = vec![redis.url(), redis.unix_url().replace("right", "wrong")];
        for address in [
            redis.address(),
            open.address(),
            dead.address(),
            quoting_server(),
        ] {
            urls.extend([
                format!("redis://:hunter2@{address}"),
                format!("rediss://app:hunter2@{address}"),
                format!("redis+cluster://:hunter2@{address}"),
                format!("redis+sentinel://:hunter2@{address}/main?sentinel_password=hunter2"),
            ]);
        }
        let builder = impatient().secret("hunter2").on_outage(OnOutage::Deny);
        let mut told = format!("{builder:?} {:?}", Credentials::new("app", "hunter2"));
        for url in urls {
            let limiter = builder.clone().redis(&url).unwrap();
            let ready = block_on(limiter.ready());
            let checked = block_on(limiter.check(&fresh(1), "hunter2-uid"));
            told += &format!("\n{limiter:?} {ready:?} {checked:?}");
            for error in [ready.err(), checked.err()].into_iter().flatten() {
                told += &format!("\n{error}");
            }
        }
        assert!(log().contains(BEGAN));
        for line in told.lines().chain(log().lines()) {
            assert!(!line.contains("hunter2"), "{line}");
        }
    });
}

#[test]
fn a_malformed_url_is_refused_without_repeating_its_password() {
    for url in [
        "http://:hunter2@127.0.0.1",
        ":hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1/first",
        "redis://:hunter2",
        "redis://app:hunter2/x@127.0.0.1/y",
        "redis://app:x/hunter2@127.0.0.1/y",
        "redis://app:x?hunter2@127.0.0.1?y",
        "redis://:hunter2@127.0.0.1?pasword=hunter2",
        "redis+cluster://:hunter2@",
        "redis+sentinel://:hunter2@127.0.0.1?sentinel_password=hunter2",
        "redis+unix://?pass=hunter2",
    ] {
        let error = Limiter::redis(url, "shop").expect_err(url);
        let told = format!("{error} {error:?}");
        assert!(!told.contains("hunter2"), "{url}: {told}");
    }
}

#[test]
fn a_server_that_evicts_is_named_once_and_a_harmless_one_never() {
    with_log(Level::INFO, || {
        let evicting = ["--maxmemory-policy", "volatile-lru"];
        for harmless in [&["--maxmemory", "9mb"], &evicting] {
            connect(patient(), &Redis::with_args(harmless).url());
        }
        assert_eq!(log(), "");

        let redis = Redis::with_args(&[evicting, ["--maxmemory", "9mb"]].concat());
        let limiter = patient().redis(redis.url()).unwrap();
        wait_until("the policy is logged", || log().contains("volatile-lru"));
        redis.run("CLIENT KILL TYPE normal");
        block_on(limiter.ready()).unwrap();
        assert_eq!(log().matches("drops counters").count(), 1, "{}", log());

        redis.run("ACL SETUSER default -info");
        connect(patient(), &redis.url());
        assert!(
            log().contains("eviction policy cannot be read"),
            "{}",
            log()
        );
    });
}

#[test]
fn the_death_of_a_server_that_worked_is_not_blamed_on_tls() {
    with_log(Level::INFO, || {
        let redis = Redis::start();
        // It takes connections and closes them, as a dying server or its load balancer does.
        let proxy = test_servers::Proxy::to(redis.port());
        let _limiter = connect(patient(), &proxy.url());
        redis.kill();
        wait_until("the outage is logged", || log().contains("outage began"));
        assert!(
            log().contains("was closed") && !log().contains("TLS"),
            "{}",
            log()
        );

        let redis = Redis::secured(&Security::none().tls());
        let limiter = connect(impatient(), &redis.url());
        redis.freeze();
        let error = block_on(limiter.ready()).unwrap_err().to_string();
        assert!(
            error.contains("no answer") && !error.contains("TLS"),
            "{error}"
        );
    });
}

#[test]
fn a_shadow_in_a_flood_logs_once_a_minute_with_a_count() {
    with_log(Level::INFO, || {
        let clock = ratelimit_redis::ManualClock::new();
        let limiter = Limiter::builder().clock(clock.clone()).memory().unwrap();
        let shadow = hourly("trial", 0).shadow();
        for _ in 0..2 {
            (0..500).for_each(|_| {
                assert!(
                    block_on(limiter.check(&shadow, "ada"))
                        .unwrap()
                        .is_allowed()
                )
            });
            clock.advance(std::time::Duration::from_secs(60));
        }
        let log = log();
        let lines: Vec<_> = log
            .lines()
            .filter(|line| line.contains("a shadow would have refused"))
            .collect();
        assert!(
            lines.len() == 2 && lines[0].contains("count=1 ") && lines[1].contains("count=500 "),
            "{log}"
        );
    });
}

#[test]
fn an_application_with_only_a_logger_gets_the_lines_and_no_span() {
    struct Logger(std::sync::Mutex<Vec<String>>);
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            self.0
                .lock()
                .unwrap()
                .push(format!("{} {}", record.target(), record.args()));
        }
        fn flush(&self) {}
    }
    static LOGGER: Logger = Logger(std::sync::Mutex::new(Vec::new()));
    in_own_process(|| {
        log::set_logger(&LOGGER).unwrap();
        log::set_max_level(log::LevelFilter::Info);
        let limiter = patient().redis(dead_redis().url()).unwrap();
        assert!(
            block_on(limiter.check(&hourly("api", 1), "ada"))
                .unwrap()
                .is_degraded()
        );
        let has = |text| {
            LOGGER
                .0
                .lock()
                .unwrap()
                .iter()
                .any(|line| line.contains(text))
        };
        test_servers::wait_until("the outage is logged", || {
            has("ratelimit_redis Redis outage began")
        });
        assert!(!has("ratelimit.check"));
    });
}

#[test]
fn a_check_that_waits_has_a_span_with_no_uid() {
    in_own_process(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE);
        subscriber
            .with_writer(std::sync::Arc::new(file.reopen().unwrap()))
            .init();
        let redis = Redis::start();
        for limiter in [Limiter::memory(), connect(patient(), &redis.url())] {
            assert!(
                block_on(limiter.check(&hourly("api", 1), "ada@example.com"))
                    .unwrap()
                    .is_allowed()
            );
        }
        let log = std::fs::read_to_string(file).unwrap();
        assert_eq!(
            log.matches("ratelimit.check{rules=\"api\"}").count(),
            1,
            "{log}"
        );
        assert!(!log.contains("ada@"), "{log}");
    });
}
