//! Decides a request: the result is a guard for its response, or a rejection.

use std::{
    fmt, mem,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll},
};

use ratelimit_redis::{
    Decision, Error, Limiter,
    internal::{Internals, Record},
};

use crate::{
    Caller, Gate, RejectionInfo, RequestInfo, by_name::NamedRules, compile::CompiledRule,
    guard::ResponseGuard, request::RequestView,
};

type Answer = Result<ResponseGuard, RejectionInfo>;

/// A request's decision, which has begun.
#[must_use]
#[derive(Debug)]
pub enum Admitting {
    /// It needed no I/O.
    Ready(Answer),
    /// It waits for Redis or for its turn.
    Pending(Deciding),
}

/// The future of a decision that has to wait.
#[must_use]
pub struct Deciding {
    answer: Pin<Box<dyn Future<Output = Answer> + Send>>,
    may_wait: bool,
}

/// Starts to decide a request under the policy in force.
pub fn admit(gate: &Gate, view: &dyn RequestView) -> Admitting {
    let (policy, limiter) = (gate.0.policy.load_full(), gate.limiter());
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
        false if request.is_from(&policy.block) => Err(RejectionInfo::blocked()),
        false => refuse_blocked(limiter, || request.address(), caller),
    };
    let mut record = Record::default();
    let selected = blocked.and_then(|()| policy.select(&request, applies, limiter, &mut record));
    let client = match selected {
        Ok(client) => client,
        Err(rejection) => return Admitting::Ready(Err(rejection.under(&policy))),
    };
    // A new process holds its first requests until it knows the blocks.
    let sender = is_loading.then(|| (request.address_quietly(), caller().map(String::from)));
    drop(request);

    let rules = NamedRules { policy, client };
    if !is_loading && let Some(decision) = record.try_check(limiter) {
        return Admitting::Ready(answer(decision, rules));
    }
    let may_wait = record.may_wait();
    let answer = Box::pin(async move {
        let limiter = &rules.policy.limiter;
        if let Some((address, caller)) = sender {
            Internals(limiter).overrides_loaded().await;
            refuse_blocked(limiter, || address, || caller.as_deref())
                .map_err(|rejection| rejection.under(&rules.policy))?;
        }
        answer(record.check(limiter).await, rules)
    });
    Admitting::Pending(Deciding { answer, may_wait })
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
        return Err(RejectionInfo::blocked());
    }
    if in_force.has_caller_blocks() && caller().is_some_and(|id| limiter.is_caller_blocked(id)) {
        return Err(RejectionInfo::blocked_caller());
    }
    Ok(())
}

#[inline(always)]
fn answer(decision: Result<Decision, Error>, rules: NamedRules) -> Answer {
    let rejection = match decision.map(Decision::into_result) {
        Ok(Ok(receipt)) => return Ok(ResponseGuard::new(receipt, rules)),
        Ok(Err(refusal)) => RejectionInfo::from(refusal),
        Err(error) => error.into(),
    };
    Err(rejection.under(&rules.policy))
}

impl Admitting {
    /// The answer, if it needed no I/O.
    #[inline]
    pub fn try_ready(self) -> Result<Answer, Deciding> {
        match self {
            Self::Ready(answer) => Ok(answer),
            Self::Pending(deciding) => Err(deciding),
        }
    }
}

impl Future for Admitting {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        match &mut *self {
            Self::Ready(answer) => {
                Poll::Ready(mem::replace(answer, Err(RejectionInfo::misconfigured())))
            }
            Self::Pending(deciding) => Pin::new(deciding).poll(cx),
        }
    }
}

impl Deciding {
    /// Whether a rule's `max_wait` may hold the request for longer than a call to Redis takes.
    pub fn may_wait(&self) -> bool {
        self.may_wait
    }
}

impl Future for Deciding {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        self.answer.as_mut().poll(cx)
    }
}

impl fmt::Debug for Deciding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deciding").finish_non_exhaustive()
    }
}
