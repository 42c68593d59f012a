//! An entry as the rules see a request.

use std::{
    hash::BuildHasher,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use foldhash::quality::FixedState;
use ratelimit_http::{
    Caller,
    internal::{HeaderValues, RequestView, parse_address},
};

use super::{
    detail::{CALLER, Details, TIER},
    entry::Entry,
};

pub(super) struct Request<'a> {
    pub(super) entry: &'a Entry,
    details: &'a Details,
    path: &'a str,
    query: Option<&'a str>,
    /// There is none if the log names the client's host, or no client.
    pub(super) address: Option<IpAddr>,
    caller: Option<Caller>,
    cookies: Vec<String>,
}

impl<'a> Request<'a> {
    pub(super) fn new(entry: &'a Entry, details: &'a Details) -> Self {
        let before = |byte, text: &str| memchr::memchr(byte, text.as_bytes()).unwrap_or(text.len());
        let target = &entry.target[..before(b'#', &entry.target)];
        let (path, query) = target.split_at(before(b'?', target));
        let mut request = Self {
            entry,
            details,
            path,
            query: query.strip_prefix('?'),
            address: parse_address(&entry.client),
            caller: None,
            cookies: Vec::new(),
        };
        let id = request.detail(CALLER).unwrap_or_default();
        for (name, value) in request.details() {
            let mut caller = || request.caller.take().unwrap_or_else(|| Caller::new(id));
            match (name, name.split_once('_')) {
                (CALLER, _) => request.caller = Some(caller()),
                (TIER, _) => request.caller = Some(caller().tier(value)),
                (_, Some(("caller", name))) => {
                    request.caller = Some(caller().attribute(name.to_owned(), value));
                }
                (_, Some(("cookie", name))) => request.cookies.push(format!("{name}={value}")),
                _ => {}
            }
        }
        request
    }

    pub(super) fn has_host_name(&self) -> bool {
        self.address.is_none() && !self.entry.client.is_empty()
    }

    pub(super) fn detail(&self, name: &str) -> Option<&'a str> {
        Some(self.details().find(|(own, _)| *own == name)?.1)
    }

    /// The names and values of those that it has.
    fn details(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let all = self.details.names.iter().zip(&self.entry.details);
        all.filter_map(|(name, value)| (!value.is_empty()).then_some((&**name, &**value)))
    }
}

/// An address for a host name, in the unassigned 4000::/4. The hash fills the leading bits, so that
/// two names also differ under `ipv6_prefix`.
fn address_for(host: &str) -> IpAddr {
    let hash = FixedState::default().hash_one(host);
    Ipv6Addr::from_bits(4 << 124 | u128::from(hash) << 60).into()
}

impl RequestView for Request<'_> {
    fn method(&self) -> &str {
        &self.entry.method
    }

    fn path(&self) -> &str {
        self.path
    }

    fn query(&self) -> Option<&str> {
        self.query
    }

    fn headers(&self, name: &str) -> HeaderValues<'_> {
        let spelled = || name.bytes().map(|b| if b == b'-' { b'_' } else { b });
        let is_it = |header: &str| header.bytes().eq(spelled());
        let mut details = self.details();
        match details.find(|(detail, _)| detail.strip_prefix("http_").is_some_and(is_it)) {
            None if name == "cookie" => self.cookies.iter().map(String::as_bytes).collect(),
            found => found.iter().map(|(_, value)| value.as_bytes()).collect(),
        }
    }

    fn peer(&self) -> Option<SocketAddr> {
        let stand_in = || (self.has_host_name()).then(|| address_for(&self.entry.client));
        Some((self.address.or_else(stand_in)?, 0).into())
    }

    fn may_lack_address(&self) -> bool {
        true
    }

    fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }
}
