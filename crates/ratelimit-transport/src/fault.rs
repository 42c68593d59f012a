//! What an error reply means for the requests that got it.

use redis::ServerError;

use crate::error::Error;

/// Why a call has no result. In every case but the last, it certainly did not run.
#[derive(Debug)]
pub enum Fault {
    /// The server lacks the script.
    NoScript,
    /// The call had several hash tags, and the endpoint is sharded.
    CrossSlot,
    /// The protocol has learned something from the error, and the call will work now.
    Resend,
    /// The keys are elsewhere.
    Redirect(Redirect),
    /// No node of the Cluster serves the hash slot.
    Unassigned,
    /// Anything else: loading, read-only, out of memory, forbidden. It may have run in part,
    /// unless [`Error::is_outage`] holds.
    Outage(Error),
}

/// A Cluster's word on where a call belongs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Redirect {
    /// The hash slot belongs to the node at this `host:port`.
    Moved(String),
    /// The hash slot is on its way to that node, which is to be asked this once.
    Ask(String),
    /// The hash slot is moving, and the keys are not all on one side.
    TryAgain,
}

impl From<ServerError> for Fault {
    fn from(error: ServerError) -> Self {
        let details = error.details().unwrap_or_default();
        let node = || details.rsplit(' ').next().unwrap_or_default().into();
        match error.code() {
            "NOSCRIPT" => Self::NoScript,
            "CROSSSLOT" => Self::CrossSlot,
            "MOVED" => Self::Redirect(Redirect::Moved(node())),
            "ASK" => Self::Redirect(Redirect::Ask(node())),
            "TRYAGAIN" => Self::Redirect(Redirect::TryAgain),
            "CLUSTERDOWN" if details.contains("not served") => Self::Unassigned,
            _ => Self::Outage(Error::Server(error)),
        }
    }
}
