//! From a uid as an operator knows it to the one that the servers count.

use std::{fmt, net::IpAddr};

pub(crate) use ratelimit_http::internal::parse_address as parse_ip;
use ratelimit_http::{
    Limiter, UidHandle,
    internal::{RuleSummary, UidRef},
};

/// A uid as the limiter gets it.
pub(crate) struct SpelledUid {
    value: Value,
    /// A handle does not tell it.
    pub(crate) source: Option<String>,
    /// The rule reaches this source only when a request has no caller.
    is_anonymous: bool,
    /// The client's address, if the uid was given with one.
    pub(crate) address: Option<IpAddr>,
}

enum Value {
    Text(String),
    Handle(UidHandle),
}

impl SpelledUid {
    pub(crate) fn of_handle(handle: UidHandle) -> Self {
        Self {
            value: Value::Handle(handle),
            source: None,
            is_anonymous: false,
            address: None,
        }
    }

    /// The tier, if it was `given` or follows from the source.
    pub(crate) fn tier<'a>(&self, given: Option<&'a str>) -> Option<&'a str> {
        given.or(self.is_anonymous.then_some("anonymous"))
    }

    pub(crate) fn handle(&self, limiter: &Limiter) -> UidHandle {
        match &self.value {
            Value::Text(uid) => limiter.handle(uid),
            Value::Handle(handle) => *handle,
        }
    }

    pub(crate) fn is_handle(&self) -> bool {
        matches!(self.value, Value::Handle(_))
    }

    pub(crate) fn as_uid(&self) -> UidRef<'_> {
        match &self.value {
            Value::Text(uid) => UidRef::Bytes(uid.as_bytes()),
            Value::Handle(handle) => UidRef::Handle(*handle),
        }
    }
}

impl fmt::Display for SpelledUid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Text(uid) => uid.fmt(f),
            Value::Handle(handle) => handle.fmt(f),
        }
    }
}

/// Whether this looks like a handle that has lost or gained a character, or has a wrong last one.
pub(crate) fn is_nearly_a_handle(text: &str) -> bool {
    let is_digit = |one: char| one.is_ascii_alphanumeric() || matches!(one, '-' | '_');
    let is_near = |rest: &str| {
        (21..=23).contains(&rest.chars().count()) && rest.chars().take(21).all(is_digit)
    };
    text.strip_prefix('@').is_some_and(is_near) && text.parse::<UidHandle>().is_err()
}

/// The rule's uid, such as `caller or ip+route`.
pub(crate) fn describe(rule: &RuleSummary<'_>) -> String {
    labels(rule).join(" or ")
}

pub(crate) fn labels(rule: &RuleSummary<'_>) -> Vec<String> {
    rule.uid.iter().map(|sources| sources.join("+")).collect()
}

pub(crate) fn spell(rule: &RuleSummary<'_>, text: Option<&str>) -> Result<SpelledUid, String> {
    let labels = labels(rule);
    let (alternative, text) = match text {
        Some(text) => choose(&labels, text),
        None => match labels.iter().position(|label| label == "global") {
            Some(global) => (global, "global"),
            None => {
                let (name, uid) = (rule.name, describe(rule));
                return Err(format!(
                    "{name:?} counts by {uid}; give a UID after the rule"
                ));
            }
        },
    };
    let sources = &rule.uid[alternative];
    let parts = split(sources, text)?;
    let ip = sources
        .iter()
        .zip(&parts)
        .find(|(source, _)| *source == "ip");
    let address = ip.and_then(|(_, text)| parse_ip(text));
    let values = sources.iter().zip(parts);
    let values = values.map(|(source, text)| value(rule, source, text));
    let uid = rule.spell(alternative, &values.collect::<Result<Vec<_>, _>>()?);
    if uid.is_empty() {
        let label = &labels[alternative];
        return Err(format!("{text:?} has no value for {label}; give one"));
    }
    Ok(SpelledUid {
        value: Value::Text(uid),
        source: Some(labels[alternative].clone()),
        is_anonymous: labels[..alternative].iter().any(|label| label == "caller"),
        address,
    })
}

/// The alternative that the text names, or else `ip` for an address, or else the first.
fn choose<'a>(labels: &[String], text: &'a str) -> (usize, &'a str) {
    let position = |wanted: &str| labels.iter().position(|label| label == wanted);
    if labels.len() > 1
        && let Some((label, value)) = text.split_once('=')
        && let Some(named) = position(label)
    {
        return (named, value);
    }
    let ip = position("ip").filter(|_| address(text).is_some());
    (ip.unwrap_or(0), text)
}

fn split(sources: &[String], text: &str) -> Result<Vec<String>, String> {
    let [leading @ .., _] = sources else {
        return Ok(Vec::new());
    };
    if leading.is_empty() {
        return Ok(vec![text.into()]);
    }
    // An address holds no plus, so any further one is the last value's own.
    let parts: Vec<_> = if leading.iter().all(|source| source == "ip") {
        text.splitn(sources.len(), '+').collect()
    } else {
        text.split('+').collect()
    };
    if parts.len() != sources.len() {
        return Err(format!(
            "{text:?} does not fit {}; join {} values with +, and write a value's own + as %2B",
            sources.join("+"),
            sources.len()
        ));
    }
    let unescape = |part: &str| {
        let plus = part.replace("%2B", "+").replace("%2b", "+");
        plus.replace("%25", "%")
    };
    Ok(parts.into_iter().map(unescape).collect())
}

fn value(rule: &RuleSummary<'_>, source: &str, text: String) -> Result<String, String> {
    let name = rule.name;
    match source {
        _ if text.is_empty() => Err(format!("the UID has no value for {source}; give one")),
        "host" if text.contains('/') => Err(format!(
            "{name:?} counts by host, and {text:?} is not one; give it as api.example"
        )),
        "global" if text != "global" => Err(format!(
            "{name:?} has one counter for everybody; leave out {text:?}"
        )),
        "ip" => match address(&text) {
            Some((ip, None)) => Ok(rule.ip_value(ip)),
            Some((ip @ IpAddr::V4(_), Some(bits))) if bits == rule.ipv4_prefix => {
                Ok(rule.ip_value(ip))
            }
            // A NAT64 address may count by itself, whatever the rule's prefix.
            Some((ip, Some(128))) if rule.ip_value(ip).ends_with("/128") => Ok(rule.ip_value(ip)),
            Some((ip @ IpAddr::V6(_), Some(bits))) if bits == rule.ipv6_prefix => {
                Ok(rule.ip_value(ip))
            }
            Some(_) => Err(format!(
                "{name:?} counts each IPv4 {} and each IPv6 /{}, not {text:?}; give one address",
                match rule.ipv4_prefix {
                    32 => "address".into(),
                    bits => format!("/{bits}"),
                },
                rule.ipv6_prefix
            )),
            None => Err(format!(
                "{name:?} counts by ip, and {text:?} is not an address; give one, such as 192.0.2.1"
            )),
        },
        _ => Ok(text),
    }
}

/// An address, and the length of its prefix if it is written as a range.
fn address(text: &str) -> Option<(IpAddr, Option<u8>)> {
    match text.split_once('/') {
        Some((ip, bits)) => Some((parse_ip(ip)?, Some(bits.trim().parse().ok()?))),
        None => Some((parse_ip(text)?, None)),
    }
}
