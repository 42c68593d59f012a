use std::sync::Arc;

use crate::{store::op::Op, uid::digest::Digest};

/// The uid of each account of a request that has thresholds. The hook needs them as they were given.
pub(crate) struct Uids(Vec<(Digest, Arc<[u8]>)>);

impl Uids {
    pub(crate) fn new(mut by_account: Vec<(Digest, Arc<[u8]>)>) -> Self {
        by_account.sort_unstable_by_key(|(account, _)| account.0);
        Self(by_account)
    }

    pub(crate) fn of(&self, op: &Op) -> Option<&Arc<[u8]>> {
        let found = self
            .0
            .binary_search_by_key(&op.account().0, |(account, _)| account.0);
        found.ok().map(|index| &self.0[index].1)
    }
}
