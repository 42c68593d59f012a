//! The headers and bodies that the middleware writes.

pub(crate) mod grpc;
mod headers;
mod openai;
mod problem;
mod rejection;
mod settings;

use std::time::Duration;

pub use grpc::is_grpc_call;
pub(crate) use headers::{LimitStatus, add_headers};
pub use problem::{write_grpc, write_problem, write_rejection_headers};
pub use rejection::{RejectionInfo, RejectionKind, status_number};
pub(crate) use settings::{Refunds, ResponseSettings};

/// A framework's response headers. Names are in lower case, and values are printable ASCII.
pub trait ResponseHeaders {
    /// The first line of a header.
    fn get(&self, name: &'static str) -> Option<&[u8]>;

    /// Replaces a header.
    fn set(&mut self, name: &'static str, value: &[u8]);

    /// Replaces a header with a constant, which need not be copied.
    fn set_static(&mut self, name: &'static str, value: &'static str) {
        self.set(name, value.as_bytes());
    }

    /// Sets a header whose name is made at run time. One that is there stays, unless `replace` is set.
    fn set_named(&mut self, name: &str, value: &[u8], replace: bool);

    /// Adds a line to a header.
    fn append(&mut self, name: &'static str, value: &[u8]);

    /// A header that holds a whole number.
    fn number(&self, name: &'static str) -> Option<u64> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    /// Replaces a header with a whole number.
    fn set_number(&mut self, name: &'static str, number: u64) {
        self.set(name, itoa::Buffer::new().format(number).as_bytes());
    }
}

/// Rounds a wait up, so that a client does not come back early.
fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs() + u64::from(wait.subsec_nanos() > 0)
}
