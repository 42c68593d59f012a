//! Reads the script's reply to a batch.

use ratelimit_core::engine::{Micros, Taken};

use super::{Batch, List, Request};
use crate::{
    Usage,
    store::{
        op::Failure,
        redis::codec::{self, Answer, Operation},
    },
};

impl Batch {
    /// Keeps the answers in `reply`, and returns Redis's time, unless it is malformed. A request has
    /// an answer for each operation, or two rows of them if only some of its identical requests are
    /// admitted.
    pub(in crate::store::redis) fn read(&mut self, mut reply: &[u8]) -> Option<Micros> {
        let (reply, is_express) = (&mut reply, self.is_express());
        let now = codec::get_time(reply)?;
        let mut answers = List::with_capacity(self.operations.len());
        for index in 0..self.requests.len() {
            self.requests[index].first_answer = answers.len();
            let request = &self.requests[index];
            if is_express {
                self.read_express(request, now, reply, &mut answers)?;
            } else {
                self.has_foreign_marks |= self.read_rows(request, reply, &mut answers)?;
            }
        }
        self.answers = answers;
        reply.is_empty().then_some(now)
    }

    /// Answers the request that was added as number `index`, from the reply that has been read.
    pub(in crate::store::redis) fn answer(&self, index: usize, usages: &mut [Usage]) {
        let member = &self.members[index];
        let mut start = self.requests[member.request].first_answer;
        let admitted = self.answers.get(start).map_or(0, |answer| answer.admitted);
        if member.rank >= admitted && admitted > 0 {
            start += usages.len();
        }
        let admitted_later = u64::from(admitted.saturating_sub(member.rank + 1));
        for (usage, answer) in usages.iter_mut().zip(self.answers.iter().skip(start)) {
            usage.answer = answer.outcome.ok_or(Failure::Foreign);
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

    /// Here the two answers for a key come together.
    fn read_express(
        &self,
        request: &Request,
        now: Micros,
        reply: &mut &[u8],
        answers: &mut List<Answer>,
    ) -> Option<()> {
        let mut second_row = Vec::new();
        for &Operation { place, .. } in &self.operations[request.operations.clone()] {
            let answer = match codec::get_admission(reply, self.terms_at(place), now) {
                None => codec::get_answer(reply)?,
                outcome => Answer {
                    admitted: request.times,
                    outcome,
                },
            };
            answers.push(answer);
            if request.is_split_by(answer) {
                second_row.push(codec::get_answer(reply)?);
            }
        }
        answers.extend_from_slice(&second_row);
        Some(())
    }

    /// Returns whether the marks of an account were foreign.
    fn read_rows(
        &self,
        request: &Request,
        reply: &mut &[u8],
        answers: &mut List<Answer>,
    ) -> Option<bool> {
        let (first, mut has_foreign_marks) = (answers.len(), false);
        for _ in 0..2 {
            for operation in &self.operations[request.operations.clone()] {
                let mut answer = codec::get_answer(reply)?;
                if operation.claimant > 0 {
                    match (codec::get_marks(reply)?, &mut answer.outcome) {
                        (Some(marks), Some(outcome)) => outcome.marks = marks,
                        (marks, _) => has_foreign_marks |= marks.is_none(),
                    }
                }
                answers.push(answer);
            }
            if !request.is_split_by(*answers.get(first)?) {
                break;
            }
        }
        Some(has_foreign_marks)
    }
}

impl Request {
    fn is_split_by(&self, answer: Answer) -> bool {
        (1..self.times).contains(&answer.admitted)
    }
}
