use std::{any::Any, fmt, panic::RefUnwindSafe, sync::Arc};

use crate::Limit;

/// A value that another crate of this workspace attaches to a limit, and reads back by its type.
#[derive(Clone)]
pub struct Extension(Arc<dyn Any + Send + Sync + RefUnwindSafe>);

impl Extension {
    /// Wraps `value`.
    pub fn new(value: impl Any + Send + Sync + RefUnwindSafe) -> Self {
        Self(Arc::new(value))
    }

    /// The value, if it is a `T`.
    #[inline]
    pub fn get<T: Any>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// What `derive` has made of `limit`, the first time that this was called on it or a clone. Unlike
    /// the one in its options, this is not passed on to the same limit under another quota.
    #[inline]
    pub fn derived(limit: &Limit, derive: impl FnOnce() -> Self) -> &Self {
        limit.0.derived.get_or_init(derive)
    }
}

impl fmt::Debug for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extension").finish_non_exhaustive()
    }
}
