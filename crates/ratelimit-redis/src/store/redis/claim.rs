//! Claims the right to report a uid's thresholds, through `lua/claim.lua`.

use ratelimit_core::engine::Micros;
use tokio::sync::oneshot;

use super::{
    Redis, keys,
    request::{Request, ScriptCall, ScriptError},
    script::CLAIM,
};
use crate::{
    limit::threshold,
    store::op::Op,
    support::clock::micros,
    transport::{Error, Kind},
};

const CLAIMS_KIND: u8 = b't';

/// How an account stood when its thresholds were claimed.
pub(crate) struct Claims {
    pub(crate) used: u64,
    /// One for each threshold that was asked for.
    pub(crate) claims: Vec<Claim>,
}

pub(crate) struct Claim {
    /// How long it lasts, which is 0 if the threshold is not reached.
    pub(crate) lasts: Micros,
    pub(crate) is_own: bool,
}

impl Redis {
    /// Queues a claim to those of `percents` that `op`'s account has reached. Another call with the
    /// same `claimant`, which is below 2^53, gets the same claims.
    pub(crate) fn claim(
        &self,
        op: &Op,
        percents: &[u16],
        claimant: u64,
    ) -> impl Future<Output = Result<Claims, ScriptError>> + use<> {
        let quota = op.limit.quota();
        let key = |kind| {
            let mut name = Vec::new();
            self.0.protocol().keys.write(op, kind, &mut name);
            String::from_utf8_lossy(&name).into_owned()
        };
        let kinds = keys::kinds(&op.limit).take(1).chain([CLAIMS_KIND]);
        let thresholds = percents
            .iter()
            .flat_map(|&percent| [percent.into(), threshold::amount(quota, percent)]);
        let numbers = [claimant, quota.period().map_or(0, micros)]
            .into_iter()
            .chain(thresholds);
        let call = ScriptCall {
            script: &CLAIM,
            // It keeps its place ahead of the request's own refund.
            kind: Kind::Change,
            hash_tag: keys::hash_tag(op.uid),
            keys: kinds.map(key).collect(),
            arguments: numbers.map(|number| number.to_string().into()).collect(),
        };
        let (sender, reply) = oneshot::channel();
        let request = Request::Script(Box::new(call), sender);
        self.0.enqueue(request, self.runtime().now());

        let count = percents.len();
        async move {
            let reply = reply.await.unwrap_or(Err(ScriptError::NoReply))?;
            let numbers: Vec<u64> = redis::from_redis_value(reply).unwrap_or_default();
            let claim = |pair: &[u64]| Claim {
                lasts: pair[0],
                is_own: pair[1] == 1,
            };
            match numbers.split_first() {
                Some((&used, pairs)) if pairs.len() == 2 * count => Ok(Claims {
                    used,
                    claims: pairs.chunks(2).map(claim).collect(),
                }),
                _ => Err(ScriptError::Refused(Error::UnexpectedReply)),
            }
        }
    }
}
