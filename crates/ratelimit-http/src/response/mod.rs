//! The headers and bodies that the middleware writes.

pub(crate) mod grpc;
mod headers;
mod openai;
mod problem;
mod rejection;
mod settings;

use std::{borrow::Cow, time::Duration};

pub use grpc::is_grpc_call;
pub(crate) use headers::write_headers;
pub use problem::{write_grpc, write_problem, write_rejection_headers};
pub use rejection::{RejectionInfo, RejectionKind, status_number};
pub(crate) use settings::{Refunds, ResponseSettings};

/// A framework's response headers. Names are in lower case, and values are printable ASCII.
pub trait ResponseHeaders {
    /// The first line of a header.
    fn get(&self, name: &'static str) -> Option<&[u8]>;

    /// Adds a line to a header, in place of those that are there if `replace` is set. An owned value is
    /// not copied.
    fn put(&mut self, name: &'static str, value: Cow<'_, str>, replace: bool);

    /// Sets a header whose name is made at run time. One that is there stays, unless `replace` is set.
    fn set_named(&mut self, name: &str, value: &str, replace: bool);

    /// Replaces a header.
    #[inline(always)]
    fn set(&mut self, name: &'static str, value: &str) {
        self.put(name, value.into(), true);
    }

    /// Replaces a header with a constant, which need not be copied.
    fn set_static(&mut self, name: &'static str, value: &'static str) {
        self.set(name, value);
    }

    /// A header that holds a whole number.
    fn number(&self, name: &'static str) -> Option<u64> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    /// Replaces a header with a whole number.
    #[inline(always)]
    fn set_number(&mut self, name: &'static str, number: u64) {
        self.set(name, itoa::Buffer::new().format(number));
    }
}

/// Rounds a wait up, so that a client does not come back early.
fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs() + u64::from(wait.subsec_nanos() > 0)
}

/// Joins `parts` with no spare capacity, so that the string becomes `Bytes` without a second allocation.
#[inline(always)]
fn concat(parts: &[&str]) -> String {
    let mut text = String::with_capacity(parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| text.push_str(part));
    text
}
