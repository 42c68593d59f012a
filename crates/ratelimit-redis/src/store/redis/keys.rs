//! The names of keys: `PREFIX:1:{DIGEST}:NAME:KIND`. They are part of the stored format.

use std::fmt::Display;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ratelimit_core::Algorithm;

use crate::{Limit, store::op::Op, transport::HashTag, uid::digest::Digest};

const FORMAT_VERSION: u8 = 1;

pub(crate) struct Keys {
    /// All that comes before the digest.
    start: String,
}

impl Keys {
    pub(crate) fn new(prefix: &str) -> Self {
        let start = format!("{prefix}:{FORMAT_VERSION}:{{");
        Self { start }
    }

    /// Appends the name of one of `op`'s keys.
    pub(super) fn write(&self, op: &Op, kind: u8, out: &mut Vec<u8>) {
        out.extend_from_slice(self.start.as_bytes());
        out.extend_from_slice(&hash_tag(op.uid));
        out.extend_from_slice(b"}:");
        out.extend_from_slice(op.limit.name().as_bytes());
        out.extend_from_slice(&[b':', kind]);
    }

    /// The names of `op`'s keys, as a pattern for `SCAN`.
    pub(super) fn pattern(&self, op: &Op) -> String {
        let mut name = Vec::new();
        self.write(op, b'?', &mut name);
        name.escape_ascii().to_string()
    }

    /// A key that no account has, on the shard of `tag`.
    pub(super) fn other(&self, tag: impl Display, name: impl Display) -> String {
        format!("{}{tag}}}:{name}", self.start)
    }
}

/// Puts all of a uid's keys on one shard.
pub(super) fn hash_tag(uid: Digest) -> HashTag {
    // 16 bytes always take 22 characters.
    let mut text = HashTag::from_buf_and_len([0; 24], 22);
    _ = URL_SAFE_NO_PAD.encode_slice(uid.0, &mut text);
    text
}

/// The last letters of an account's keys, in the order in which the script takes them.
pub(super) fn kinds(limit: &Limit) -> impl Iterator<Item = u8> {
    let counter = limit.quota().algorithm().spec().key_kind;
    let slots = has_slots(limit).then(|| counter.map_or(b'n', |kind| kind.to_ascii_uppercase()));
    let ban = limit.ban_rule().map(|_| b'x');
    let queue = limit.longest_wait().map(|_| b'q');
    let marks = limit.notifies().then_some(b't');
    [counter, slots, ban, queue, marks].into_iter().flatten()
}

pub(super) fn has_slots(limit: &Limit) -> bool {
    limit.lends() || limit.quota().algorithm() == Algorithm::Concurrency
}
