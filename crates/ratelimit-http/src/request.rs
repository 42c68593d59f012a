use std::{
    borrow::Cow,
    cell::{Cell, OnceCell},
    fmt,
    net::IpAddr,
};

pub(crate) use crate::view::RequestView;
use crate::{
    Caller,
    client_ip::{Proxies, Ranges, unwrap_ipv4},
    host,
    route::Target,
    view::HeaderValues,
};

/// A request's head, as a rule's closures see it on every framework.
pub struct RequestInfo<'a> {
    pub(crate) view: &'a dyn RequestView,
    pub(crate) target: Target<'a>,
    proxies: &'a Proxies,
    address: OnceCell<Option<IpAddr>>,
    pub(crate) was_read: WasRead,
}

/// What a uid, a condition or a tier has turned out to depend on, even if it is a closure.
#[derive(Default)]
pub(crate) struct WasRead {
    pub(crate) caller: Cell<bool>,
    /// The method, the path or the router's template.
    pub(crate) route: Cell<bool>,
    pub(crate) query: Cell<bool>,
}

impl<'a> RequestInfo<'a> {
    #[inline(always)]
    pub(crate) fn new(view: &'a dyn RequestView, proxies: &'a Proxies) -> Self {
        Self {
            view,
            target: Target::new(view),
            proxies,
            address: OnceCell::new(),
            was_read: WasRead::default(),
        }
    }

    /// The method, such as `GET`.
    pub fn method(&self) -> &'a str {
        self.was_read.route.set(true);
        self.view.method()
    }

    /// The whole path as the router matches it: actix-web decodes most percent escapes, and axum
    /// none. [`Rule::routes`](crate::Rule::routes) sees through more spellings than this.
    pub fn path(&self) -> &'a str {
        self.was_read.route.set(true);
        self.view.routed_path()
    }

    /// The first value of a query parameter, decoded.
    pub fn query(&self, name: &str) -> Option<Cow<'a, str>> {
        self.query_values(name).next()
    }

    /// The first line of a header, if it is UTF-8. Over HTTP/2, `host` is the `:authority`.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        let lines = if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            self.header_lines(&name.to_ascii_lowercase())
        } else {
            self.header_lines(name)
        };
        str::from_utf8(lines.first()?).ok()
    }

    /// The host as [`Uid::host`](crate::Uid::host) spells it: in lower case, with no port.
    pub fn host(&self) -> Option<String> {
        let host = self.hosts().next().filter(|host| !host.is_empty())?;
        String::from_utf8(host.into_owned()).ok()
    }

    /// Who your authentication found.
    pub fn caller(&self) -> Option<&'a Caller> {
        self.view.caller()
    }

    /// The peer's address, or the one that a [trusted proxy](crate::Policy::trusted_proxies)
    /// forwarded. An IPv4-mapped or NAT64 address is given as its IPv4 address. There is none if
    /// neither the server nor a proxy supplies one.
    pub fn client_ip(&self) -> Option<IpAddr> {
        self.address().map(unwrap_ipv4)
    }

    /// The client's address, with a NAT64 one left as IPv6.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        *self
            .address
            .get_or_init(|| self.proxies.client_ip(self.view))
    }

    /// Whether the client is in one of the ranges. With no ranges, its address is not looked for.
    pub(crate) fn is_from(&self, ranges: &Ranges) -> bool {
        !ranges.is_empty() && self.address().is_some_and(|ip| ranges.contains(ip))
    }

    /// The address for a block that may yet be loaded.
    pub(crate) fn address_quietly(&self) -> Option<IpAddr> {
        let known = self.address.get().copied();
        known.unwrap_or_else(|| self.proxies.client_ip_quietly(self.view))
    }

    #[inline]
    pub(crate) fn header_lines(&self, name: &str) -> HeaderValues<'a> {
        let mut lines = self.view.headers(name);
        if lines.is_empty() && name == "host" {
            lines.extend(self.view.authority().map(str::as_bytes));
        }
        lines
    }

    /// Every host that the request names, in its URI and in `Host` headers.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let authority = self.view.authority().map(str::as_bytes);
        let named = authority.into_iter().chain(self.view.headers("host"));
        named.map(host::normalize)
    }

    pub(crate) fn query_values(&self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        self.was_read.query.set(true);
        form_urlencoded::parse(self.view.query().unwrap_or_default().as_bytes())
            .filter_map(move |(key, value)| (key == name).then_some(value))
    }

    pub(crate) fn is_preflight(&self) -> bool {
        let has = |name| !self.view.headers(name).is_empty();
        let is_zero = |length: &&[u8]| length.trim_ascii().iter().all(|digit| *digit == b'0');
        self.method() == "OPTIONS"
            && has("origin")
            && has("access-control-request-method")
            && !has("transfer-encoding")
            && self.view.headers("content-length").iter().all(is_zero)
    }
}

impl fmt::Debug for RequestInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestInfo")
            .field("method", &self.method())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
