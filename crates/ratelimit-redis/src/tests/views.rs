//! An outage starts from what Redis last said.

use ratelimit_core::engine::Outcome;

use super::rig::*;
use crate::{
    Ban, Check, Limit, OnOutage, Quota, Verdict,
    accounts::{Accounts, Outage},
    support::clock::Clock,
    uid::digest::Digester,
};

fn local(limit: &Limit) -> Limit {
    limit.clone().on_outage(OnOutage::Local)
}

/// Sets the time, and ends Redis. From then on, only the limiter's own clock can be moved.
fn begin_outage(rig: &Rig, seconds: f64) {
    rig.at(seconds).server().kill();
}

#[tokio::test]
async fn a_used_up_uid_is_refused_for_the_wait_that_redis_gave_and_no_longer() {
    let (rig, limits) = (Rig::redis(), each_rate(2).map(|limit| local(&limit)));
    let mut waits = Vec::new();
    for limit in &limits {
        assert_eq!(rig.admitted(limit, 2).await, 2);
        waits.push((rig.check(limit).await.retry_after().unwrap(), limit));
    }
    begin_outage(&rig, 1.0);
    waits.sort_by_key(|(wait, _)| *wait);
    for (wait, limit) in &waits {
        assert_eq!(
            rig.check(limit).await.verdict(),
            later(*wait - secs(1)),
            "{limit:?}"
        );
    }
    let mut elapsed = secs(1);
    for (wait, limit) in waits {
        rig.clock
            .advance(wait - std::mem::replace(&mut elapsed, wait));
        assert!(rig.check(limit).await.is_allowed(), "{limit:?}");
    }
}

#[tokio::test]
async fn a_cost_of_zero_is_refused_once_its_settlements_have_used_the_share() {
    let (rig, api) = (Rig::redis(), local(&limit(Quota::per_hour(100))));
    let settle = async || {
        rig.spend(&api, 0)
            .await
            .into_result()
            .unwrap()
            .settle("api", 60)
            .await
    };
    settle().await.unwrap();
    begin_outage(&rig, 0.0);
    settle().await.unwrap();
    assert!(rig.spend(&api, 0).await.retry_after().is_some());
}

#[tokio::test]
async fn the_share_is_taken_from_what_was_left_and_ages_by_the_refill() {
    let (rig, api) = (
        Rig::redis(),
        local(&limit(Quota::token_bucket(100, secs(100)))),
    );
    rig.limiter.set_instances(4);
    assert!(rig.spend(&api, 60).await.is_allowed());
    begin_outage(&rig, 0.0);
    assert_eq!(rig.admitted(&api, 100).await, 10);
    assert_eq!(rig.check(&api).await.verdict(), later(secs(2)));
    rig.clock.advance(secs(20));
    assert_eq!(rig.admitted(&api, 100).await, 5);
}

#[tokio::test]
async fn a_refund_in_the_outage_goes_back_to_the_share() {
    let (rig, api) = (
        Rig::redis(),
        local(&limit(Quota::fixed_window(5, secs(60)))),
    );
    assert!(rig.spend(&api, 4).await.is_allowed());
    begin_outage(&rig, 0.0);
    for _ in 0..10 {
        rig.check(&api)
            .await
            .into_result()
            .unwrap()
            .refund()
            .await
            .unwrap();
    }
    assert_eq!(rig.admitted(&api, 10).await, 1);
}

#[tokio::test]
async fn an_outage_ignores_a_view_that_is_over_five_minutes_old() {
    for (start, holds) in [(290.0, true), (310.0, false)] {
        let (rig, api) = (Rig::redis(), local(&limit(Quota::per_day(9))));
        let api = api.ban(Ban::lasting(secs(3_600)));
        rig.limiter.ban(&api, UID).await.unwrap();
        begin_outage(&rig, start);
        let verdict = rig.check(&api).await.verdict();
        assert_eq!(
            matches!(verdict, Verdict::Banned { .. }),
            holds,
            "{verdict:?}"
        );
    }
}

#[tokio::test]
async fn allow_ignores_views() {
    let (rig, api) = (
        Rig::redis(),
        limit(Quota::per_day(1)).on_outage(OnOutage::Allow),
    );
    assert_eq!(rig.admitted(&api, 2).await, 1);
    begin_outage(&rig, 1.0);
    assert_eq!(rig.admitted(&api, 5).await, 5);
}

#[tokio::test]
async fn a_flood_of_uids_evicts_neither_a_refusal_nor_another_limit_s_views() {
    let clock = Clock::Manual(Default::default());
    let accounts = Accounts::new(4_096, &clock);
    let (flooded, other) = (
        limit(Quota::per_day(9)),
        Limit::new("other", Quota::per_day(9)),
    );
    let take = |limit, uid: u32, cost| {
        let uid = uid.to_be_bytes();
        Check::new(limit, &uid)
            .cost(cost)
            .take(&Digester::for_names())
    };
    let hear = |limit, uid, remaining| {
        let verdict = if remaining > 0 {
            Verdict::Allowed
        } else {
            later(secs(9_600))
        };
        let mut usage = take(limit, uid, 1);
        usage.answer = Ok(Outcome::new(verdict, remaining, Some(9_600_000_000)));
        accounts.learn(&[usage], false, clock.ticks());
    };
    // Only what Redis has said can refuse a whole quota.
    let is_known = |limit, uid| {
        let outage = Outage {
            instances: 1,
            is_strict: true,
            age: secs(0),
        };
        let outcome = accounts.take_share(&take(limit, uid, 9).op, outage, false);
        !outcome.unwrap().verdict.is_allowed()
    };
    (0..200).for_each(|uid| hear(&flooded, uid, 0));
    (0..200).for_each(|uid| hear(&other, uid, 8));
    (200..20_000).for_each(|uid| hear(&flooded, uid, 8));
    assert!((0..200).all(|uid| is_known(&flooded, uid)));

    (20_000..40_000).for_each(|uid| hear(&flooded, uid, 0));
    assert!((0..200).all(|uid| is_known(&other, uid)));
    assert!((200..20_000).all(|uid| !is_known(&flooded, uid)));
}
