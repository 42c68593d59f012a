use std::{cell::OnceCell, net::SocketAddr};

use http::{Version, request::Parts, uri::Authority};
use ratelimit_http::{
    AdmissionInfo, Caller,
    internal::{HeaderValues, RequestView},
};

#[cfg(feature = "axum")]
use axum::extract::{ConnectInfo, MatchedPath, OriginalUri, connect_info::MockConnectInfo};

use crate::Admission;

pub(crate) type FindCaller = dyn Fn(&Parts) -> Option<Caller> + Send + Sync;

/// Shows a request to the rules.
pub(crate) struct View<'a> {
    head: &'a Parts,
    path: OnceCell<&'a str>,
    find_caller: Option<&'a FindCaller>,
    found: OnceCell<Option<Caller>>,
}

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn new(head: &'a Parts, find_caller: Option<&'a FindCaller>) -> Self {
        Self {
            head,
            path: OnceCell::new(),
            find_caller,
            found: OnceCell::new(),
        }
    }
}

impl RequestView for View<'_> {
    fn method(&self) -> &str {
        self.head.method.as_str()
    }

    fn is_http2(&self) -> bool {
        self.head.version >= Version::HTTP_2
    }

    fn path(&self) -> &str {
        self.path.get_or_init(|| {
            // A nested router sees its URI without the prefix.
            #[cfg(feature = "axum")]
            if let Some(OriginalUri(whole)) = self.head.extensions.get() {
                return whole.path();
            }
            self.head.uri.path()
        })
    }

    fn nested_path(&self) -> Option<&str> {
        Some(self.head.uri.path()).filter(|nested| *nested != self.path())
    }

    fn authority(&self) -> Option<&str> {
        self.head.uri.authority().map(Authority::as_str)
    }

    #[cfg(feature = "axum")]
    fn template(&self) -> Option<std::borrow::Cow<'_, str>> {
        Some(self.head.extensions.get::<MatchedPath>()?.as_str().into())
    }

    fn query(&self) -> Option<&str> {
        self.head.uri.query()
    }

    // A lookup would parse and hash the name, which takes as long as comparing it with a dozen.
    fn headers(&self, name: &str) -> HeaderValues<'_> {
        let mut lines = HeaderValues::new();
        for (_, line) in self
            .head
            .headers
            .iter()
            .filter(|(key, _)| key.as_str() == name)
        {
            lines.push(line.as_bytes());
        }
        lines
    }

    fn peer(&self) -> Option<SocketAddr> {
        let extensions = &self.head.extensions;
        #[cfg(feature = "axum")]
        if let Some(peer) = extensions
            .get()
            .map(|&ConnectInfo(peer)| peer)
            .or_else(|| extensions.get().map(|&MockConnectInfo(peer)| peer))
        {
            return Some(peer);
        }
        #[cfg(feature = "tonic")]
        if let Some(connection) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
            return connection.remote_addr();
        }
        extensions.get().copied()
    }

    fn peer_remedy(&self) -> &'static str {
        "with axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic, \
         enable the `tonic` feature of tower-ratelimit-redis; otherwise insert the peer's \
         `SocketAddr` into each request's extensions"
    }

    fn admission(&self) -> Option<AdmissionInfo> {
        Some(AdmissionInfo::clone(
            self.head.extensions.get::<Admission>()?,
        ))
    }

    fn caller(&self) -> Option<&Caller> {
        let found = self.found.get_or_init(|| self.find_caller?(self.head));
        found.as_ref().or_else(|| self.head.extensions.get())
    }
}
