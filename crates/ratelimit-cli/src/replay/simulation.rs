//! Puts the logs' requests to a real gate, whose clock follows them.

use std::{
    hash::BuildHasher,
    io,
    sync::mpsc,
    time::{Duration, UNIX_EPOCH},
};

use foldhash::{HashMap, quality::FixedState};
use ratelimit_http::{
    Gate, Limiter, ManualClock, RejectionKind, Verdict,
    internal::{Admitting, Internals, PolicySettings, RuleSettings, admit},
};

use super::{
    Replay,
    progress::Progress,
    request::Request,
    sort::temporary_file_failure,
    waiting::{Answer, WaitingRequests},
};
use crate::{
    failure::{Exit, Failure},
    store,
};

/// What became of one request.
pub(super) struct Outcome<'a> {
    pub(super) request: &'a Request<'a>,
    pub(super) rejection: Option<RejectionKind>,
    pub(super) has_waited: bool,
    /// Each with its rule's index in the plan.
    pub(super) events: mpsc::TryIter<'a, (usize, Event)>,
    /// It has the servers' secret, so its handles are theirs.
    pub(super) limiter: &'a Limiter,
}

pub(super) enum Event {
    Check(Check),
    /// The usage has reached this percent of the quota.
    Alert(u16),
}

/// One rule's part in a decision.
pub(super) struct Check {
    pub(super) verdict: Verdict,
    pub(super) cost: u64,
    /// What the counter holds with it.
    pub(super) used: u64,
    /// A soft rule let it past the quota.
    pub(super) has_overage: bool,
    /// A hash of the rule and the uid.
    pub(super) counter: u64,
    pub(super) refused_uid: Option<Vec<u8>>,
}

/// Runs `rules` in place of the plan's rules of the same names, and tells whether there was room for
/// every counter. `visit` fails only if a temporary file does.
pub(super) fn run(
    replay: &Replay<'_>,
    rules: Vec<RuleSettings>,
    verb: &'static str,
    mut visit: impl FnMut(Outcome<'_>) -> io::Result<()>,
) -> Result<bool, Failure> {
    let clock = ManualClock::at(UNIX_EPOCH);
    let (gate, events) = gate(replay, rules, &clock)?;
    let mut finish = |answer: Answer, request: &Request<'_>, has_waited| {
        if let (Ok(guard), Some(status)) = (&answer, request.entry.status) {
            guard.on_status(status);
        }
        visit(Outcome {
            request,
            rejection: answer.err().map(|rejection| rejection.kind()),
            has_waited,
            events: events.try_iter(),
            limiter: gate.limiter(),
        })
    };

    let (details, mut waiting) = (&replay.details, WaitingRequests::new(clock.clone()));
    let (mut progress, mut now) = (Progress::new(verb), None);
    let replayed = replay.entries.for_each(|entry| {
        progress.advance(Some(replay.survey.requests));
        if now.replace(entry.time.micros) != now {
            let arrival = UNIX_EPOCH + Duration::from_micros(entry.time.micros.unsigned_abs());
            while let Some((answer, entry)) = waiting.next_answer(Some(arrival)) {
                finish(answer, &Request::new(&entry, details), true)?;
            }
            clock.set(arrival);
        }
        let request = Request::new(&entry, details);
        match admit(&gate, &request) {
            Admitting::Ready(answer) => finish(answer, &request, false)?,
            Admitting::Pending { deciding, .. } => waiting.add(deciding, entry),
        }
        Ok(())
    });
    replayed.map_err(temporary_file_failure)?;
    while let Some((answer, entry)) = waiting.next_answer(None) {
        finish(answer, &Request::new(&entry, details), true).map_err(temporary_file_failure)?;
    }
    Ok(Internals(gate.limiter()).evictions() == 0)
}

fn gate(
    replay: &Replay<'_>,
    rules: Vec<RuleSettings>,
    clock: &ManualClock,
) -> Result<(Gate, mpsc::Receiver<(usize, Event)>), Failure> {
    let names = replay.plan.rules.iter().map(|one| one.rule.name.to_owned());
    let indexes: HashMap<_, _> = names.zip(0..).collect();
    let (checks, events) = mpsc::channel();
    let (alerts, alert_indexes) = (checks.clone(), indexes.clone());
    let limiter = store::with_secret(Limiter::builder())
        .max_keys(replay.options.max_keys as usize)
        .clock(clock.clone())
        .on_threshold(move |event| {
            let rule = alert_indexes[event.limit().name()];
            _ = alerts.send((rule, Event::Alert(event.percent())));
        })
        .on_decision(move |event| {
            let usage = event.usage();
            let (rule, verdict) = (indexes[usage.limit().name()], usage.verdict());
            let is_charged = event.is_allowed() && usage.cost() > 0;
            let check = Check {
                verdict,
                cost: usage.cost(),
                used: usage.used().unwrap_or(0),
                has_overage: is_charged && usage.limit().is_soft() && usage.overage() > Some(0),
                counter: FixedState::default().hash_one((rule, event.uid())),
                refused_uid: (!verdict.is_allowed()).then(|| event.uid().into()),
            };
            _ = checks.send((rule, Event::Check(check)));
        });
    let policy = PolicySettings {
        rules,
        ..replay.policy.clone()
    };
    let gate = limiter.memory().and_then(|one| Gate::new(one, policy));
    Ok((gate.map_err(|error| Exit::BadFile.because(error))?, events))
}
