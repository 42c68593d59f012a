//! What a check tells the application.

pub(crate) mod decision;
pub(crate) mod error;
pub(crate) mod events;
pub(crate) mod receipt;
#[cfg(feature = "serde")]
mod serialize;
pub(crate) mod shared;
pub(crate) mod usage;
