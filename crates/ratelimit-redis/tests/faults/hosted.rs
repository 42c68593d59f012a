//! Stand-ins for the servers that people rent.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_redis::{Check, Credentials, Limiter};
use test_servers::{Cluster, Proxy, Redis, Security, Twemproxy, wait_until};
use tracing::Level;

use crate::support::*;

/// Asserts that 200 uids, sent at once through every limiter, get their 5 each and no more.
#[track_caller]
fn assert_exact_for_many_uids(fleet: &[Limiter]) {
    let (limit, uids) = (fresh(5), (0..200).map(|uid| uid.to_string()));
    let mut uids: Vec<_> = uids.cycle().take(2_000).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut uids);
    let checks = uids
        .iter()
        .zip(fleet.iter().cycle())
        .map(|(uid, l)| l.check(&limit, uid));
    let tally: Tally = block_on(join_all(checks))
        .into_iter()
        .map(Outcome::from)
        .collect();
    assert_eq!((tally.allowed, tally.refused), (1_000, 1_000), "{tally:?}");
}

/// Asserts that a limit for each uid and one for all are decided together, as on a Cluster.
#[track_caller]
fn assert_limits_of_two_uids_agree(limiter: &Limiter) {
    let (own, shared) = (fresh(1), fresh(100));
    let uids: Vec<_> = (0..20).chain(0..20).map(|uid| uid.to_string()).collect();
    let both = |uid| limiter.check_all([Check::new(&own, uid), Check::new(&shared, "all")]);
    let outcomes = block_on(join_all(uids.iter().map(both))).into_iter();
    let tally: Tally = outcomes.map(Outcome::from).collect();
    assert_eq!((tally.allowed, tally.refused), (20, 20), "{tally:?}");
    wait_until("the refused are refunded", || {
        charged(limiter, &shared, "all") == 20
    });
}

/// One endpoint that answers CROSSSLOT, and has neither CLUSTER nor ASKING.
fn sharded_service() -> Redis {
    let redis = cluster_of_one(&[]);
    redis.run("ACL SETUSER default -cluster -asking");
    redis
}

fn cluster_of_one(args: &[&str]) -> Redis {
    let redis = Redis::with_args(&[&["--cluster-enabled", "yes"], args].concat());
    let slots: Vec<u16> = (0..16_384).collect();
    redis::cmd("CLUSTER")
        .arg("ADDSLOTS")
        .arg(slots)
        .exec(&mut redis.connection())
        .unwrap();
    wait_until("it serves", || {
        redis.query::<String>("CLUSTER INFO").contains("state:ok")
    });
    redis
}

#[test]
fn a_proxy_that_shards_without_complaint_is_counted_exactly() {
    let proxy = Twemproxy::start();
    // The first checks come before the limiters know what they are connected to.
    let fleet = [(); 2].map(|()| patient().redis(proxy.url()).unwrap());
    assert_limits_of_two_uids_agree(&fleet[0]);
    assert_exact_for_many_uids(&fleet);
    proxy
        .servers()
        .iter()
        .for_each(|server| server.run("SCRIPT FLUSH"));
    assert_exact_for_many_uids(&fleet);
}

#[test]
fn a_server_that_fails_behind_a_proxy_takes_only_its_own_uids_out() {
    with_log(Level::INFO, || {
        let fill: fn(&Redis) = |server| server.run("CONFIG SET maxmemory 1");
        // twemproxy passes on the error of a full Redis 6.2, and hides that of a later one.
        for (fail, causes) in [
            (fill, &["OOM", "server that is full"][..]),
            (Redis::kill, &["Connection refused"]),
        ] {
            let proxy = Twemproxy::start();
            let (failing, old) = (&proxy.servers()[1], connect(patient(), &proxy.url()));
            let uids: Vec<_> = (0..60).map(|uid| uid.to_string()).collect();
            let outcome_in_failure = |uid: &String| {
                let limit = fresh(1);
                check(&old, &limit, uid);
                if keys_of(failing, &limit).is_empty() {
                    Outcome::Allowed
                } else {
                    Outcome::AllowedDegraded
                }
            };
            let expected: Vec<_> = uids.iter().map(outcome_in_failure).collect();
            assert!(
                expected.contains(&Outcome::Allowed)
                    && expected.contains(&Outcome::AllowedDegraded)
            );

            fail(failing);
            let new = patient().redis(proxy.url()).unwrap();
            for limiter in [&old, &new] {
                for _ in 0..5 {
                    let limit = fresh(2);
                    let at_once =
                        block_on(join_all(uids.iter().map(|uid| limiter.check(&limit, uid))));
                    let at_once: Vec<_> = at_once.into_iter().map(Outcome::from).collect();
                    let in_turn: Vec<_> =
                        uids.iter().map(|uid| check(limiter, &limit, uid)).collect();
                    assert_eq!((&at_once, &in_turn), (&expected, &expected), "{causes:?}");
                }
            }
            let log = log();
            let names_cause = |line: &str| {
                line.contains("some uids") && causes.iter().any(|cause| line.contains(cause))
            };
            assert!(log.lines().any(names_cause), "{log}");
            assert!(
                !log.contains("outage began") && !log.contains("hash tag"),
                "{log}"
            );

            failing.restart();
            wait_until("its uids are counted again", || {
                uids.iter()
                    .all(|uid| check(&old, &fresh(1), uid) == Outcome::Allowed)
            });
        }
    });
}

#[test]
fn a_proxy_whose_servers_all_fail_is_an_outage_with_their_cause() {
    with_log(Level::INFO, || {
        let proxy = Twemproxy::start();
        let limiter = connect(patient(), &proxy.url());
        proxy.servers().iter().for_each(Redis::kill);
        wait_until("the outage is logged", || {
            assert_eq!(check(&limiter, &fresh(1), "uid"), Outcome::AllowedDegraded);
            log().contains("outage began")
        });
        let names_cause = |line: &str| line.contains("outage began") && line.contains("refused");
        assert!(log().lines().any(names_cause), "{}", log());
        proxy.servers().iter().for_each(Redis::restart);
        assert_recovers_in_time(&[limiter]);
    });
}

#[test]
fn a_proxy_that_ignores_hash_tags_is_named_and_not_used() {
    let proxy = Twemproxy::without_hash_tag();
    let limiter = patient().redis(proxy.url()).unwrap();
    let error = block_on(limiter.ready()).unwrap_err().to_string();
    assert!(error.contains("hash_tag"), "{error}");
    assert_eq!(check(&limiter, &fresh(1), "uid"), Outcome::AllowedDegraded);
}

#[test]
fn a_sharded_service_with_one_endpoint_works_from_a_plain_url() {
    let redis = sharded_service();
    let fleet = fleet(patient(), &redis.url());
    assert_exact_for_many_uids(&fleet);
    assert_limits_of_two_uids_agree(&fleet[0]);

    let as_cluster = patient().redis(format!("redis+cluster://{}", redis.address()));
    let error = block_on(as_cluster.unwrap().ready())
        .unwrap_err()
        .to_string();
    assert!(error.contains("plain redis:// URL"), "{error}");
}

#[test]
fn a_database_that_is_sharded_later_is_found_out_on_the_next_connection() {
    let (plain, sharded) = (Redis::start(), Twemproxy::start());
    let name = Proxy::to(plain.port());
    let fleet = fleet(patient(), &name.url());
    assert_exact_for_many_uids(&fleet);
    name.redirect(sharded.port());
    plain.kill();
    wait_for_recovery(&fleet, "uid");
    assert_exact_for_many_uids(&fleet);
}

#[test]
#[ignore = "waits a minute for the limiter to look again"]
fn a_database_that_is_sharded_later_is_found_out_while_the_connection_stays_open() {
    with_log(Level::INFO, || {
        let (plain, sharded) = (Redis::start(), Twemproxy::start());
        let name = Proxy::to(plain.port());
        let limiter = connect(patient(), &name.url());
        assert_eq!(check(&limiter, &fresh(1), "uid"), Outcome::Allowed);
        name.redirect(sharded.port());
        thread::sleep(Duration::from_secs(50));
        assert_eq!(log(), "");
        wait_until("it looks again", || log().contains("endpoint is sharded"));
        assert!(!log().contains("outage"), "{}", log());
    });
}

#[test]
fn a_cluster_takes_a_database_number_if_it_has_that_database() {
    let in_database_2 = |redis: &Redis| {
        patient()
            .redis(format!("redis+cluster://{}/2", redis.address()))
            .unwrap()
    };
    let redis = cluster_of_one(&[]);
    let error = block_on(in_database_2(&redis).ready())
        .unwrap_err()
        .to_string();
    assert!(error.contains("remove the number"), "{error}");

    // Only Valkey 9 and later have the setting.
    if !redis
        .query::<Vec<String>>("CONFIG GET cluster-databases")
        .is_empty()
    {
        let redis = cluster_of_one(&["--cluster-databases", "4"]);
        assert_exact(&[in_database_2(&redis)], "uid");
        assert!(redis.info("db2").is_some() && redis.info("db0").is_none());
    }
}

#[test]
fn a_cluster_without_asking_is_counted_exactly() {
    let security = Security::none().user("app", "password", "~* +@all -asking");
    let cluster = Cluster::secured(&security, 0);
    assert_exact_for_many_uids(&fleet(patient(), &cluster.url()));
}

#[test]
fn a_new_token_logs_the_open_connections_in_again() {
    let redis = Redis::secured(&Security::none().user("app", "token", "~* +@all"));
    // Each token is a user of its own, and deleting one closes the connections that still use it.
    let user = Arc::new(Mutex::new("app"));
    let current = Arc::clone(&user);
    let builder = patient().credentials(move || {
        let login = Credentials::new(*current.lock().unwrap(), "token");
        async move { Ok::<_, &str>(login.valid_for(Duration::from_millis(500))) }
    });
    let fleet = [connect(builder, &format!("redis://{}", redis.address()))];
    let load = Load::start(&fleet, "uid");
    let clients_of = |user| -> Vec<String> {
        let list: String = redis.query("CLIENT LIST");
        let own = list
            .lines()
            .filter(|line| line.contains(&format!("user={user} ")));
        own.map(|line| line.split(' ').next().unwrap().to_owned())
            .collect()
    };
    for (old, new) in [("app", "second"), ("second", "third")] {
        let before = clients_of(old);
        redis.run(&format!("ACL SETUSER {new} on >token ~* +@all"));
        *user.lock().unwrap() = new;
        wait_until("no connection has the old token", || {
            clients_of(old).is_empty()
        });
        assert!(clients_of(new).iter().any(|id| before.contains(id)));
        redis.run(&format!("ACL DELUSER {old}"));
        load.wait_for(|tally| tally.allowed);
    }
    load.audit_undisturbed();
}
