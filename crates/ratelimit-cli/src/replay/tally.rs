//! Counts a replay's answers: in all, by rule, by client and over time.

use std::{collections::BTreeMap, hash::BuildHasher};

use foldhash::{HashMap, HashSet, quality::FixedState};
use jiff::Timestamp;
use ratelimit_http::{DecisionEvent, Limit, Limiter, RejectionKind, Verdict};
use serde::Serialize;

use super::{
    entry::LogTime,
    plan::ReplayedRule,
    timeline::{Timeline, Totals},
    top::Top,
};

const COUNTED_CLIENTS: usize = 50_000;
/// A user agent can be kilobytes long.
const MAX_CLIENT_BYTES: usize = 256;

/// One rule's part in a decision.
pub(super) struct RuleVerdict {
    limit: Limit,
    verdict: Verdict,
    /// A soft rule let it past the quota.
    has_overage: bool,
    /// Empty unless it was refused.
    uid: Vec<u8>,
}

impl RuleVerdict {
    pub(super) fn new(event: &DecisionEvent<'_>) -> Self {
        let usage = event.usage();
        let verdict = usage.verdict();
        let uid = if verdict.is_allowed() {
            b""
        } else {
            event.uid()
        };
        Self {
            limit: usage.limit().clone(),
            verdict,
            has_overage: event.is_allowed()
                && usage.limit().is_soft()
                && usage.cost() > 0
                && usage.overage() > Some(0),
            uid: uid.into(),
        }
    }
}

/// The client as its line names it.
#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub(super) name: &'a str,
    pub(super) is_host_name: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct RuleCounts {
    pub(super) checked: u64,
    pub(super) refused: u64,
    pub(super) clients_refused: u64,
    /// Those of the refused that met a ban.
    pub(super) banned: u64,
    /// The requests that a soft rule let past its quota.
    pub(super) overage_requests: u64,
}

/// How often a hook would have been called, by the rule's name and the percent.
pub(super) type Alerts = BTreeMap<(String, u16), u64>;

pub(super) struct Tally {
    pub(super) totals: Totals,
    pub(super) delayed: u64,
    pub(super) bad_uid: u64,
    pub(super) blocked: u64,
    pub(super) undecided: u64,
    /// The counters that were dropped, while still in use, to make room.
    pub(super) evictions: u64,
    pub(super) rules: Vec<(ReplayedRule, RuleCounts)>,
    /// Refusals by client and by the rule's index.
    pub(super) clients: Top<(Vec<u8>, usize)>,
    pub(super) span: Option<(LogTime, LogTime)>,
    pub(super) timeline: Option<Timeline>,
    pub(super) alerts: Alerts,
    /// The clients that an enforced rule refused.
    pub(super) clients_refused: u64,
    refused_before: Seen,
    indexes: HashMap<String, usize>,
    /// Gives the handles of uids that are credentials.
    limiter: Limiter,
}

/// The hashes of clients, each with a rule's index or with none for all the enforced rules.
struct Seen {
    hashes: HashSet<u64>,
    capacity: usize,
    is_full: bool,
}

impl Seen {
    /// Whether it is new. Once there is no room, none is.
    fn insert(&mut self, client: &[u8], rule: Option<usize>) -> bool {
        let hash = FixedState::default().hash_one((client, rule));
        if self.hashes.len() < self.capacity {
            return self.hashes.insert(hash);
        }
        self.is_full |= !self.hashes.contains(&hash);
        false
    }
}

impl Tally {
    pub(super) fn new(rules: &[ReplayedRule], limiter: Limiter, max_clients: usize) -> Self {
        let names = rules.iter().map(|rule| rule.name.clone());
        Self {
            totals: Totals::default(),
            delayed: 0,
            bad_uid: 0,
            blocked: 0,
            undecided: 0,
            evictions: 0,
            rules: rules
                .iter()
                .map(|rule| (rule.clone(), RuleCounts::default()))
                .collect(),
            clients: Top::new(COUNTED_CLIENTS),
            span: None,
            timeline: None,
            alerts: Alerts::new(),
            clients_refused: 0,
            refused_before: Seen {
                hashes: HashSet::default(),
                capacity: 2 * max_clients,
                is_full: false,
            },
            limiter,
            indexes: names.zip(0..).collect(),
        }
    }

    /// Whether a server with room for every counter might have refused more, or more clients.
    pub(super) fn is_lower_bound(&self) -> bool {
        self.evictions > 0 || self.undecided > 0 || self.refused_before.is_full
    }

    pub(super) fn advance_to(&mut self, time: LogTime) {
        self.span.get_or_insert((time, time)).1 = time;
        self.timeline
            .get_or_insert_with(|| Timeline::starting(time));
    }

    pub(super) fn add(
        &mut self,
        rejection: Option<RejectionKind>,
        verdicts: impl Iterator<Item = RuleVerdict>,
        arrival: Timestamp,
        client: Client<'_>,
    ) {
        let mut any_refuses = false;
        for outcome in verdicts {
            any_refuses |= !outcome.verdict.is_allowed();
            self.add_verdict(outcome, client);
        }
        let mut request = Totals {
            requests: 1,
            ..Totals::default()
        };
        match rejection {
            None => request.shadow_refused = any_refuses.into(),
            Some(RejectionKind::Refused) => request.refused = 1,
            Some(RejectionKind::BadUid) => self.bad_uid += 1,
            Some(RejectionKind::Blocked) => self.blocked += 1,
            Some(_) => self.undecided += 1,
        }
        self.totals.add(request);
        if let Some(timeline) = &mut self.timeline {
            timeline.add(arrival, request);
        }
    }

    fn add_verdict(&mut self, outcome: RuleVerdict, client: Client<'_>) {
        let Some(&index) = self.indexes.get(outcome.limit.name()) else {
            return;
        };
        let (rule, counts) = &mut self.rules[index];
        counts.checked += 1;
        counts.overage_requests += u64::from(outcome.has_overage);
        if outcome.verdict.is_allowed() {
            return;
        }
        counts.refused += 1;
        counts.banned += u64::from(matches!(outcome.verdict, Verdict::Banned { .. }));
        // A shared uid names no client, and a host name's uid is a made-up address.
        let uid_is_no_name = rule.is_shared || (rule.counts_by_ip && client.is_host_name);
        let mut name = if uid_is_no_name {
            client.name.into()
        } else if rule.is_credential(&outcome.uid) {
            self.limiter.handle(&outcome.uid).to_string().into()
        } else {
            outcome.uid
        };
        if self.refused_before.insert(&name, Some(index)) {
            counts.clients_refused += 1;
            self.clients_refused +=
                u64::from(!rule.is_shadow && self.refused_before.insert(&name, None));
        }
        if name.len() > MAX_CLIENT_BYTES {
            name = [&name[..MAX_CLIENT_BYTES], b"..."].concat();
        }
        self.clients.add((name, index));
    }
}
