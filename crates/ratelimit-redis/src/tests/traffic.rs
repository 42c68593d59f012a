//! Runs many checks at once on a rig, and moves its clock only when they are all asleep.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use ratelimit_core::engine::Micros;
use tokio::task::{unconstrained, yield_now};

use super::rig::{Rig, UID, secs, start};
use crate::{
    Check, Decision, Limit, Limiter,
    support::clock::{micros, since_epoch},
    tests::rig::Checking,
};

pub(super) struct Traffic<'a> {
    rig: &'a Rig,
    pub(super) processes: Vec<Limiter>,
    began: Micros,
    sent: usize,
    pending: Vec<(usize, Checking)>,
    /// In the order in which they were answered.
    pub(super) answers: Vec<Answered>,
}

#[derive(Debug)]
pub(super) struct Answered {
    /// Its order of arrival, from 0.
    pub(super) number: usize,
    /// Since the traffic began.
    pub(super) at: Duration,
    pub(super) decision: Decision,
}

impl<'a> Traffic<'a> {
    /// A store in memory has one process, however many are asked for.
    pub(super) fn new(rig: &'a Rig, processes: usize) -> Self {
        let mut all = vec![rig.limiter.clone()];
        if rig.server.is_some() {
            all.extend((1..processes).map(|_| rig.another_process()));
        }
        Self {
            rig,
            processes: all,
            began: since_epoch(rig.clock.now()),
            sent: 0,
            pending: Vec::new(),
            answers: Vec::new(),
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        Duration::from_micros(self.now() - self.began)
    }

    /// Starts a request, and returns its number.
    pub(super) fn send_all(&mut self, process: usize, checks: &[Check<'_>]) -> usize {
        let limiter = &self.processes[process % self.processes.len()];
        self.pending.push((self.sent, start(limiter, checks)));
        self.sent += 1;
        self.sent - 1
    }

    /// Sends checks of these costs in one instant, and waits until each is answered or asleep.
    pub(super) async fn send(&mut self, process: usize, limit: &Limit, costs: &[u64]) {
        for cost in costs {
            self.send_all(process, &[Check::new(limit, UID).cost(*cost)]);
        }
        self.settle().await;
    }

    pub(super) async fn run_for(&mut self, span: Duration) {
        let end = self.now() + micros(span);
        loop {
            let next = self.settle().await.min(end);
            if self.now() == end {
                return;
            }
            self.rig.advance(Duration::from_micros(next - self.now()));
        }
    }

    /// The numbers of the allowed checks, with their times in milliseconds.
    pub(super) fn allowed(&self) -> Vec<(usize, u128)> {
        let allowed = self
            .answers
            .iter()
            .filter(|answer| answer.decision.is_allowed());
        let mut allowed: Vec<_> = allowed
            .map(|answer| (answer.number, answer.at.as_millis()))
            .collect();
        allowed.sort_by_key(|&(number, at)| (at, number));
        allowed
    }

    /// For each refusal, its time and its wait in milliseconds.
    pub(super) fn refused(&self) -> Vec<(u128, u128)> {
        let refusal = |answer: &Answered| {
            Some((
                answer.at.as_millis(),
                answer.decision.retry_after()?.as_millis(),
            ))
        };
        self.answers.iter().filter_map(refusal).collect()
    }

    /// Polls until every check is answered or asleep, and returns when the first will wake.
    pub(super) async fn settle(&mut self) -> Micros {
        let deadline = Instant::now() + secs(60);
        loop {
            self.poll_from(0);
            let idle: Option<Vec<_>> = self
                .processes
                .iter()
                .map(|process| process.0.queues.idle_until())
                .collect();
            if let Some(idle) = idle
                && idle.iter().map(|(waiting, _)| waiting).sum::<usize>() == self.pending.len()
                && let Some(wake) = idle.iter().map(|(_, wake)| *wake).min()
                && wake > self.now()
            {
                return wake;
            }
            assert!(Instant::now() < deadline, "the checks never came to rest");
            std::thread::yield_now();
            yield_now().await;
        }
    }

    /// Polls each check from number `first` on, once.
    pub(super) fn poll_from(&mut self, first: usize) {
        let at = self.elapsed();
        self.pending.retain_mut(|(number, checking)| {
            let answer = (*number >= first).then(|| unconstrained(checking).now_or_never());
            let Some(answer) = answer.flatten() else {
                return true;
            };
            self.answers.push(Answered {
                number: *number,
                at,
                decision: answer.unwrap(),
            });
            false
        });
    }

    fn now(&self) -> Micros {
        since_epoch(self.rig.clock.now())
    }
}
