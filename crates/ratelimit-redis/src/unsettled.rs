//! Which accounts have a charge in this process that may yet be refunded.
//!
//! An account is here only while one of its checks or receipts lives, which bounds the table.

use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use ratelimit_core::internal::lock;

use crate::uid::digest::Digest;

#[derive(Default)]
pub(crate) struct Unsettled {
    accounts: Mutex<HashMap<Digest, Counts>>,
    order: Mutex<()>,
}

#[derive(Default)]
struct Counts {
    watches: usize,
    charges: usize,
    /// How many charges have been settled since the account was added.
    settled: u64,
}

/// Follows an account while one of its checks is decided.
pub(crate) struct Watch {
    table: Arc<Unsettled>,
    account: Digest,
    settled_before: u64,
}

/// Stands for a charge until that is settled.
pub(crate) struct Hold {
    table: Arc<Unsettled>,
    account: Digest,
}

impl Unsettled {
    pub(crate) fn watch(self: &Arc<Self>, account: Digest) -> Watch {
        let settled_before = self.change(account, |counts| {
            counts.watches += 1;
            counts.settled
        });
        Watch {
            table: self.clone(),
            account,
            settled_before,
        }
    }

    pub(crate) fn hold(self: &Arc<Self>, account: Digest) -> Hold {
        self.change(account, |counts| counts.charges += 1);
        let table = self.clone();
        Hold { table, account }
    }

    /// Makes one step of deciding in memory and noting the charges.
    pub(crate) fn lock_order(&self) -> MutexGuard<'_, ()> {
        lock(&self.order)
    }

    fn change<T>(&self, account: Digest, change: impl FnOnce(&mut Counts) -> T) -> T {
        let mut accounts = lock(&self.accounts);
        let counts = accounts.entry(account).or_default();
        let result = change(counts);
        if counts.watches == 0 && counts.charges == 0 {
            accounts.remove(&account);
        }
        result
    }
}

impl Watch {
    pub(crate) fn account(&self) -> Digest {
        self.account
    }

    /// Whether the account has had an unsettled charge at any time since the watch began.
    pub(crate) fn saw_charge(&self) -> bool {
        let saw = |counts: &mut Counts| counts.charges > 0 || counts.settled != self.settled_before;
        self.table.change(self.account, saw)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.table
            .change(self.account, |counts| counts.watches -= 1);
    }
}

impl Hold {
    pub(crate) fn account(&self) -> Digest {
        self.account
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.table.change(self.account, |counts| {
            counts.charges -= 1;
            counts.settled += 1;
        });
    }
}
