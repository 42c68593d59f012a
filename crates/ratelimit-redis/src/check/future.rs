//! Starts a check, and runs it to its end if it has to wait.

use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tracing::{Instrument, Level, Span};

use super::{Record, decide::Next};
use crate::{Decision, Error, Limiter};

const MAX_NAMES_IN_SPAN: usize = 16;

pub(super) type Answer = Result<Decision, Error>;

/// A check that has begun. It borrows nothing.
#[must_use]
pub enum Checking {
    /// It was decided without I/O.
    Ready(Answer),
    /// It waits for Redis or for its turn, and goes on only while it is polled.
    Pending(BoxFuture<'static, Answer>),
}

impl Record {
    /// Begins to decide it.
    #[inline]
    pub fn check(mut self, limiter: &Limiter) -> Checking {
        match limiter.0.start(&mut self) {
            Next::Finish => Checking::Ready(limiter.0.finish(self, limiter)),
            next => {
                let span = self.span();
                Checking::Pending(Box::pin(
                    run(limiter.for_this_thread(), self, next).instrument(span),
                ))
            }
        }
    }

    /// Names the limits, and no uid.
    fn span(&self) -> Span {
        // With no subscriber, a span would become a line in the `log` facade.
        if !tracing::span_enabled!(target: "ratelimit_redis", Level::INFO) {
            return Span::none();
        }
        let names: Vec<_> = self
            .usages
            .iter()
            .take(MAX_NAMES_IN_SPAN)
            .map(|usage| usage.limit().name())
            .collect();
        tracing::info_span!(target: "ratelimit_redis", "ratelimit.check", rules = names.join(","))
    }
}

async fn run(limiter: Limiter, mut record: Record, mut next: Next) -> Answer {
    let checker = &limiter.0;
    loop {
        next = match next {
            Next::LoadOverrides => {
                checker.overrides_loaded().await;
                checker.decide(&mut record)
            }
            Next::AskRedis => {
                record.has_asked_redis = true;
                record.usages = checker.ask(mem::take(&mut record.usages)).await?.claim();
                checker.review(&mut record)
            }
            Next::WaitForTurn => {
                // Boxed, as few checks wait, and its timers would make every check's future larger.
                let ending = Box::pin(checker.wait_for_turn(&mut record)).await?;
                checker.end_wait(&mut record, ending)
            }
            Next::Strike(strikes) => {
                Box::pin(checker.strike_in_redis(&mut record, strikes)).await;
                Next::Finish
            }
            Next::Finish => return checker.finish(record, &limiter),
        }
    }
}

impl Future for Checking {
    type Output = Answer;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        match &mut *self {
            Self::Pending(future) => future.as_mut().poll(cx),
            Self::Ready(answer) => {
                Poll::Ready(mem::replace(answer, Ok(Decision::new(None, Vec::new()))))
            }
        }
    }
}

impl fmt::Debug for Checking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checking").finish_non_exhaustive()
    }
}
