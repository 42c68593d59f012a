//! Several limits, uids and tasks at once.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;

use super::rig::*;
use crate::{Check, ErrorKind, Limit, Quota, Verdict};

fn named(name: &str, count: u64) -> Limit {
    Limit::new(name, Quota::fixed_window(count, secs(60)))
}

on_both_stores! {
    async fn a_refusal_by_one_limit_spends_nothing_in_another(rig) {
        let (user, global) = (named("user", 1), named("global", 10));
        for _ in 0..20 {
            let checks = [Check::new(&global, "all"), Check::new(&user, UID)];
            drop(rig.limiter.check_all(checks).await.unwrap());
        }
        assert_eq!(rig.limiter.peek(&global, "all").await.unwrap().remaining(), 9);
    }

    async fn names_and_uids_have_counters_of_their_own(rig) {
        let pairs: [(_, &[u8]); 7] = [
            ("a", b"b"), ("b", b"a"), ("a", b"a"), ("b", b"b"), ("a:w", b"{b}"), ("a}", b"}"), ("a", b"\xff\0"),
        ];
        for expected in [true, false] {
            for (name, uid) in pairs {
                let decision = rig.limiter.check(&named(name, 1), uid).await.unwrap();
                assert_eq!(decision.is_allowed(), expected, "{name} {uid:?}");
            }
        }
    }

    async fn the_wait_is_the_longest_of_the_limits_that_refuse(rig) {
        let limits = [("short", 10), ("long", 50), ("middle", 30)]
            .map(|(name, period)| Limit::new(name, Quota::fixed_window(1, secs(period))));
        let check = || rig.limiter.check_all(limits.iter().map(|limit| Check::new(limit, UID)));
        assert!(check().await.unwrap().is_allowed());
        let refusal = check().await.unwrap().into_result().unwrap_err();
        assert_eq!(refusal.retry_after(), Some(secs(50)));
        assert_eq!(refusal.to_string(), r#"refused by "short" and "long" and "middle": retry after 50s"#);
    }

    async fn a_limit_listed_twice_is_charged_the_sum(rig) {
        let api = named("api", 30);
        for (times, verdict) in [(31, Verdict::NeverFits), (2, Verdict::Allowed), (29, later(secs(60)))] {
            let decision = rig.limiter.check_all(vec![Check::new(&api, UID); times]).await;
            assert_eq!(decision.unwrap().verdict(), verdict);
        }
        assert_eq!(rig.remaining(&api).await, 28);
    }

    async fn a_bad_request_is_an_error_that_spends_nothing(rig) {
        let (api, twin) = (named("api", 5), named("api", 6));
        let rows = [
            (vec![Check::new(&api, UID), Check::new(&api, "")], ErrorKind::EmptyUid, "is empty"),
            (vec![Check::new(&api, UID), Check::new(&twin, UID)], ErrorKind::Invalid, "its own name"),
            (vec![Check::new(&api, UID); 10_001], ErrorKind::Invalid, "at most 10000"),
        ];
        for (checks, kind, remedy) in rows {
            let error = rig.limiter.check_all(checks).await.unwrap_err();
            assert_eq!(error.kind(), kind);
            assert!(error.to_string().contains(remedy), "{error}");
        }
        assert_eq!(rig.remaining(&api).await, 5);
        assert!(rig.limiter.check_all([]).await.unwrap().is_allowed());
    }

    async fn the_largest_request_is_decided_whole(rig) {
        let api = named("api", 1);
        let uids: Vec<String> = (0..10_000).map(|uid| uid.to_string()).collect();
        let check = |uids| rig.limiter.check_all(<[_]>::iter(uids).map(|uid| Check::new(&api, uid)));
        assert!(check(&uids[9_999..]).await.unwrap().is_allowed());
        assert!(!check(&uids).await.unwrap().is_allowed());
        assert!(check(&uids[..9_999]).await.unwrap().is_allowed());
    }

    async fn a_shadow_counts_but_never_refuses(rig) {
        let (shadow, enforced) = (named("shadow", 1).shadow(), named("enforced", 3));
        let shadow = shadow.max_wait(secs(600)).ban(crate::Ban::lasting(secs(60)).after(1, secs(60)));
        let mut seen = Vec::new();
        for _ in 0..5 {
            let checks = [Check::new(&shadow, UID), Check::new(&enforced, UID)];
            let decision = rig.limiter.check_all(checks).await.unwrap();
            seen.push((decision.is_allowed(), decision.usages()[0].verdict().is_allowed()));
        }
        assert_eq!(seen, [(true, true), (true, false), (true, false), (false, false), (false, false)]);
    }

    async fn concurrent_checks_each_get_a_place_of_their_own(rig) {
        let processes = [rig.another_process(), rig.another_process()];
        for limit in each_rate(300) {
            let checks = (0..1_000).map(|n| processes[n % 2].check(&limit, UID));
            let decisions = join_all(checks).await.into_iter().map(Result::unwrap);
            let admitted = decisions.filter(|decision| decision.is_allowed());
            let mut places: Vec<u64> = admitted.filter_map(|decision| decision.remaining()).collect();
            places.sort_unstable();
            assert_eq!(places, Vec::from_iter(0..300), "{limit:?}");
        }
    }
}

#[tokio::test]
async fn the_hook_gets_each_limit_with_its_uid() {
    let server = test_servers::Redis::start();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let settings = settings().on_decision(move |event| {
        let (uid, name) = (event.uid().escape_ascii(), event.usage().limit().name());
        let line = format!("{name} {uid} {}", event.is_allowed());
        log.lock().unwrap().push(line);
    });
    let (user, team) = (named("user", 1), named("team", 9));
    for limiter in [settings.clone().memory(), settings.redis(server.url())] {
        let limiter = limiter.unwrap();
        for _ in 0..2 {
            let checks = [Check::new(&user, "ada"), Check::new(&team, "acme")];
            drop(limiter.check_all(checks).await.unwrap());
        }
        let lines = std::mem::take(&mut *seen.lock().unwrap());
        let expected = "user ada true, team acme true, user ada false, team acme false";
        assert_eq!(lines.join(", "), expected);
    }
}

#[tokio::test]
async fn checks_that_arrive_together_share_calls() {
    let (rig, api) = (Rig::redis(), named("api", 5));
    assert!(rig.check(&api).await.is_allowed());
    let before = rig.script_calls();
    // Nothing is answered until all of them are on their way.
    rig.server().freeze();
    let uids: Vec<String> = (0..2_000).map(|uid| uid.to_string()).collect();
    let start = |uid| start(&rig.limiter, &[Check::new(&api, uid)]);
    let checks: Vec<_> = uids.iter().map(start).collect();
    rig.server().thaw();
    for decision in join_all(checks).await {
        assert_eq!(decision.unwrap().remaining(), Some(4));
    }
    assert!(rig.script_calls() - before < 40);
}
