//! The optional parts of a request. A replay keeps only those that its policy reads.

use std::fmt;

use ratelimit_http::{
    Policy,
    internal::{policy_summary, summaries},
};

pub(super) const FORWARDED_FOR: &str = "x-forwarded-for";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Detail {
    /// The name is in lower case.
    Header(String),
    Cookie(String),
    Caller,
    Attribute(String),
    Tier,
}

impl Detail {
    /// What a log must hold to feed a uid source, if that is more than an address and a URL.
    pub(super) fn for_source(source: &str) -> Option<Self> {
        Some(match source.split_once(':').unwrap_or((source, "")) {
            ("header", name) => Self::Header(name.into()),
            ("cookie", name) => Self::Cookie(name.into()),
            ("bearer", _) => Self::Header("authorization".into()),
            ("host", _) => Self::Header("host".into()),
            ("caller", "") => Self::Caller,
            ("caller", name) => Self::Attribute(name.into()),
            _ => return None,
        })
    }

    /// The variable that names it in `--format`.
    pub(super) fn variable(&self) -> String {
        match self {
            Self::Header(name) => format!("$http_{}", name.replace('-', "_")),
            Self::Cookie(name) => format!("$cookie_{name}"),
            Self::Caller => "$remote_user".into(),
            Self::Attribute(name) => format!("$caller_{name}"),
            Self::Tier => "$tier".into(),
        }
    }

    /// Whether it is this header, as a log may spell it: in any case, and with `_` for `-`.
    pub(super) fn is_header(&self, logged: &str) -> bool {
        let fold = |byte: u8| match byte {
            b'_' => b'-',
            _ => byte.to_ascii_lowercase(),
        };
        let Self::Header(name) = self else {
            return false;
        };
        name.len() == logged.len() && name.bytes().map(fold).eq(logged.bytes().map(fold))
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Caller => f.write_str("caller"),
            Self::Attribute(name) => write!(f, "caller:{name}"),
            Self::Tier => f.write_str("tier"),
        }
    }
}

/// The details that a policy reads. An entry has one value for each, in this order.
pub(super) struct Details {
    all: Vec<Detail>,
    /// Rules read this many. The rest are the headers in which a proxy forwards an address.
    read_by_rules: usize,
    needs_address: bool,
    forwarding_header: Detail,
}

impl Details {
    pub(super) fn needed_by(policy: &Policy) -> Self {
        let header = policy_summary(policy).client_ip_header.to_ascii_lowercase();
        let mut details = Self {
            forwarding_header: Detail::Header(header),
            all: Vec::new(),
            read_by_rules: 0,
            needs_address: false,
        };
        for rule in summaries(policy) {
            let has_ip = |sources: &Vec<String>| sources.iter().any(|source| source == "ip");
            details.needs_address |= rule.uid.iter().all(has_ip);
            let sources = rule.uid.iter().flatten();
            let sources = sources.chain(&rule.when).chain(&rule.unless);
            for detail in sources.filter_map(|source| Detail::for_source(source)) {
                details.add(detail);
            }
            if !rule.tiers.is_empty() {
                details.add(Detail::Caller);
                details.add(Detail::Tier);
            }
        }
        details.read_by_rules = details.all.len();
        details.add(details.forwarding_header.clone());
        details.add(Detail::Header(FORWARDED_FOR.into()));
        details
    }

    /// Whether some rule can count no request that lacks an address.
    pub(super) fn needs_address(&self) -> bool {
        self.needs_address
    }

    /// The policy's `client_ip_header`.
    pub(super) fn forwarding_header(&self) -> &Detail {
        &self.forwarding_header
    }

    pub(super) fn is_read_by_rules(&self, index: usize) -> bool {
        index < self.read_by_rules
    }

    fn add(&mut self, detail: Detail) {
        if !self.all.contains(&detail) {
            self.all.push(detail);
        }
    }

    pub(super) fn as_slice(&self) -> &[Detail] {
        &self.all
    }
}
