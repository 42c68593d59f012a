use std::{any::Any, fmt, panic::RefUnwindSafe, sync::Arc};

/// A value that another crate of this workspace attaches to a limit, and reads back by its type.
#[derive(Clone)]
pub struct Extension(Arc<dyn Any + Send + Sync + RefUnwindSafe>);

impl Extension {
    /// Wraps `value`.
    pub fn new(value: impl Any + Send + Sync + RefUnwindSafe) -> Self {
        Self(Arc::new(value))
    }

    /// The value, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl fmt::Debug for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extension").finish_non_exhaustive()
    }
}
