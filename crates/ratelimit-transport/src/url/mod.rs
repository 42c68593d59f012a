//! Redis URLs. Those of a Cluster or Sentinel list several hosts, which no URL parser takes.
//!
//! No error shows a password. None shows a whole URL with `@` or `?` either, even as an example,
//! since the `ratelimit` command hides those.

mod options;

use std::{fmt, path::PathBuf};

use ratelimit_core::{ConfigError, internal::config_error};

pub(crate) use self::options::Options;
use self::options::{decode, is_password};
use crate::Credentials;

const SCHEMES: &str =
    "redis://, rediss:// for TLS, redis+unix://, redis+cluster:// or redis+sentinel://";

const CONNECTION_STRING: &str = "is a .NET connection string; write rediss:// and then :PASSWORD@HOST:PORT, with / in the password as %2F";

/// Where a server listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Address {
    /// A TCP port.
    Tcp {
        /// A name or an IP address.
        host: String,
        /// The number of the port.
        port: u16,
    },
    /// The path of a Unix socket.
    Unix(PathBuf),
}

/// Where a node is found.
#[derive(Debug)]
pub(crate) enum Location {
    Server(Address),
    /// A primary that a Cluster has announced.
    Shard(Address),
    /// The seeds. This node only holds jobs until the first map, and never connects.
    #[cfg(feature = "cluster")]
    Cluster(Vec<Address>),
    #[cfg(feature = "sentinel")]
    Sentinel(crate::sentinel::Sentinels),
}

#[derive(Debug)]
pub(crate) struct Url {
    pub(crate) location: Location,
    pub(crate) options: Options,
}

#[cfg(any(feature = "cluster", feature = "tls"))]
impl Location {
    /// Those that the URL lists.
    pub(crate) fn addresses(&self) -> &[Address] {
        match self {
            Self::Server(address) | Self::Shard(address) => std::slice::from_ref(address),
            #[cfg(feature = "cluster")]
            Self::Cluster(seeds) => seeds,
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => &sentinels.addresses,
        }
    }
}

pub(crate) fn parse(text: &str) -> Result<Url, ConfigError> {
    let text = unquote(text);
    let is_scheme = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'-';
    let parts = text.split_once("://");
    let Some((scheme, rest)) = parts.filter(|(scheme, _)| scheme.bytes().all(is_scheme)) else {
        return Err(config_error(format!("the Redis URL {}", not_a_url(text))));
    };
    let (rest, is_insecure) = without_insecure(rest);
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let scheme = scheme.to_ascii_lowercase();
    parse_parts(&scheme, authority, tail, is_insecure).map_err(|mistake| {
        // The value at fault could then be a piece of the password.
        if tail.contains('@') {
            return config_error(
                "the Redis URL is malformed; if its password holds / or ?, write them as %2F and %3F",
            );
        }
        config_error(format!("the Redis URL {mistake}"))
    })
}

/// Removes what a file leaves around a value: a byte-order mark, white space, and the quotes that
/// `docker run --env-file` keeps.
fn unquote(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}').trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

/// Says what a text with no scheme is, without showing it.
fn not_a_url(text: &str) -> String {
    if text.is_empty() {
        "is empty; give one such as redis://127.0.0.1:6379".into()
    } else if text.starts_with('$') {
        "is a variable that was not expanded; give its value".into()
    } else if text.starts_with("redis-cli ") || text.starts_with("valkey-cli ") {
        "is a command line; give the URL alone, and start it with rediss:// if the command has --tls".into()
    } else if is_connection_string(text) {
        CONNECTION_STRING.into()
    } else {
        format!("does not start with a scheme; use {SCHEMES}, as in redis://127.0.0.1:6379")
    }
}

/// Whether it looks like `host:6380,password=...,ssl=True`, which Azure's portal shows.
fn is_connection_string(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains(",password=") || text.contains(",ssl=")
}

/// Splits off a final `#insecure`, unless it ends a password, where `#` needs no escape.
fn without_insecure(text: &str) -> (&str, bool) {
    let last_key = text
        .split_once('?')
        .and_then(|(_, query)| query.rsplit('&').next()?.split_once('='));
    match text.strip_suffix("#insecure") {
        Some(rest) if !last_key.is_some_and(|(key, _)| is_password(key)) => (rest, true),
        _ => (text, false),
    }
}

fn parse_parts(
    scheme: &str,
    authority: &str,
    tail: &str,
    is_insecure: bool,
) -> Result<Url, String> {
    let (transport, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
    let kind = if scheme == "unix" { scheme } else { kind };
    let unknown_scheme = || format!("has the unknown scheme {scheme}://; use {SCHEMES}");
    let is_tls = match transport {
        "redis" | "valkey" | "unix" => false,
        "rediss" | "valkeys" if kind != "unix" => true,
        "http" | "https" => {
            return Err(format!(
                "has the unknown scheme {scheme}://, as a REST endpoint would; use your provider's redis:// or rediss:// URL"
            ));
        }
        _ => return Err(unknown_scheme()),
    };

    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
    if is_connection_string(hosts) {
        return Err(CONNECTION_STRING.into());
    }
    if hosts.contains("${") || hosts.contains("$(") {
        return Err("holds a variable that was not expanded; give its value".into());
    }
    // Clients disagree on whether a lone word is the password or the user.
    if !login.is_empty() && !login.contains(':') {
        return Err("has a login without a colon; write :PASSWORD@host, or USER:PASSWORD@host, after the //".into());
    }
    let (user, password) = login.split_once(':').unwrap_or_default();
    let mut options = Options::new(Credentials::new(decode(user)?, decode(password)?), is_tls);

    let mut database = path.trim_matches('/');
    let location = match kind {
        "" if hosts.contains(',') => {
            return Err("lists several hosts; use redis+cluster:// or redis+sentinel://".into());
        }
        "" => Location::Server(address(hosts, 6379)?),
        "unix" if !hosts.is_empty() || database.is_empty() => {
            return Err("needs the socket's whole path, as in redis+unix:///run/redis.sock".into());
        }
        "unix" => {
            database = "";
            Location::Server(Address::Unix(decode(path)?.into()))
        }
        #[cfg(feature = "cluster")]
        "cluster" => Location::Cluster(addresses(hosts, 6379)?),
        #[cfg(feature = "sentinel")]
        "sentinel" => {
            let name;
            (name, database) = database.split_once('/').unwrap_or((database, ""));
            if name.is_empty() {
                return Err("names no primary; write redis+sentinel://host:26379/NAME".into());
            }
            let (addresses, name) = (addresses(hosts, 26379)?, decode(name)?);
            Location::Sentinel(crate::sentinel::Sentinels::new(addresses, name))
        }
        _ if matches!(kind, "cluster" | "sentinel") => {
            return Err(format!(
                "{scheme}:// needs the cargo feature \"{kind}\"; turn it on"
            ));
        }
        _ => return Err(unknown_scheme()),
    };
    if !database.is_empty() {
        options.set("db", database.into())?;
    }
    options.read_query(query)?;
    options.skips_verification |= is_insecure;
    options.check()?;
    if options.is_tls && kind == "unix" {
        return Err("asks for TLS on a Unix socket; remove that option".into());
    }
    if options.is_tls && !cfg!(feature = "tls") {
        return Err("asks for TLS, which needs the cargo feature \"tls\"; turn it on".into());
    }
    Ok(Url { location, options })
}

#[cfg(any(feature = "cluster", feature = "sentinel"))]
fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>, String> {
    let each = |host: &str| address(host.trim(), default_port);
    hosts.split(',').map(each).collect()
}

fn address(text: &str, default_port: u16) -> Result<Address, String> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
        None => (text, Some(default_port)),
    };
    let host = match url::Host::parse(host) {
        Ok(url::Host::Ipv6(address)) => address.to_string(),
        Ok(host) => host.to_string(),
        Err(_) => {
            return Err(
                "has no valid host; write it as in redis://127.0.0.1:6379 or redis://[::1]:6379"
                    .into(),
            );
        }
    };
    // What follows the colon is not shown: with the host left out, it is the password.
    let port = port.ok_or(format!("has no valid port for {host}; use from 1 to 65535"))?;
    Ok(Address::Tcp { host, port })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{}:{port}", host.escape_debug()),
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}
