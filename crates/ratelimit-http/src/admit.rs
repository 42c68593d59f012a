//! Decides a request: the result is a guard for its response, or a rejection.

use std::{
    fmt, mem,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll},
};

use ratelimit_redis::{
    Decision, Error, Limiter,
    internal::{Checking, InForce, Record, overrides_loaded},
};

use crate::{Caller, Gate, RejectionInfo, RequestInfo, guard::ResponseGuard, request::RequestView};

type Answer = Result<ResponseGuard, RejectionInfo>;
type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Starts to decide a request under the policy in force.
pub fn admit(gate: &Gate, request: &dyn RequestView) -> Admitting {
    let policy = gate.0.policy.load();
    let request = RequestInfo::new(request, &policy.proxies);
    if policy.excepts(&request) {
        return Admitting::ready(Ok(ResponseGuard::default()));
    }
    let (limiter, mut record) = (gate.limiter(), Record::default());
    let in_force = InForce::of(limiter);
    let caller = || request.caller().map(Caller::id);
    if let Err(rejection) = refuse_blocked(limiter, in_force, || request.address(), caller) {
        return Admitting::ready(Err(rejection));
    }
    if let Err(rejection) = policy.select(&request, limiter, &mut record) {
        return Admitting::ready(Err(rejection));
    }
    let may_wait = record.may_wait();
    let state = if in_force.is_loading() {
        State::Loading(Box::pin(check_once_loaded(
            limiter.clone(),
            record,
            request.address_quietly(),
            caller().map(Into::into),
        )))
    } else if record.is_empty() {
        State::Ready(Ok(ResponseGuard::default()))
    } else {
        match record.check(limiter) {
            Checking::Ready(decision) => State::Ready(answer(decision)),
            Checking::Pending(decision) => State::Checking(decision),
        }
    };
    Admitting { state, may_wait }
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
) -> Answer {
    overrides_loaded(&limiter).await;
    refuse_blocked(
        &limiter,
        InForce::of(&limiter),
        || address,
        || caller.as_deref(),
    )?;
    answer(record.check(&limiter).await)
}

#[inline]
fn answer(decision: Result<Decision, Error>) -> Answer {
    Ok(ResponseGuard::new(decision?.into_result()?))
}

/// The future of a request's decision.
#[must_use]
pub struct Admitting {
    state: State,
    may_wait: bool,
}

enum State {
    Ready(Answer),
    Loading(BoxFuture<Answer>),
    Checking(BoxFuture<Result<Decision, Error>>),
}

impl Admitting {
    fn ready(answer: Answer) -> Self {
        Self {
            state: State::Ready(answer),
            may_wait: false,
        }
    }

    /// The answer, if it needed no I/O.
    #[inline]
    pub fn try_ready(self) -> Result<Answer, Self> {
        match self.state {
            State::Ready(answer) => Ok(answer),
            _ => Err(self),
        }
    }

    /// Whether a rule's `max_wait` may hold the request for longer than a call to Redis takes.
    pub fn may_wait(&self) -> bool {
        self.may_wait
    }
}

impl Future for Admitting {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        match &mut self.state {
            State::Ready(answer) => {
                Poll::Ready(mem::replace(answer, Err(RejectionInfo::misconfigured())))
            }
            State::Loading(answer) => answer.as_mut().poll(cx),
            State::Checking(decision) => decision.as_mut().poll(cx).map(answer),
        }
    }
}

impl fmt::Debug for Admitting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admitting").finish_non_exhaustive()
    }
}
