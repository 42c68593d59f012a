//! Takes a check through its steps, and waits where one needs that.

use std::mem;

use tracing::{Instrument, Level, Span};

use super::{Record, decide::Next};
use crate::{Decision, Error, Limiter};

const MAX_NAMES_IN_SPAN: usize = 16;

pub(super) type Answer = Result<Decision, Error>;

impl Record {
    /// Decides it, unless it has to wait for Redis or for its turn. [`check`](Self::check) then goes
    /// on from where this has stopped.
    #[inline]
    pub fn try_check(&mut self, limiter: &Limiter) -> Option<Answer> {
        let checker = &limiter.0;
        if matches!(self.next, Next::Decide)
            && (!checker.fleet.in_force().is_loading() || self.usages.is_empty())
        {
            self.next = checker.decide(self);
        }
        matches!(self.next, Next::Finish).then(|| checker.finish(self, limiter))
    }

    /// Decides it.
    pub async fn check(&mut self, limiter: &Limiter) -> Answer {
        if let Some(answer) = self.try_check(limiter) {
            return answer;
        }
        let span = self.span();
        self.wait(limiter).instrument(span).await
    }

    async fn wait(&mut self, limiter: &Limiter) -> Answer {
        let checker = &limiter.0;
        loop {
            self.next = match mem::take(&mut self.next) {
                Next::Decide => {
                    checker.overrides_loaded().await;
                    checker.decide(self)
                }
                Next::AskRedis => {
                    self.has_asked_redis = true;
                    self.usages = checker.ask(mem::take(&mut self.usages)).await?.claim();
                    checker.review(self)
                }
                Next::WaitForTurn => {
                    // Boxed, as few checks wait, and its timers would make every check's future larger.
                    let ending = Box::pin(checker.wait_for_turn(self)).await?;
                    checker.end_wait(self, ending)
                }
                Next::Strike(strikes) => {
                    Box::pin(checker.strike_in_redis(self, strikes)).await;
                    Next::Finish
                }
                Next::Finish => return checker.finish(self, limiter),
            }
        }
    }

    /// Names the limits, and no uid.
    fn span(&self) -> Span {
        // With no subscriber, a span would become a line in the `log` facade.
        if !tracing::span_enabled!(target: "ratelimit_redis", Level::INFO) {
            return Span::none();
        }
        let usages = self.usages.iter().take(MAX_NAMES_IN_SPAN);
        let names: Vec<_> = usages.map(|usage| usage.limit().name()).collect();
        tracing::info_span!(target: "ratelimit_redis", "ratelimit.check", rules = names.join(","))
    }
}
