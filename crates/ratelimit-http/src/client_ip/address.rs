//! The ways in which a client's address is written.

use std::net::IpAddr;

/// Reads an address, which may have a port, brackets, a zone or quotes.
///
/// Text that is an IPv6 address as it stands, such as `2001:db8::1:443`, has no port.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    if let Ok(bare) = text.parse() {
        return Some(bare);
    }
    let text = text.trim().trim_matches('"');
    without_port(text).or_else(|| with_port(text))
}

/// Reads an address that ends in a port, with or without brackets.
pub(super) fn with_port(text: &str) -> Option<IpAddr> {
    let (address, port) = text.rsplit_once(':')?;
    // RFC 7239 lets a proxy replace the port with a token that starts with an underscore.
    if port.parse::<u16>().is_err() && !port.starts_with('_') {
        return None;
    }
    without_port(address)
}

fn without_port(text: &str) -> Option<IpAddr> {
    let text = match text.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?,
        None => text,
    };
    match text.split_once('%') {
        Some((address, _zone)) => address.parse().ok().map(IpAddr::V6),
        None => text.parse().ok(),
    }
}

pub(super) fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => {
            let is_shared = matches!(ip.octets(), [100, 64..=127, ..]);
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}
