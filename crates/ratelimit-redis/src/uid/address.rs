//! Clients' addresses, in the one spelling that blocks and the HTTP rules share.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use ratelimit_core::{ConfigError, internal::config_error};

/// Reads an address or a CIDR range. An IPv4-mapped one becomes IPv4, as clients' addresses do.
///
/// A NAT64 range stays IPv6. Otherwise `64:ff9b::/96` would hold every IPv4 client.
pub fn parse_range(text: &str) -> Result<IpNet, ConfigError> {
    let trimmed = text.trim();
    let range = trimmed
        .parse::<IpNet>()
        .or_else(|_| trimmed.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| {
            config_error(format!(
                "{text:?} is not an address range; write it as \"10.0.0.0/8\", \"2001:db8::/32\" or one address"
            ))
        })?
        .trunc();
    Ok(match (range.addr(), range.addr().to_canonical()) {
        (IpAddr::V6(_), mapped @ IpAddr::V4(_)) => {
            IpNet::new_assert(mapped, range.prefix_len() - 96)
        }
        _ => range,
    })
}

/// The IPv4 address inside an IPv4-mapped or a NAT64 address. Any other address is unchanged.
#[inline]
pub fn unwrap_ipv4(ip: IpAddr) -> IpAddr {
    let IpAddr::V6(ipv6) = ip else {
        return ip;
    };
    match ipv6.segments() {
        // The well-known prefix, and a /96 of the local-use one (RFC 8215). Under a shorter prefix
        // the IPv4 address lies further left and zeros follow it (RFC 6052), so it cannot match.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0x64, 0xff9b, 1, _, 0, 0, 0x100..=0xffff, _] => {
            Ipv4Addr::from_bits(ipv6.to_bits() as u32).into()
        }
        _ => ip.to_canonical(),
    }
}
