use std::{borrow::Cow, net::SocketAddr};

use smallvec::SmallVec;

use crate::{AdmissionInfo, Caller};

/// The lines of one header, in the order received.
pub type HeaderValues<'a> = SmallVec<[&'a [u8]; 2]>;

/// A framework's request, as far as rules can see it.
pub trait RequestView {
    /// The method.
    fn method(&self) -> &str;

    /// Whether the protocol is HTTP/2 or later.
    fn is_http2(&self) -> bool {
        false
    }

    /// The whole path, as the client sent it.
    fn path(&self) -> &str;

    /// The whole path as the router sees it, if that differs.
    fn routed_path(&self) -> &str {
        self.path()
    }

    /// The path without the prefix that the middleware is nested under, if there is such a prefix.
    fn nested_path(&self) -> Option<&str> {
        None
    }

    /// The host and port in the request's URI: HTTP/2's `:authority`.
    fn authority(&self) -> Option<&str> {
        None
    }

    /// The router's template for the handler. It must come from a fixed set.
    fn template(&self) -> Option<Cow<'_, str>> {
        None
    }

    /// The query, without its `?`.
    fn query(&self) -> Option<&str>;

    /// Every line of a header. The name is in lower case.
    fn headers(&self, name: &str) -> HeaderValues<'_>;

    /// The other end of the connection.
    fn peer(&self) -> Option<SocketAddr>;

    /// Whether an address that cannot be found is a missing uid, as in a log, and no fault of the server.
    fn may_lack_address(&self) -> bool {
        false
    }

    /// How to make the server supply a peer address.
    fn peer_remedy(&self) -> &'static str {
        "supply one with each request"
    }

    /// What a layer further out has admitted it with.
    fn admission(&self) -> Option<AdmissionInfo> {
        None
    }

    /// Who authentication found.
    fn caller(&self) -> Option<&Caller>;
}
