//! Decides a request: the result is a guard for its response, or a rejection.

use std::{net::IpAddr, pin::Pin, sync::Arc};

use ratelimit_redis::{
    Decision, Error, Limiter,
    internal::{Internals, Record},
};

use crate::{
    Caller, Gate, RejectionInfo, RequestInfo, by_name::NamedRules, charges::LayerCharges,
    compile::CompiledRule, guard::ResponseGuard, request::RequestView, response::ResponseSettings,
};

const BLOCKED_ADDRESS: &str = "Requests from this address are blocked.";
const BLOCKED_CALLER: &str = "Requests from this client are blocked.";

type Answer = Result<ResponseGuard, RejectionInfo>;

/// The future of a decision that has to wait.
pub type Deciding = Pin<Box<dyn Future<Output = Answer> + Send>>;

/// A request's decision, which has begun.
#[must_use]
#[expect(missing_debug_implementations, reason = "a future has nothing to show")]
pub enum Admitting {
    /// It needed no I/O.
    Ready(Answer),
    /// It waits for Redis or for its turn.
    Pending {
        /// Gives the answer.
        deciding: Deciding,
        /// Whether a rule's `max_wait` may hold the request for longer than a call to Redis takes.
        may_wait: bool,
    },
}

impl Admitting {
    /// Waits for the answer, if it has not come yet.
    pub async fn answer(self) -> Answer {
        match self {
            Self::Ready(answer) => answer,
            Self::Pending { deciding, .. } => deciding.await,
        }
    }
}

/// Starts to decide a request under the policy in force.
pub fn admit(gate: &Gate, view: &dyn RequestView) -> Admitting {
    let (policy, limiter) = (gate.0.policy.load_full(), gate.limiter());
    let mut record = Record::default();
    let (client, sender) = {
        let request = RequestInfo::new(view, &policy.proxies);
        let is_excepted = policy.excepts(&request);
        let is_loading = !is_excepted && Internals(limiter).in_force().is_loading();
        let caller = || request.caller().map(Caller::id);
        let applies = |rule: &CompiledRule| match &gate.1 {
            _ if is_excepted => false,
            Some(names) => names.iter().any(|name| name == rule.name()),
            None => !rule.is_by_name,
        };
        let blocked = match is_excepted {
            true => Ok(()),
            false if request.is_from(&policy.block) => Err(RejectionInfo::blocked(BLOCKED_ADDRESS)),
            false => refuse_blocked(limiter, || request.address(), caller),
        };
        // A new process holds its first requests until it knows the blocks.
        let sender = || (request.address_quietly(), caller().map(String::from));
        match blocked.and_then(|()| policy.select(&request, applies, limiter, &mut record)) {
            Ok(client) => (client, is_loading.then(sender)),
            Err(rejection) => return Admitting::Ready(Err(rejection.under(&policy))),
        }
    };
    let outer = view.admission().map(|outer| outer.0);
    for layer in outer.iter().flat_map(|outer| outer.layers()) {
        let are_alike = |a: &_, b: &_| ResponseSettings::of(a) == ResponseSettings::of(b);
        record.skip_passed(limiter, &layer.receipt, are_alike);
    }
    let rules = NamedRules { policy, client };
    if sender.is_none()
        && let Some(decision) = record.try_check(limiter)
    {
        return Admitting::Ready(answer(decision, rules, outer));
    }
    let may_wait = record.may_wait();
    let deciding = Box::pin(async move {
        let limiter = &rules.policy.limiter;
        if let Some((address, caller)) = sender {
            Internals(limiter).overrides_loaded().await;
            refuse_blocked(limiter, || address, || caller.as_deref())
                .map_err(|rejection| rejection.under(&rules.policy))?;
        }
        answer(record.check(limiter).await, rules, outer)
    });
    Admitting::Pending { deciding, may_wait }
}

/// A request with no address passes, so that one block cannot shut out every client.
#[inline]
fn refuse_blocked<'a>(
    limiter: &Limiter,
    address: impl FnOnce() -> Option<IpAddr>,
    caller: impl FnOnce() -> Option<&'a str>,
) -> Result<(), RejectionInfo> {
    let in_force = Internals(limiter).in_force();
    if in_force.has_blocks() && address().is_some_and(|address| limiter.is_blocked(address)) {
        return Err(RejectionInfo::blocked(BLOCKED_ADDRESS));
    }
    if in_force.has_caller_blocks() && caller().is_some_and(|id| limiter.is_caller_blocked(id)) {
        return Err(RejectionInfo::blocked(BLOCKED_CALLER));
    }
    Ok(())
}

#[inline(always)]
fn answer(
    decision: Result<Decision, Error>,
    rules: NamedRules,
    outer: Option<Arc<LayerCharges>>,
) -> Answer {
    let rejection = match decision.map(Decision::into_result) {
        Ok(Ok(receipt)) => return Ok(ResponseGuard::new(LayerCharges::new(receipt, rules, outer))),
        Ok(Err(refusal)) => RejectionInfo::from(refusal),
        Err(error) => error.into(),
    };
    Err(rejection.under(&rules.policy))
}
