//! The fields that a format finds in a line, and the entry that they make.

use std::{mem, net::IpAddr};

use ratelimit_http::internal::parse_address;

use super::{Unreadable, prefix::word, time};
use crate::replay::{
    detail::{CALLER, Details, FORWARDED_FOR, HOST, TIER},
    entry::{Entry, LogTime},
    proxies::is_private,
};

const BAD_TIME: Unreadable =
    "the time is not like 10/Oct/2026:13:55:36 +0200, 2026-10-10T11:55:36Z or 1791633336.5";
const BAD_REQUEST: Unreadable = "the request is not like \"GET /path HTTP/1.1\"";

#[derive(Clone, PartialEq)]
pub(super) enum Field {
    Time,
    /// The seconds from the request's arrival to its `Time`.
    Duration,
    Client,
    /// The request line: method, target and protocol.
    Request,
    Method,
    Target,
    Query,
    Status,
    User,
    Detail(String),
    // Only the known formats have these.
    /// When the request arrived. It replaces the `Time`.
    Arrival,
    /// A client that is no host name, perhaps after the addresses that it forwarded.
    Address,
    /// A client whose port follows its last colon, even in IPv6 with no brackets.
    AddressAndPort,
    /// All of X-Forwarded-For, where Traefik writes it in the place of the client.
    ForwardedList,
    /// A field that is X-Forwarded-For if it looks like it.
    ForwardedFor,
    HostOrForwardedFor,
    /// The fields that an operator added at the end.
    Unnamed,
}

impl Field {
    /// The field for a variable of a format, unless a replay has no use for it.
    pub(super) fn for_variable(name: &str) -> Option<Self> {
        Some(match name {
            "time" | "time_local" | "time_iso8601" | "msec" => Self::Time,
            "request_time" => Self::Duration,
            "remote_addr" => Self::Client,
            "request" => Self::Request,
            "request_method" => Self::Method,
            "request_uri" | "uri" => Self::Target,
            "args" | "query_string" => Self::Query,
            "status" => Self::Status,
            CALLER => Self::User,
            "host" => Self::Detail(HOST.into()),
            TIER => Self::Detail(name.into()),
            "_arrival" => Self::Arrival,
            "_address" => Self::Address,
            "_address_and_port" => Self::AddressAndPort,
            "_forwarded_list" => Self::ForwardedList,
            "_forwarded_for" => Self::ForwardedFor,
            "_host_or_forwarded_for" => Self::HostOrForwardedFor,
            "_unnamed" => Self::Unnamed,
            _ => match name.split_once('_')?.0 {
                "http" => Self::Detail(name.to_ascii_lowercase()),
                "cookie" | "caller" => Self::Detail(name.into()),
                _ => return None,
            },
        })
    }

    /// Whether a line with this value can be in the known format that names the field there.
    pub(super) fn admits(&self, value: &str) -> bool {
        match self {
            Self::Time => value.starts_with(|first: char| first.is_ascii_digit()),
            Self::Client => memchr::memchr(b',', value.as_bytes()).is_none(),
            Self::Address => parse_address(last_of(value)).is_some(),
            Self::AddressAndPort => value.contains(':'),
            Self::ForwardedList => value.contains(','),
            Self::ForwardedFor => value != "-" && value.split(',').any(may_be_client),
            // A lone dash or a quote shows that other fields were taken for the name.
            Self::User => {
                let is_other_field = |word: &str| word == "-" || word.starts_with('"');
                matches!(value, "-" | "\"\"") || !value.split_ascii_whitespace().any(is_other_field)
            }
            _ => true,
        }
    }
}

fn last_of(list: &str) -> &str {
    list.rsplit(',').next().unwrap_or(list).trim_ascii()
}

/// A private address with a port is not, since that is how nginx logs the upstream server.
fn may_be_client(text: &str) -> bool {
    let has_port = || text.trim().parse::<IpAddr>().is_err();
    !text.is_empty()
        && parse_address(text).is_some_and(|address| !(is_private(address) && has_port()))
}

/// What one line holds. A field keeps the first value that it is given, unless that is blank.
pub(crate) struct Fields<'p> {
    pub(crate) details: &'p Details,
    pub(crate) entry: Entry,
    time: String,
    /// The last time that was read, with its text. Most lines repeat it.
    last_time: (String, Option<LogTime>),
    duration: String,
    query: String,
    status: String,
    /// The docker compose service that wrote the line.
    pub(crate) service: String,
    /// An address in a field that the format does not name.
    pub(crate) unnamed_address: Option<IpAddr>,
}

impl<'p> Fields<'p> {
    pub(super) fn new(details: &'p Details) -> Self {
        let mut entry = Entry::default();
        entry.details.resize(details.names.len(), String::new());
        Self {
            details,
            entry,
            time: String::new(),
            last_time: (String::new(), None),
            duration: String::new(),
            query: String::new(),
            status: String::new(),
            service: String::new(),
            unnamed_address: None,
        }
    }

    /// Keeps the strings' memory for the next line.
    pub(super) fn clear(&mut self) {
        let entry = &mut self.entry;
        let request = [&mut entry.client, &mut entry.method, &mut entry.target];
        request.into_iter().for_each(String::clear);
        entry.details.iter_mut().for_each(String::clear);
        self.time.clear();
        self.duration.clear();
        self.query.clear();
        self.status.clear();
        self.unnamed_address = None;
    }

    pub(super) fn set(&mut self, field: &Field, mut value: &str) {
        let entry = &mut self.entry;
        match field {
            Field::Time => keep(&mut self.time, value),
            Field::Duration => keep(&mut self.duration, value),
            Field::Method => keep(&mut entry.method, value),
            Field::Target => keep(&mut entry.target, value),
            Field::Query => keep(&mut self.query, value),
            Field::Status => keep(&mut self.status, value),
            Field::Request if value.starts_with('/') => keep(&mut entry.target, value),
            Field::Request => {
                keep(&mut entry.method, word(&mut value));
                keep(&mut entry.target, word(&mut value));
            }
            Field::User => self.set_detail(CALLER, value),
            Field::Detail(name) => self.set_detail(name, value),
            Field::Arrival if time::starts_as_iso_8601(value) => value.clone_into(&mut self.time),
            // A dash is kept, to tell a line that has no address from one that has no such field.
            Field::Client | Field::Address if entry.client.is_empty() => entry.client += value,
            Field::Arrival | Field::Client | Field::Address => {}
            Field::AddressAndPort => entry.client += value.rsplit_once(':').unwrap_or_default().0,
            // The proxy that Traefik trusts reported the last address, so that stands in for the peer.
            Field::ForwardedList => {
                entry.client += last_of(value);
                self.set_detail(FORWARDED_FOR, value);
            }
            // Apache's `vhost_combined` gives a server's address with its port.
            Field::HostOrForwardedFor => {
                let is_list = value.contains(',') || value.parse::<IpAddr>().is_ok();
                self.set_detail(if is_list { FORWARDED_FOR } else { HOST }, value);
            }
            Field::ForwardedFor => self.set_detail(FORWARDED_FOR, value),
            Field::Unnamed => {
                let is_named = |word: &str| entry.details.iter().any(|value| value.contains(word));
                let mut words = value.split([' ', '\t', '"', ',', '=']);
                let unnamed = words.find(|word| may_be_client(word) && !is_named(word));
                self.unnamed_address = unnamed.and_then(parse_address);
            }
        }
    }

    /// It is dropped unless the policy reads it.
    pub(super) fn set_detail(&mut self, name: &str, value: &str) {
        if let Some(index) = self.details.index(name) {
            keep(&mut self.entry.details[index], value);
        }
        if name == "http_cookie" {
            for (name, value) in value.split(';').filter_map(|pair| pair.split_once('=')) {
                self.set_detail(&format!("cookie_{}", name.trim()), value.trim());
            }
        }
    }

    /// Whether it has what every request must.
    pub(super) fn has_request(&self) -> bool {
        let lacks_client = self.entry.client.is_empty() && self.details.needs_address;
        !self.time.is_empty() && !self.entry.target.is_empty() && !lacks_client
    }

    /// Completes the entry.
    pub(super) fn finish(&mut self, service: &str) -> Result<(), Unreadable> {
        service.clone_into(&mut self.service);
        if self.time.is_empty() {
            return Err("there is no time; make the logger write one");
        }
        if self.time != self.last_time.0 {
            self.last_time = (self.time.clone(), time::parse(&self.time));
        }
        self.entry.time = time::arrival(self.last_time.1.ok_or(BAD_TIME)?, &self.duration);
        self.finish_client()?;
        self.finish_request()?;
        self.entry.status = match self.status.parse() {
            Ok(status @ 100..600) => Some(status),
            Ok(0) => None,
            _ if self.status.is_empty() => None,
            _ => return Err("the status is not from 100 to 599"),
        };
        Ok(())
    }

    /// In a list of addresses the last is the peer, and it forwarded the others.
    fn finish_client(&mut self) -> Result<(), Unreadable> {
        if let Some(comma) = memchr::memrchr(b',', self.entry.client.as_bytes()) {
            let list = mem::take(&mut self.entry.client);
            self.set_detail(FORWARDED_FOR, list[..comma].trim());
            self.entry.client += last_of(&list);
        }
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b".:-_[]%@".contains(&byte);
        match &*self.entry.client {
            "-" => self.entry.client.clear(),
            name if name.bytes().all(is_name) => {}
            _ => return Err("the client is not an address or a host name"),
        }
        Ok(())
    }

    /// Leaves the path and the query in the target. A whole URL also gives the host.
    fn finish_request(&mut self) -> Result<(), Unreadable> {
        let is_token = |byte: u8| byte.is_ascii_alphabetic() || matches!(byte, b'-' | b'_');
        if self.entry.method.is_empty() || !self.entry.method.bytes().all(is_token) {
            return Err(BAD_REQUEST);
        }
        if !self.entry.target.starts_with('/') && self.entry.target != "*" {
            let url = mem::take(&mut self.entry.target);
            let (_, rest) = url.split_once("://").ok_or(BAD_REQUEST)?;
            let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            self.set_detail(HOST, host);
            self.entry.target = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        }
        if !self.query.is_empty() && !self.entry.target.contains('?') {
            (self.entry.target).extend(["?", self.query.trim_start_matches('?')]);
        }
        Ok(())
    }
}

fn keep(kept: &mut String, value: &str) {
    // Caddy and Traefik write `REDACTED` for a credential, which would make all clients one.
    if kept.is_empty() && !matches!(value, "-" | "\"\"" | "REDACTED") {
        *kept += value;
    }
}
