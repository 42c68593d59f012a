//! Finds the signs that many clients were counted as one proxy.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use ratelimit_http::{
    Policy,
    internal::{parse_address, policy_summary},
};

use super::{
    address::is_private,
    detail::{Detail, FORWARDED_FOR},
    input::Survey,
    request::Request,
    top::Top,
};
use crate::text::{counted, percent};

const COUNTED_PEERS: usize = 1_000;

pub(super) struct ProxyCheck {
    /// The policy's `client_ip_header`.
    header: String,
    trusted: Vec<IpNet>,
    trusted_hops: Option<usize>,
    has_ranges: bool,
    /// A trusted proxy did not forward enough addresses.
    not_forwarded: Peers,
    /// A peer that is not trusted forwarded an address.
    not_trusted: Peers,
    /// The first two different values that such peers forwarded.
    ignored_values: Vec<String>,
    /// A peer on the server's own network forwarded nothing.
    private: Peers,
    host_names: u64,
    without_address: u64,
}

/// The requests of one kind, by their peers.
struct Peers {
    requests: u64,
    top: Top<Peer>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Peer {
    Address(IpAddr),
    UnixSocket,
}

impl ProxyCheck {
    pub(super) fn new(policy: &Policy) -> Self {
        let summary = policy_summary(policy);
        let range = |text: &String| {
            let address = || parse_address(text).map(|address| address.to_canonical().into());
            text.trim().parse().ok().or_else(address)
        };
        Self {
            header: summary.client_ip_header.to_ascii_lowercase(),
            trusted: summary.trusted_proxies.iter().filter_map(range).collect(),
            trusted_hops: summary.trusted_hops,
            has_ranges: summary.has_ranges,
            not_forwarded: Peers::new(),
            not_trusted: Peers::new(),
            ignored_values: Vec::new(),
            private: Peers::new(),
            host_names: 0,
            without_address: 0,
        }
    }

    pub(super) fn add(&mut self, request: &Request<'_>) {
        let peer = match request.address {
            Some(address) => Peer::Address(address.to_canonical()),
            None if request.entry.client.is_empty() => {
                let is_forwarded =
                    self.trusted_hops.is_some() && request.header(&self.header).is_some();
                self.without_address += u64::from(!is_forwarded);
                return;
            }
            None if matches!(&*request.entry.client, "@" | "unix:") => Peer::UnixSocket,
            None => {
                self.host_names += 1;
                return;
            }
        };
        let forwarded = request.header(&self.header);
        if let Some(needed) = self.addresses_needed_from(peer) {
            if forwarded.map_or(0, |list| list.split(',').count()) < needed {
                self.not_forwarded.add(peer);
            }
        } else if let Some(list) = forwarded.or_else(|| request.header(FORWARDED_FOR)) {
            // A server that has found the client itself logs an address from the list as the peer.
            if list
                .split(',')
                .all(|hop| hop.trim() != request.entry.client)
            {
                self.not_trusted.add(peer);
                if self.ignored_values.len() < 2
                    && !self.ignored_values.iter().any(|seen| seen == list)
                {
                    self.ignored_values.push(list.into());
                }
            }
        } else if peer.is_private() {
            self.private.add(peer);
        }
    }

    /// How many addresses a trusted peer must forward for its client to be found.
    fn addresses_needed_from(&self, peer: Peer) -> Option<usize> {
        let is_trusted = |range: &IpNet| matches!(peer, Peer::Address(ip) if range.contains(&ip));
        self.trusted_hops
            .or(self.trusted.iter().any(is_trusted).then_some(1))
    }

    pub(super) fn warnings(self, survey: &Survey) -> Vec<String> {
        let (all, header) = (survey.requests, &self.header);
        let share = |count| format!("{} ({})", counted(count, "request"), percent(count, all));
        let variable = Detail::Header(header.clone()).variable();
        let mut warnings = Vec::new();

        if self.without_address > 0 {
            warnings.push(format!(
                "the log has no address for {}, so the rules by address skipped them. If a proxy forwarded it, log {header} ({variable} in --format) and set trusted_hops",
                share(self.without_address)
            ));
        }
        // Any client can send the header, so a few such requests from the internet are no sign.
        if let Some((count, peer, _)) = self.not_trusted.busiest()
            && self.ignored_values.len() > 1
            && (peer.is_private() || count >= all / 100)
        {
            warnings.push(format!(
                "the forwarded address was ignored in {}, most often from {peer}, so those clients were counted as their proxy. If it is your proxy, {}",
                share(count),
                peer.how_to_trust()
            ));
        }
        // A proxy's own health checks forward nothing, so a few such requests are no sign.
        if let Some((count, peer, _)) = self.not_forwarded.busiest()
            && count >= all / 20
        {
            warnings.push(match self.trusted_hops {
                Some(hops) => format!(
                    "trusted_hops is {hops}, but the log has no {header} that long for {}, so those clients may have been counted as a proxy, such as {peer}. Log that header and name it {variable} in --format. For a proxy's own log, set trusted_hops to the proxies in front of it",
                    share(count)
                ),
                None => format!(
                    "the log has no {header} for {} from a trusted proxy, most often {peer}, so those clients were counted as their proxy. Log that header and name it {variable} in --format",
                    share(count)
                ),
            });
        }
        if let Some((count, peer, from_peer)) = self.private.busiest()
            && count >= all - all / 10
            && from_peer >= all / 4
        {
            warnings.push(format!(
                "{} came from {peer}, which is private and was counted as one client. If it is your proxy, log {header} ({variable} in --format) and {}",
                share(from_peer),
                peer.how_to_trust()
            ));
        }
        if let [example, _] = survey.unnamed_addresses[..]
            && survey.with_unnamed_address >= all / 2
        {
            warnings.push(format!(
                "a later field holds another address, such as {example}, and was not read. If that is the client's, name the field $remote_addr in --format"
            ));
        }
        if self.host_names > 0 && (self.has_ranges || !self.trusted.is_empty()) {
            warnings.push(format!(
                "the log has a host name for {}, which no range in the policy can match. Make the server log addresses",
                share(self.host_names)
            ));
        }
        warnings
    }
}

impl Peers {
    fn new() -> Self {
        Self {
            requests: 0,
            top: Top::new(COUNTED_PEERS),
        }
    }

    fn add(&mut self, peer: Peer) {
        self.requests += 1;
        self.top.add(peer);
    }

    /// All the requests, the peer that sent most, and how many it sent.
    fn busiest(self) -> Option<(u64, Peer, u64)> {
        let (peer, count) = self.top.ranking(1).0.pop()?;
        Some((self.requests, peer, count.at_least))
    }
}

impl Peer {
    fn is_private(self) -> bool {
        match self {
            Self::Address(address) => is_private(address),
            Self::UnixSocket => true,
        }
    }

    fn how_to_trust(self) -> &'static str {
        match self {
            Self::Address(_) => "add it to trusted_proxies or set trusted_hops",
            Self::UnixSocket => "set trusted_hops",
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::UnixSocket => f.write_str("a Unix socket"),
        }
    }
}
