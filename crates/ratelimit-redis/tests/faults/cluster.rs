//! Redis Cluster: placement, checks that span slots, and shards that fail or move.

use std::slice::from_ref;

use futures_util::future::join_all;
use ratelimit_redis::{Check, Limit, Limiter, Quota};
use test_servers::Cluster;

use crate::support::*;

/// A uid on each of the three shards, in their order, with its slot.
fn uid_on_each_shard(cluster: &Cluster, limiter: &Limiter) -> [(String, u16); 3] {
    [0, 1, 2].map(|shard| {
        let on_shard = |uid: String| {
            let limit = fresh(1);
            assert_eq!(check(limiter, &limit, &uid), Outcome::Allowed);
            let key = keys_of(&cluster.nodes()[shard], &limit).pop()?;
            Some((uid, cluster.slot_of(&key)))
        };
        let mut uids = (0..100).map(|number| format!("uid-{number}"));
        uids.find_map(on_shard).unwrap()
    })
}

fn check_all(limiter: &Limiter, checks: &[(&Limit, &str)]) -> Outcome {
    let checks = checks.iter().map(|(limit, uid)| Check::new(limit, *uid));
    block_on(limiter.check_all(checks.collect::<Vec<_>>())).into()
}

#[test]
fn uids_spread_over_the_shards_and_each_is_counted_exactly() {
    let cluster = Cluster::start();
    let fleet = fleet(patient(), &cluster.url());
    let limit = hourly("api", 3);
    let uids: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    let senders = fleet.iter().cycle().take(6);
    let checks = senders.flat_map(|limiter| uids.iter().map(|uid| limiter.check(&limit, uid)));
    let outcomes = block_on(join_all(checks)).into_iter().map(Outcome::from);
    let tally: Tally = outcomes.collect();
    assert_eq!((tally.allowed, tally.refused), (900, 900), "{tally:?}");
    for node in cluster.nodes() {
        assert!((60..140).contains(&keys_of(node, &limit).len()));
    }
}

#[test]
fn braces_in_a_uid_or_a_name_do_not_part_its_limits() {
    let cluster = Cluster::start();
    let limiter = connect(patient(), &cluster.url());
    let (wide, narrow) = (hourly("{wide}", 10), hourly("}narrow{", 2));
    for uid in ["{", "}", "{}", "}a{", "{a}", "{a}b", "a{b}{c}"] {
        let outcomes = [(); 3].map(|()| check_all(&limiter, &[(&wide, uid), (&narrow, uid)]));
        let expected = [Outcome::Allowed, Outcome::Allowed, Outcome::Refused];
        assert_eq!(outcomes, expected, "{uid}");
        assert_eq!(charged(&limiter, &wide, uid), 2, "{uid}");
    }
}

#[test]
fn a_refusal_in_one_slot_gives_back_the_charge_in_another() {
    let cluster = Cluster::start();
    let limiter = connect(patient(), &cluster.url());
    let [(user, _), (all, _), _] = uid_on_each_shard(&cluster, &limiter);
    for user_first in [true, false] {
        let (own, global) = (fresh(1), fresh(10));
        let mut checks = [(&own, user.as_str()), (&global, all.as_str())];
        if !user_first {
            checks.reverse();
        }
        let tally: Tally = (0..20).map(|_| check_all(&limiter, &checks)).collect();
        assert_eq!((tally.allowed, tally.refused), (1, 19));
        assert_eq!(charged(&limiter, &global, &all), 1);
    }
}

#[test]
fn stock_is_charged_last_so_refused_buyers_never_hide_it_from_others() {
    let cluster = Cluster::start();
    let fleet = fleet(patient(), &cluster.url());
    let (stock, once) = (Limit::new("stock", Quota::stock(20)), hourly("once", 1));
    block_on(fleet[0].reset(&stock, "item")).unwrap();

    // Twenty buyers, ten tries each, all at once: a try that took stock first would starve another.
    let buyers: Vec<_> = (0..20).map(|number| format!("buyer-{number}")).collect();
    let tries = buyers.iter().flat_map(|buyer| {
        let checks = || [Check::new(&stock, "item"), Check::new(&once, buyer)];
        let limiters = fleet.iter().cycle().take(10);
        limiters.map(|l| l.check_all(checks())).collect::<Vec<_>>()
    });
    let outcomes = block_on(join_all(tries)).into_iter().map(Outcome::from);
    let tally: Tally = outcomes.collect();
    assert_eq!((tally.allowed, tally.refused), (20, 180), "{tally:?}");

    let late = [(&stock, "item"), (&once, "late")];
    assert_eq!(check_all(&fleet[0], &late), Outcome::Refused);
    assert_eq!(charged(&fleet[0], &once, "late"), 0);
}

#[test]
fn a_sold_out_stock_shows_even_when_another_slot_refuses_first() {
    let cluster = Cluster::start();
    let limiter = connect(patient(), &cluster.url());
    let (stock, once) = (Limit::new("stock", Quota::stock(1)), hourly("once", 1));
    block_on(limiter.reset(&stock, "item")).unwrap();
    let buy = || {
        block_on(limiter.check_all([Check::new(&once, "ada"), Check::new(&stock, "item")])).unwrap()
    };
    assert!(buy().is_allowed());
    let again = buy();
    assert_eq!((again.is_allowed(), again.retry_after()), (false, None));
}

#[test]
fn stock_is_not_touched_for_a_buyer_whose_shard_denies() {
    let cluster = Cluster::start();
    let limiter = connect(
        patient().on_outage(ratelimit_redis::OnOutage::Deny),
        &cluster.url(),
    );
    let [(buyer, _), (item, _), _] = uid_on_each_shard(&cluster, &limiter);
    let (stock, once) = (Limit::new("stock", Quota::stock(1)), hourly("once", 1));
    block_on(limiter.reset(&stock, &item)).unwrap();
    cluster.nodes()[0].kill();
    let writes = || cluster.nodes()[1].info("rdb_changes_since_last_save");
    let before = writes();
    let checks = [Check::new(&once, &buyer), Check::new(&stock, &item)];
    assert!(block_on(limiter.check_all(checks)).is_err());
    assert_eq!(writes(), before);
}

#[test]
fn a_refused_uid_s_flood_across_slots_costs_next_to_nothing() {
    let cluster = Cluster::start();
    let limiter = connect(patient(), &cluster.url());
    let [(user, _), (team, _), _] = uid_on_each_shard(&cluster, &limiter);
    let (own, shared) = (fresh(1), fresh(100));
    let both = [(&own, user.as_str()), (&shared, team.as_str())];
    let node = &cluster.nodes()[1];
    node.run("CONFIG RESETSTAT");
    let started = std::time::Instant::now();
    let tally: Tally = (0..2_000).map(|_| check_all(&limiter, &both)).collect();
    assert_eq!((tally.allowed, tally.refused), (1, 1_999));

    // Each time that the refusal lapses: a take, its refund, and a few dry runs.
    let most = 10 * (2 + started.elapsed().as_millis() / 250);
    let stats = node.info("cmdstat_evalsha").unwrap();
    let calls: u128 = stats.split(['=', ',']).nth(1).unwrap().parse().unwrap();
    assert!(calls <= most, "{calls} calls, of at most {most}");
}

#[test]
fn a_dead_shard_affects_only_its_own_uids() {
    let cluster = Cluster::start();
    let fleet = fleet(patient().instances(2), &cluster.url());
    let [(lost, _), (kept, _), _] = uid_on_each_shard(&cluster, &fleet[0]);
    let bystander = Load::start(&fleet, &kept);
    cluster.nodes()[0].kill();

    let tally = burst(&fleet, &fresh(100), &lost, 200);
    assert_eq!((tally.allowed_degraded, tally.refused_degraded), (100, 300));
    let newcomer = patient().redis(cluster.url()).unwrap();
    assert_eq!(check(&newcomer, &fresh(1), &kept), Outcome::Allowed);
    assert!(block_on(newcomer.ready()).is_err());
    cluster.nodes()[1].run("SCRIPT FLUSH");

    // A request that spans both shards is still held to the limit that Redis can count.
    let (shared, local) = (fresh(2), fresh(100));
    let both = [(&local, lost.as_str()), (&shared, kept.as_str())];
    let tally: Tally = (0..5).map(|_| check_all(&fleet[0], &both)).collect();
    assert_eq!(tally.allowed + tally.allowed_degraded, 2, "{tally:?}");

    cluster.nodes()[0].restart();
    wait_for_recovery(&fleet, &lost);
    assert_exact(&fleet, &lost);
    bystander.audit_undisturbed();
}

#[test]
fn a_frozen_shard_affects_only_its_own_uids() {
    let cluster = Cluster::start();
    let fleet = fleet(impatient(), &cluster.url());
    let [(lost, _), (kept, _), _] = uid_on_each_shard(&cluster, &fleet[0]);
    let (victim, bystander) = (Load::start(&fleet, &lost), Load::start(&fleet, &kept));
    cluster.nodes()[0].freeze();
    victim.wait_for(Tally::degraded);
    let newcomer = impatient().redis(cluster.url()).unwrap();
    assert_eq!(check(&newcomer, &fresh(1), &kept), Outcome::Allowed);
    cluster.nodes()[0].thaw();
    let tally = victim.audit(TASKS);
    assert!(tally.slowest < SHORT + SLACK, "{tally:?}");
    bystander.audit_undisturbed();
}

#[test]
fn a_dead_primary_is_replaced_and_its_counts_carry_over() {
    let cluster = Cluster::with_replicas();
    let fleet = fleet(patient().instances(2), &cluster.url());
    let [(uid, slot), (kept, _), _] = uid_on_each_shard(&cluster, &fleet[0]);
    let (primary, replica) = (&cluster.nodes()[0], &cluster.nodes()[3]);
    let bystander = Load::start(&fleet, &kept);
    let limit = hourly("api", 100);
    spend_in_turn(&fleet, &limit, &uid, 20);
    replica.catch_up_with(primary);

    primary.kill();
    let mut load = Load::on(&fleet, &[limit], &uid);
    cluster.wait_for_owner(slot, replica);
    assert!(wait_for_recovery(&fleet, &uid) < 2 * SHORT);
    load.wait_for(|tally| tally.refused);
    let tally = load.stop();
    let totals = (tally.allowed, tally.allowed_degraded, tally.failed);
    // In the outage, each process admitted half of the 60 or 61 that it last saw left.
    assert_eq!(totals, (60, 60, 0));
    assert_exact(&fleet, &uid);
    bystander.audit_undisturbed();
}

#[test]
fn a_planned_failover_goes_unnoticed() {
    let cluster = Cluster::with_replicas();
    let fleet = fleet(patient(), &cluster.url());
    let [(uid, _), ..] = uid_on_each_shard(&cluster, &fleet[0]);
    let load = Load::start(&fleet, &uid);
    cluster.fail_over(&cluster.nodes()[3]);
    load.audit_undisturbed();
    assert_exact(&fleet, &uid);
}

#[test]
fn live_resharding_goes_unnoticed() {
    let cluster = Cluster::start();
    let fleet = fleet(patient(), &cluster.url());
    let [(uid, slot), ..] = uid_on_each_shard(&cluster, &fleet[0]);
    let loads = [
        Load::start(&fleet, &uid),
        Load::with_limits(&fleet, &uid, 3),
    ];
    for target in [1, 2, 0, 2, 1, 0] {
        cluster
            .begin_migration(slot, &cluster.nodes()[target])
            .finish();
        loads.iter().for_each(|l| l.wait_for(|tally| tally.allowed));
    }
    loads.into_iter().for_each(Load::audit_undisturbed);
}

#[test]
fn a_slot_left_half_moved_keeps_counting() {
    let cluster = Cluster::start();
    let fleet = fleet(patient(), &cluster.url());
    let [(uid, slot), ..] = uid_on_each_shard(&cluster, &fleet[0]);
    let loads = [Load::start(&fleet, &uid), Load::start(&fleet, &uid)];

    // Each load's key is in turn on either side, and the two may meet in a batch.
    let migration = cluster.begin_migration(slot, &cluster.nodes()[1]);
    while migration.move_key() {
        loads.iter().for_each(|l| l.wait_for(|tally| tally.allowed));
    }
    assert_exact(&fleet, &uid);
    migration.finish();
    loads.into_iter().for_each(Load::audit_undisturbed);
}

/// Redis 6.2 sends a call on to the slot's next owner if any one of its keys is missing.
#[test]
fn a_key_that_has_not_moved_is_not_counted_afresh_on_the_next_owner() {
    let cluster = Cluster::start();
    let limiter = connect(patient(), &cluster.url());
    let [(uid, slot), ..] = uid_on_each_shard(&cluster, &limiter);
    let (old, new) = (fresh(10), fresh(10));
    assert_eq!(burst(from_ref(&limiter), &old, &uid, 5).allowed, 5);

    let migration = cluster.begin_migration(slot, &cluster.nodes()[1]);
    let limits = [&old, &new].into_iter().cycle().take(100);
    let outcomes = block_on(join_all(limits.map(|limit| limiter.check(limit, &uid))));
    let tally: Tally = outcomes.into_iter().map(Outcome::from).collect();
    assert_eq!((tally.allowed, tally.refused), (15, 85), "{tally:?}");
    assert!(keys_of(&cluster.nodes()[1], &old).is_empty());
    migration.finish();
}

/// Once a script has deleted a key of a moving slot, Redis refuses it any further command on that key.
#[test]
fn a_log_that_is_emptied_while_its_slot_moves_disturbs_no_other_uid() {
    with_log(tracing::Level::INFO, || {
        let cluster = Cluster::start();
        let limiter = connect(patient(), &cluster.url());
        let [(uid, slot), ..] = uid_on_each_shard(&cluster, &limiter);
        let on_node = |uid: &String| {
            let limit = fresh(1);
            check(&limiter, &limit, uid);
            !keys_of(&cluster.nodes()[0], &limit).is_empty()
        };
        let neighbour = (0..100)
            .map(|number| format!("other-{number}"))
            .find(on_node)
            .unwrap();
        let logs: Vec<_> = (0..20)
            .map(|n| Limit::new(format!("log-{n}"), Quota::sliding_log(5, HOUR)))
            .collect();
        let take = |limit| {
            block_on(limiter.check(limit, &uid))
                .unwrap()
                .into_result()
                .unwrap()
        };
        let receipts: Vec<_> = logs.iter().map(take).collect();

        let bystander = Load::start(from_ref(&limiter), &neighbour);
        let migration = cluster.begin_migration(slot, &cluster.nodes()[1]);
        for (limit, receipt) in logs.iter().zip(receipts) {
            // These share a call, so the check follows the deletion in one script.
            let refund = async { _ = receipt.refund().await };
            block_on(async {
                _ = tokio::join!(
                    refund,
                    limiter.reset(limit, &uid),
                    limiter.check(limit, &uid)
                )
            });
        }
        bystander.wait_for(|tally| tally.allowed);
        migration.finish();
        bystander.audit_undisturbed();
        let log = log();
        assert!(!log.contains("outage began"), "{log}");
    });
}

#[test]
fn keys_parted_by_a_stalled_migration_degrade_only_the_check_that_needs_them() {
    let cluster = Cluster::start();
    let fleet = fleet(impatient(), &cluster.url());
    let [(uid, slot), (neighbour, _), _] = uid_on_each_shard(&cluster, &fleet[0]);
    let bystander = Load::start(&fleet, &neighbour);
    let (old, new) = (fresh(10), fresh(10));
    assert_eq!(check(&fleet[0], &old, &uid), Outcome::Allowed);

    let migration = cluster.begin_migration(slot, &cluster.nodes()[1]);
    let both = [(&old, uid.as_str()), (&new, uid.as_str())];
    assert_eq!(check_all(&fleet[0], &both), Outcome::AllowedDegraded);
    assert_eq!(check(&fleet[0], &old, &uid), Outcome::Allowed);
    migration.finish();
    assert_eq!(check_all(&fleet[0], &both), Outcome::Allowed);
    assert_eq!(charged(&fleet[0], &old, &uid), 3);
    bystander.audit_undisturbed();
}

#[test]
fn a_limiter_starts_while_the_whole_cluster_is_down() {
    let cluster = Cluster::start();
    cluster.nodes().iter().for_each(|node| node.kill());
    let fleet = [(); 2].map(|()| patient().redis(cluster.url()).unwrap());
    assert_eq!(burst(&fleet, &fresh(10), "uid", 50).allowed_degraded, 20);
    cluster.nodes().iter().for_each(|node| node.restart());
    wait_for_recovery(&fleet, "uid");
    assert_exact(&fleet, "uid");
}

#[test]
fn ready_says_when_the_url_names_the_wrong_topology() {
    let (cluster, lone) = (Cluster::start(), test_servers::Redis::start());
    let ready = |url: &str| block_on(patient().redis(url).unwrap().ready());
    let error = ready(&cluster.nodes()[0].url()).unwrap_err();
    assert!(error.to_string().contains("redis+cluster://"), "{error}");
    let error = ready(&format!("redis+cluster://{}", lone.address())).unwrap_err();
    assert!(error.to_string().contains("redis://"), "{error}");
}

#[test]
fn unassigned_slots_fail_only_their_own_uids() {
    let cluster = Cluster::start();
    let limiter = connect(
        patient().on_outage(ratelimit_redis::OnOutage::Deny),
        &cluster.url(),
    );
    let [(lost, slot), ..] = uid_on_each_shard(&cluster, &limiter);
    cluster.unassign(slot..slot + 1);
    let newcomer = patient()
        .on_outage(ratelimit_redis::OnOutage::Deny)
        .redis(cluster.url());
    let fleet = [limiter, newcomer.unwrap()];

    for (round, limiter) in fleet.iter().cycle().take(6).enumerate() {
        assert_eq!(check(limiter, &fresh(1), &lost), UNAVAILABLE);
        let others = (0..30).map(|number| format!("other-{number}"));
        let tally: Tally = others.map(|uid| check(limiter, &fresh(1), &uid)).collect();
        assert_eq!(tally.allowed, 30, "round {round}: {tally:?}");
    }
    let error = block_on(fleet[0].ready()).unwrap_err().to_string();
    assert!(error.contains(&format!("{slot}-{slot}")), "{error}");

    cluster.nodes()[0].run(&format!("CLUSTER ADDSLOTS {slot}"));
    wait_for_recovery(&fleet, &lost);
}

#[test]
fn a_used_up_uid_stays_refused_while_its_slot_is_half_moved() {
    let cluster = Cluster::start();
    let limiter = connect(impatient(), &cluster.url());
    let [(uid, slot), ..] = uid_on_each_shard(&cluster, &limiter);
    // It has a counter but no ban key, so its keys are never all on one side.
    let limit = fresh(5).ban(ratelimit_redis::Ban::lasting(HOUR).after(100, HOUR));
    assert_eq!(burst(from_ref(&limiter), &limit, &uid, 5).allowed, 5);

    let migration = cluster.begin_migration(slot, &cluster.nodes()[1]);
    let tally = burst(from_ref(&limiter), &limit, &uid, 10);
    assert_eq!(tally.refused + tally.refused_degraded, 10, "{tally:?}");
    migration.finish();
}
