//! Finds out whether limiting works on a server, and how keys may share a call there.

use redis::{Pipeline, Value};

use super::{
    keys::{self, Keys},
    script::{PROBE, SPREAD},
};
use crate::{
    transport::{By, Connection, Error, Fault},
    uid::digest::Digest,
};

/// With two shards, so many random keys all fall on one of them once in 2^31 times.
const SPREAD_KEYS: usize = 32;

/// Runs every command that the limiter uses, on a key under the hash tag `tag`.
pub(super) async fn commands(
    connection: &mut Connection,
    keys: &Keys,
    tag: u32,
) -> Result<(), Error> {
    let mut pipeline = Pipeline::new();
    for by in [By::Source, By::Hash] {
        pipeline.add_command(PROBE.call(by, 1, 0).arg(keys.other(tag, "probe")).take());
    }
    for reply in connection.exchange(&pipeline).await? {
        match reply {
            Value::Int(1) => {}
            // The cache was flushed between the two calls.
            Value::ServerError(error) if error.code() == "NOSCRIPT" => {}
            Value::ServerError(error) => return Err(Error::Server(error)),
            _ => return Err(Error::UnexpectedReply),
        }
    }
    Ok(())
}

/// Whether keys of different uids may be on different shards. It is an error if those of one may.
/// The server behind `tag` works, while others may not.
pub(super) async fn is_sharded(
    connection: &mut Connection,
    keys: &Keys,
    tag: u32,
) -> Result<bool, Error> {
    let random_tag = || {
        let tag = keys::hash_tag(Digest(fastrand::u128(..).to_le_bytes()));
        String::from_utf8_lossy(&tag).into_owned()
    };
    let of_many_uids = (0..SPREAD_KEYS).map(|_| keys.other(random_tag(), "probe"));
    if are_together(connection, of_many_uids.collect()).await? {
        return Ok(false);
    }
    let of_one_uid = (0..SPREAD_KEYS).map(|_| keys.other(tag, random_tag()));
    if are_together(connection, of_one_uid.collect()).await? {
        return Ok(true);
    }
    Err(Error::unsuitable(
        "it is sharded but ignores hash tags, so one uid's keys are on several shards; make it hash the text between { and }, as twemproxy does with hash_tag: \"{}\"",
    ))
}

/// Writes `names` in one script call, and then deletes each in a command of its own. A proxy that
/// sends a whole call to the shard of its first key gives no error, but does not find the others.
async fn are_together(connection: &mut Connection, names: Vec<String>) -> Result<bool, Error> {
    let mut pipeline = Pipeline::new();
    pipeline.add_command(SPREAD.call(By::Source, names.len(), 0).arg(&names).take());
    // Some proxies word their refusal of several shards differently from Redis's CROSSSLOT.
    let is_written = connection.exchange(&pipeline).await? == [Value::Int(1)];

    pipeline.clear();
    names.iter().for_each(|name| _ = pipeline.del(name));
    let mut are_found = true;
    for reply in connection.exchange(&pipeline).await? {
        match reply {
            Value::ServerError(error)
                if matches!(Fault::from(error.clone()), Fault::Redirect(_)) =>
            {
                return Err(Error::Server(error));
            }
            reply => are_found &= reply == Value::Int(1),
        }
    }
    Ok(is_written && are_found)
}
