//! What tells one client from another.

pub(crate) mod address;
pub(crate) mod digest;
pub(crate) mod handle;
