//! Reads the script's reply to a batch.

use ratelimit_core::engine::{Micros, Taken};

use super::{Batch, Request};
use crate::store::{
    op::{Failure, Query},
    redis::codec::{self, Answer},
};

impl Batch {
    /// Keeps the answers in `reply`, and returns Redis's time, unless it is malformed. A request has
    /// an answer for each operation, or two rows of them if only some of its identical requests are
    /// admitted.
    pub(in crate::store::redis) fn read(&mut self, mut reply: &[u8]) -> Option<Micros> {
        let (reply, is_express) = (&mut reply, self.is_express());
        let now = codec::get_time(reply)?;
        let mut answers = Vec::with_capacity(self.operations.len());
        for index in 0..self.requests.len() {
            self.requests[index].first_answer = answers.len();
            let request = &self.requests[index];
            if is_express {
                self.read_express(request, now, reply, &mut answers)?;
            } else {
                read_rows(request, reply, &mut answers)?;
            }
        }
        self.answers = answers;
        reply.is_empty().then_some(now)
    }

    /// Answers the request that was added as number `index`, from the reply that has been read.
    pub(in crate::store::redis) fn answer(&self, index: usize, queries: &mut [Query]) {
        let member = &self.members[index];
        let mut start = self.requests[member.request].first_answer;
        let admitted = self.answers.get(start).map_or(0, |answer| answer.admitted);
        if member.rank >= admitted && admitted > 0 {
            start += queries.len();
        }
        let admitted_later = u64::from(admitted.saturating_sub(member.rank + 1));
        for (query, answer) in queries.iter_mut().zip(self.answers.iter().skip(start)) {
            query.answer = answer.outcome.ok_or(Failure::Foreign);
            if let Ok(outcome) = &mut query.answer
                && outcome.taken != Taken::Nothing
            {
                let later_cost = admitted_later * query.op.cost();
                outcome.remaining = outcome.remaining.saturating_add(later_cost);
            }
        }
    }

    /// Here the two answers for a key come together.
    fn read_express(
        &self,
        request: &Request,
        now: Micros,
        reply: &mut &[u8],
        answers: &mut Vec<Answer>,
    ) -> Option<()> {
        let mut second_row = Vec::new();
        for &(_, place) in &self.operations[request.operations.clone()] {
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
        answers.append(&mut second_row);
        Some(())
    }
}

fn read_rows(request: &Request, reply: &mut &[u8], answers: &mut Vec<Answer>) -> Option<()> {
    let first = codec::get_answer(reply)?;
    answers.push(first);
    let rows = 1 + usize::from(request.is_split_by(first));
    for _ in 1..rows * request.operations.len() {
        answers.push(codec::get_answer(reply)?);
    }
    Some(())
}

impl Request {
    fn is_split_by(&self, answer: Answer) -> bool {
        (1..self.times).contains(&answer.admitted)
    }
}
