//! Counts a replay's answers: in all, by rule, by client and over time.

use std::{collections::BTreeMap, hash::BuildHasher};

use foldhash::{HashSet, quality::FixedState};
use ratelimit_http::{Quota, RejectionKind, Verdict};

use super::{
    Replay,
    proxies::ProxyCheck,
    simulation::{self, Event, Outcome},
    timeline::Timeline,
    top::Top,
};
use crate::{failure::Failure, text::grouped};

/// A user agent can be kilobytes long.
const MAX_CLIENT_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Tally {
    /// The quota that each of the plan's rules ran with.
    pub(super) quotas: Vec<Quota>,
    pub(super) rules: Vec<RuleCounts>,
    pub(super) timeline: Timeline,
    pub(super) delayed: u64,
    pub(super) bad_uid: u64,
    pub(super) blocked: u64,
    pub(super) undecided: u64,
    /// The clients that an enforced rule refused.
    pub(super) clients_refused: u64,
    /// Refusals by client and by the rule's index.
    pub(super) clients: Top<(Vec<u8>, usize)>,
    /// A server with room for every counter might have refused more, or more clients.
    pub(super) is_lower_bound: bool,
    /// Why the totals as a whole may be wrong, each with its remedy.
    pub(super) warnings: Vec<String>,
    /// The hashes of clients, each with a rule's index or with none for all the enforced rules.
    refused_before: HashSet<u64>,
}

#[derive(Clone, Default)]
pub(super) struct RuleCounts {
    pub(super) checked: u64,
    pub(super) refused: u64,
    pub(super) clients_refused: u64,
    /// Those of the refused that met a ban.
    pub(super) banned: u64,
    /// The requests that a soft rule let past its quota.
    pub(super) overage_requests: u64,
    /// How often a hook would have been called, by the percent.
    pub(super) alerts: BTreeMap<u16, u64>,
}

impl Tally {
    /// Replays the logs with one of `quotas` for each of the plan's rules.
    pub(super) fn of(replay: &Replay<'_>, quotas: Vec<Quota>) -> Result<Self, Failure> {
        let (plan, survey) = (&replay.plan, &replay.survey);
        let rules = plan.rules.iter().zip(&quotas);
        let rules = rules.map(|(one, quota)| one.adapt(quota.clone()));
        let counts = plan.rules.iter().map(|one| RuleCounts {
            alerts: (one.rule.options.notify_at.iter().map(|at| (*at, 0))).collect(),
            ..RuleCounts::default()
        });
        let mut tally = Self {
            rules: counts.collect(),
            timeline: survey.span.map(Timeline::new).unwrap_or_default(),
            ..Self::default()
        };
        let mut proxies = ProxyCheck::new(replay.policy, &replay.details);
        let had_room = simulation::run(replay, rules.collect(), "Replaying", |outcome| {
            proxies.add(outcome.request);
            tally.add(replay, outcome);
            Ok(())
        })?;

        tally.is_lower_bound |= !had_room || tally.undecided > 0;
        if tally.is_lower_bound {
            tally.warnings.push(format!(
                "more than {} counters were in use at once, so some clients went uncounted. Raise --max-keys",
                grouped(replay.options.max_keys.into())
            ));
        }
        if plan.reads_addresses {
            tally.warnings.extend(proxies.warnings(survey));
        }
        tally.warnings.extend(survey.warnings(&replay.details));
        let formats = replay.options.format.iter();
        (tally.warnings).extend(formats.flat_map(|format| format.warnings()));
        Ok(Self { quotas, ..tally })
    }

    fn add(&mut self, replay: &Replay<'_>, outcome: Outcome<'_>) {
        let mut any_refuses = false;
        for (index, event) in outcome.events {
            let (rule, counts) = (&replay.plan.rules[index], &mut self.rules[index]);
            match event {
                Event::Alert(percent) => *counts.alerts.entry(percent).or_default() += 1,
                Event::Check(check) => {
                    counts.checked += 1;
                    counts.overage_requests += u64::from(check.has_overage);
                    counts.banned += u64::from(matches!(check.verdict, Verdict::Banned { .. }));
                    if let Some(uid) = check.refused_uid {
                        any_refuses = true;
                        let client = rule.client_name(uid, outcome.request, outcome.limiter);
                        self.add_refusal(replay, client, index);
                    }
                }
            }
        }
        let bin = self.timeline.bin(outcome.request.entry.time);
        bin.requests += 1;
        match outcome.rejection {
            None => {
                bin.shadow_refused += u64::from(any_refuses);
                self.delayed += u64::from(outcome.has_waited);
            }
            Some(RejectionKind::Refused) => bin.refused += 1,
            Some(RejectionKind::BadUid) => self.bad_uid += 1,
            Some(RejectionKind::Blocked) => self.blocked += 1,
            Some(_) => self.undecided += 1,
        }
    }

    fn add_refusal(&mut self, replay: &Replay<'_>, mut client: Vec<u8>, index: usize) {
        // Once there is no room, no client is new.
        let mut is_new = |rule: Option<usize>| {
            let hash = FixedState::default().hash_one((&client, rule));
            let has_room = self.refused_before.len() < 2 * replay.options.max_keys as usize;
            self.is_lower_bound |= !has_room && !self.refused_before.contains(&hash);
            has_room && self.refused_before.insert(hash)
        };
        self.rules[index].refused += 1;
        if is_new(Some(index)) {
            self.rules[index].clients_refused += 1;
            let is_shadow = replay.plan.rules[index].rule.options.shadow;
            self.clients_refused += u64::from(!is_shadow && is_new(None));
        }
        if client.len() > MAX_CLIENT_BYTES {
            client = [&client[..MAX_CLIENT_BYTES], b"..."].concat();
        }
        self.clients.add((client, index));
    }
}
