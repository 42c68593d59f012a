//! An `Arc` that threads can clone for every check without fighting over one reference count.

use std::{
    ops::Deref,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

const STRIPES: usize = 16;

/// Threads are numbered in the order in which they first ask.
#[inline]
pub(crate) fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

pub(crate) struct Striped<T>(Arc<Stripe<T>>);

/// Aligned, so that its reference count has a cache line to itself.
#[repr(align(64))]
struct Stripe<T> {
    value: Arc<T>,
    /// Only the original has these, so there is no cycle.
    for_threads: Box<[OnceLock<Striped<T>>]>,
}

impl<T> Striped<T> {
    pub(crate) fn new(value: T) -> Self {
        Self::with(Arc::new(value), STRIPES)
    }

    fn with(value: Arc<T>, stripes: usize) -> Self {
        let for_threads = (0..stripes).map(|_| OnceLock::new()).collect();
        Self(Arc::new(Stripe { value, for_threads }))
    }

    /// A short-lived clone, on a count that few other threads use.
    #[inline]
    pub(crate) fn for_this_thread(&self) -> Self {
        match self.0.for_threads.get(thread_number() % STRIPES) {
            Some(stripe) => stripe
                .get_or_init(|| Self::with(self.0.value.clone(), 0))
                .clone(),
            None => self.clone(),
        }
    }
}

impl<T> Clone for Striped<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Striped<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_lives_as_long_as_any_clone_and_no_longer() {
        let value = Arc::new(());
        let original = Striped::new(value.clone());
        let local = original.for_this_thread().for_this_thread();
        drop(original);
        assert_eq!(Arc::strong_count(&value), 2);
        drop(local);
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
