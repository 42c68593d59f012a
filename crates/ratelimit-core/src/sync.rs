//! Locks that outlive a panic elsewhere: one failed request must not fail all later ones.

use std::sync::{LockResult, Mutex, MutexGuard, PoisonError};

/// The guard, whether or not a holder has panicked.
#[inline]
pub fn unpoisoned<G>(result: LockResult<G>) -> G {
    result.unwrap_or_else(PoisonError::into_inner)
}

/// Locks `mutex`, whether or not a holder has panicked.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unpoisoned(mutex.lock())
}
