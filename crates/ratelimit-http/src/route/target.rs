use std::cell::OnceCell;

use super::{Path, Route, decode, split};
use crate::view::RequestView;

/// What routes are matched against: a request's method, and its path with and without the prefix that
/// the middleware is nested under.
pub(crate) struct Target<'a> {
    request: &'a dyn RequestView,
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
        Self {
            request,
            whole: OnceCell::new(),
            nested: OnceCell::new(),
        }
    }

    /// Whether a route's method covers it. A route with no method covers all.
    pub(super) fn has_method(&self, method: Option<&str>) -> bool {
        let request = self.request;
        method.is_none_or(|method| match (method, request.method()) {
            ("GET", "HEAD") => true,
            // Over HTTP/2 a WebSocket opens with CONNECT (RFC 8441). A tunnel's CONNECT has no path.
            ("GET", "CONNECT") => request.is_http2() && !request.path().is_empty(),
            (method, own) => method == own,
        })
    }

    /// The whole path as the router sees it, or the one without its prefix if there is one.
    pub(crate) fn segments(&self, is_nested: bool) -> Option<&Path<'a>> {
        if is_nested {
            return self.nested().map(|(_, segments)| segments);
        }
        let segments = || split(self.request.routed_path()).map(decode).collect();
        Some(self.whole.get_or_init(segments))
    }

    /// Whether the request is this route in its ordinary spelling.
    pub(crate) fn spells(&self, found: Match<'_>) -> bool {
        let sent = self.request.path();
        match self.nested().filter(|_| found.is_nested) {
            // A router may have decoded it. The prefix alone is the nested root.
            Some((path, _)) => {
                (sent.ends_with(path) || *path == "/") && found.route.is_spelled_by(path)
            }
            None => found.route.is_spelled_by(sent),
        }
    }

    fn nested(&self) -> Option<&(&'a str, Path<'a>)> {
        let find = || {
            let path = self.request.nested_path()?;
            Some(Box::new((path, split(path).map(decode).collect())))
        };
        self.nested.get_or_init(find).as_deref()
    }
}
