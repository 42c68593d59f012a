//! Writes a batch as a call of the script.

use std::mem;

use ratelimit_core::engine::Micros;
use redis::Cmd;

use super::{Batch, MAX_WEIGHT, Request};
use crate::{
    store::redis::{
        codec::{self, Next, OPERATION_SIZE, Operation},
        script::DECIDE,
    },
    transport::By,
};

impl Batch {
    pub(in crate::store::redis) fn command(&self, by: By, redis_time: impl Fn() -> Micros) -> Cmd {
        let mut bytes = Vec::with_capacity((self.operations.len() * OPERATION_SIZE).max(128));
        let size = self.key_bytes.len() + bytes.capacity();
        let mut command = DECIDE.call(by, self.key_ends.len(), size);
        let mut start = 0;
        for &end in &self.key_ends {
            command.arg(&self.key_bytes[mem::replace(&mut start, end)..end]);
        }
        if self.is_express() {
            self.put_runs(&mut bytes);
            command.arg(&bytes[..]);
            return command;
        }
        for request in &self.requests {
            for index in request.operations.clone() {
                let next = if index + 1 < request.operations.end {
                    Next::Operation
                } else if request.is_dry {
                    Next::Judge
                } else {
                    Next::Decide
                };
                codec::put_operation(self.operations[index], request.times, next, &mut bytes);
            }
        }
        command.arg(&bytes[..]);
        for limit in &self.terms {
            bytes.clear();
            codec::put_terms(limit, &redis_time, &mut bytes);
            command.arg(&bytes[..]);
        }
        command
    }

    /// Whether each request is plain takes, on keys that nothing else uses.
    pub(super) fn is_express(&self) -> bool {
        let is_plain = |one: &Operation| codec::is_express(one.action, self.terms_at(one.place));
        // The script recurses through a request's takes, so their number needs a bound.
        self.weight <= MAX_WEIGHT
            && self.operations.len() == self.accounts.len()
            && self.requests.iter().all(|request| !request.is_dry)
            && self.operations.iter().all(is_plain)
    }

    fn put_runs(&self, out: &mut Vec<u8>) {
        let takes = |request: &Request| {
            let operations = self.operations[request.operations.clone()].iter();
            operations.map(|one| (one.action, one.place.terms))
        };
        let are_alike = |a: &Request, b: &Request| a.times == b.times && takes(a).eq(takes(b));
        for run in self.requests.chunk_by(are_alike) {
            let operations = &self.operations[run[0].operations.clone()];
            codec::put_run(run.len() as u16, run[0].times, operations.len() as u16, out);
            for &Operation { action, place, .. } in operations {
                codec::put_take(action, self.terms_at(place), out);
            }
        }
    }
}
