//! Finds the client's address behind trusted proxies.

mod address;
mod header;
mod ranges;
mod warnings;

use std::net::IpAddr;

use self::{header::HeaderFormat, warnings::ProxyWarnings};
use crate::view::RequestView;
pub use address::parse_address;
pub(crate) use ranges::Ranges;
pub(crate) use ratelimit_redis::internal::{parse_range, unwrap_ipv4};

/// Which hops of a request are proxies.
pub(crate) enum Trust {
    /// The policy does not say, so the peer may be anything.
    Unknown,
    /// Those at these addresses.
    Ranges(Ranges),
    /// The nearest so many, the peer included. It is at least 1.
    Hops(usize),
}

/// Who may forward a client's address, and in which header.
pub(crate) struct Proxies {
    pub(crate) trust: Trust,
    header: String,
    format: HeaderFormat,
    warnings: ProxyWarnings,
}

impl Proxies {
    pub(crate) fn new(trust: Trust, header: String) -> Self {
        Self {
            trust,
            format: HeaderFormat::of(&header),
            header,
            warnings: ProxyWarnings::default(),
        }
    }

    /// An IPv4-mapped address comes back as IPv4, and a NAT64 one as it is.
    pub(crate) fn client_ip(&self, request: &dyn RequestView) -> Option<IpAddr> {
        self.find_client(request, Some(&self.warnings))
    }

    /// The same with no warnings, for an address that may turn out not to be needed.
    pub(crate) fn client_ip_quietly(&self, request: &dyn RequestView) -> Option<IpAddr> {
        self.find_client(request, None)
    }

    fn find_client(
        &self,
        request: &dyn RequestView,
        warnings: Option<&ProxyWarnings>,
    ) -> Option<IpAddr> {
        let peer = request.peer().map(|peer| peer.ip().to_canonical());
        match (&self.trust, peer) {
            (Trust::Unknown, _) => {
                warnings.inspect(|log| log.unknown_proxies());
                None
            }
            (Trust::Ranges(_), None) => {
                warnings.inspect(|log| log.no_peer(request));
                None
            }
            (Trust::Ranges(trusted), Some(peer)) if !trusted.contains(peer) => {
                warnings.inspect(|log| log.untrusted_peer(peer, &self.header, request));
                Some(peer)
            }
            _ => {
                let client = self.forwarded_client(request, warnings).or(peer);
                if client.is_none() {
                    warnings.inspect(|log| log.no_address(&self.header));
                }
                client
            }
        }
    }

    /// Each proxy appends the address that it saw, so this goes from the right to the first entry
    /// that is not a proxy's. If that is unreadable or absent, the furthest proxy stands in for it.
    fn forwarded_client(
        &self,
        request: &dyn RequestView,
        warnings: Option<&ProxyWarnings>,
    ) -> Option<IpAddr> {
        let lines = request.headers(&self.header);
        let from_the_right = lines.iter().rev();
        let mut entries = from_the_right.flat_map(|line| self.format.entries(line));
        let (mut furthest, mut count) = (None, 0);
        while let Some(entry) = entries.next() {
            warnings.inspect(|log| log.header_found());
            count += 1;
            let address = self.format.address(entry);
            furthest = address.or(furthest);
            let is_proxy = match &self.trust {
                Trust::Ranges(trusted) => address.is_some_and(|address| trusted.contains(address)),
                Trust::Hops(hops) => count < *hops,
                Trust::Unknown => false,
            };
            if is_proxy {
                continue;
            }
            match address {
                None => {
                    warnings.inspect(|log| log.unreadable_entry(entry, &self.header));
                }
                Some(client) if address::is_private(client) && entries.next().is_some() => {
                    warnings.inspect(|log| log.untrusted_hop(client, &self.header));
                }
                Some(_) => {}
            }
            return furthest;
        }
        if count == 0 {
            warnings.inspect(|log| log.header_missing(&self.header, request));
        } else if let Trust::Hops(hops) = self.trust {
            warnings.inspect(|log| log.too_few_entries(count, hops, &self.header));
        }
        furthest
    }
}
