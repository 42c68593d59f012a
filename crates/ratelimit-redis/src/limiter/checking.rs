use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::future::BoxFuture;

use super::report::PendingReport;
use crate::{Decision, Error};

type Answer = Result<Decision, Error>;

/// A check that has begun.
#[must_use]
pub struct Checking(State);

enum State {
    /// It was decided without I/O.
    Ready(Answer),
    /// It is waiting for Redis, or for its turn.
    Pending(BoxFuture<'static, Answer>),
    /// The same, and its decision is to be reported.
    Reported(BoxFuture<'static, Answer>, PendingReport),
    Done,
}

impl Checking {
    #[inline]
    pub(crate) fn ready(answer: Answer) -> Self {
        Self(State::Ready(answer))
    }

    pub(crate) fn pending(answer: impl Future<Output = Answer> + Send + 'static) -> Self {
        Self(State::Pending(Box::pin(answer)))
    }

    /// Has a pending check report its decision when that comes.
    pub(super) fn report_later(&mut self, report: PendingReport) {
        self.0 = match self.take().0 {
            State::Pending(answer) => State::Reported(answer, report),
            state => state,
        };
    }

    pub(super) fn take(&mut self) -> Self {
        Self(std::mem::replace(&mut self.0, State::Done))
    }

    /// Looks at the answer, if it needed no I/O.
    #[inline]
    pub(crate) fn peek(&self) -> Option<&Answer> {
        match &self.0 {
            State::Ready(answer) => Some(answer),
            _ => None,
        }
    }

    /// The answer, if it needed no I/O.
    #[inline]
    pub fn try_ready(self) -> Result<Answer, Self> {
        match self.0 {
            State::Ready(answer) => Ok(answer),
            state => Err(Self(state)),
        }
    }
}

impl Future for Checking {
    type Output = Answer;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        match &mut self.0 {
            State::Pending(answer) => answer.as_mut().poll(cx),
            State::Reported(answer, report) => {
                let answer = ready!(answer.as_mut().poll(cx));
                if let Ok(decision) = &answer {
                    report.make(decision);
                }
                Poll::Ready(answer)
            }
            state => match std::mem::replace(state, State::Done) {
                State::Ready(answer) => Poll::Ready(answer),
                _ => panic!("a check was polled after it was done"),
            },
        }
    }
}

impl fmt::Debug for Checking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checking").finish_non_exhaustive()
    }
}
