//! The optional parts of a request, each named by its variable in `--format`.

use ratelimit_http::internal::PolicySettings;

pub(super) const FORWARDED_FOR: &str = "http_x_forwarded_for";
pub(super) const HOST: &str = "http_host";
pub(super) const CALLER: &str = "remote_user";
pub(super) const TIER: &str = "tier";

pub(super) fn for_header(name: &str) -> String {
    format!("http_{}", name.to_ascii_lowercase().replace('-', "_"))
}

/// What a log must hold to feed a uid source, if that is more than an address and a URL.
pub(super) fn for_source(source: &str) -> Option<String> {
    Some(match source.split_once(':').unwrap_or((source, "")) {
        ("header", name) => for_header(name),
        ("bearer", _) => for_header("authorization"),
        ("host", _) => HOST.into(),
        ("caller", "") => CALLER.into(),
        (kind @ ("caller" | "cookie"), name) => format!("{kind}_{name}"),
        _ => return None,
    })
}

/// The details that a policy reads. A replay keeps no others.
pub(super) struct Details {
    /// An entry has one value for each, in this order.
    pub(super) names: Vec<String>,
    /// Rules read this many. The rest are the headers in which a proxy forwards an address.
    pub(super) read_by_rules: usize,
    /// Some rule can count no request that lacks an address.
    pub(super) needs_address: bool,
    /// That of the policy's `client_ip_header`.
    pub(super) forwarded: String,
}

impl Details {
    pub(super) fn needed_by(policy: &PolicySettings) -> Self {
        let (mut names, mut needs_address) = (Vec::new(), false);
        for rule in &policy.rules {
            let has_ip = |sources: &Vec<String>| sources.iter().any(|source| source == "ip");
            needs_address |= rule.uid_sources().iter().all(has_ip);
            let sources = rule.uid_sources().into_iter().flatten();
            let sources = sources.chain(rule.conditions().map(|one| one.source.to_string()));
            names.extend(sources.filter_map(|source| for_source(&source)));
            if !rule.tiers.is_empty() {
                names.extend([CALLER.into(), TIER.into()]);
            }
        }
        names.sort();
        names.dedup();
        let read_by_rules = names.len();
        let forwarded = for_header(&policy.forwarding_header());
        for name in [forwarded.clone(), FORWARDED_FOR.into()] {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Self {
            names,
            read_by_rules,
            needs_address,
            forwarded,
        }
    }

    pub(super) fn index(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|kept| kept == name)
    }
}
