//! Sends a request in parts, one for each uid, where a call cannot span shards.
//!
//! The limiter gives back what the parts took if one of them refuses. Stock goes last, since a token
//! that is held for a moment in vain could turn away the last buyer.

use std::{collections::BTreeMap, time::Instant};

use futures_util::future::try_join_all;
use ratelimit_core::Algorithm;

use super::{Redis, request::Request};
use crate::{
    Error,
    store::op::{Failure, Queries, Query},
};

impl Redis {
    /// Once a take `stops` the request, or from the start if it `is_refused` already, those still to
    /// go are only judged, for their waits and usage.
    pub(crate) async fn send_in_stages(
        &self,
        queries: Queries,
        is_refused: bool,
        stops: impl Fn(&Query) -> bool,
        start: Instant,
    ) -> Result<Queries, Error> {
        let is_one_call = self.is_one_call(&queries);
        let mut parts = BTreeMap::<_, Queries>::new();
        for query in queries {
            let uid = (!is_one_call).then_some(query.op.uid.0);
            parts.entry(uid).or_default().push(query);
        }
        let is_stock = |query: &Query| query.op.limit.quota().algorithm() == Algorithm::Stock;
        let has_stock = |part: &Queries| part.iter().any(is_stock);
        let (last, first): (Vec<_>, Vec<_>) = parts.into_values().partition(has_stock);

        let mut answered = Queries::new();
        for stage in [first]
            .into_iter()
            .chain(last.into_iter().map(|part| vec![part]))
        {
            // A node that froze has used up the time, and the rest must not get as much again.
            let is_silent = |query: &Query| {
                matches!(query.answer, Err(Failure::Unavailable | Failure::InDoubt))
            };
            if answered.iter().any(is_silent) && self.runtime().now() >= start + self.0.timeout() {
                answered.extend(stage.into_iter().flatten());
                continue;
            }
            let is_dry = is_refused || answered.iter().any(&stops);
            let send = |part| {
                let (request, reply) = Request::new(part, is_dry);
                self.0.enqueue(request, start);
                reply
            };
            let replies = try_join_all(stage.into_iter().map(send));
            answered.extend(replies.await?.into_iter().flatten());
        }
        Ok(answered)
    }
}
