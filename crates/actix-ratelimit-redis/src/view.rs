use std::{
    borrow::Cow,
    cell::{OnceCell, Ref},
    net::SocketAddr,
};

use actix_web::{HttpMessage, HttpRequest, dev::Extensions, http::Version};
use ratelimit_http::{
    AdmissionInfo, Caller,
    internal::{HeaderValues, RequestView},
};

use crate::Admission;

pub(crate) type FindCaller = dyn Fn(&HttpRequest) -> Option<Caller> + Send + Sync;

/// Shows a request to the rules.
pub(crate) struct View<'a> {
    request: &'a HttpRequest,
    find_caller: Option<&'a FindCaller>,
    found: OnceCell<Option<Caller>>,
    /// Borrowed only after `find_caller` has run, since that may write to them: `cookie` does.
    extensions: OnceCell<Ref<'a, Extensions>>,
}

impl<'a> View<'a> {
    pub(crate) fn new(request: &'a HttpRequest, find_caller: Option<&'a FindCaller>) -> Self {
        Self {
            request,
            find_caller,
            found: OnceCell::new(),
            extensions: OnceCell::new(),
        }
    }
}

impl RequestView for View<'_> {
    fn method(&self) -> &str {
        self.request.method().as_str()
    }

    fn is_http2(&self) -> bool {
        self.request.version() >= Version::HTTP_2
    }

    fn path(&self) -> &str {
        self.request.path()
    }

    // `%25` and `%2F` are still escaped in it, so the rules decode it as `web::Path` does.
    fn routed_path(&self) -> &str {
        self.request.match_info().as_str()
    }

    // Middleware on a resource has nothing left to match, which does not make it nested.
    fn nested_path(&self) -> Option<&str> {
        let unmatched = self.request.match_info().unprocessed();
        Some(unmatched).filter(|path| !path.is_empty() && path.len() < self.routed_path().len())
    }

    fn authority(&self) -> Option<&str> {
        Some(self.request.uri().authority()?.as_str())
    }

    // `HttpRequest::match_pattern` looks up the raw path, and can name another route.
    fn template(&self) -> Option<Cow<'_, str>> {
        let resources = self.request.resource_map();
        resources.match_pattern(self.routed_path()).map(Cow::Owned)
    }

    fn query(&self) -> Option<&str> {
        self.request.uri().query()
    }

    // A lookup would allocate a `HeaderName` for any name that is not a standard one.
    fn headers(&self, name: &str) -> HeaderValues<'_> {
        self.request
            .headers()
            .iter()
            .filter(|(key, _)| key.as_str() == name)
            .map(|(_, value)| value.as_bytes())
            .collect()
    }

    fn peer(&self) -> Option<SocketAddr> {
        self.request.peer_addr()
    }

    fn peer_remedy(&self) -> &'static str {
        "in a test, set `TestRequest::peer_addr`"
    }

    fn admission(&self) -> Option<AdmissionInfo> {
        Some(self.request.extensions().get::<Admission>()?.0.clone())
    }

    fn caller(&self) -> Option<&Caller> {
        let found = self.found.get_or_init(|| self.find_caller?(self.request));
        let extensions = || self.extensions.get_or_init(|| self.request.extensions());
        found.as_ref().or_else(|| extensions().get())
    }
}
