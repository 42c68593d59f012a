//! Decides a request: the result is a guard for its response, or a rejection.

use std::{
    fmt, mem,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll, ready},
};

use ratelimit_redis::{
    Decision, Error, Limiter, Receipt,
    internal::{Checking, InForce, Internals, Record, SharedReceipt},
};

use crate::{
    Caller, Gate, RejectionInfo, RequestInfo,
    by_name::{Client, NamedRules},
    compile::CompiledRule,
    gate::ActivePolicy,
    guard::ResponseGuard,
    request::RequestView,
};

type Answer = Result<ResponseGuard, RejectionInfo>;
type Outcome = Result<Receipt, RejectionInfo>;
type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Starts to decide a request under the policy in force.
pub fn admit(gate: &Gate, request: &dyn RequestView) -> Admitting {
    let policy = gate.0.policy.load_full();
    let (state, client) = match begin(gate, &policy, request) {
        Ok(begun) => begun,
        Err(rejection) => return Admitting::Ready(Err(rejection.under(&policy))),
    };
    let rules = NamedRules { policy, client };
    Admitting::Ready(match state {
        State::NothingToCheck => Ok(ResponseGuard::new(SharedReceipt::empty(), rules)),
        State::Decided(outcome) => answer(outcome, rules),
        State::Waiting { outcome, may_wait } => {
            return Admitting::Pending(Deciding {
                outcome,
                rules: Some(rules),
                may_wait,
            });
        }
    })
}

#[inline]
fn begin(
    gate: &Gate,
    policy: &ActivePolicy,
    view: &dyn RequestView,
) -> Result<(State, Option<Box<Client>>), RejectionInfo> {
    let (request, limiter) = (RequestInfo::new(view, &policy.proxies), gate.limiter());
    let (is_excepted, in_force) = (policy.excepts(&request), Internals(limiter).in_force());
    let caller = || request.caller().map(Caller::id);
    if !is_excepted {
        if request.is_from(&policy.block) {
            return Err(RejectionInfo::blocked());
        }
        refuse_blocked(limiter, in_force, || request.address(), caller)?;
    }
    let applies = |rule: &CompiledRule| match &gate.1 {
        _ if is_excepted => false,
        Some(names) => names.iter().any(|name| name == rule.name()),
        None => !rule.is_by_name,
    };
    let mut record = Record::default();
    let client = policy.select(&request, applies, limiter, &mut record)?;
    let may_wait = record.may_wait();
    let state = if in_force.is_loading() && !is_excepted {
        let outcome = check_once_loaded(
            limiter.clone(),
            record,
            request.address_quietly(),
            caller().map(Into::into),
        );
        State::Waiting {
            outcome: Waiting::Loading(Box::pin(outcome)),
            may_wait,
        }
    } else if record.is_empty() {
        State::NothingToCheck
    } else {
        match record.check(limiter) {
            Checking::Ready(decision) => State::Decided(outcome(decision)),
            Checking::Pending(decision) => State::Waiting {
                outcome: Waiting::Checking(decision),
                may_wait,
            },
        }
    };
    Ok((state, client))
}

/// A request with no address passes, so that one block cannot shut out every client.
#[inline]
fn refuse_blocked<'a>(
    limiter: &Limiter,
    in_force: InForce,
    address: impl FnOnce() -> Option<IpAddr>,
    caller: impl FnOnce() -> Option<&'a str>,
) -> Result<(), RejectionInfo> {
    if in_force.has_blocks() && address().is_some_and(|address| limiter.is_blocked(address)) {
        return Err(RejectionInfo::blocked());
    }
    if in_force.has_caller_blocks() && caller().is_some_and(|id| limiter.is_caller_blocked(id)) {
        return Err(RejectionInfo::blocked_caller());
    }
    Ok(())
}

/// Holds one of a new process's first requests until the overrides and blocks are known.
async fn check_once_loaded(
    limiter: Limiter,
    record: Record,
    address: Option<IpAddr>,
    caller: Option<String>,
) -> Outcome {
    Internals(&limiter).overrides_loaded().await;
    refuse_blocked(
        &limiter,
        Internals(&limiter).in_force(),
        || address,
        || caller.as_deref(),
    )?;
    outcome(record.check(&limiter).await)
}

#[inline]
pub(crate) fn outcome(decision: Result<Decision, Error>) -> Outcome {
    Ok(decision?.into_result()?)
}

#[inline]
fn answer(outcome: Outcome, rules: NamedRules) -> Answer {
    match outcome {
        Ok(receipt) => Ok(ResponseGuard::new(SharedReceipt::new(receipt), rules)),
        Err(rejection) => Err(rejection.under(&rules.policy)),
    }
}

enum State {
    NothingToCheck,
    Decided(Outcome),
    Waiting { outcome: Waiting, may_wait: bool },
}

enum Waiting {
    Loading(BoxFuture<Outcome>),
    Checking(BoxFuture<Result<Decision, Error>>),
}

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
    outcome: Waiting,
    rules: Option<NamedRules>,
    may_wait: bool,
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
        let outcome = match &mut self.outcome {
            Waiting::Loading(outcome) => ready!(outcome.as_mut().poll(cx)),
            Waiting::Checking(decision) => outcome(ready!(decision.as_mut().poll(cx))),
        };
        let rules = self.rules.take().ok_or_else(RejectionInfo::misconfigured)?;
        Poll::Ready(answer(outcome, rules))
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

impl fmt::Debug for Deciding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deciding").finish_non_exhaustive()
    }
}
