//! An entry as the rules see a request.

use std::net::{IpAddr, SocketAddr};

use ratelimit_http::{
    Caller,
    internal::{HeaderValues, RequestView, parse_address},
};

use super::{
    address,
    detail::{Detail, Details},
    entry::Entry,
};

pub(super) struct Request<'a> {
    pub(super) entry: &'a Entry<'a>,
    details: &'a Details,
    path: &'a str,
    query: Option<&'a str>,
    /// There is none if the log names the client's host, or no client.
    pub(super) address: Option<IpAddr>,
    caller: Option<Caller>,
    cookies: Vec<String>,
}

impl<'a> Request<'a> {
    pub(super) fn new(entry: &'a Entry<'a>, details: &'a Details) -> Self {
        let before = |byte, text: &str| memchr::memchr(byte, text.as_bytes()).unwrap_or(text.len());
        let target = &entry.target[..before(b'#', &entry.target)];
        let (path, query) = target.split_at(before(b'?', target));
        let query = query.strip_prefix('?');
        let cookies = present(entry, details).filter_map(|(detail, value)| match detail {
            Detail::Cookie(name) => Some(format!("{name}={value}")),
            _ => None,
        });
        Self {
            entry,
            details,
            path,
            query,
            address: parse_address(&entry.client),
            caller: caller(entry, details),
            cookies: cookies.collect(),
        }
    }

    pub(super) fn header(&self, name: &str) -> Option<&'a str> {
        let mut details = present(self.entry, self.details);
        details.find_map(|(detail, value)| detail.is_header(name).then_some(value))
    }
}

fn present<'a>(
    entry: &'a Entry<'a>,
    details: &'a Details,
) -> impl Iterator<Item = (&'a Detail, &'a str)> {
    let values = entry.details.iter().map(|value| &**value);
    let details = details.as_slice().iter().zip(values);
    details.filter(|(_, value)| !value.is_empty())
}

fn caller(entry: &Entry<'_>, details: &Details) -> Option<Caller> {
    let id = present(entry, details).find(|(detail, _)| **detail == Detail::Caller);
    let new = || Caller::new(id.map_or("", |(_, id)| id));
    let mut caller = id.map(|_| new());
    for (detail, value) in present(entry, details) {
        caller = match detail {
            Detail::Tier => Some(caller.unwrap_or_else(new).tier(value)),
            Detail::Attribute(name) => {
                Some(caller.unwrap_or_else(new).attribute(name.clone(), value))
            }
            _ => caller,
        };
    }
    caller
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
        match self.header(name) {
            None if name == "cookie" => self.cookies.iter().map(String::as_bytes).collect(),
            value => value.map(str::as_bytes).into_iter().collect(),
        }
    }

    fn peer(&self) -> Option<SocketAddr> {
        let client = &self.entry.client;
        let stand_in = || (!client.is_empty()).then(|| address::for_host_name(client));
        Some((self.address.or_else(stand_in)?, 0).into())
    }

    fn may_lack_address(&self) -> bool {
        true
    }

    fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }
}
