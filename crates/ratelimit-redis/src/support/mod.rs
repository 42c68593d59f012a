//! The clock and the containers that several parts use.

pub(crate) mod clock;
pub(crate) mod shards;
pub(crate) mod striped;
pub(crate) mod table;
