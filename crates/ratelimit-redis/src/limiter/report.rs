//! The last stage of a check: its decision goes to `top`, the logs, the metrics and the hook.

use super::Limiter;
use crate::{
    Check, Decision,
    answer::events::{DecisionEvent, DecisionHook},
    limit::{counters::Tally, limit_options},
};

/// `uid_at` gives the uid of the check at a position.
#[inline]
pub(super) fn report_usages<'a>(
    decision: &Decision,
    hook: Option<&DecisionHook>,
    uid_at: impl Fn(usize) -> &'a [u8],
) {
    let is_allowed = decision.is_allowed();
    for usage in decision.usages() {
        let (limit, verdict) = (usage.limit(), usage.verdict());
        let tally = if verdict.is_allowed() {
            // A limit that had room when another refused has admitted nothing.
            is_allowed.then_some(Tally::Allowed)
        } else if limit.is_shadow() {
            tracing::info!(target: "ratelimit_redis", rule = limit.name(), ?verdict, "a shadow would have refused");
            Some(Tally::ShadowRefused)
        } else {
            tracing::debug!(target: "ratelimit_redis", rule = limit.name(), ?verdict, "refused");
            Some(Tally::Refused)
        };
        if let Some(tally) = usage.is_degraded().then_some(Tally::Degraded).or(tally) {
            limit.count(tally);
        }
        if let Some(hook) = hook {
            let uid = uid_at(usage.op.position.into());
            hook(&DecisionEvent {
                uid,
                usage,
                is_allowed,
            });
        }
    }
}

/// Counts a decision that needed no I/O, for each limit with a tolerance that is reported.
#[inline]
pub(super) fn report_local(decision: &Decision) {
    for usage in decision.usages() {
        let is_counted = decision.is_allowed() || !usage.verdict().is_allowed();
        if usage.limit().excess().is_some() && is_counted && !usage.is_degraded() {
            usage.limit().count(Tally::Local);
        }
    }
}

/// What it takes to report a decision that comes after its checks are gone.
pub(super) struct PendingReport {
    limiter: Limiter,
    /// The uids that the report will read, one after another.
    uids: Vec<u8>,
    /// Where each check's uid ends.
    ends: Vec<usize>,
}

impl PendingReport {
    #[inline]
    pub(super) fn new(limiter: &Limiter, checks: &[Check<'_>]) -> Self {
        let (mut uids, mut ends) = (Vec::new(), Vec::new());
        let is_read =
            |check: &Check<'_>| limiter.0.hook.is_some() || limit_options(check.limit).reveal_uids;
        if checks.iter().any(is_read) {
            for check in checks {
                if is_read(check) {
                    uids.extend_from_slice(check.uid);
                }
                ends.push(uids.len());
            }
        }
        Self {
            limiter: limiter.for_this_thread(),
            uids,
            ends,
        }
    }

    #[inline]
    pub(super) fn make(&self, decision: &Decision) {
        let end = |position: usize| self.ends.get(position).copied().unwrap_or(0);
        let uid_at =
            |position: usize| &self.uids[position.checked_sub(1).map_or(0, end)..end(position)];
        record(&self.limiter, decision, uid_at);
        report_usages(decision, self.limiter.0.hook.as_ref(), uid_at);
    }
}

/// Counts a decision for `top`.
#[inline]
pub(super) fn record<'a>(
    limiter: &Limiter,
    decision: &Decision,
    uid_at: impl Fn(usize) -> &'a [u8],
) {
    let Some(mut recorder) = limiter.0.fleet.recorder() else {
        return;
    };
    for usage in decision.usages() {
        let (op, is_refused) = (&usage.op, !usage.verdict().is_allowed());
        recorder.count(
            usage.limit(),
            op.uid,
            uid_at(op.position.into()),
            is_refused,
        );
    }
}
