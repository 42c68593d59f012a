//! Log lines for proxy settings that do not fit the traffic. Each is written once for a policy.

use std::net::IpAddr;

use super::address::is_private;
use crate::{
    never_seen::{LogOnce, NeverSeen},
    view::RequestView,
};

/// Headers in which well-known proxies name the client.
const FORWARDING_HEADERS: [&str; 8] = [
    "x-forwarded-for",
    "forwarded",
    "x-real-ip",
    "cf-connecting-ip",
    "true-client-ip",
    "fastly-client-ip",
    "fly-client-ip",
    "cloudfront-viewer-address",
];

/// Enough for any address. The rest of an unreadable entry stays out of the log.
const LONGEST_ENTRY: usize = 64;

#[derive(Default)]
pub(super) struct ProxyWarnings {
    no_address: LogOnce,
    untrusted_peer: LogOnce,
    untrusted_hop: LogOnce,
    unreadable_entry: LogOnce,
    too_few_entries: LogOnce,
    other_header: LogOnce,
    header_from_trusted: NeverSeen,
    header_from_untrusted: NeverSeen,
}

impl ProxyWarnings {
    pub(super) fn unknown_proxies(&self) {
        self.no_address.error(format_args!(
            "a block or a closure needs the client's address, and the policy does not say what stands in front of the server; set trusted_hops, to 0 if there is no proxy, or trusted_proxies"
        ));
    }

    pub(super) fn no_peer(&self, request: &dyn RequestView) {
        let remedy = request.peer_remedy();
        self.no_address.error(format_args!(
            "the server gives the rate limiter no peer address to tell clients apart; {remedy}; behind a proxy on a Unix socket, set trusted_hops"
        ));
    }

    pub(super) fn no_address(&self, header: &str) {
        self.no_address.error(format_args!(
            "a request has no peer address and no address in {header}; make the proxy send that header, or set client_ip_header to the one that it sends"
        ));
    }

    pub(super) fn untrusted_peer(&self, peer: IpAddr, header: &str, request: &dyn RequestView) {
        if self.untrusted_peer.is_done() || !is_private(peer) {
            return;
        }
        let sent = if !request.headers(header).is_empty() {
            Some(header)
        } else if self.header_from_untrusted.is_undecided() {
            // Only the first requests pay for looking up every other header.
            self.header_from_untrusted.miss();
            any_forwarding_header(request)
        } else {
            None
        };
        let Some(sent) = sent else {
            return;
        };
        let rename = (sent != header).then(|| format!(", and set client_ip_header to {sent:?}"));
        let rename = rename.unwrap_or_default();
        self.untrusted_peer.warn(format_args!(
            "{peer} sends {sent} but is not a trusted proxy, so all its clients share one limit; if it is your proxy, add it to trusted_proxies or raise trusted_hops{rename}"
        ));
    }

    pub(super) fn untrusted_hop(&self, hop: IpAddr, header: &str) {
        self.untrusted_hop.warn(format_args!(
            "the private address {hop} counts as the client, though {header} goes on to its left; if it is your proxy, add it to trusted_proxies or raise trusted_hops"
        ));
    }

    pub(super) fn unreadable_entry(&self, entry: &[u8], header: &str) {
        let entry = entry[..entry.len().min(LONGEST_ENTRY)].escape_ascii();
        self.unreadable_entry.warn(format_args!(
            "cannot read an address in the {header} entry \"{entry}\", so such requests count as the proxy; make the proxy write the client's address, or correct client_ip_header"
        ));
    }

    pub(super) fn too_few_entries(&self, count: usize, hops: usize, header: &str) {
        self.too_few_entries.warn(format_args!(
            "trusted_hops is {hops}, but a request's {header} lists only {count}, so a client can choose its address; lower trusted_hops, or close the way around the outer proxy"
        ));
    }

    pub(super) fn header_found(&self) {
        self.header_from_trusted.hit();
    }

    /// One request with no forwarding header at all proves nothing: a health check has none.
    pub(super) fn header_missing(&self, header: &str, request: &dyn RequestView) {
        if self.other_header.is_done() {
            return;
        }
        if let Some(sent) = any_forwarding_header(request).filter(|sent| *sent != header) {
            self.other_header.warn(format_args!(
                "a trusted proxy sends {sent} but not {header}, so all its clients share one limit; if the proxy writes {sent} itself, set client_ip_header to {sent:?}"
            ));
        } else if self.header_from_trusted.miss() {
            let count = NeverSeen::REQUESTS;
            tracing::warn!(
                target: "ratelimit_redis",
                "none of the first {count} requests from trusted proxies had {header}, so all their clients share one limit; make the proxy send it, or correct client_ip_header"
            );
        }
    }
}

fn any_forwarding_header(request: &dyn RequestView) -> Option<&'static str> {
    let mut names = FORWARDING_HEADERS.into_iter();
    names.find(|name| !request.headers(name).is_empty())
}
