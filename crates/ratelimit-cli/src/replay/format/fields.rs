//! The fields that a format finds in a line, and the entry that they make.

use std::{borrow::Cow, net::IpAddr};

use jiff::SignedDuration;
use ratelimit_http::internal::parse_address;

use super::{
    scan::{part_of, word},
    time::{self, TimeParser},
    unreadable::Unreadable,
};
use crate::replay::{
    address::is_private,
    detail::{Detail, Details, FORWARDED_FOR},
    entry::Entry,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Field {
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
    Detail(Detail),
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
            "host" => Self::Detail(Detail::Header(name.into())),
            "remote_user" => Self::Detail(Detail::Caller),
            "tier" => Self::Detail(Detail::Tier),
            "_arrival" => Self::Arrival,
            "_address" => Self::Address,
            "_address_and_port" => Self::AddressAndPort,
            "_forwarded_list" => Self::ForwardedList,
            "_forwarded_for" => Self::ForwardedFor,
            "_host_or_forwarded_for" => Self::HostOrForwardedFor,
            "_unnamed" => Self::Unnamed,
            _ => Self::Detail(match name.split_once('_')? {
                ("http", header) => Detail::Header(header.to_ascii_lowercase()),
                ("cookie", cookie) => Detail::Cookie(cookie.into()),
                ("caller", attribute) => Detail::Attribute(attribute.into()),
                _ => return None,
            }),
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
            Self::Detail(Detail::Caller) => {
                let is_other_field = |word: &str| word == "-" || word.starts_with('"');
                matches!(value, "-" | "\"\"") || !value.split_ascii_whitespace().any(is_other_field)
            }
            _ => true,
        }
    }
}

fn last_of(list: &str) -> &str {
    let comma = memchr::memrchr(b',', list.as_bytes());
    list[comma.map_or(0, |comma| comma + 1)..].trim_ascii()
}

/// A private address with a port is not, since that is how nginx logs the upstream server.
fn may_be_client(text: &str) -> bool {
    let has_port = || text.trim().parse::<IpAddr>().is_err();
    !text.is_empty()
        && parse_address(text).is_some_and(|address| !(is_private(address) && has_port()))
}

/// An entry, and what else its line shows about the log.
pub(crate) struct Parsed<'a> {
    pub(crate) entry: Entry<'a>,
    /// The docker compose service that wrote it.
    pub(crate) service: Option<&'a str>,
    pub(crate) lacks_zone: bool,
    /// An address in a field that the format does not name.
    pub(crate) unnamed_address: Option<IpAddr>,
}

/// A field keeps the first value that it is given. A blank value is not kept.
pub(super) struct Fields<'a, 'p> {
    time: Cow<'a, str>,
    duration: Option<SignedDuration>,
    client: Cow<'a, str>,
    method: Cow<'a, str>,
    target: Cow<'a, str>,
    query: Cow<'a, str>,
    status: Cow<'a, str>,
    details: &'p Details,
    values: Vec<Cow<'a, str>>,
    unnamed_address: Option<IpAddr>,
}

impl<'a, 'p> Fields<'a, 'p> {
    pub(super) fn new(details: &'p Details) -> Self {
        Self {
            time: Cow::default(),
            duration: None,
            client: Cow::default(),
            method: Cow::default(),
            target: Cow::default(),
            query: Cow::default(),
            status: Cow::default(),
            details,
            values: vec![Cow::default(); details.as_slice().len()],
            unnamed_address: None,
        }
    }

    /// Forgets what a format that did not fit has set.
    pub(super) fn clear(&mut self) {
        *self = Self::new(self.details);
    }

    /// Whether the policy may read the field.
    pub(super) fn needs(&self, field: &Field) -> bool {
        match field {
            Field::Detail(Detail::Header(name)) => self.needs_header(name),
            Field::Detail(detail) => self.details.as_slice().contains(detail),
            _ => true,
        }
    }

    pub(super) fn set(&mut self, field: &Field, value: impl Into<Cow<'a, str>>) {
        let value = value.into();
        match field {
            Field::Time => keep(&mut self.time, value),
            Field::Arrival if time::starts_as_iso_8601(&value) => self.time = value,
            // A dash is kept, to tell a line that has no address from one that has no such field.
            Field::Client | Field::Address if self.client.is_empty() => self.client = value,
            Field::Arrival | Field::Client | Field::Address => {}
            Field::AddressAndPort => {
                self.client = part_of(&value, |text| {
                    text.rsplit_once(':').map_or(text, |(ip, _)| ip)
                });
            }
            // The proxy that Traefik trusts reported the last address, so that stands in for the peer.
            Field::ForwardedList => {
                self.client = part_of(&value, last_of);
                self.set_header(FORWARDED_FOR, value);
            }
            // Apache's `vhost_combined` gives a server's address with its port.
            Field::HostOrForwardedFor
                if !value.contains(',') && value.parse::<IpAddr>().is_err() =>
            {
                self.set_header("host", value);
            }
            Field::HostOrForwardedFor | Field::ForwardedFor => {
                self.set_header(FORWARDED_FOR, value)
            }
            Field::Unnamed => {
                let is_named = |word: &str| self.values.iter().any(|value| value.contains(word));
                let mut words = value.split([' ', '\t', '"', ',', '=']);
                let unnamed = words.find(|word| may_be_client(word) && !is_named(word));
                self.unnamed_address = unnamed.and_then(parse_address);
            }
            Field::Method => keep(&mut self.method, value),
            Field::Target => keep(&mut self.target, value),
            Field::Query => keep(&mut self.query, value),
            Field::Status => keep(&mut self.status, value),
            Field::Duration => {
                let seconds = value.parse().ok();
                self.duration = seconds.and_then(|s| SignedDuration::try_from_secs_f64(s).ok());
            }
            Field::Request if value.starts_with('/') => keep(&mut self.target, value),
            Field::Request => {
                keep(
                    &mut self.method,
                    part_of(&value, |mut line| word(&mut line)),
                );
                keep(&mut self.target, part_of(&value, second_word));
            }
            Field::Detail(Detail::Header(name)) => self.set_header(name, value),
            Field::Detail(detail) => {
                if let Some(index) = self
                    .details
                    .as_slice()
                    .iter()
                    .position(|kept| kept == detail)
                {
                    keep(&mut self.values[index], value);
                }
            }
        }
    }

    /// Whether the policy reads a header, or may read a cookie in it.
    pub(super) fn needs_header(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case("cookie")
            || self
                .details
                .as_slice()
                .iter()
                .any(|kept| kept.is_header(name))
    }

    pub(super) fn set_header(&mut self, name: &str, value: Cow<'a, str>) {
        if name.eq_ignore_ascii_case("cookie") {
            for (name, value) in value.split(';').filter_map(|pair| pair.split_once('=')) {
                let cookie = Field::Detail(Detail::Cookie(name.trim().into()));
                self.set(&cookie, value.trim().to_owned());
            }
        }
        for (detail, kept) in self.details.as_slice().iter().zip(&mut self.values) {
            if detail.is_header(name) {
                keep(kept, value.clone());
            }
        }
    }

    /// Whether it has what every request must.
    pub(super) fn has_request(&self) -> bool {
        let lacks_client = self.client.is_empty() && self.details.needs_address();
        !self.time.is_empty() && !self.target.is_empty() && !lacks_client
    }

    pub(super) fn finish(
        mut self,
        times: &mut TimeParser,
        service: Option<&'a str>,
    ) -> Result<Parsed<'a>, Unreadable> {
        if self.time.is_empty() {
            return Err(Unreadable::NoTime);
        }
        let logged = times.parse(&self.time).ok_or(Unreadable::Time)?;
        let client = self.take_client()?;
        let target = self.take_target()?;
        let is_token = |byte: u8| byte.is_ascii_alphabetic() || matches!(byte, b'-' | b'_');
        if self.method.is_empty() || !self.method.bytes().all(is_token) {
            return Err(Unreadable::Request);
        }
        let status = match self.status.parse() {
            Ok(status @ 100..600) => Some(status),
            Ok(0) => None,
            _ if self.status.is_empty() => None,
            _ => return Err(Unreadable::Status),
        };
        let time = match self.duration {
            Some(duration) => time::arrival(logged.time, duration),
            None => logged.time,
        };
        Ok(Parsed {
            entry: Entry {
                time,
                status,
                client,
                method: self.method,
                target,
                details: self.values,
            },
            service,
            lacks_zone: logged.lacks_zone,
            unnamed_address: self.unnamed_address,
        })
    }

    /// In a list of addresses the last is the peer, and it forwarded the others.
    fn take_client(&mut self) -> Result<Cow<'a, str>, Unreadable> {
        let mut client = std::mem::take(&mut self.client);
        if let Some(comma) = memchr::memrchr(b',', client.as_bytes()) {
            self.set_header(FORWARDED_FOR, client[..comma].trim().to_owned().into());
            client = part_of(&client, last_of);
        }
        let is_name = |byte: u8| {
            byte.is_ascii_alphanumeric()
                || matches!(byte, b'.' | b':' | b'-' | b'_' | b'[' | b']' | b'%' | b'@')
        };
        match &*client {
            "-" => Ok(Cow::default()),
            name if name.bytes().all(is_name) => Ok(client),
            _ => Err(Unreadable::Client),
        }
    }

    /// The path and the query. A whole URL also gives the host.
    fn take_target(&mut self) -> Result<Cow<'a, str>, Unreadable> {
        let mut target = std::mem::take(&mut self.target);
        if !target.starts_with('/') && target != "*" {
            let (_, rest) = target.split_once("://").ok_or(Unreadable::Request)?;
            let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            self.set_header("host", host.to_owned().into());
            target = format!("/{}", path.strip_prefix('/').unwrap_or(path)).into();
        }
        if !self.query.is_empty() && !target.contains('?') {
            target = format!("{target}?{}", self.query.trim_start_matches('?')).into();
        }
        Ok(target)
    }
}

fn second_word(mut text: &str) -> &str {
    word(&mut text);
    word(&mut text)
}

fn keep<'a>(kept: &mut Cow<'a, str>, value: Cow<'a, str>) {
    // Caddy and Traefik write `REDACTED` for a credential, which would make all clients one.
    if kept.is_empty() && !matches!(&*value, "-" | "\"\"" | "REDACTED") {
        *kept = value;
    }
}
