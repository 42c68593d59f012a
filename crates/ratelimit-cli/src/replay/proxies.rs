//! Finds the signs that many clients were counted as one proxy.

use std::net::IpAddr;

use ipnet::IpNet;
use ratelimit_http::internal::{PolicySettings, parse_range};

use super::{
    detail::{Details, FORWARDED_FOR},
    input::Survey,
    request::Request,
    top::Top,
};
use crate::text::{counted, percent};

/// One on a Unix socket has no address.
type Peer = Option<IpAddr>;

#[derive(Default)]
pub(super) struct ProxyCheck {
    /// The policy's `client_ip_header`, and its detail.
    header: String,
    variable: String,
    trusted: Vec<IpNet>,
    trusted_hops: Option<usize>,
    has_ranges: bool,
    /// A trusted proxy did not forward enough addresses.
    not_forwarded: Top<Peer>,
    /// A peer that is not trusted forwarded an address.
    not_trusted: Top<Peer>,
    /// The first two different values that such peers forwarded.
    ignored_values: Vec<String>,
    /// A peer on the server's own network forwarded nothing.
    private: Top<Peer>,
    host_names: u64,
    without_address: u64,
}

impl ProxyCheck {
    pub(super) fn new(policy: &PolicySettings, details: &Details) -> Self {
        let trusted = policy.trusted_proxies.iter();
        Self {
            header: policy.forwarding_header(),
            variable: details.forwarded.clone(),
            trusted: trusted.filter_map(|text| parse_range(text).ok()).collect(),
            trusted_hops: policy
                .trusted_hops
                .map(usize::from)
                .filter(|hops| *hops > 0),
            has_ranges: policy.has_ranges(),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, request: &Request<'_>) {
        let (client, forwarded) = (&*request.entry.client, request.detail(&self.variable));
        let peer = request.address.map(|address| address.to_canonical());
        let is_trusted = |ip| self.trusted.iter().any(|range| range.contains(&ip));
        // How many addresses it must forward for its client to be found.
        let needed = (self.trusted_hops).or(peer.is_some_and(is_trusted).then_some(1));
        if client.is_empty() {
            self.without_address += u64::from(needed.and(forwarded).is_none());
        } else if peer.is_none() && !matches!(client, "@" | "unix:") {
            self.host_names += 1;
        } else if let Some(needed) = needed {
            if forwarded.map_or(0, |list| list.split(',').count()) < needed {
                self.not_forwarded.add(peer);
            }
        } else if let Some(list) = forwarded.or_else(|| request.detail(FORWARDED_FOR)) {
            // A server that has found the client itself logs an address from the list as the peer.
            if list.split(',').all(|hop| hop.trim() != client) {
                self.not_trusted.add(peer);
                let seen = &mut self.ignored_values;
                if seen.len() < 2 && seen.iter().all(|seen| seen != list) {
                    seen.push(list.into());
                }
            }
        } else if peer.is_none_or(is_private) {
            self.private.add(peer);
        }
    }

    pub(super) fn warnings(&self, survey: &Survey) -> Vec<String> {
        let (all, header, variable) = (survey.requests, &self.header, &self.variable);
        let share = |count| format!("{} ({})", counted(count, "request"), percent(count, all));
        let name = |peer: &Peer| peer.map_or("a Unix socket".into(), |ip| ip.to_string());
        let trust = |peer: &Peer| match peer {
            Some(_) => "add it to trusted_proxies or set trusted_hops",
            None => "set trusted_hops",
        };
        let mut warnings = Vec::new();

        if self.without_address > 0 {
            let share = share(self.without_address);
            warnings.push(format!(
                "the log has no address for {share}, so the rules by address skipped them. If a proxy forwarded it, log {header} (${variable} in --format) and set trusted_hops"
            ));
        }
        // Any client can send the header, so a few such requests from the internet are no sign.
        if let [(peer, _), ..] = self.not_trusted.ranking()[..]
            && self.ignored_values.len() > 1
            && (peer.is_none_or(is_private) || self.not_trusted.total >= all / 100)
        {
            let (share, peer, trust) = (share(self.not_trusted.total), name(peer), trust(peer));
            warnings.push(format!(
                "the forwarded address was ignored in {share}, most often from {peer}, so those clients were counted as their proxy. If it is your proxy, {trust}"
            ));
        }
        // A proxy's own health checks forward nothing, so a few such requests are no sign.
        if let [(peer, _), ..] = self.not_forwarded.ranking()[..]
            && self.not_forwarded.total >= all / 20
        {
            let (share, peer) = (share(self.not_forwarded.total), name(peer));
            warnings.push(match self.trusted_hops {
                Some(hops) => format!(
                    "trusted_hops is {hops}, but the log has no {header} that long for {share}, so those clients may have been counted as a proxy, such as {peer}. Log that header and name it ${variable} in --format. For a proxy's own log, set trusted_hops to the proxies in front of it"
                ),
                None => format!(
                    "the log has no {header} for {share} from a trusted proxy, most often {peer}, so those clients were counted as their proxy. Log that header and name it ${variable} in --format"
                ),
            });
        }
        if let [(peer, from_peer), ..] = self.private.ranking()[..]
            && self.private.total >= all - all / 10
            && from_peer >= all / 4
        {
            let (share, peer, trust) = (share(from_peer), name(peer), trust(peer));
            warnings.push(format!(
                "{share} came from {peer}, which is private and was counted as one client. If it is your proxy, log {header} (${variable} in --format) and {trust}"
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
            let share = share(self.host_names);
            warnings.push(format!(
                "the log has a host name for {share}, which no range in the policy can match. Make the server log addresses"
            ));
        }
        warnings
    }
}

/// Whether only a machine on the server's own network can have the address.
pub(super) fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_private() || ip.is_loopback() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}
