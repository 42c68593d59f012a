//! Checks that wait for their turn.

use std::time::Instant;

use futures_util::future::poll_immediate;

use super::rig::*;
use crate::{Ban, Check, Limit, Quota, Verdict, tests::rig::Checking};

fn paced(max_wait: u64) -> Limit {
    limit(Quota::per_second(1)).max_wait(secs(max_wait))
}

fn arrive(rig: &Rig, limit: &Limit) -> Checking {
    start(&rig.limiter, &[Check::new(limit, UID)])
}

/// Drives `head` until it has been refused and sleeps.
async fn until_asleep(rig: &Rig, head: &mut Checking) {
    let deadline = Instant::now() + secs(20);
    while !rig.has_sleeper_within(secs(1)) {
        assert!(poll_immediate(&mut *head).await.is_none());
        assert!(Instant::now() < deadline);
        tokio::task::yield_now().await;
    }
}

async fn head_of_line(rig: &Rig, limit: &Limit) -> Checking {
    assert!(rig.check(limit).await.is_allowed());
    let mut head = arrive(rig, limit);
    until_asleep(rig, &mut head).await;
    head
}

on_both_stores! {
    async fn checks_pass_in_their_order_of_arrival(rig) {
        let paced = paced(10);
        let mut line = vec![head_of_line(&rig, &paced).await];
        line.extend((0..4).map(|_| arrive(&rig, &paced)));
        while !line.is_empty() {
            until_asleep(&rig, &mut line[0]).await;
            rig.advance(secs(1));
            for behind in line[1..].iter_mut().rev() {
                assert!(poll_immediate(behind).await.is_none());
            }
            assert!(line.remove(0).await.unwrap().is_allowed());
        }
    }

    async fn a_wait_past_the_maximum_is_refused_at_once(rig) {
        let slow = limit(Quota::per_minute(1)).max_wait(secs(59));
        assert!(rig.check(&slow).await.is_allowed());
        assert_eq!(rig.check(&slow).await.verdict(), later(secs(60)));
    }

    async fn a_check_that_gets_no_turn_in_time_is_refused(rig) {
        let paced = paced(2);
        let (head, behind) = (head_of_line(&rig, &paced).await, arrive(&rig, &paced));
        rig.advance(secs(2));
        assert_eq!(behind.await.unwrap().verdict(), later(secs(1)));
        assert!(head.await.unwrap().is_allowed());
    }

    async fn a_check_that_leaves_gives_up_its_place(rig) {
        let paced = paced(10);
        let (head, behind) = (head_of_line(&rig, &paced).await, arrive(&rig, &paced));
        drop(head);
        rig.advance(secs(1));
        assert!(behind.await.unwrap().is_allowed());
    }

    async fn a_full_line_refuses_at_once(rig) {
        let paced = paced(5_000);
        let mut line = vec![head_of_line(&rig, &paced).await];
        line.extend((1..1_000).map(|_| arrive(&rig, &paced)));
        assert!(line.iter().all(|check| matches!(check, Checking::Pending(_))));
        let turned_away = poll_immediate(arrive(rig.at(0.25), &paced)).await.unwrap().unwrap();
        assert_eq!(turned_away.verdict(), later(millis(1_000_750)));
    }

    async fn a_limit_that_does_not_wait_refuses_the_whole_request(rig) {
        let (paced, strict) = (paced(10), Limit::new("strict", Quota::per_second(1)));
        let checks = [Check::new(&paced, UID), Check::new(&strict, UID)];
        assert!(rig.limiter.check_all(checks).await.unwrap().is_allowed());
        assert_eq!(rig.limiter.check_all(checks).await.unwrap().verdict(), later(secs(1)));
    }

    async fn a_uid_that_waits_for_its_own_limit_holds_up_no_other(rig) {
        let (own, shared) = (paced(10), Limit::new("shared", Quota::per_second(9)).max_wait(secs(10)));
        let arrive = |uid| start(&rig.limiter, &[Check::new(&shared, "all"), Check::new(&own, uid)]);
        assert!(arrive(UID).await.unwrap().is_allowed());
        let mut waiting = arrive(UID);
        until_asleep(&rig, &mut waiting).await;
        let other = tokio::time::timeout(secs(20), arrive("grace")).await;
        assert!(other.unwrap().unwrap().is_allowed());
    }

    async fn a_reset_wakes_the_head_of_the_line(rig) {
        let paced = paced(10);
        let head = tokio::spawn(head_of_line(&rig, &paced).await);
        tokio::task::yield_now().await;
        rig.limiter.reset(&paced, UID).await.unwrap();
        let decision = tokio::time::timeout(secs(20), head).await;
        assert!(decision.unwrap().unwrap().unwrap().is_allowed());
    }

    async fn a_cost_that_needs_no_turn_or_never_fits_does_not_queue(rig) {
        let paced = paced(10);
        let _head = head_of_line(&rig, &paced).await;
        for (cost, verdict) in [(None, Verdict::Allowed), (Some(2), Verdict::NeverFits)] {
            let check = crate::Check::new(&paced, UID).cost_or_free(cost);
            let decision = tokio::time::timeout(secs(20), rig.limiter.check_all([check])).await;
            assert_eq!(decision.unwrap().unwrap().verdict(), verdict);
        }
    }

    async fn only_a_refusal_that_is_returned_counts_toward_a_ban(rig) {
        let guarded = paced(1).ban(Ban::lasting(secs(60)).after(1, secs(60)));
        let head = head_of_line(&rig, &guarded).await;
        rig.advance(secs(1));
        assert!(head.await.unwrap().is_allowed());
        let hasty = guarded.max_wait(millis(1));
        assert_eq!(rig.check(&hasty).await.verdict(), Verdict::Banned { wait: secs(60) });
    }
}

#[tokio::test]
async fn a_waiting_line_does_not_poll_redis() {
    let (rig, paced) = (Rig::redis(), paced(100));
    let mut line = vec![head_of_line(&rig, &paced).await];
    line.extend((0..50).map(|_| arrive(&rig, &paced)));
    let calls = rig.script_calls();
    for _ in 0..9 {
        rig.advance(millis(100));
        for check in &mut line {
            assert!(poll_immediate(check).await.is_none());
        }
    }
    rig.limiter.shutdown().await;
    assert_eq!(rig.script_calls(), calls);
}
