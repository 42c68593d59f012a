//! Runs requests through real batches and the real script, with no thread or timing in between.

use ratelimit_core::engine::Micros;
use redis::Connection;

use super::{batch::Batch, keys::Keys};
use crate::{
    Usage,
    transport::{Added, By},
};

/// Each request comes with whether it is only to be judged.
pub(crate) fn apply(redis: &mut Connection, requests: &mut [(Vec<Usage>, bool)], now: Micros) {
    let keys = Keys::new("ratelimit");
    redis::cmd("SET")
        .arg("test:now")
        .arg(now)
        .exec(redis)
        .unwrap();
    let mut rest = requests;
    while !rest.is_empty() {
        let mut batch = Batch::default();
        let fits = |(usages, is_dry): &&(Vec<Usage>, bool)| {
            matches!(batch.add(usages, *is_dry, &keys), Added::Weight(_))
        };
        let count = rest.iter().take_while(fits).count();
        let call = |by, redis: &mut Connection| batch.command(by, || now).query::<Vec<u8>>(redis);
        let reply = match call(By::Hash, redis) {
            Err(error) if error.code() == Some("NOSCRIPT") => call(By::Source, redis),
            reply => reply,
        };
        assert_eq!(batch.read(&reply.unwrap()), Some(now));
        let answered;
        (answered, rest) = rest.split_at_mut(count);
        for (index, (usages, _)) in answered.iter_mut().enumerate() {
            batch.answer(index, usages);
        }
    }
}
