//! Reads the script's reply to a batch.

use ratelimit_core::engine::{Micros, Taken};

use super::{Batch, Member, Request};
use crate::{
    Usage,
    store::{op::Failure, redis::codec},
};

impl Batch {
    /// Keeps the answers in `reply`, and returns Redis's time, unless it is malformed. An operation has
    /// one answer, or two if only some of its identical requests are admitted.
    pub(in crate::store::redis) fn read(&mut self, mut reply: &[u8]) -> Option<Micros> {
        let reply = &mut reply;
        let now = codec::get_time(reply)?;
        self.answers.clear();
        self.answers.reserve(self.operations.len());
        for request in &mut self.requests {
            request.first_answer = self.answers.len();
            for operation in &self.operations[request.operations.clone()] {
                let limit = &self.terms[operation.place.terms_index()];
                let (admitted, mut outcome) = match codec::get_admission(reply, limit, now) {
                    None => codec::get_answer(reply)?,
                    outcome => (request.times, outcome),
                };
                if operation.claimant > 0 {
                    match (codec::get_marks(reply)?, &mut outcome) {
                        (Some(marks), Some(outcome)) => outcome.marks = marks,
                        (marks, _) => self.has_foreign_marks |= marks.is_none(),
                    }
                }
                request.admitted = admitted;
                self.answers.push(outcome);
                if request.is_split() {
                    self.answers.push(codec::get_answer(reply)?.1);
                }
            }
        }
        reply.is_empty().then_some(now)
    }

    /// Answers the request that was added as number `index`, from the reply that has been read.
    pub(in crate::store::redis) fn answer(&self, index: usize, usages: &mut [Usage]) {
        let Member { request, rank } = self.members[index];
        let request = &self.requests[request];
        let is_split = request.is_split();
        let first = request.first_answer + usize::from(is_split && rank >= request.admitted);
        let answers = self.answers.iter().skip(first);
        let admitted_later = u64::from(request.admitted.saturating_sub(rank + 1));
        for (usage, answer) in usages
            .iter_mut()
            .zip(answers.step_by(1 + usize::from(is_split)))
        {
            usage.answer = answer.ok_or(Failure::Foreign);
            if let Ok(outcome) = &mut usage.answer
                && outcome.taken != Taken::Nothing
            {
                let later_cost = admitted_later * usage.op.cost();
                // A stock can hold more than this quota's cap.
                let cap = usage.op.limit.quota().capacity();
                outcome.remaining = outcome.remaining.saturating_add(later_cost).min(cap);
            }
        }
    }
}

impl Request {
    fn is_split(&self) -> bool {
        (1..self.times).contains(&self.admitted)
    }
}
