use std::cell::OnceCell;

use super::{Path, Route, decode, split};
use crate::view::RequestView;

/// What routes are matched against: a request's method, and its path with and without the prefix that
/// the middleware is nested under.
pub(crate) struct Target<'a> {
    method: &'a str,
    /// Whether a GET route covers it.
    counts_as_get: bool,
    /// The whole path as the client sent it.
    pub(crate) sent_path: &'a str,
    routed_path: &'a str,
    request: Option<&'a dyn RequestView>,
    whole: OnceCell<Path<'a>>,
    nested: OnceCell<Option<Box<(&'a str, Path<'a>)>>>,
}

/// A route that a request matches.
#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    pub(crate) route: &'a Route,
    /// Whether it matches the path without its prefix.
    pub(crate) is_nested: bool,
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn new(request: &'a dyn RequestView) -> Self {
        let mut target = Self::example(request.method(), request.path());
        (target.routed_path, target.request) = (request.routed_path(), Some(request));
        // Over HTTP/2 a WebSocket opens with CONNECT (RFC 8441). A tunnel's CONNECT has no path.
        target.counts_as_get |=
            target.method == "CONNECT" && request.is_http2() && !target.sent_path.is_empty();
        target
    }

    #[inline]
    pub(super) fn example(method: &'a str, path: &'a str) -> Self {
        Self {
            method,
            counts_as_get: method == "HEAD",
            sent_path: path,
            routed_path: path,
            request: None,
            whole: OnceCell::new(),
            nested: OnceCell::new(),
        }
    }

    /// Whether a route's method covers it. A route with no method covers all.
    pub(super) fn has_method(&self, method: Option<&str>) -> bool {
        method.is_none_or(|method| method == self.method || (self.counts_as_get && method == "GET"))
    }

    /// The whole path as the router sees it, or the one without its prefix if there is one.
    pub(crate) fn segments(&self, is_nested: bool) -> Option<&Path<'a>> {
        if is_nested {
            return self.nested().map(|(_, segments)| segments);
        }
        Some(
            self.whole
                .get_or_init(|| split(self.routed_path).map(decode).collect()),
        )
    }

    /// Whether the request is this route in its ordinary spelling.
    pub(crate) fn spells(&self, found: Match<'_>) -> bool {
        match self.nested().filter(|_| found.is_nested) {
            // A router may have decoded it. The prefix alone is the nested root.
            Some((path, _)) => {
                (self.sent_path.ends_with(path) || *path == "/") && found.route.is_spelled_by(path)
            }
            None => found.route.is_spelled_by(self.sent_path),
        }
    }

    fn nested(&self) -> Option<&(&'a str, Path<'a>)> {
        let find = || {
            let path = self.request?.nested_path()?;
            Some(Box::new((path, split(path).map(decode).collect())))
        };
        self.nested.get_or_init(find).as_deref()
    }
}
