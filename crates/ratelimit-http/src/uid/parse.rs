//! From a uid as an operator names it to the one that the servers count: `VALUE`, `SOURCE=VALUE` for
//! a fallback source, or `A+B` for both together.

use std::net::IpAddr;

use super::{Source, UidBytes, UidReader, label, spell::join};
use crate::client_ip::{parse_address, unwrap_ipv4};

/// A uid that an operator has named.
#[derive(Debug)]
pub struct NamedUid {
    /// As the limiter gets it.
    pub uid: String,
    /// The alternative that it belongs to, such as `ip+route`.
    pub source: String,
    /// The rule reaches this source only when a request has no caller.
    pub is_anonymous: bool,
    /// The client's address, if the uid was given with one.
    pub address: Option<IpAddr>,
    /// The caller's id, if the uid was given with one.
    pub caller: Option<String>,
}

impl UidReader {
    /// A global rule needs no `text`.
    pub(crate) fn parse(&self, rule: &str, text: Option<&str>) -> Result<NamedUid, String> {
        let labels = Vec::from_iter(self.alternatives.iter().map(|one| label(one)));
        let (alternative, text) = match (text, labels.iter().position(|label| label == "global")) {
            (Some(text), _) => choose(&labels, text),
            (None, Some(global)) => (global, "global"),
            (None, None) => {
                let uid = labels.join(" or ");
                return Err(format!(
                    "{rule:?} counts by {uid}; give a UID after the rule"
                ));
            }
        };
        let (source, sources) = (labels[alternative].clone(), &self.alternatives[alternative]);
        let parts = split(sources, text)?;
        let pairs = sources.iter().zip(&parts);
        let mut uid = join(pairs.map(|(source, text)| self.value(rule, source, text)))?;
        if uid.is_empty() {
            return Err(format!("{text:?} has no value for {source}; give one"));
        }
        self.add_label(alternative, &mut uid);
        let part = |wanted| parts.get(sources.iter().position(|source| *source == wanted)?);
        Ok(NamedUid {
            uid: String::from_utf8_lossy(&uid).into(),
            source,
            is_anonymous: labels[..alternative].iter().any(|label| label == "caller"),
            address: part(Source::Ip).and_then(|text| parse_address(text)),
            caller: part(Source::Caller).cloned(),
        })
    }

    fn value(&self, rule: &str, source: &Source, text: &str) -> Result<UidBytes, String> {
        match source {
            _ if text.is_empty() => Err(format!("the UID has no value for {source}; give one")),
            Source::Host if text.contains('/') => Err(format!(
                "{rule:?} counts by host, and {text:?} is not one; give it as api.example"
            )),
            Source::Global if text != "global" => Err(format!(
                "{rule:?} has one counter for everybody; leave out {text:?}"
            )),
            Source::Ip => self.ip_value(rule, text),
            _ => Ok(self.format.text(source, (*source.normalize(text)).into())),
        }
    }

    fn ip_value(&self, rule: &str, text: &str) -> Result<UidBytes, String> {
        let (ip, bits) = address(text).ok_or_else(|| {
            format!(
                "{rule:?} counts by ip, and {text:?} is not an address; give one, such as 192.0.2.1"
            )
        })?;
        let value = self.format.address(unwrap_ipv4(ip));
        let (ipv4, ipv6) = (self.format.ipv4_prefix, self.format.ipv6_prefix);
        // A NAT64 address may count by itself, whatever the rule's prefix.
        let is_its_group = |bits| {
            bits == if ip.is_ipv4() { ipv4 } else { ipv6 }
                || (bits == 128 && value.ends_with(b"/128"))
        };
        if bits.is_none_or(is_its_group) {
            return Ok(value);
        }
        let ipv4 = if ipv4 == 32 {
            "address".into()
        } else {
            format!("/{ipv4}")
        };
        Err(format!(
            "{rule:?} counts each IPv4 {ipv4} and each IPv6 /{ipv6}, not {text:?}; give one address"
        ))
    }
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

fn split(sources: &[Source], text: &str) -> Result<Vec<String>, String> {
    let [leading @ .., _] = sources else {
        return Ok(Vec::new());
    };
    if leading.is_empty() {
        return Ok(vec![text.into()]);
    }
    // An address holds no plus, so any further one is the last value's own.
    let parts: Vec<_> = if leading.iter().all(|source| matches!(source, Source::Ip)) {
        text.splitn(sources.len(), '+').collect()
    } else {
        text.split('+').collect()
    };
    if parts.len() != sources.len() {
        return Err(format!(
            "{text:?} does not fit {}; join {} values with +, and write a value's own + as %2B",
            label(sources),
            sources.len()
        ));
    }
    let unescape = |part: &str| {
        let plus = part.replace("%2B", "+").replace("%2b", "+");
        plus.replace("%25", "%")
    };
    Ok(parts.into_iter().map(unescape).collect())
}

/// An address, and the length of its prefix if it is written as a range.
fn address(text: &str) -> Option<(IpAddr, Option<u8>)> {
    match text.split_once('/') {
        Some((ip, bits)) => Some((parse_address(ip)?, Some(bits.trim().parse().ok()?))),
        None => Some((parse_address(text)?, None)),
    }
}
